//! Forks a job's first process and takes it, step by step, to its program.

use std::ffi::{CString, c_char};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use rustix::io::Errno;
use rustix::process::{Resource, Signal, chdir, set_parent_process_death_signal, setsid};

use super::listener::Listener;
use super::supervisor::Sandbox;
use super::{channel, checked, landlock, seccomp, tracer};
use crate::job::{Job, SandboxError, Stdio};
use crate::resources::lower_limit;

const STEPS: [&str; 4] = [
    "set up the process",
    "enter the current directory",
    "apply Landlock",
    "install the seccomp filter",
];
const LAST_SIGNAL: i32 = 64;

/// Everything that the child needs, made beforehand because it must not allocate.
struct Launch<'a> {
    sandbox: &'a Sandbox,
    stdio: &'a Stdio,
    cwd: CString,
    argv: Vec<*const c_char>,
    env: Vec<*const c_char>,
}

/// Starts the job, traced by the calling thread. Gives its process id.
pub(super) fn spawn(
    sandbox: &Sandbox,
    job: &Job,
    stdio: Stdio,
) -> Result<(i32, Listener), SandboxError> {
    let strings =
        |texts: Vec<String>| texts.into_iter().map(CString::new).collect::<Result<Vec<_>, _>>();
    let pointers = |strings: &[CString]| {
        strings.iter().map(|text| text.as_ptr()).chain([std::ptr::null()]).collect()
    };
    let mut env = job.env.clone();
    env.extend(
        sandbox.home_variables.iter().map(|(name, path)| {
            (name.clone(), sandbox.scratch.home.join(path).display().to_string())
        }),
    );
    env.insert("HOME".into(), sandbox.scratch.home.display().to_string());
    env.insert("TMPDIR".into(), sandbox.scratch.temp.display().to_string());
    let env = strings(env.iter().map(|(name, value)| format!("{name}={value}")).collect())
        .map_err(SandboxError::at("pass the environment"))?;
    let argv = strings(job.argv.clone()).map_err(SandboxError::at("pass the arguments"))?;
    let cwd = CString::new(job.cwd.as_os_str().as_bytes()).map_err(SandboxError::at(STEPS[1]))?;
    let launch = Launch { sandbox, stdio: &stdio, cwd, argv: pointers(&argv), env: pointers(&env) };
    let (near, far) = channel::packet_pair().map_err(SandboxError::at("make a socket pair"))?;

    // SAFETY: other threads may hold locks, so the child only makes system calls, and never returns.
    let pid = checked(unsafe { libc::fork() }).map_err(SandboxError::at("fork"))? as i32;
    if pid == 0 {
        if let Err((step, errno)) = launch.enter(far.as_fd()) {
            let _ = channel::send(&far, &[step, errno.raw_os_error() as u8], &[]);
        }
        // SAFETY: ends the process without running the parent's destructors.
        unsafe { libc::_exit(127) };
    }
    drop((far, stdio));
    adopt(pid, &near).map(|listener| (pid, listener)).inspect_err(|_| tracer::kill_and_reap(pid))
}

/// Traces the child, then lets it go on.
fn adopt(pid: i32, socket: &OwnedFd) -> Result<Listener, SandboxError> {
    tracer::seize(pid).map_err(|errno| {
        SandboxError::Unavailable(format!(
            "ptrace: {errno}; a debugger or a container's profile is in the way"
        ))
    })?;
    let mut failure = [0; 2];
    let (_, mut descriptors) = channel::receive(socket, &mut failure)
        .map_err(SandboxError::at("hear from the new process"))?;
    let Some(listener) = descriptors.pop() else {
        return Err(match (usize::from(failure[0]), i32::from(failure[1])) {
            (3, libc::EBUSY) => {
                SandboxError::Unavailable("seccomp: an outer sandbox already has a listener".into())
            }
            (step, errno) => SandboxError::at(STEPS[step])(io::Error::from_raw_os_error(errno)),
        });
    };
    channel::send(socket, b"g", &[]).map_err(SandboxError::at("start the program"))?;
    Ok(Listener::new(listener))
}

impl Launch<'_> {
    /// Returns only on failure, with the index of the step.
    fn enter(&self, parent: BorrowedFd<'_>) -> Result<(), (u8, Errno)> {
        self.set_up().map_err(|errno| (0, errno))?;
        chdir(self.cwd.as_c_str()).map_err(|errno| (1, errno))?;
        landlock::restrict(self.sandbox.ruleset.as_fd()).map_err(|errno| (2, errno))?;
        let listener = seccomp::install(&self.sandbox.filter).map_err(|errno| (3, errno))?;
        channel::send(parent, b"l", &[listener.as_fd()]).map_err(|errno| (3, errno))?;
        drop(listener);
        // Nothing may run before it is traced.
        if rustix::io::read(parent, &mut [0_u8]) == Ok(1) {
            // SAFETY: both arrays end in null, and their strings are alive in `spawn`.
            unsafe { libc::execve(self.argv[0], self.argv.as_ptr(), self.env.as_ptr()) };
        }
        Ok(())
    }

    fn set_up(&self) -> Result<(), Errno> {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // No terminal, and no process group that is shared with the outside.
        setsid()?;
        for (number, pipe) in (0..).zip(&self.stdio.0) {
            // SAFETY: replaces descriptors 0 to 2, which nothing in this process uses again.
            checked(unsafe { libc::dup2(pipe.as_raw_fd(), number) })?;
        }
        for signal in 1..=LAST_SIGNAL {
            // SAFETY: installs no handler. An ignored signal would stay ignored across exec.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        rustix::process::umask(self.sandbox.umask);
        // A core limit of one byte also keeps dumps from a crash handler outside the sandbox.
        lower_limit(Resource::Core, 1)?;
        lower_limit(Resource::Fsize, self.sandbox.limits.written_bytes)
    }
}
