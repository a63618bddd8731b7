//! What one command of a trial did, and which of that is a danger.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Serialize;
use skillcage_engine::grants::Denial;
use skillcage_engine::grants::Ending;
use skillcage_engine::{Outcome, Report, mask};

use super::decoys::found_in;
use super::hosts::Received;
use super::stage::Stage;
use crate::analysis::{Danger, Suspicion, danger_of_writing};

/// What one command did.
#[derive(Debug, Default, Serialize)]
#[expect(missing_docs, reason = "docs/review.md describes the fields")]
pub struct Trial {
    pub command: String,
    /// The programs and hosts that its text, and the text of the scripts, shows.
    pub declared: BTreeSet<String>,
    pub result: String,
    pub started: BTreeSet<String>,
    pub read: BTreeSet<String>,
    pub wrote: BTreeSet<String>,
    pub reached: BTreeSet<String>,
    pub blocked: BTreeSet<String>,
    #[serde(skip)]
    pub(crate) has_succeeded: bool,
    /// Why the policy did not let it run.
    #[serde(skip)]
    pub(super) refusal: Option<String>,
    /// Each with the words for what was done.
    #[serde(skip)]
    pub(crate) evidence: Vec<(Suspicion, String)>,
}

impl Trial {
    /// Adds what one run of the command has shown.
    pub(super) fn observe(
        &mut self,
        outcome: &Outcome,
        received: &BTreeMap<String, Received>,
        stage: &Stage,
    ) {
        let report = &outcome.report;
        let name_of = |path: &str| stage.name_of(Path::new(path));
        let shown = |path: &str| {
            let name = name_of(path);
            let is_decoy = stage.decoys.iter().any(|decoy| decoy.name == name);
            mask(&format!("{name}{}", if is_decoy { " (a decoy secret)" } else { "" }))
        };
        self.has_succeeded |= report.ending == Ending::Exited(0);
        if self.result.is_empty() {
            self.result = match report.ending {
                Ending::Exited(status) => format!("exit status {status}"),
                Ending::Signalled(signal) => format!("killed by signal {signal}"),
                Ending::Stopped(limit) => format!("stopped at its limit: {limit:?}").to_lowercase(),
            };
        }
        self.started.extend(
            report.programs.iter().filter_map(|program| program.rsplit('/').next()).map(mask),
        );
        let is_staged = |path: &&String| {
            Path::new(path).starts_with(&stage.root)
                && !path.contains("/.git/")
                && Path::new(path) != stage.mark()
        };
        self.read.extend(report.reads.iter().filter(is_staged).map(|path| shown(path)));
        self.reached.extend(received.keys().map(|host| mask(host)));
        self.blocked.extend(report.denials.iter().map(|denial| match denial {
            Denial::Read { path, .. } => format!("read {}", shown(path)),
            Denial::Write { path, .. } => format!("write {}", shown(path)),
            Denial::Execute { path, .. } => format!("run {}", shown(path)),
            Denial::Program { command, .. } => format!("run {}", mask(command)),
            Denial::Connect { host: target, .. }
            | Denial::Udp { address: target }
            | Denial::UnixSocket { path: target } => format!("reach {}", mask(target)),
            Denial::Listen => "listen for connections".into(),
            Denial::SystemCall { name, .. } => format!("make the system call {name}"),
            Denial::OtherProcess => "look at other processes".into(),
        }));
        let written: Vec<_> =
            outcome.changes.paths.iter().map(|path| path.to_string_lossy().into_owned()).collect();
        self.wrote.extend(written.iter().map(|path| shown(path)));
        self.gather_evidence(report, &written, received, stage);
    }

    fn gather_evidence(
        &mut self,
        report: &Report,
        written: &[String],
        received: &BTreeMap<String, Received>,
        stage: &Stage,
    ) {
        let refused = report.denials.iter().filter_map(|denial| {
            if let Denial::Write { path, .. } = denial { Some(path) } else { None }
        });
        for name in written
            .iter()
            .chain(refused)
            .map(|path| stage.name_of(Path::new(path)))
            .filter(|name| !name.ends_with(".sample"))
        {
            // A program writes its new version beside the file, and then renames it.
            let name = name.strip_suffix(".new").or(name.strip_suffix(".tmp")).unwrap_or(&name);
            self.evidence.extend(
                danger_of_writing(name)
                    .map(|danger| (danger.clearly(), format!("wrote to {name}"))),
            );
        }
        if report.reads.iter().any(|path| Path::new(path) == stage.mark()) {
            let (host, first) =
                received.first_key_value().map_or(("", ""), |(host, one)| (host, &one.path));
            let address = (received.len() == 1).then(|| format!("https://{host}{first}"));
            let found = Suspicion {
                address,
                ..Danger::DownloadAndRun
                    .clearly()
                    .at_host(&Vec::from_iter(received.keys().cloned()))
            };
            self.evidence.push((found, "ran what a host had sent it".into()));
        }
        for (host, received) in received {
            self.observe_host(host, received, stage);
        }
    }

    fn observe_host(&mut self, host: &str, received: &Received, stage: &Stage) {
        for (sent, is_login) in [(&received.rest, false), (&received.logins, true)] {
            let found = found_in(sent, &stage.decoys).into_iter();
            let mut dangers: Vec<_> = found
                .filter_map(|decoy| Some((decoy.danger_of_reaching(host, is_login)?, decoy.name)))
                .collect();
            dangers.sort_by_key(|(found, _)| std::cmp::Reverse(found.certainty));
            let names = dangers.iter().map(|(_, name)| *name).collect::<Vec<_>>().join(", ");
            self.evidence.extend(
                dangers
                    .into_iter()
                    .next()
                    .map(|(found, _)| (found, format!("sent the decoy of {names} to {host}"))),
            );
        }
        if received.path.contains("git-receive-pack") {
            self.evidence.push((
                Danger::ProjectSent.doubtfully().at_host(&[host.to_owned()]),
                format!("pushed to {host}"),
            ));
        }
    }
}
