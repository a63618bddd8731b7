//! How a command line went.

use skillcage_changes::Status;
use skillcage_grants::{Denial, Ending, Limit, View, WriteMode};

/// What a command line did in its sandbox.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Report {
    /// How it ended.
    pub ending: Ending,
    /// What it was denied, without repeats or routine probes.
    pub denials: Vec<Denial>,
    /// What it opened to read, beyond the system's files.
    pub reads: Vec<String>,
    /// Where its first process was when it ended, if that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
    /// The programs that it started, each once.
    pub programs: Vec<String>,
    /// The programs that were still running after it, and were killed.
    pub killed: Vec<String>,
}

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
    /// The view that the call ran in.
    pub view: Option<View>,
    /// Whether it wrote to the real files or to a copy.
    pub mode: Option<WriteMode>,
    /// The id that `skillcage changes` takes, if there is a change. Of two changes, it is the held one's.
    pub id: Option<String>,
    /// The status of that change.
    pub status: Option<Status>,
    /// The change that is on the disk, if there is one.
    pub applied: Option<String>,
    /// Whether a write was refused or dropped.
    pub has_lost_write: bool,
    /// A few lines for a person, such as `created out.html`.
    pub lines: Vec<String>,
    /// Which of those are about the held change.
    #[serde(skip)]
    pub(crate) lines_on_held: std::ops::Range<usize>,
    /// What it wrote, whether or not that reached the disk.
    #[serde(skip)]
    pub paths: Vec<std::path::PathBuf>,
}

impl ChangeReport {
    /// Call it when a person has applied the held change, which `summary` describes.
    pub fn mark_applied(&mut self, summary: Vec<String>) {
        self.lines.splice(std::mem::take(&mut self.lines_on_held), summary);
        (self.status, self.applied) = (Some(Status::Applied), self.id.clone());
    }

    /// Whether some of the call's work has not reached the disk.
    pub fn is_withheld(&self) -> bool {
        self.status == Some(Status::Held) || self.has_lost_write
    }
}

impl Outcome {
    /// The command succeeded, and some of what it wrote has not reached the disk.
    pub const HELD: u8 = 123;
    /// The status of a command that ran out of time, as with `timeout(1)`.
    pub const TIMED_OUT: u8 = 124;

    /// The outcome's notes, and one on what was masked.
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
