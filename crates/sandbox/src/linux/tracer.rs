//! ptrace: follows every process of a job, shows each new program to the guard before its first
//! instruction, and makes the kernel kill them all if the supervisor dies.

use std::time::Instant;

use rustix::io::Errno;
use skillcage_grants::system::is_system;
use skillcage_grants::{Denial, Ending, Limit};

use super::context::Sandbox;
use super::sys::{self, TraceRequest, is_traced, wait_for_tracee};
use super::task::Task;
use super::tree::{JobState, kill, lock};
use super::{arch, syscall_table};

const OPTIONS: i32 = libc::PTRACE_O_EXITKILL
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEEXEC;

const MAX_PROGRAMS: usize = 1000;
const MAX_COMMAND_CHARACTERS: usize = 200;

pub(super) fn seize(sandbox: &Sandbox, pid: i32) -> Result<(), Errno> {
    let at_exit = if sandbox.spec.is_agents_shell { libc::PTRACE_O_TRACEEXIT } else { 0 };
    sys::trace(pid, TraceRequest::Seize { options: OPTIONS | at_exit })
}

pub(super) fn kill_and_reap(pid: i32) {
    kill(pid);
    while wait_for_tracee().is_some() {
        let _ = sys::trace(pid, TraceRequest::Resume { signal: 0 });
    }
}

/// Returns when no process of the job is left.
pub(super) fn trace(sandbox: &Sandbox, state: &JobState, first: i32) {
    let (mut has_started, mut restarts) = (false, arch::Restarts::default());
    while let Some((pid, status)) = wait_for_tracee() {
        if !libc::WIFSTOPPED(status) {
            record_exit(state, pid, status, first);
            continue;
        }
        track_task(sandbox, state, pid);
        let mut resume = TraceRequest::Resume { signal: 0 };
        match status >> 16 {
            libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK | libc::PTRACE_EVENT_CLONE => {
                // The parent may signal the child as soon as it resumes.
                event_message(pid)
                    .filter(|&child| is_traced(child))
                    .into_iter()
                    .for_each(|child| track_task(sandbox, state, child));
            }
            libc::PTRACE_EVENT_EXEC => {
                // A thread that calls exec takes over its leader's id.
                event_message(pid)
                    .filter(|&former| former != pid)
                    .map(|former| lock(&state.tree).tasks.remove(&former));
                // The first program is the caller's own choice.
                if std::mem::replace(&mut has_started, true) {
                    check_program(sandbox, state, Task(pid));
                    // The shell becomes its last command, which may go on to change directory.
                    if pid == first && sandbox.spec.is_agents_shell {
                        record_directory(state, Task(pid));
                    }
                }
            }
            libc::PTRACE_EVENT_EXIT if pid == first => record_directory(state, Task(pid)),
            libc::PTRACE_EVENT_STOP if libc::WSTOPSIG(status) != libc::SIGTRAP => {
                resume = TraceRequest::Listen
            }
            0 => {
                resume = at_signal(sandbox, state, &mut restarts, Task(pid), libc::WSTOPSIG(status))
            }
            _ => {}
        }
        let _ = sys::trace(pid, resume);
    }
}

/// Records the shell's current directory, unless one is recorded already.
fn record_directory(state: &JobState, shell: Task) {
    let cwd = &mut lock(&state.tree).cwd;
    if cwd.is_none() {
        *cwd = shell.descriptor_path(libc::AT_FDCWD).ok().map(|dir| dir.display().to_string());
    }
}

fn track_task(sandbox: &Sandbox, state: &JobState, task: i32) {
    let mut tree = lock(&state.tree);
    if !tree.tasks.insert(task) {
        return;
    }
    if sys::is_process(task) {
        tree.exited.remove(&task);
        tree.processes.insert(task);
    }
    if tree.is_ending {
        kill(task);
    } else if tree.exceeds(sandbox.spec.limits.processes) {
        tree.stop(Limit::Processes);
    }
}

fn record_exit(state: &JobState, task: i32, status: i32, first: i32) {
    let mut tree = lock(&state.tree);
    tree.tasks.remove(&task);
    tree.helper_calls.remove(&task);
    if let Some(umasks) = &mut tree.umasks {
        umasks.remove(&task);
    }
    if let Some(denial) = tree.refused_calls.remove(&task).filter(|_| status != 0) {
        lock(&state.denied).add(denial, task, Vec::new);
    }
    if tree.processes.remove(&task) {
        tree.exited.insert(task);
    }
    if task == first {
        tree.first_ended.get_or_insert((ending_of(status), Instant::now()));
    }
}

pub(super) fn ending_of(status: i32) -> Ending {
    match libc::WIFEXITED(status) {
        true => Ending::Exited(libc::WEXITSTATUS(status).try_into().unwrap_or(u8::MAX)),
        false => Ending::Signalled(libc::WTERMSIG(status).try_into().unwrap_or(0)),
    }
}

fn check_program(sandbox: &Sandbox, state: &JobState, task: Task) {
    // A program that may not be read cannot be looked into, and its memory would not be counted.
    let is_opaque = task
        .entry("exe")
        .read_link()
        .is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied);
    // The path that the broker judged may have been changed before the kernel read it.
    let executable = task.entry("exe").read_link();
    let is_closed = executable.as_ref().is_ok_and(|path| {
        is_system(path) && path.exists() && sandbox.access.may_read(path).is_err()
    });
    let objection = (is_opaque || is_closed || sandbox.guard.restricts_programs()).then(|| {
        match task.started().filter(|_| !is_closed) {
            Some(program) => sandbox.guard.objection(&program),
            None => Some("it cannot be read, so the rules and limits cannot be checked".into()),
        }
    });
    if let Some(objection) = objection.flatten() {
        let command = task.argv_text().join(" ").chars().take(MAX_COMMAND_CHARACTERS).collect();
        lock(&state.denied).add(Denial::Program { command, objection }, task.0, Vec::new);
        kill(task.0);
    } else if let Ok(executable) = executable {
        let programs = &mut lock(&state.tree).programs;
        if programs.len() < MAX_PROGRAMS {
            programs.insert(executable.display().to_string());
        }
    }
}

/// A signal that arrives before the supervisor has picked a call up interrupts it, and programs do
/// not expect EINTR from `open` or `mkdir`. Such a call has done nothing, so it is safe to restart.
fn at_signal(
    sandbox: &Sandbox,
    state: &JobState,
    restarts: &mut arch::Restarts,
    task: Task,
    signal: i32,
) -> TraceRequest {
    let calls = &mut lock(&state.tree).helper_calls;
    // If this fails, the task sees the error that the broker gave.
    let _ = calls
        .get_mut(&task.0)
        .and_then(Option::take)
        .map(|call| call.repeat(task, &sandbox.spec.helper_runner));
    match signal == libc::SIGSTOP && calls.remove(&task.0).is_some() {
        true => TraceRequest::Resume { signal: 0 },
        false => restarts.deliver(task, signal, syscall_table::may_be_notified),
    }
}

fn event_message(task: i32) -> Option<i32> {
    sys::event_message(task)?.try_into().ok()
}
