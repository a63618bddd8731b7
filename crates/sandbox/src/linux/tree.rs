//! The processes of one job, as its three threads share them.

use std::collections::{BTreeSet, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use rustix::process::{Pid, Signal, kill_process, test_kill_process};

use skillcage_files::Attempts;
use skillcage_grants::{Denial, Ending, Limit};

const THREADS_PER_PROCESS: u64 = 8;

#[derive(Default)]
pub(super) struct JobState {
    pub tree: Mutex<Tree>,
    pub denied: Mutex<Attempts>,
    pub missed: Mutex<Attempts>,
    /// Held until the broker has closed its copy of a file that it hands over.
    pub handing_over: Mutex<()>,
}

#[derive(Default)]
pub(super) struct Tree {
    /// The id of every thread of the job.
    pub tasks: HashSet<i32>,
    pub processes: HashSet<i32>,
    /// Dead, but holding their ids until their parents wait for them.
    pub exited: HashSet<i32>,
    pub reads: BTreeSet<String>,
    /// The sizes of real files that an overlay has copied up, by inode.
    pub copied: std::collections::HashMap<(u64, u64), u64>,
    pub programs: BTreeSet<String>,
    /// The WASM helper that each thread wants to start. An entry stays, as `None`, until the stop that the broker has sent for it.
    pub helper_calls: std::collections::HashMap<i32, Option<super::helpers::HelperCall>>,
    /// The umask of each thread, as far as it has been asked for. `None` until a program sets its own.
    pub umasks: Option<std::collections::HashMap<i32, rustix::fs::Mode>>,
    /// The last system call that each process was refused.
    pub refused_calls: std::collections::HashMap<i32, Denial>,
    /// How and when the first process ended.
    pub first_ended: Option<(Ending, Instant)>,
    pub limit: Option<Limit>,
    pub cwd: Option<String>,
    pub killed: BTreeSet<String>,
    /// Once set, each new process is killed as it appears.
    pub is_ending: bool,
}

impl Tree {
    pub(super) fn kill_all(&mut self) {
        self.is_ending = true;
        self.processes.iter().copied().for_each(kill);
    }

    pub(super) fn signal_all(&self, signal: Signal) {
        for pid in self.processes.iter().filter_map(|&pid| Pid::from_raw(pid)) {
            let _ = kill_process(pid, signal);
        }
    }

    pub(super) fn stop(&mut self, limit: Limit) {
        self.limit.get_or_insert(limit);
        self.kill_all();
    }

    pub(super) fn exceeds(&mut self, processes: u64) -> bool {
        let count = |tree: &Self| (tree.processes.len() + tree.exited.len()) as u64;
        if count(self) > processes {
            self.exited.retain(|&pid| {
                Pid::from_raw(pid).is_some_and(|pid| test_kill_process(pid).is_ok())
            });
        }
        count(self) > processes
            || self.tasks.len() as u64 > processes.saturating_mul(THREADS_PER_PROCESS)
    }
}

pub(super) fn kill(pid: i32) {
    if let Some(pid) = Pid::from_raw(pid) {
        let _ = kill_process(pid, Signal::KILL);
    }
}

/// A panic ends the supervisor, so no lock is ever seen poisoned.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
