//! Sends the log to an OpenTelemetry collector, as OTLP over HTTP.
//!
//! The log is its own spool: `audit.sent` marks how far the collector has taken it, and rotation
//! drops nothing beyond that mark. A record may arrive twice, and its `hash` then tells so.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skillcage_base::InputError;
use skillcage_policy::Collector;

use super::log::AuditLog;

const PROGRAM_NAME: &str = "skillcage-export";
const TASK_VARIABLE: &str = "SKILLCAGE_EXPORT";
const LOGS_PATH: &str = "/v1/logs";
const BATCH_BYTES: usize = 512 << 10;
const PATIENCE: Duration = Duration::from_secs(10);
/// The first gathers a call's records into one request. After the last, the next record starts the sending again.
const PAUSES_SECONDS: [u64; 5] = [1, 2, 5, 15, 40];
const SEVERITY_INFO: u8 = 9;

/// What is needed to send one log to its collector.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Export {
    pub dir: PathBuf,
    pub collector: Collector,
    /// The variables that name the user's proxy and certificates.
    pub env: BTreeMap<String, String>,
}

/// Does not return if this process was started by [`Export::start`].
pub(crate) fn run_if_asked() {
    if std::env::args_os().next().is_none_or(|name| name != PROGRAM_NAME) {
        return;
    }
    let task = std::env::var(TASK_VARIABLE).ok().and_then(|task| serde_json::from_str(&task).ok());
    std::process::exit(task.map_or(1, |export: Export| i32::from(export.keep_sending().is_err())));
}

impl Export {
    /// Has the records sent without waiting for that. They stay in the log if it fails.
    pub(crate) fn start(&self) {
        let start = || -> io::Result<()> {
            self.sender_lock()?.try_lock()?;
            let mut sender = Command::new(crate::compiler::own_executable()?)
                .arg0(PROGRAM_NAME)
                .env_clear()
                .env(TASK_VARIABLE, serde_json::to_string(self)?)
                .current_dir("/")
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .process_group(0)
                .spawn()?;
            std::thread::Builder::new().spawn(move || sender.wait()).map(drop)
        };
        let _ = start();
    }

    /// Held by the one process that sends in the background.
    fn sender_lock(&self) -> io::Result<File> {
        File::options().write(true).create(true).truncate(false).open(self.dir.join("audit.sender"))
    }

    fn keep_sending(&self) -> io::Result<()> {
        // Whoever has appended while the lock was held has counted on this process.
        while self.log().unsent_count() > 0 {
            let lock = self.sender_lock()?;
            lock.try_lock()?;
            let is_sent = |seconds: &u64| {
                std::thread::sleep(Duration::from_secs(*seconds));
                !self.dir.exists() || self.send().is_ok()
            };
            if !PAUSES_SECONDS.iter().any(is_sent) {
                return Err(io::ErrorKind::TimedOut.into());
            }
        }
        Ok(())
    }

    fn log(&self) -> AuditLog {
        AuditLog::new(self.dir.clone())
    }

    /// Sends all that is not sent yet, also from logs that were set aside. Gives the number of records.
    pub(crate) fn send(&self) -> Result<usize, InputError> {
        let endpoint = self.collector.endpoint.trim_end_matches('/');
        let url = format!("{}{LOGS_PATH}", endpoint.trim_end_matches(LOGS_PATH));
        let post = |lines: &[String]| {
            skillcage_proxy::post_json(
                &url,
                &self.collector.headers,
                request(lines).to_string(),
                &self.env,
                PATIENCE,
            )
            .and_then(|answer| require_all_taken(&answer))
            .map_err(|error| InputError::in_file(&url, error))
        };
        let logs = self.log().set_aside().into_iter().chain([self.log()]);
        logs.map(|log| log.send_unsent(BATCH_BYTES, &post)).sum()
    }
}

/// A collector that rejects some records still answers 200, and does not say which they are.
fn require_all_taken(answer: &[u8]) -> io::Result<()> {
    let answer: Value = serde_json::from_slice(answer).unwrap_or_default();
    let part = &answer["partialSuccess"];
    match &part["rejectedLogRecords"] {
        count if count.is_null() || *count == 0 || *count == "0" => Ok(()),
        _ => Err(io::Error::other(format!("it has rejected records: {part}"))),
    }
}

fn attributes<'a>(
    record: &Value,
    names: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> Vec<Value> {
    let attribute = |(key, field): (&str, &str)| {
        let value = match &record[field] {
            Value::String(text) => json!({"stringValue": text}),
            Value::Number(number) => json!({"intValue": number.to_string()}),
            Value::Bool(is_set) => json!({"boolValue": is_set}),
            _ => return None,
        };
        Some(json!({"key": key, "value": value}))
    };
    names.into_iter().filter_map(attribute).collect()
}

/// Each body is the record's very line, so that the collector's copy can be verified and summed up.
fn request(lines: &[String]) -> Value {
    let mut by_resource: BTreeMap<String, (Vec<Value>, Vec<Value>)> = BTreeMap::new();
    for line in lines {
        let record: Value = serde_json::from_str(line).unwrap_or_default();
        let mut resource =
            attributes(&record, [("host.name", "machine"), ("service.version", "skillcage")]);
        resource.push(json!({"key": "service.name", "value": {"stringValue": "skillcage"}}));
        let time = record["time"].as_str().and_then(|time| humantime::parse_rfc3339(time).ok());
        let since_epoch =
            time.and_then(|time| time.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
        let names = [
            ("user.name", "user"),
            ("log.record.uid", "hash"),
            ("gen_ai.agent.name", "agent"),
            ("gen_ai.conversation.id", "conversation"),
            ("skillcage.event", "event"),
            ("skillcage.skill", "skill"),
            ("skillcage.decision", "decision"),
            ("skillcage.enforced", "enforced"),
            ("skillcage.seq", "seq"),
        ];
        by_resource.entry(json!(resource).to_string()).or_insert((resource, Vec::new())).1.push(
            json!({
                "timeUnixNano": since_epoch.as_nanos().to_string(),
                "severityNumber": SEVERITY_INFO,
                "body": {"stringValue": line},
                "attributes": attributes(&record, names),
            }),
        );
    }
    let resource_logs = by_resource.into_values().map(|(resource, records)| {
        json!({
            "resource": {"attributes": resource},
            "scopeLogs": [{"scope": {"name": "skillcage"}, "logRecords": records}],
        })
    });
    json!({"resourceLogs": Vec::from_iter(resource_logs)})
}
