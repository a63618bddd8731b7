//! Confines a process tree. It knows nothing of skills.
//!
//! Landlock is the wall: it grants reading and two private directories. A seccomp allow-list shuts
//! what Landlock does not see. The supervisor, a second process, is the only door: it carries out
//! the other permitted operations itself, and traces every program that starts.
//!
//! [`files`] decides file access on any system. The rest needs Linux on x86-64.

pub mod cache_file;
mod denial;
pub mod files;
mod job;
mod resources;
mod scratch;

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
#[path = "linux/mod.rs"]
mod platform;
#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
#[path = "unsupported.rs"]
mod platform;

pub use denial::{Denial, FileReason};
pub use job::{
    Capability, Connection, Ending, Guard, Job, Limit, Limits, Report, SandboxError, Spec, Started,
    Stdio,
};
pub use platform::{Launcher, Session, is_confined, probe};
pub use resources::lower_limit;
pub use scratch::Scratch;
