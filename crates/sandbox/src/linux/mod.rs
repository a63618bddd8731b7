//! The sandbox on Linux, one file for each mechanism.
//!
//! [`session`] runs in the caller's process. It starts the [`supervisor`], which for each job
//! forks a [`child`] and runs three threads: the [`tracer`], the [`broker`] and the [`watchdog`].

mod arch;
mod broker;
mod building;
mod channel;
mod child;
mod computing;
mod context;
mod environment;
mod gate;
mod helpers;
mod home_paths;
mod landlock;
mod late_mounts;
mod launch;
mod listener;
mod mounts;
mod names;
mod namespaces;
mod own_home;
mod probe;
mod real_files;
mod running;
mod seccomp;
mod secret_check;
mod secret_watch;
mod session;
mod supervisor;
mod sys;
mod syscall;
mod syscall_table;
mod task;
mod tracer;
mod tree;
mod unchecked_reads;
mod unconfined;
mod view;
mod watchdog;

pub use computing::confine_to_computing;
pub use launch::parents_error_output;
pub use probe::{is_confined, probe, probe_private_view};
pub use session::{Launcher, Prefork, Session};
pub use unconfined::UnconfinedJob;
