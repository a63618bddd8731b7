//! The check on each program as it starts.

use std::ffi::OsString;
use std::path::PathBuf;

/// A program as the kernel loaded it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StartedProgram {
    /// The machine code: for a script, its interpreter.
    pub executable: PathBuf,
    /// Whether that is the supervisor's own.
    pub is_own_executable: bool,
    /// The path that was given to `execve`.
    pub requested: PathBuf,
    /// The requested path without links, if the file is still there.
    pub requested_file: Option<PathBuf>,
    /// The arguments. For a script, they begin with its interpreter.
    pub argv: Vec<OsString>,
}

/// The rules on programs. They are copied into the supervisor.
pub trait ProgramGuard: Send + Sync + 'static {
    /// Whether [`Self::objection`] can ever object.
    fn restricts_programs(&self) -> bool;
    /// Why this program must be killed before its first instruction, if it must.
    fn objection(&self, program: &StartedProgram) -> Option<String>;
}
