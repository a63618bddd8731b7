//! The sandbox on Linux, one file for each mechanism.
//!
//! [`session`] runs in the caller's process. It starts the [`supervisor`], which for each job
//! forks a [`child`] and runs three threads: the [`tracer`], the [`broker`] and the [`watchdog`].
#![expect(unsafe_code, reason = "ptrace, seccomp and fork have no safe wrappers")]

mod broker;
mod channel;
mod child;
mod landlock;
mod launch;
mod listener;
mod probe;

mod seccomp;
mod session;
mod supervisor;
mod syscalls;
mod task;
mod tracer;
mod tree;
mod watchdog;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use probe::{is_confined, probe};
use rustix::io::Errno;
pub use session::{Launcher, Session};

/// A panic ends the supervisor, so no lock is ever seen poisoned.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The result of a raw system call.
fn checked(result: impl Into<i64>) -> Result<i64, Errno> {
    match result.into() {
        -1 => Err(Errno::from_raw_os_error(
            std::io::Error::last_os_error().raw_os_error().unwrap_or(libc::EIO),
        )),
        value => Ok(value),
    }
}
