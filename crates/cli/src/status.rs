//! Failures, and the exit status of each.

use std::io;

use skillcage_engine::Error;
use skillcage_engine::sandbox::SandboxError;
use skillcage_engine::skill::InputError;

use crate::{diagnostics, terminal};

pub const FINE: u8 = 0;
pub const FAILED: u8 = 1;
pub const BAD_INPUT: u8 = 2;
pub const REFUSED: u8 = 3;
pub const NO_SANDBOX: u8 = 4;
/// `exec` follows `timeout(1)`, so that these cannot be taken for the command's own status.
pub const EXEC_OWN_ERROR: u8 = 125;
pub const EXEC_REFUSED: u8 = 126;

pub enum Failure {
    Usage(clap::Error),
    Engine(Box<Error>),
    Io(io::Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Engine(Box::new(error))
    }
}

impl From<InputError> for Failure {
    fn from(error: InputError) -> Self {
        Error::Input(error).into()
    }
}

impl From<skillcage_engine::changes::ChangeError> for Failure {
    fn from(error: skillcage_engine::changes::ChangeError) -> Self {
        Error::Change(error).into()
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl Failure {
    pub fn status(&self) -> u8 {
        match self {
            Self::Usage(error) if !error.use_stderr() => FINE,
            Self::Usage(_) | Self::Io(_) => BAD_INPUT,
            Self::Engine(error) => match **error {
                Error::Input(_) | Error::Audit(_) | Error::Change(_) => BAD_INPUT,
                Error::Policy(_)
                | Error::SkillOff(_)
                | Error::Validator { .. }
                | Error::Refused { .. } => REFUSED,
                Error::Failed { .. } => FAILED,
                Error::Sandbox(_) => NO_SANDBOX,
            },
        }
    }

    pub fn exec_status(&self) -> u8 {
        match self.status() {
            FINE => FINE,
            REFUSED => EXEC_REFUSED,
            _ => EXEC_OWN_ERROR,
        }
    }

    pub fn report(&self) {
        match self {
            Self::Usage(error) => drop(error.print()),
            Self::Io(error) => terminal::error(&error.to_string()),
            Self::Engine(error) => match &**error {
                Error::Refused { text, verdicts } => {
                    terminal::diagnostic(&diagnostics::verdicts(
                        text,
                        verdicts,
                        terminal::stderr_style(),
                    ));
                    terminal::error("refused by policy; nothing was run");
                }
                Error::Failed { output, .. } => terminal::error(&format!("{error}\n{output}")),
                Error::Sandbox(SandboxError::Unavailable(_) | SandboxError::NoPrivateView(_)) => {
                    terminal::error(&format!("{error}; `skillcage doctor` has the details"))
                }
                other => terminal::error(&other.to_string()),
            },
        }
    }
}
