//! Answers a job's notified system calls.
//!
//! The broker only adds access, and does so by carrying out the operation itself on its own copy
//! of the arguments. Where it lets the kernel continue, Landlock still decides.

mod dns;
mod entries;
mod metadata;
mod network;
mod opening;
mod paths;
mod processes;
mod unix_sockets;

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use libc::*;
use rustix::io::Errno;

use super::listener::{Answer, Call, Listener};
use super::supervisor::Sandbox;
use super::task::Task;
use super::tree::JobState;
use super::{lock, syscalls};
use crate::denial::Denial;
use crate::files::{Last, Refusal};
use metadata::{Change, TimeUnit};
use paths::PathArgument;

type Answered = Result<Answer, Refusal>;

pub(super) struct Broker {
    sandbox: Arc<Sandbox>,
    state: Arc<JobState>,
    listener: Listener,
    /// Carries connections to granted hosts to the caller.
    gateway: OwnedFd,
    sockets: Mutex<network::Sockets>,
    names: Arc<Mutex<dns::Names>>,
}

/// One call, with what is needed to answer it.
struct Request<'a> {
    broker: &'a Broker,
    sandbox: &'a Sandbox,
    call: &'a Call,
    task: Task,
}

impl Broker {
    pub(super) fn new(
        sandbox: Arc<Sandbox>,
        state: Arc<JobState>,
        listener: Listener,
        gateway: OwnedFd,
    ) -> Self {
        Self { sandbox, state, listener, gateway, sockets: Mutex::default(), names: Arc::default() }
    }

    pub(super) fn serve(&self) {
        while let Some(call) = self.listener.receive() {
            let request = Request {
                broker: self,
                sandbox: &self.sandbox,
                call: &call,
                task: Task(call.task),
            };
            let answer = request.dispatch().unwrap_or_else(|refusal| match refusal {
                Refusal::Os(errno) => Answer::Fail(errno),
                Refusal::Denied(denial) => {
                    request.note(denial);
                    Answer::Fail(Errno::ACCESS)
                }
            });
            self.listener.answer(&call, answer);
        }
    }
}

impl Request<'_> {
    fn note(&self, denial: Denial) {
        if !denial.is_routine(&self.sandbox.files.access.rules.home, || self.task.argv_text()) {
            lock(&self.broker.state.journal).deny(denial);
        }
    }

    #[expect(non_upper_case_globals, reason = "libc's names")]
    fn dispatch(&self) -> Answered {
        let [a, b, c, d, e, f] = self.call.arguments;
        let here = |address| PathArgument { dir: AT_FDCWD, address };
        let at = |dir: u64, address| PathArgument { dir: dir as i32, address };
        let nofollow = AT_SYMLINK_NOFOLLOW as u64;
        match self.call.number {
            SYS_openat => self.open(at(a, b), c, d),
            SYS_open => self.open(here(a), b, c),
            SYS_creat => self.open(here(a), (O_CREAT | O_WRONLY | O_TRUNC) as u64, b),
            SYS_truncate => self.truncate(here(a), b),
            SYS_stat | SYS_access => self.look(a),
            SYS_newfstatat | SYS_statx | SYS_faccessat | SYS_faccessat2 => self.look(b),
            SYS_execve => self.execute(here(a)),
            SYS_execveat => self.execute(at(a, b)),

            SYS_mkdir => self.make_dir(here(a), b),
            SYS_mkdirat => self.make_dir(at(a, b), c),
            SYS_mknod => self.make_node(here(a)),
            SYS_mknodat => self.make_node(at(a, b)),
            SYS_rmdir => self.remove(here(a), AT_REMOVEDIR as u64),
            SYS_unlink => self.remove(here(a), 0),
            SYS_unlinkat => self.remove(at(a, b), c),
            SYS_rename => self.rename(here(a), here(b), 0),
            SYS_renameat => self.rename(at(a, b), at(c, d), 0),
            SYS_renameat2 => self.rename(at(a, b), at(c, d), e),
            SYS_link => self.link(here(a), here(b), Last::Keep),
            SYS_linkat => self.link(
                at(a, b),
                at(c, d),
                if e & AT_SYMLINK_FOLLOW as u64 == 0 { Last::Keep } else { Last::Follow },
            ),
            SYS_symlink => self.symlink(a, here(b)),
            SYS_symlinkat => self.symlink(a, at(b, c)),

            SYS_chmod => self.change(here(a), 0, Change::Mode(b)),
            SYS_fchmod => self.change_descriptor(a as i32, Change::Mode(b)),
            SYS_fchmodat => self.change(at(a, b), 0, Change::Mode(c)),
            SYS_fchmodat2 => self.change(at(a, b), d, Change::Mode(c)),
            SYS_chown => self.change(here(a), 0, Change::Owner(b, c)),
            SYS_lchown => self.change(here(a), nofollow, Change::Owner(b, c)),
            SYS_fchown => self.change_descriptor(a as i32, Change::Owner(b, c)),
            SYS_fchownat => self.change(at(a, b), e, Change::Owner(c, d)),
            SYS_utime => self.change(here(a), 0, Change::Times(b, TimeUnit::Seconds)),
            SYS_utimes => self.change(here(a), 0, Change::Times(b, TimeUnit::Microseconds)),
            SYS_futimesat => self.change(at(a, b), 0, Change::Times(c, TimeUnit::Microseconds)),
            SYS_utimensat => self.change(at(a, b), d, Change::Times(c, TimeUnit::Nanoseconds)),

            SYS_socket => self.socket(a as i32, b as i32, c as i32),
            SYS_socketpair => self.socket_pair(a as i32, b as i32),
            SYS_connect => self.connect(a as i32, b, c),
            SYS_bind => self.bind(a as i32, b, c),
            SYS_listen => self.listen(a as i32),
            SYS_sendto => self.send_to(e, f),

            SYS_kill => self.signal_target(a as i32),
            SYS_fcntl => self.signal_target(c as i32),
            SYS_setpriority if a as u32 == PRIO_PROCESS => self.process_target(b as i32),
            SYS_pidfd_open => self.process_target(a as i32),
            number
                if syscalls::SIGNALLING.contains(&number)
                    || syscalls::ON_A_PROCESS.contains(&number) =>
            {
                self.process_target(a as i32)
            }
            _ => Err(Errno::PERM.into()),
        }
    }
}
