//! Ends a call whose reads are not checked, as soon as a secret appears where it could read it.
//!
//! Each folder is watched before the survey lists it. The kernel queues the event before anyone can open
//! the new name, so whatever the job has made of a secret is held back by a look at that queue.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use rustix::fs::OFlags;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use skillcage_files::{Operation, Refusal};

use super::context::Sandbox;
use super::own_home::mount_at;
use super::real_files::Caller;
use super::tree::lock;
use super::view::{Layout, Shown};

const ON_FOLDERS: WatchFlags =
    WatchFlags::CREATE.union(WatchFlags::MOVED_TO).union(WatchFlags::ONLYDIR);

/// Why a path is watched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// Any new name below it may be a secret.
    Folder,
    /// Replacing a file in it would take that file's stand-in away.
    AboveStandIn,
    /// It has a secret's name, and is open for as long as its content is no secret.
    OpenFile,
    /// Opening it earns a note.
    StandIn,
}

/// The watches of one sandbox.
pub(super) struct SecretWatch {
    events: OwnedFd,
    watched: Mutex<HashMap<i32, (PathBuf, Purpose)>>,
    /// Whether a watch could not be added, as when the user has none left.
    is_incomplete: AtomicBool,
    /// A read-only mount of the real project, if the view shows a copy.
    pub real_project: Option<OwnedFd>,
    /// Locked while events are looked at, so that nobody takes an empty queue for a clean one.
    findings: Mutex<Findings>,
}

struct Findings {
    /// The secret that has appeared.
    secret: Option<PathBuf>,
    /// No secret had appeared by then.
    clean_at: SystemTime,
    opened_stand_ins: Vec<PathBuf>,
}

