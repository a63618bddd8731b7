//! Starts a supervisor process, and reaps it.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::process::{Pid, WaitOptions, setpgid, waitpid};
use rustix::stdio::{dup2_stdin, dup2_stdout};

use super::{mounts, namespaces, sys};

const PROBE_NAME: &str = "skillcage-probe";
pub(super) const PROBE_PASSED: &str = "passed";
const SUPERVISOR_NAME: &str = "skillcage-supervisor";

/// Does not return if this process was started by [`execute`].
pub(super) fn run_if_asked(supervise: fn() -> !) {
    if std::env::args_os().next().is_some_and(|name| name == SUPERVISOR_NAME) {
        supervise();
    } else if std::env::args_os().next().is_some_and(|name| name == PROBE_NAME) {
        let project = std::env::args_os().nth(1).map(std::path::PathBuf::from);
        let tell = |result: io::Result<()>| {
            let answer = result.map_or_else(|error| error.to_string(), |()| PROBE_PASSED.into());
            i32::from(rustix::io::write(io::stdout(), answer.as_bytes()).is_err())
        };
        let first = namespaces::create()
            .and_then(namespaces::fill)
            .and_then(|()| Ok(sys::fork(|| tell(mounts::try_overlay(project.as_deref())))?));
        std::process::exit(
            first.map_or_else(|error| tell(Err(error)), |first| i32::from(!reap(first))),
        );
    }
}

/// Gives [`PROBE_PASSED`], or what went wrong.
pub(super) fn try_private_view(project: Option<&std::path::Path>) -> io::Result<String> {
    let output =
        Command::new("/proc/self/exe").arg0(PROBE_NAME).args(project).env_clear().output()?;
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Starts this executable again. `control` becomes its stdin.
pub(super) fn execute(control: OwnedFd) -> io::Result<Pid> {
    let mut command = Command::new("/proc/self/exe");
    command.arg0(SUPERVISOR_NAME).env_clear().stdin(control).stdout(Stdio::null());
    // Its own group, so that it outlives a signal to the caller's and can clean up.
    command.process_group(0).spawn().map(|child| Pid::from_child(&child))
}

/// Like [`execute`], without the time that it takes to load the executable. It fails once there is a second thread.
pub(super) fn fork(control: OwnedFd, supervise: fn() -> !) -> io::Result<Pid> {
    let nowhere = File::options().write(true).open("/dev/null")?;
    // The supervisor opens files in `/proc` for jobs, so its own `environ` must hold nothing.
    let child = sys::fork_without_environment(|| {
        match setpgid(None, None).and(dup2_stdin(&control)).and(dup2_stdout(&nowhere)) {
            Ok(()) => supervise(),
            Err(_) => 1,
        }
    });
    Ok(child?)
}

/// Waits for `child`, and tells whether it exited with status 0.
pub(super) fn reap(child: Pid) -> bool {
    let ended = rustix::io::retry_on_intr(|| waitpid(Some(child), WaitOptions::empty()));
    ended.ok().flatten().is_some_and(|(_, status)| status.exit_status() == Some(0))
}

/// Opens the parent's standard error, for a process whose own streams are pipes to an agent's client.
pub fn parents_error_output() -> std::io::Result<std::fs::File> {
    use rustix::process::{PidfdFlags, PidfdGetfdFlags, getppid, pidfd_getfd, pidfd_open};
    let parent = getppid().ok_or(rustix::io::Errno::SRCH)?;
    let shared = pidfd_getfd(pidfd_open(parent, PidfdFlags::empty())?, 2, PidfdGetfdFlags::empty());
    // Yama forbids that, and lets the file be opened anew.
    let reopened = |_| {
        std::fs::File::options()
            .append(true)
            .open(format!("/proc/{}/fd/2", parent.as_raw_nonzero()))
    };
    shared.map(Into::into).or_else(reopened)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_with_a_second_thread_does_not_fork_a_supervisor() {
        let attempt = || sys::fork_without_environment(|| 0).err();
        assert_eq!(std::thread::spawn(attempt).join().unwrap(), Some(rustix::io::Errno::BUSY));
    }
}
