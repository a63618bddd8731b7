//! How a command line went.

use skillcage_grants::{Ending, Limit};
use skillcage_sandbox::Report;

/// How one command line went.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Outcome {
    /// What the sandbox saw.
    #[serde(flatten)]
    pub report: Report,
    /// One line for each denial, killed process and limit, starting with `[skillcage:`.
    pub notes: Vec<String>,
    /// One line for each file that it left changed, such as `created out.html`.
    pub written: Vec<String>,
}

impl Outcome {
    /// As `timeout(1)` has it.
    pub const TIMED_OUT: u8 = 124;

    /// The status that a shell would give.
    pub fn exit_status(&self) -> u8 {
        const SIGNALLED: u8 = 128;
        const SIGKILL: u8 = 9;
        match self.report.ending {
            Ending::Exited(status) => status,
            Ending::Signalled(signal) => SIGNALLED + signal,
            Ending::Stopped(Limit::Time) => Self::TIMED_OUT,
            Ending::Stopped(_) => SIGNALLED + SIGKILL,
        }
    }
}
