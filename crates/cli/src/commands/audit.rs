//! `skillcage audit`: shows, verifies and sums up the audit log.

use std::collections::HashSet;

use serde_json::{Value, json};
use skillcage_engine::skill::InputError;
use skillcage_engine::{AuditLog, Overrides, Places, Planner, read_policy};
use skillcage_review::Usage;

use crate::args::{Audit, AuditAction, Format, Logs};
use crate::status::{FAILED, FINE, Failure};
use crate::terminal;

pub fn run(args: &Audit) -> Result<u8, Failure> {
    let log = AuditLog::new(Places::current()?.state_dir());
    match &args.action {
        Some(AuditAction::Verify(output)) => return verify(&log, output.format),
        Some(AuditAction::Reset(consent)) => return reset(&log, *consent),
        Some(AuditAction::Summary(logs)) => return summary(logs),
        Some(AuditAction::Suggest(logs)) => return suggest(logs),
        Some(AuditAction::Send) => return send(),
        None => {}
    }
    let since = args.since.as_deref().map(start_time).transpose()?.unwrap_or_default();
    let mut shown_runs = HashSet::new();
    let mut is_first = true;
    let damaged = log.read(|record| {
        let is_denied = record["decision"] == "refused"
            || record["denials"].as_array().is_some_and(|denials| !denials.is_empty());
        let is = |key: &str, wanted: &Option<String>| {
            wanted.as_ref().is_none_or(|wanted| record[key] == **wanted)
        };
        let mentions = args.grep.as_ref().is_none_or(|text| {
            record.to_string().contains(text) || shown_runs.contains(&record["run"].to_string())
        });
        if !(is("skill", &args.skill)
            && is("event", &args.event)
            && mentions
            && (is_denied || !args.denied)
            && text(&record["time"]) >= since)
        {
            return Ok(());
        }
        shown_runs.extend(record.get("run").filter(|_| args.grep.is_some()).map(Value::to_string));
        let opening = if std::mem::take(&mut is_first) { "[\n" } else { ",\n" };
        match args.output.format {
            Format::Text => terminal::print(&(terminal::line(&describe(&record)) + "\n")),
            Format::Json => terminal::print(&format!("{opening}{record}")),
        }
        .map_err(Failure::from)
    })?;
    if let Some(first) = damaged.first() {
        terminal::warning(&format!(
            "{first} is not a record ({} such lines in all); see `skillcage audit verify`",
            damaged.len()
        ));
    }
    if args.output.format == Format::Json {
        terminal::print(if is_first { "[]\n" } else { "\n]\n" })?;
    }
    Ok(FINE)
}

/// Times in the log sort as text.
fn start_time(since: &str) -> Result<String, InputError> {
    let ago = humantime::parse_duration(since)
        .ok()
        .and_then(|ago| std::time::SystemTime::now().checked_sub(ago))
        .filter(|time| *time > std::time::UNIX_EPOCH);
    let time = ago.or_else(|| {
        [since.to_owned(), format!("{since} 00:00:00")]
            .iter()
            .find_map(|text| humantime::parse_rfc3339_weak(text).ok())
    });
    time.map(|time| humantime::format_rfc3339_millis(time).to_string()).ok_or_else(|| {
        InputError::in_file(
            "--since",
            "takes a duration such as 2h, or a UTC date or time such as 2027-01-31",
        )
    })
}

fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(", "),
        Value::Object(members) => members
            .iter()
            .map(|(key, value)| format!("{key} {}", text(value)))
            .collect::<Vec<_>>()
            .join(" "),
        other => other.to_string(),
    }
}

/// One field of a `need` record, after a semicolon unless it is empty.
fn needed(label: &str, field: &Value) -> String {
    let flags = serde_json::from_value::<skillcage_engine::policy::Request>(field.clone())
        .ok()
        .filter(|_| field.is_object());
    let words = flags.map_or_else(
        || text(field),
        |flags| if flags == Default::default() { String::new() } else { flags.to_string() },
    );
    if words.is_empty() { words } else { format!("; {label}{words}") }
}

