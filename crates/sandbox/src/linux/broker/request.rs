//! One notified call, with what is needed to answer it.

use std::collections::{HashSet, VecDeque};
use std::net::TcpStream;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rustix::io::Errno;
use skillcage_files::FileRefusal;
use skillcage_grants::Denial;

use super::super::channel;
use super::super::channel::GatewayMessage;
use super::super::context::Sandbox;
use super::super::gate::OutputGate;
use super::super::listener::{Listener, Notification, SyscallResult};
use super::super::real_files::Caller;
use super::super::task::Task;
use super::super::tree::{JobState, lock};
use super::job_servers::JobServers;

const MAX_REMEMBERED_SOCKETS: usize = 4096;

pub(super) type Answered = Result<SyscallResult, FileRefusal>;

/// Sockets of the broker's making, by the text of their link under `/proc`.
#[derive(Default)]
pub(super) struct Sockets {
    /// TCP sockets that stand in for UDP ones, and can send nothing.
    pub decoys: HashSet<PathBuf>,
    /// The far ends of the decoys that are bound, which keep a read from those waiting.
    pub silent_peers: VecDeque<TcpStream>,
    pub listening: HashSet<PathBuf>,
}

pub(super) fn remember(
    set: &mut HashSet<PathBuf>,
    socket: BorrowedFd<'_>,
) -> Result<(), FileRefusal> {
    if set.len() >= MAX_REMEMBERED_SOCKETS {
        set.clear();
    }
    set.insert(link_text(socket)?);
    Ok(())
}

/// What a descriptor's link under `/proc` says, which is the same in every process that holds it.
pub(super) fn link_text(descriptor: BorrowedFd<'_>) -> std::io::Result<PathBuf> {
    Path::new(&format!("/proc/self/fd/{}", descriptor.as_raw_fd())).read_link()
}

/// The state of one job.
pub(in super::super) struct Broker {
    pub(super) sandbox: Arc<Sandbox>,
    pub(super) state: Arc<JobState>,
    pub(super) listener: Listener,
    /// Carries connections to granted hosts to the caller.
    pub(super) gateway: OwnedFd,
    pub(super) sockets: Mutex<Sockets>,
    pub(super) servers: Mutex<JobServers>,
    pub(super) gate: OutputGate,
    /// The pseudo-terminals that the job has made, each with a handle on that very one.
    pub(super) terminals: Mutex<std::collections::HashMap<PathBuf, OwnedFd>>,
    /// Carries out a live call's writes.
    pub(super) caller: Arc<Caller>,
}

impl Broker {
    pub(in super::super) fn new(
        sandbox: Arc<Sandbox>,
        state: Arc<JobState>,
        listener: Listener,
        gateway: OwnedFd,
        caller: Arc<Caller>,
        gate: OutputGate,
    ) -> Self {
        Self {
            sandbox,
            state,
            listener,
            gateway,
            sockets: Mutex::default(),
            servers: Mutex::default(),
            gate,
            terminals: Mutex::default(),
            caller,
        }
    }
}

pub(super) struct BrokeredCall<'a> {
    pub broker: &'a Arc<Broker>,
    pub sandbox: &'a Sandbox,
    pub call: &'a Notification,
    pub task: Task,
}

impl BrokeredCall<'_> {
    /// Call it between reading a path and changing what is there.
    pub(super) fn begin_change(&self) -> Result<(), FileRefusal> {
        self.sandbox.has_written.store(true, std::sync::atomic::Ordering::Relaxed);
        Ok(self.broker.listener.require_waiting(self.call)?)
    }

    pub(super) fn answer(&self, answered: Answered) {
        let answer = answered.unwrap_or_else(|refusal| match refusal {
            FileRefusal::Os(errno) => SyscallResult::Fail(errno),
            FileRefusal::Denied(denial) => {
                self.note(denial);
                SyscallResult::Fail(Errno::ACCESS)
            }
        });
        let _handing_over = matches!(answer, SyscallResult::Descriptor { .. })
            .then(|| lock(&self.broker.state.handing_over));
        self.broker.listener.answer(self.call, answer);
    }

    pub(super) fn tell_caller(
        &self,
        message: &GatewayMessage,
        descriptor: BorrowedFd<'_>,
    ) -> std::io::Result<()> {
        // A host's name or a port can carry data, too.
        if !self.broker.gate.is_open() {
            return Err(Errno::ACCESS.into());
        }
        Ok(channel::send(&self.broker.gateway, &serde_json::to_vec(message)?, &[descriptor])?)
    }

    pub(super) fn note(&self, denial: Denial) {
        lock(&self.broker.state.denied).add(denial, self.task.0, || self.task.argv_text());
    }
}
