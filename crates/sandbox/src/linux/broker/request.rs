//! One notified call, with what is needed to answer it.

use std::collections::HashSet;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use skillcage_files::Refusal;
use skillcage_grants::Denial;

use super::super::context::Sandbox;
use super::super::listener::{Answer, Call, Listener};
use super::super::task::Task;
use super::super::tree::{JobState, lock};
use super::dns::Names;
use super::routine::is_routine;

const MAX_REMEMBERED_SOCKETS: usize = 4096;

pub(super) type Answered = Result<Answer, Refusal>;

/// Sockets of the broker's making, by the text of their link under `/proc`.
#[derive(Default)]
pub(super) struct Sockets {
    /// Unconnected TCP sockets that stand in for UDP ones, and can send nothing.
    pub decoys: HashSet<PathBuf>,
    pub listening: HashSet<PathBuf>,
}

pub(super) fn remember(set: &mut HashSet<PathBuf>, socket: BorrowedFd<'_>) -> Result<(), Refusal> {
    if set.len() >= MAX_REMEMBERED_SOCKETS {
        set.clear();
    }
    set.insert(Path::new(&format!("/proc/self/fd/{}", socket.as_raw_fd())).read_link()?);
    Ok(())
}

/// The state of one job.
pub(in super::super) struct Broker {
    pub(super) sandbox: Arc<Sandbox>,
    pub(super) state: Arc<JobState>,
    pub(super) listener: Listener,
    /// Carries connections to granted hosts to the caller.
    pub(super) gateway: OwnedFd,
    pub(super) sockets: Mutex<Sockets>,
    pub(super) names: Arc<Mutex<Names>>,
}

impl Broker {
    pub(in super::super) fn new(
        sandbox: Arc<Sandbox>,
        state: Arc<JobState>,
        listener: Listener,
        gateway: OwnedFd,
    ) -> Self {
        Self { sandbox, state, listener, gateway, sockets: Mutex::default(), names: Arc::default() }
    }
}

pub(super) struct Request<'a> {
    pub broker: &'a Broker,
    pub sandbox: &'a Sandbox,
    pub call: &'a Call,
    pub task: Task,
}

impl Request<'_> {
    pub(super) fn note(&self, denial: Denial) {
        if !is_routine(&denial, &self.sandbox.spec.files.home, || self.task.argv_text()) {
            lock(&self.broker.state.journal).deny(denial);
        }
    }
}