fn describe(record: &Value) -> String {
    let listed = |key: &str, describe: &dyn Fn(&Value) -> String| {
        let items: Vec<_> = record[key].as_array().into_iter().flatten().map(describe).collect();
        if items.is_empty() { String::new() } else { format!("; {key}: {}", items.join(", ")) }
    };
    let target = |item: &Value| {
        format!(
            "{} {}",
            text(&item["kind"]),
            ["path", "host", "command", "address"].map(|key| text(&item[key])).concat()
        )
    };
    let (what, detail) = match record["event"].as_str().unwrap_or_default() {
        "decision" => (text(&record["decision"]), text(&record["command"])),
        "outcome" => (
            "outcome".into(),
            [
                text(&record["ending"]),
                listed("programs", &text),
                listed("denials", &target),
                listed("written", &target),
                record["change"]
                    .as_str()
                    .map(|id| format!("; change {id} {}", text(&record["change_status"])))
                    .unwrap_or_default(),
            ]
            .concat(),
        ),
        "need" => (
            "need".into(),
            [
                ("wanted", ""),
                ("refusals", ""),
                ("credentials", "went to read "),
                ("guarded_writes", "went to write "),
            ]
            .map(|(key, label)| needed(label, &record[key]))
            .concat()
            .trim_start_matches("; ")
            .to_owned()
                + if record["approval"] == true { " an approval" } else { "" },
        ),
        "answer" => (text(&record["answer"]), text(&record["question"])),
        "change" => (text(&record["action"]), text(&record["id"]) + &listed("written", &target)),
        "request" => (
            text(&record["decision"]),
            format!(
                "{} {}:{}{}",
                text(&record["method"]),
                text(&record["host"]),
                record["port"],
                text(&record["path"])
            ),
        ),
        other => (
            other.to_owned(),
            ["project", "digest", "files", "archive", "command"]
                .iter()
                .map(|key| text(&record[key]))
                .filter(|part| !part.is_empty())
                .collect::<Vec<_>>()
                .join(" "),
        ),
    };
    format!(
        "{}  {:9} {}{}  {}",
        text(&record["time"]),
        what,
        text(&record["skill"]),
        if record["trial"] == true { " (in a trial)" } else { "" },
        detail.trim_start()
    )
}

fn reset(log: &AuditLog, consent: terminal::Consent) -> Result<u8, Failure> {
    if !terminal::confirm("Set the audit log aside and begin a new one", consent)? {
        return Ok(FAILED);
    }
    terminal::diagnostic(&terminal::line(&format!("the old log is in {}", log.reset()?.display())));
    Ok(FINE)
}

fn verify(log: &AuditLog, format: Format) -> Result<u8, Failure> {
    let result = match log.verify()? {
        skillcage_engine::ChainState::Intact { records } => Ok(records),
        skillcage_engine::ChainState::Broken(fault) => Err(fault),
    };
    match (format, &result) {
        (Format::Json, _) => terminal::print_json(
            &json!({"intact": result.is_ok(), "records": result.as_ref().ok(), "fault": result.as_ref().err()}),
        ),
        (Format::Text, Ok(count)) => {
            terminal::print(&format!("{count} records, and the chain is intact\n"))
        }
        (Format::Text, Err(fault)) => terminal::print(
            &(terminal::line(&fault.to_string())
                + "\n`skillcage audit reset` sets this log aside and begins a new one\n"),
        ),
    }?;
    Ok(if result.is_ok() { FINE } else { FAILED })
}

fn usage(logs: &Logs) -> Result<Usage, Failure> {
    let since = logs.since.as_deref().map(start_time).transpose()?.unwrap_or_default();
    let own = AuditLog::new(Places::current()?.state_dir()).files();
    let usage = Usage::read(if logs.paths.is_empty() { &own } else { &logs.paths }, &since)?;
    for error in &usage.unreadable {
        terminal::warning(&format!("{error}; this log is left out"));
    }
    if let Some((first, count)) = &usage.damaged {
        terminal::warning(&format!("{first} is not a record ({count} such lines in all)"));
    }
    if usage.is_partial() {
        terminal::warning(
            "the logs name more different things than are kept, so some lists are not complete",
        );
    }
    Ok(usage)
}

fn summary(logs: &Logs) -> Result<u8, Failure> {
    let usage = usage(logs)?;
    match logs.output.format {
        Format::Json => terminal::print_json(&usage.summary()),
        Format::Text => terminal::print(&usage.summary().text()),
    }?;
    Ok(FINE)
}

fn suggest(logs: &Logs) -> Result<u8, Failure> {
    let proposal = usage(logs)?.proposal();
    match logs.output.format {
        Format::Json => terminal::print_json(&proposal),
        Format::Text => terminal::print(&proposal.yaml()),
    }?;
    if proposal.has_flagged() {
        terminal::warning(
            "something in these logs looks like theft, and is named at the end of the output",
        );
    }
    Ok(FINE)
}

fn send() -> Result<u8, Failure> {
    let places = Places::current()?;
    let planner = Planner::new(places.clone(), read_policy(&places, &Overrides::default())?);
    match planner.send_records() {
        None => Err(InputError::in_file(
            places.managed_dir(),
            "no managed policy names a collector under `otlp`",
        )
        .into()),
        Some(Ok(count)) => Ok(terminal::print(&format!("sent {count} records\n")).map(|()| FINE)?),
        Some(Err(error)) => {
            terminal::warning(&format!("{error}; the records stay in the log, and are sent later"));
            Ok(FAILED)
        }
    }
}
