//! ptrace: follows every process of a job, shows each new program to the guard before its first
//! instruction, and makes the kernel kill them all if the supervisor dies.

use std::mem::offset_of;
use std::time::Instant;

use rustix::io::Errno;

use super::supervisor::Sandbox;
use super::task::Task;
use super::tree::{JobState, kill};
use super::{checked, lock, syscalls};
use crate::denial::Denial;
use crate::job::{Ending, Limit};

const OPTIONS: i32 = libc::PTRACE_O_EXITKILL
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEEXEC;
/// Other threads trace other jobs.
const OWN_TRACEES: i32 = libc::__WALL | libc::__WNOTHREAD;
const ERESTARTSYS: i64 = 512;
const ERESTARTNOINTR: i64 = 513;
const MAX_PROGRAMS: usize = 1000;
const MAX_COMMAND_CHARACTERS: usize = 200;

pub(super) fn seize(pid: i32) -> Result<(), Errno> {
    request(libc::PTRACE_SEIZE, pid, 0, OPTIONS.into())
}

pub(super) fn kill_and_reap(pid: i32) {
    kill(pid);
    while wait().is_some() {}
}

/// Returns when no process of the job is left.
pub(super) fn trace(sandbox: &Sandbox, state: &JobState, first: i32) {
    let mut has_started = false;
    while let Some((pid, status)) = wait() {
        if !libc::WIFSTOPPED(status) {
            ended(state, pid, status, pid == first);
            continue;
        }
        admit(sandbox, state, pid);
        let (mut resume, mut signal) = (libc::PTRACE_CONT, 0);
        match status >> 16 {
            libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK | libc::PTRACE_EVENT_CLONE => {
                // The parent may signal the child as soon as it resumes.
                event_message(pid)
                    .filter(|&child| is_traced(child))
                    .into_iter()
                    .for_each(|child| admit(sandbox, state, child));
            }
            libc::PTRACE_EVENT_EXEC => {
                // A thread that calls exec takes over its leader's id.
                event_message(pid)
                    .filter(|&former| former != pid)
                    .map(|former| lock(&state.tree).tasks.remove(&former));
                // The first program is the caller's own choice.
                if std::mem::replace(&mut has_started, true) {
                    vet(sandbox, state, Task(pid));
                }
            }
            libc::PTRACE_EVENT_STOP if libc::WSTOPSIG(status) != libc::SIGTRAP => {
                resume = libc::PTRACE_LISTEN
            }
            0 => {
                signal = libc::WSTOPSIG(status);
                if signal == libc::SIGXFSZ {
                    lock(&state.tree).stop(Limit::Written);
                }
                restart_notified_call(pid);
            }
            _ => {}
        }
        let _ = request(resume, pid, 0, signal.into());
    }
}

fn admit(sandbox: &Sandbox, state: &JobState, task: i32) {
    let mut tree = lock(&state.tree);
    if !tree.tasks.insert(task) {
        return;
    }
    // SAFETY: takes no pointer. Signal zero only asks whether `task` leads a thread group.
    if checked(unsafe { libc::syscall(libc::SYS_tgkill, task, task, 0) }).is_ok() {
        tree.exited.remove(&task);
        tree.processes.insert(task);
    }
    if tree.is_ending {
        kill(task);
    } else if tree.exceeds(sandbox.limits.processes) {
        tree.stop(Limit::Processes);
    }
}

fn ended(state: &JobState, task: i32, status: i32, is_first: bool) {
    let mut tree = lock(&state.tree);
    tree.tasks.remove(&task);
    if tree.processes.remove(&task) {
        tree.exited.insert(task);
    }
    if is_first {
        let ending = match libc::WIFEXITED(status) {
            true => Ending::Exited(libc::WEXITSTATUS(status) as u8),
            false => Ending::Signalled(libc::WTERMSIG(status) as u8),
        };
        tree.first_ended.get_or_insert((ending, Instant::now()));
    }
}

fn vet(sandbox: &Sandbox, state: &JobState, task: Task) {
    let objection = sandbox.guard.restricts_programs().then(|| match task.started() {
        Some(program) => sandbox.guard.objection(&program),
        None => {
            Some("its arguments cannot be read, so the rules on programs cannot be checked".into())
        }
    });
    if let Some(objection) = objection.flatten() {
        let command = task.argv_text().join(" ").chars().take(MAX_COMMAND_CHARACTERS).collect();
        lock(&state.journal).deny(Denial::Program { command, objection });
        kill(task.0);
    } else if let Ok(executable) = task.entry("exe").read_link() {
        let programs = &mut lock(&state.tree).programs;
        if programs.len() < MAX_PROGRAMS {
            programs.insert(executable.display().to_string());
        }
    }
}

/// A signal that arrives before the supervisor has picked a call up interrupts it, and programs do
/// not expect EINTR from `open` or `mkdir`. Such a call has done nothing, so it is safe to restart.
fn restart_notified_call(task: i32) {
    let (number, result) =
        (offset_of!(libc::user_regs_struct, orig_rax), offset_of!(libc::user_regs_struct, rax));
    if register(task, result) == Some(-ERESTARTSYS)
        && register(task, number).is_some_and(syscalls::may_be_notified)
    {
        let _ = request(libc::PTRACE_POKEUSER, task, result, -ERESTARTNOINTR);
    }
}

fn register(task: i32, offset: usize) -> Option<i64> {
    read_word(libc::PTRACE_PEEKUSER, task, offset)
}

fn event_message(task: i32) -> Option<i32> {
    read_word(libc::PTRACE_GETEVENTMSG, task, 0).map(|id| id as i32)
}

fn read_word(request: libc::c_uint, task: i32, address: usize) -> Option<i64> {
    let mut word = 0_i64;
    // SAFETY: as raw system calls, both requests write one word through the last argument.
    checked(unsafe { libc::syscall(libc::SYS_ptrace, request, task, address, &raw mut word) })
        .ok()
        .map(|_| word)
}

fn request(request: libc::c_uint, task: i32, address: usize, data: i64) -> Result<(), Errno> {
    // SAFETY: none of the requests used here takes a pointer into this process.
    checked(unsafe { libc::syscall(libc::SYS_ptrace, request, task, address, data) }).map(drop)
}

/// A child can run and be reaped before its parent's fork event is seen.
fn is_traced(task: i32) -> bool {
    let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | OWN_TRACEES;
    // SAFETY: the system call accepts null for both of its results.
    checked(unsafe { libc::syscall(libc::SYS_waitid, libc::P_PID, task, 0_usize, flags, 0_usize) })
        .is_ok()
}

fn wait() -> Option<(i32, i32)> {
    let mut status = 0;
    let pid = rustix::io::retry_on_intr(|| {
        // SAFETY: `status` is a valid place for the result.
        checked(unsafe { libc::waitpid(-1, &raw mut status, OWN_TRACEES) })
    })
    .ok()?;
    Some((pid as i32, status))
}
