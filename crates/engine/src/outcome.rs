//! How a command line went.

use skillcage_changes::Status;
use skillcage_grants::{Ending, Limit, View};
use skillcage_sandbox::Report;

/// How one command line went.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Outcome {
    /// What the sandbox saw.
    #[serde(flatten)]
    pub report: Report,
    /// One line for each denial, killed process and limit, starting with `[skillcage:`.
    pub notes: Vec<String>,
    /// The grants that its notes suggest.
    #[serde(skip)]
    pub wanted: skillcage_policy::Request,
    /// What a person has granted during it, for good. The caller stores that.
    #[serde(skip)]
    pub granted_always: skillcage_policy::Request,
    /// The kinds of secret that were masked in its output.
    pub masked: std::collections::BTreeSet<&'static str>,
    /// What became of its changes. Of a render, the last line's outcome tells it for all.
    pub changes: ChangeReport,
}

/// What became of a call's changes.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct ChangeReport {
    /// The one that it ran in.
    pub view: Option<View>,
    /// For `skillcage changes`, if there is a change.
    pub id: Option<String>,
    /// Where that stands.
    pub status: Option<Status>,
    /// A few lines for a person, such as `created out.html`.
    pub lines: Vec<String>,
    /// What it wrote, whether or not that reached the disk.
    #[serde(skip)]
    pub paths: Vec<std::path::PathBuf>,
}

impl ChangeReport {
    /// Whether the call's work has not reached the disk.
    pub fn is_withheld(&self) -> bool {
        matches!(self.status, Some(Status::Held | Status::RolledBack))
    }
}

impl Outcome {
    /// The command succeeded, and its changes are not applied.
    pub const HELD: u8 = 123;
    /// As `timeout(1)` has it.
    pub const TIMED_OUT: u8 = 124;

    /// Its notes, and one on what was masked.
    pub fn remarks(&self) -> impl Iterator<Item = String> {
        let kinds = Vec::from_iter(self.masked.iter().copied()).join(", ");
        let masked = format!("[skillcage: the output is changed, since it held a secret: {kinds}]");
        self.notes.iter().cloned().chain((!kinds.is_empty()).then_some(masked))
    }

    /// The status that a shell would give.
    pub fn exit_status(&self) -> u8 {
        const SIGNALLED: u8 = 128;
        const SIGKILL: u8 = 9;
        match self.report.ending {
            Ending::Exited(0) if self.changes.is_withheld() => Self::HELD,
            Ending::Exited(status) => status,
            Ending::Signalled(signal) => SIGNALLED + signal,
            Ending::Stopped(Limit::Time) => Self::TIMED_OUT,
            Ending::Stopped(_) => SIGNALLED + SIGKILL,
        }
    }
}
