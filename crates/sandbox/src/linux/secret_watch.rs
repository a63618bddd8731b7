//! Ends a call whose reads are not checked, as soon as a secret appears where it could read it.
//!
//! Each folder is watched before the survey lists it. The kernel queues the event before anyone can open
//! the new name, so whatever the job has made of a secret is held back by a look at that queue.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::Errno;

use super::tree::lock;

const ON_FOLDERS: WatchFlags =
    WatchFlags::CREATE.union(WatchFlags::MOVED_TO).union(WatchFlags::ONLYDIR);

/// Why a path is watched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WatchPurpose {
    /// Any new name below it may be a secret.
    Folder,
    /// Replacing a file in it would take that file's stand-in away.
    AboveStandIn,
    /// The file has a secret's name, and may be read for as long as its content is no secret.
    OpenFile,
    /// Opening it earns a note.
    StandIn,
}

/// The watches of one sandbox.
pub(super) struct SecretWatch {
    pub events: OwnedFd,
    pub watched: Mutex<HashMap<i32, (PathBuf, WatchPurpose)>>,
    /// Whether a watch could not be added, as when the user has none left.
    pub is_incomplete: AtomicBool,
    /// A read-only mount of the real project, if the view shows a copy.
    pub real_project: Option<OwnedFd>,
    /// Locked while events are looked at, so that nobody takes an empty queue for a clean one.
    pub findings: Mutex<WatchFindings>,
}

pub(super) struct WatchFindings {
    /// The secret that has appeared.
    pub secret: Option<PathBuf>,
    /// No secret had appeared by then.
    pub clean_at: SystemTime,
    pub opened_stand_ins: Vec<PathBuf>,
}

impl SecretWatch {
    pub(super) fn new() -> Option<Self> {
        Some(Self {
            events: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?,
            watched: Mutex::default(),
            is_incomplete: false.into(),
            real_project: None,
            findings: Mutex::new(WatchFindings {
                secret: None,
                clean_at: SystemTime::now(),
                opened_stand_ins: Vec::new(),
            }),
        })
    }

    /// Readable when there is something to look at.
    pub(super) fn events(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }

    pub(super) fn is_complete(&self) -> bool {
        !self.is_incomplete.load(Ordering::Relaxed)
    }

    /// `reachable` is where this process finds `path`.
    pub(super) fn add(&self, path: &Path, reachable: &Path, purpose: WatchPurpose) {
        let flags = match purpose {
            WatchPurpose::Folder | WatchPurpose::AboveStandIn => ON_FOLDERS,
            WatchPurpose::OpenFile => WatchFlags::MODIFY,
            WatchPurpose::StandIn => WatchFlags::OPEN | WatchFlags::ONESHOT,
        };
        match inotify::add_watch(&self.events, reachable, flags | WatchFlags::DONT_FOLLOW) {
            Ok(id) if purpose == WatchPurpose::AboveStandIn => {
                lock(&self.watched).entry(id).or_insert((path.to_owned(), purpose));
            }
            Ok(id) => drop(lock(&self.watched).insert(id, (path.to_owned(), purpose))),
            // The survey closes a folder that cannot be listed.
            Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => {}
            Err(_) => self.is_incomplete.store(true, Ordering::Relaxed),
        }
    }

    /// The secret that has appeared, and a time before it did.
    pub(super) fn secret(&self) -> Option<(PathBuf, SystemTime)> {
        let findings = lock(&self.findings);
        findings.secret.clone().map(|secret| (secret, findings.clean_at))
    }

    /// The secrets that a program has tried to read since the last time.
    pub(super) fn take_opened_stand_ins(&self) -> Vec<PathBuf> {
        std::mem::take(&mut lock(&self.findings).opened_stand_ins)
    }
}