impl SecretWatch {
    pub(super) fn new() -> Option<Self> {
        Some(Self {
            events: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?,
            watched: Mutex::default(),
            is_incomplete: false.into(),
            real_project: None,
            findings: Mutex::new(Findings {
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
    pub(super) fn add(&self, path: &Path, reachable: &Path, purpose: Purpose) {
        let flags = match purpose {
            Purpose::Folder | Purpose::AboveStandIn => ON_FOLDERS,
            Purpose::OpenFile => WatchFlags::MODIFY,
            Purpose::StandIn => WatchFlags::OPEN | WatchFlags::ONESHOT,
        };
        match inotify::add_watch(&self.events, reachable, flags | WatchFlags::DONT_FOLLOW) {
            Ok(id) if purpose == Purpose::AboveStandIn => {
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

/// Whether what the job has produced until now may get out.
pub(super) fn is_clear(sandbox: &Sandbox, caller: &Caller) -> bool {
    let Some((watch, view)) = sandbox.secret_watch.as_ref().zip(sandbox.private_view.as_ref())
    else {
        return true;
    };
    let mut findings = lock(&watch.findings);
    if findings.secret.is_none() {
        let now = SystemTime::now();
        findings.secret =
            Check { sandbox, caller, watch, view }.drain(&mut findings.opened_stand_ins);
        if findings.secret.is_none() {
            findings.clean_at = now;
        }
    }
    findings.secret.is_none()
}

struct Check<'a> {
    sandbox: &'a Sandbox,
    caller: &'a Caller,
    watch: &'a SecretWatch,
    view: &'a Layout,
}

impl Check<'_> {
    /// Gives the first secret.
    fn drain(&self, opened: &mut Vec<PathBuf>) -> Option<PathBuf> {
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut reader = inotify::Reader::new(&self.watch.events, &mut buffer);
        let project = self.sandbox.access.rules.project.clone().unwrap_or_default();
        loop {
            let event = match reader.next() {
                Ok(event) if !event.events().contains(ReadFlags::QUEUE_OVERFLOW) => event,
                Err(Errno::AGAIN) => return (!self.watch.is_complete()).then_some(project),
                Err(Errno::INTR) => continue,
                _ => match self.secret_below(&project) {
                    None => continue,
                    secret => return secret,
                },
            };
            if event.events().contains(ReadFlags::IGNORED) {
                lock(&self.watch.watched).remove(&event.wd());
                continue;
            }
            let Some((mut path, purpose)) = lock(&self.watch.watched).get(&event.wd()).cloned()
            else {
                continue;
            };
            path.extend(event.file_name().map(|name| OsStr::from_bytes(name.to_bytes())));
            let secret = match purpose {
                Purpose::StandIn => {
                    opened.push(path);
                    None
                }
                _ if self.has_stand_in(&path) => (!self.is_covered(&path)).then_some(path),
                Purpose::AboveStandIn => None,
                _ if event.events().contains(ReadFlags::ISDIR) => self.secret_below(&path),
                _ => self.is_secret(&path).then_some(path),
            };
            if secret.is_some() {
                return secret;
            }
        }
    }

    fn reachable(&self, path: &Path) -> PathBuf {
        let project =
            self.sandbox.access.rules.project.as_deref().zip(self.watch.real_project.as_ref());
        let in_real = project.and_then(|(project, real)| {
            Some(
                Path::new(&format!("/proc/self/fd/{}/.", real.as_raw_fd()))
                    .join(path.strip_prefix(project).ok()?),
            )
        });
        in_real.unwrap_or_else(|| path.to_owned())
    }

    fn has_stand_in(&self, path: &Path) -> bool {
        self.view.emptied.contains(path)
            || self.view.closed.contains(path)
            || self.sandbox.access.rules.filtered.contains(path)
    }

    /// Whether the view still shows a stand-in there. One that is a mount goes when its file is replaced.
    fn is_covered(&self, path: &Path) -> bool {
        let folder = path.parent().unwrap_or(path);
        (self.view.emptied.contains(path) && self.view.shown_at(folder) == Some(Shown::CopyOnWrite))
            || mount_at(path).is_some_and(|mount| Some(mount) != mount_at(folder))
    }

    /// Watches a new folder and all that is in it.
    fn secret_below(&self, top: &Path) -> Option<PathBuf> {
        let mut pending = vec![top.to_owned()];
        while let Some(dir) = pending.pop() {
            if dir.ancestors().skip(1).any(|above| above.ends_with(".git")) {
                continue;
            }
            let reachable = self.reachable(&dir);
            self.watch.add(&dir, &reachable, Purpose::Folder);
            let entries = match reachable.read_dir() {
                Ok(entries) => entries,
                // Whatever it has held may have been read, if its name says that this was secret.
                Err(_) if self.is_secret(&dir.join("any")) => return Some(dir),
                // A preview makes no real folder, so this one was another program's, and nobody has seen what it held.
                Err(error)
                    if !self.sandbox.is_live && error.kind() == std::io::ErrorKind::NotFound =>
                {
                    return Some(dir);
                }
                Err(_) => continue,
            };
            for entry in entries.flatten() {
                let path = dir.join(entry.file_name());
                if self.is_suspect(&path) && self.is_covered(&path) {
                    continue;
                } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    pending.push(path);
                } else if self.is_secret(&path) {
                    return Some(path);
                }
            }
        }
        None
    }

    fn has_gained_token(&self, path: &Path) -> bool {
        if !path.ends_with(".git/config") || self.has_stand_in(path) {
            return false;
        }
        skillcage_files::is_git_config_with_token(path, &self.reachable(path))
    }

    fn is_suspect(&self, path: &Path) -> bool {
        self.sandbox.access.rules.may_be_closed_by_name(path)
    }

    /// In a live call the file may be the call's own, which only the caller can tell.
    fn is_secret(&self, path: &Path) -> bool {
        if !self.is_suspect(path) {
            return self.has_gained_token(path);
        } else if !self.sandbox.is_live {
            return true;
        }
        self.watch.add(path, path, Purpose::OpenFile);
        match self.caller.perform(&Operation::open(path, OFlags::RDONLY, 0)) {
            // A link has no content of its own.
            Ok(_) | Err(Refusal::Os(Errno::LOOP)) => false,
            Err(_) if path.symlink_metadata().is_err() => {
                !lock(&self.sandbox.writes).suspect_names.iter().any(|own| path.starts_with(own))
            }
            Err(_) => true,
        }
    }
}
