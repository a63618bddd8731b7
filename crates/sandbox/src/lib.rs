//! Confines a process tree. It knows nothing of skills.
//!
//! Landlock grants reading and the private directories. A seccomp allow-list shuts what Landlock
//! does not see. The supervisor, a second process, carries out the other permitted operations
//! itself, and traces every program that starts. It cannot write the user's files: in a live call
//! it hands each such write to its caller.

#![deny(
    clippy::cast_possible_truncation,
    clippy::cast_possible_wrap,
    clippy::cast_sign_loss,
    clippy::indexing_slicing
)]

mod job;
mod resources;

#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
#[path = "linux/mod.rs"]
mod platform;
#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
#[path = "unsupported.rs"]
mod platform;

pub use job::{
    Built, Capability, Connection, Contact, Job, JobReport, OpenWish, SandboxError, Server,
    Service, Setup, Stdio, Use, Wish, is_listening,
};
pub use platform::{
    Launcher, Prefork, Session, UnconfinedJob, confine_to_computing, is_confined,
    parents_error_output, probe, probe_private_view,
};
pub use resources::lower_limit;
