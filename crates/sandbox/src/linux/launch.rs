//! Starts a supervisor process, and reaps it.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::process::{Pid, WaitOptions, setpgid, waitpid};

use super::{checked, supervisor};
use crate::job::Guard;

const SUPERVISOR_NAME: &str = "skillcage-supervisor";

/// Does not return if this process was started by [`execute`].
pub(super) fn run_if_asked<G: Guard>() {
    if std::env::args_os().next().is_some_and(|name| name == SUPERVISOR_NAME) {
        supervisor::run::<G>();
    }
}

/// Starts this executable again. `control` becomes its stdin.
pub(super) fn execute(control: OwnedFd) -> io::Result<Pid> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0(SUPERVISOR_NAME).env_clear().stdin(control).stdout(Stdio::null());
    // Its own group, so that it outlives a signal to the caller's and can clean up.
    command.process_group(0).spawn().map(|child| Pid::from_child(&child))
}

/// The same, without the time that it takes to load the executable. With a second thread, the
/// child could inherit a lock that is never given back, so then it is executed after all.
pub(super) fn fork<G: Guard>(control: OwnedFd) -> io::Result<Pid> {
    // A directory has two links of its own, and this one has another for each thread.
    if std::fs::metadata("/proc/self/task")?.nlink() != 3 {
        return execute(control);
    }
    let nowhere = File::options().write(true).open("/dev/null")?;
    // SAFETY: there is one thread, and the child never returns to the code that owns its descriptors.
    if let Some(child) = Pid::from_raw(checked(unsafe { libc::fork() })? as i32) {
        return Ok(child);
    }
    let set_up = || {
        setpgid(None, None)?;
        for (from, to) in [(control.as_raw_fd(), 0), (nowhere.as_raw_fd(), 1)] {
            // SAFETY: replaces a standard descriptor, which stays open.
            checked(unsafe { libc::dup2(from, to) })?;
        }
        erase_environment();
        Ok::<_, rustix::io::Errno>(())
    };
    if set_up().is_err() {
        std::process::exit(1);
    }
    supervisor::run::<G>()
}

/// The supervisor opens files in `/proc` for jobs, so its own `environ` must hold nothing.
fn erase_environment() {
    unsafe extern "C" {
        static mut environ: *mut *mut libc::c_char;
    }
    // SAFETY: with one thread nothing else uses the list, which ends in null. Its strings are writable.
    unsafe {
        let mut entry = environ;
        while !entry.is_null() && !(*entry).is_null() {
            (*entry).write_bytes(0, CStr::from_ptr(*entry).count_bytes());
            entry = entry.add(1);
        }
        libc::clearenv();
    }
}

/// Whether it ended well.
pub(super) fn reap(supervisor: Pid) -> bool {
    let ended = rustix::io::retry_on_intr(|| waitpid(Some(supervisor), WaitOptions::empty()));
    ended.ok().flatten().is_some_and(|(_, status)| status.exit_status() == Some(0))
}
