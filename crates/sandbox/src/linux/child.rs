//! Forks a job's first process and takes it, step by step, to its program.

use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use rustix::io::Errno;
use rustix::process::{Resource, Signal, chdir, set_parent_process_death_signal, setsid};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};

use super::context::Sandbox;
use super::environment::environment;
use super::listener::Listener;
use super::sys::{self, StringList};
use super::syscall_table::{self, Conditions};
use super::{channel, seccomp, tracer};
use crate::job::{Job, SandboxError, Stdio};
use crate::resources::lower_limit;

#[derive(Clone, Copy, PartialEq, Eq)]
enum ChildStep {
    SetUp,
    EnterDirectory,
    Landlock,
    Seccomp,
}

const STEPS: [(ChildStep, &str); 4] = [
    (ChildStep::SetUp, "set up the process"),
    (ChildStep::EnterDirectory, "enter the current directory"),
    (ChildStep::Landlock, "apply Landlock"),
    (ChildStep::Seccomp, "install the seccomp filter"),
];
const NOT_STARTED: i32 = 127;

/// Everything that the child needs, made beforehand because it must not allocate.
struct PreparedChild<'a> {
    sandbox: &'a Sandbox,
    stdio: &'a Stdio,
    cwd: CString,
    program: &'a CStr,
    argv: StringList<'a>,
    env: StringList<'a>,
    filter: Vec<libc::sock_filter>,
}

/// Starts the job, traced by the calling thread. Gives its process id.
pub(super) fn spawn(
    sandbox: &Sandbox,
    job: &Job,
    stdio: Stdio,
) -> Result<(i32, Listener), SandboxError> {
    let strings =
        |texts: Vec<String>| texts.into_iter().map(CString::new).collect::<Result<Vec<_>, _>>();
    let env = environment(sandbox, job);
    let env = strings(env.iter().map(|(name, value)| format!("{name}={value}")).collect())
        .map_err(SandboxError::at("pass the environment"))?;
    let argv = strings(job.argv.clone()).map_err(SandboxError::at("pass the arguments"))?;
    let cwd = CString::new(job.cwd.as_os_str().as_bytes())
        .map_err(SandboxError::at("pass the directory"))?;
    let launch = PreparedChild {
        sandbox,
        stdio: &stdio,
        cwd,
        program: argv.first().map_or(c"", CString::as_c_str),
        argv: StringList::new(&argv),
        env: StringList::new(&env),
        filter: seccomp::compile(syscall_table::table(Conditions::of(sandbox))),
    };
    let (near, far) = channel::packet_pair().map_err(SandboxError::at("make a socket pair"))?;

    let child = sys::fork(|| {
        if let Err((step, errno)) = launch.enter(far.as_fd()) {
            let [a, b, c, d] = errno.raw_os_error().to_le_bytes();
            let _ = channel::send(&far, &[step as u8, a, b, c, d], &[]);
        }
        NOT_STARTED
    });
    let pid = child.map_err(SandboxError::at("fork"))?.as_raw_pid();
    drop((far, stdio));
    adopt(sandbox, pid, &near)
        .map(|listener| (pid, listener))
        .inspect_err(|_| tracer::kill_and_reap(pid))
}

/// Traces the child, then lets it go on.
fn adopt(sandbox: &Sandbox, pid: i32, socket: &OwnedFd) -> Result<Listener, SandboxError> {
    tracer::seize(sandbox, pid).map_err(|errno| {
        SandboxError::Unavailable(format!(
            "ptrace: {errno}; a debugger or a container's profile is in the way"
        ))
    })?;
    let mut failure = [0; 5];
    let (_, mut descriptors) = channel::receive(socket, &mut failure)
        .map_err(SandboxError::at("hear from the new process"))?;
    let Some(listener) = descriptors.pop() else {
        let [step, errno @ ..] = failure;
        let cause = std::io::Error::from_raw_os_error(i32::from_le_bytes(errno));
        return Err(match STEPS.into_iter().find(|(known, _)| *known as u8 == step) {
            Some((ChildStep::Seccomp, _)) if cause.raw_os_error() == Some(libc::EBUSY) => {
                SandboxError::Unavailable("seccomp: an outer sandbox already has a listener".into())
            }
            step => SandboxError::at(step.map_or("start", |(_, text)| text))(cause),
        });
    };
    channel::send(socket, b"g", &[]).map_err(SandboxError::at("start the program"))?;
    Ok(Listener::new(listener))
}

impl PreparedChild<'_> {
    /// Returns only on failure, with the step.
    fn enter(&self, parent: BorrowedFd<'_>) -> Result<(), (ChildStep, Errno)> {
        self.set_up().map_err(|errno| (ChildStep::SetUp, errno))?;
        chdir(self.cwd.as_c_str()).map_err(|errno| (ChildStep::EnterDirectory, errno))?;
        sys::landlock_restrict(self.sandbox.ruleset.as_fd())
            .map_err(|errno| (ChildStep::Landlock, errno))?;
        let listener =
            sys::seccomp_install(&self.filter).map_err(|errno| (ChildStep::Seccomp, errno))?;
        channel::send(parent, b"l", &[listener.as_fd()])
            .map_err(|errno| (ChildStep::Seccomp, errno))?;
        drop(listener);
        // Nothing may run before it is traced.
        if rustix::io::read(parent, &mut [0_u8]) == Ok(1) {
            sys::execute(self.program, &self.argv, &self.env);
        }
        Ok(())
    }

    fn set_up(&self) -> Result<(), Errno> {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // No terminal, and no process group that is shared with the outside.
        setsid()?;
        dup2_stdin(&self.stdio.stdin)?;
        dup2_stdout(&self.stdio.stdout)?;
        dup2_stderr(&self.stdio.stderr)?;
        sys::reset_signals();
        rustix::process::umask(self.sandbox.umask);
        // A core limit of one byte also keeps dumps from a crash handler outside the sandbox.
        lower_limit(Resource::Core, 1)
    }
}
