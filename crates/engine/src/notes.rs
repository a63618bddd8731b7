//! One-line notes on what the sandbox refused, so that a denial never passes for a fact.

use std::path::Path;

use skillcage_base::{Places, printable};
use skillcage_grants::{Denial, Ending, FileReason, HostRule, Limit};
use skillcage_policy::{Grants, LimitKey};
use skillcage_sandbox::Report;

use crate::output::mask;

const MAX_NOTES_OF_A_KIND: usize = 5;
const MAX_PATH_CHARACTERS: usize = 300;

pub(crate) struct Notes<'a> {
    pub places: &'a Places,
    pub grants: &'a Grants,
}

/// Paths and commands in a note come from the skill, so it is kept to one masked line.
pub(crate) fn note(text: &str) -> String {
    format!("[skillcage: {}]", printable(&mask(text), &[]))
}

impl Notes<'_> {
    pub(crate) fn of(&self, report: &Report) -> Vec<String> {
        let mut notes = Vec::new();
        let mut left_out = 0;
        for (index, denial) in report.denials.iter().enumerate() {
            let is_alike =
                |other: &&Denial| std::mem::discriminant(*other) == std::mem::discriminant(denial);
            match report.denials[..index].iter().filter(is_alike).count() < MAX_NOTES_OF_A_KIND {
                true => notes.push(self.denial(denial)),
                false => left_out += 1,
            }
        }
        notes.extend((left_out > 0).then(|| format!("blocked at least {left_out} more")));
        if !report.killed.is_empty() {
            notes.push(format!(
                "killed what was still running in the background: {}",
                report.killed.join(", ")
            ));
        }
        if let Ending::Stopped(limit) = report.ending {
            notes.push(self.limit(limit));
        }
        notes.iter().map(|text| note(text)).collect()
    }

    pub(crate) fn limit(&self, limit: Limit) -> String {
        let limits = self.grants.limits();
        let mib = |bytes: u64| bytes as f64 / f64::from(1 << 20);
        let (amount, key, name) = match limit {
            Limit::Time => {
                (format!("{} s", limits.time.as_secs_f64()), LimitKey::Seconds, "seconds")
            }
            Limit::Processes => {
                (format!("{} processes", limits.processes), LimitKey::Processes, "processes")
            }
            Limit::Memory => (
                format!("{} MiB of memory", mib(limits.memory_bytes)),
                LimitKey::MemoryMib,
                "memory-mib",
            ),
            Limit::Written => (
                format!("{} MiB written", mib(limits.written_bytes)),
                LimitKey::WrittenMib,
                "written-mib",
            ),
            Limit::Output => (
                format!("{} MiB of output", mib(limits.output_bytes)),
                LimitKey::OutputMib,
                "output-mib",
            ),
        };
        let advice = match self.grants.limit_bound_by(key) {
            Some(setting) => format!("it is set at {setting}"),
            None if limit == Limit::Time => "raise it with --timeout".into(),
            None => format!("raise limits.{name} in your policy"),
        };
        match limit {
            Limit::Time => format!("timed out: killed at the time limit of {amount}; {advice}"),
            _ => format!("killed at the limit of {amount}; {advice}"),
        }
    }

    fn denial(&self, denial: &Denial) -> String {
        match denial {
            Denial::Read { path, reason } => self.file("reading", "--allow-read", path, reason),
            Denial::Write { path, reason } => self.file("writing", "--allow-write", path, reason),
            Denial::Execute { path, reason } => self.file("running", "--allow-read", path, reason),
            Denial::Program { command, objection } => format!("killed `{command}`: {objection}"),
            Denial::Connect { host, port } => {
                let grant = HostRule::for_target(host, *port);
                match self.grants.hosts.denial(host, *port) {
                    Some(rule) => {
                        format!("blocked network access to {grant}: it is denied by {rule}")
                    }
                    None if host == "api.github.com" => format!(
                        "blocked network access to {grant}; allow reading with --grant github-read"
                    ),
                    None => format!(
                        "blocked network access to {grant}; allow it with --allow-net {}",
                        quoted(&grant.to_string())
                    ),
                }
            }
            Denial::Udp { address } => format!(
                "blocked network access to {address}: only TCP can be granted, with --allow-net"
            ),
            Denial::UnixSocket { path } => {
                format!(
                    "blocked a connection to the Unix socket {}; a named grant can list it under `sockets`",
                    self.shown(path)
                )
            }
            Denial::Listen => {
                "blocked listening for network connections; no grant allows it".into()
            }
            Denial::OtherProcess => {
                "blocked access to processes outside the sandbox; no grant allows it".into()
            }
        }
    }

    fn file(&self, action: &str, flag: &str, path: &str, reason: &FileReason) -> String {
        let shown = self.shown(path);
        let escaped: String = shown
            .chars()
            .flat_map(|c| if "*?[{".contains(c) { vec!['[', c, ']'] } else { vec![c] })
            .collect();
        let grant = format!("allow it with {flag} {}", quoted(&escaped));
        let why = match reason {
            FileReason::NotGranted => format!("; {grant}"),
            FileReason::Secret if action == "writing" => format!(", a secret file; {grant} --allow-read {}", quoted(&escaped)),
            FileReason::Secret => format!(", a secret file; {grant}"),
            FileReason::Rule(rule) => format!(": it is denied by {rule}"),
            FileReason::Protected => format!(", a protected path that only a grant of that very file opens; {grant}"),
            FileReason::Reserved => "; no grant allows it".into(),
            FileReason::GitData => "; allow it with --grant git-write".into(),
            FileReason::NotOwned => format!(", which this skill did not create or which has changed since; {grant}"),
            FileReason::HardLinked => ", which has or would get other hard links; copy or replace it instead".into(),
            FileReason::Mode => ": its owner and mode forbid it, even to root; run skillcage as the project's owner".into(),
            FileReason::LinkTarget(target) => format!(" as a link to {}, which is closed", self.shown(target)),
            FileReason::Special => ": devices, FIFOs and sockets are closed outside $TMPDIR".into(),
            FileReason::NewProgram => ": a new program in /tmp, or in a folder above a secret file, cannot start in the call that made it; use $TMPDIR or its interpreter".into(),
        };
        format!("blocked {action} {shown}{why}")
    }

    /// As the user would give it to a flag.
    pub(crate) fn shown(&self, path: &str) -> String {
        let under = |dir: &Path| {
            Path::new(path)
                .strip_prefix(dir)
                .ok()
                .filter(|rest| !rest.as_os_str().is_empty() && dir.parent().is_some())
        };
        let in_cwd = under(&self.places.cwd)
            .map(|rest| rest.display().to_string())
            .filter(|rest| !rest.starts_with(['-', '~']));
        let shown =
            in_cwd.or_else(|| under(&self.places.home).map(|rest| format!("~/{}", rest.display())));
        shown.as_deref().unwrap_or(path).chars().take(MAX_PATH_CHARACTERS).collect()
    }
}

fn quoted(text: &str) -> String {
    let (home, rest) = text.strip_prefix("~/").map_or(("", text), |rest| ("~/", rest));
    format!("{home}{}", shlex::try_quote(rest).unwrap_or_default())
}
