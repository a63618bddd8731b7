//! Carries out a live call's writes on the real files, each after its own check.
//!
//! It runs outside the sandbox, which cannot write to those files itself. Nothing here takes a
//! write back: the journal only keeps what `undo` would need.

mod admission;
mod draft_record;
mod drafts;
mod ending;
mod git_ending;
mod git_publishing;
mod git_removal;
mod journal;
mod moving;
mod names;
mod open_files;
mod opening;
mod path_map;
mod staged;
mod version;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use rustix::fs::{OFlags, RenameFlags};
use rustix::io::Errno;
use skillcage_files::{Access, Attribute, FileRefusal, Ledger, Operation, Performed, RealFiles};
use skillcage_grants::PathPattern;

use self::draft_record::Draft;
pub(crate) use self::ending::LiveEnd;
use self::journal::Journal;
pub use self::journal::MAX_COPIED_BYTES;
use crate::change::Header;
use crate::error::{ChangeError, Result};
use crate::git_checks::RefFiles;
use crate::repositories::{History, NestedHooks};
use crate::settlement::Remark;

/// A write that comes later than this after the call has closed a file is known to be someone else's.
const SWEEP_INTERVAL: Duration = Duration::from_millis(10);

/// What a person has agreed to, for the rest of a call.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Permission {
    /// Writing this path, and below it.
    Path(PathBuf),
    /// What `project-write` grants.
    Project,
    /// What `git-write` grants.
    Git,
    /// What a check has objected to, in its words.
    Objection(String),
}

/// The real files, as one call may change them.
#[derive(Clone)]
pub struct LiveFiles(Arc<Mutex<Option<Live>>>);

struct Live {
    access: Access,
    journal: Journal,
    ledger: Ledger,
    history: History,
    nested_hooks: NestedHooks,
    ref_files: RefFiles,
    drafts: BTreeMap<PathBuf, Draft>,
    /// Whether each marker file that has been asked about counts.
    marks: Mutex<HashMap<PathBuf, bool>>,
    /// The clauses of each objection that has been raised, and those that a person has agreed to.
    raised: HashMap<String, Vec<String>>,
    agreed: HashSet<String>,
    /// The repositories that the call has made, each with whether all its history has passed the checks.
    new_repositories: HashMap<PathBuf, bool>,
    /// Objects that git has been told are gone. They go at the end, if git has them twice.
    unwanted_objects: BTreeSet<PathBuf>,
    /// The objects that refs have named in this call, each with its repository.
    passed_ids: HashSet<(PathBuf, String)>,
    /// The inodes that have no other names than those that the call has given them.
    linked_by_call: HashSet<u64>,
    remarks: BTreeSet<Remark>,
    drafted_bytes: u64,
    /// This process's own, which must have no say in the modes that a job asks for.
    umask: u32,
    is_swept: bool,
}

impl Live {
    fn new(access: Access, journal: Journal) -> Self {
        Self {
            ledger: Ledger::open(access.rules.ledger.as_deref()),
            history: History::of(&access.rules),
            access,
            journal,
            nested_hooks: NestedHooks::default(),
            ref_files: RefFiles::default(),
            drafts: BTreeMap::new(),
            marks: Mutex::default(),
            raised: HashMap::new(),
            agreed: HashSet::new(),
            new_repositories: HashMap::new(),
            unwanted_objects: BTreeSet::new(),
            passed_ids: HashSet::new(),
            linked_by_call: HashSet::new(),
            remarks: BTreeSet::new(),
            drafted_bytes: 0,
            umask: own_umask(),
            is_swept: false,
        }
    }

    fn perform(&mut self, operation: &Operation) -> std::result::Result<Performed, FileRefusal> {
        match operation {
            Operation::Open { path, flags, mode } => {
                self.open(path, OFlags::from_bits_retain(*flags), closed_to_others(*mode))
            }
            Operation::CloseDraft { path } => {
                self.land_unless_empty(path);
                Ok(Performed::default())
            }
            Operation::MakeDir { path, mode } => self.make_dir(path, closed_to_others(*mode)),
            Operation::Symlink { target, path } => self.symlink(target, path),
            Operation::RemoveFile { path } => self.remove_file(path),
            Operation::RemoveDir { path } => self.remove_dir(path),
            Operation::Link { from, to } => self.link(from, to),
            Operation::Rename { from, to, flags } => {
                self.rename(from, to, RenameFlags::from_bits_retain(*flags))
            }
            Operation::SetAttribute { path, attribute: Attribute::Mode(mode) } => {
                let kept = path.symlink_metadata().map_or(0, |found| found.mode() & mode);
                self.set_attribute(path, Attribute::Mode(closed_to_others(*mode) | kept))
            }
            Operation::SetAttribute { path, attribute } => self.set_attribute(path, *attribute),
            Operation::Listen { path } => self.listen(path),
            Operation::CheckSocket { path } => self.check_socket(path),
            Operation::Measure => {
                self.journal.sweep();
                self.measure_drafts();
                Ok(Performed::default())
            }
        }
    }
}

impl LiveFiles {
    pub(crate) fn new(access: Access, call_dir: &Path, header: Header) -> Self {
        let journal = Journal::new(call_dir, header, &access.rules);
        Self(Arc::new(Mutex::new(Some(Live::new(access, journal)))))
    }

    /// As far as its journal tells. `None` if it has written nothing.
    pub(crate) fn of_killed_call(call_dir: &Path) -> Result<Option<(Header, Self)>> {
        let Some(read) = Journal::read(call_dir).map_err(ChangeError::at(call_dir))? else {
            return Ok(None);
        };
        let mut live = Live::new(Access::without_survey(read.rules), read.journal);
        live.drafts =
            read.drafts.into_iter().map(|draft| (draft.path.0.clone(), draft.frozen())).collect();
        Ok(Some((read.header, Self(Arc::new(Mutex::new(Some(live)))))))
    }

    fn lock(&self) -> MutexGuard<'_, Option<Live>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether a person's word could lift this objection. None lifts that to a damaged file.
    pub fn can_be_agreed_to(&self, objection: &str) -> bool {
        self.lock().as_ref().is_some_and(|live| live.raised.contains_key(objection))
    }

    /// Widens what the rest of the call may do.
    pub fn permit(&self, permission: &Permission) {
        let mut live = self.lock();
        let Some(Live { access, raised, agreed, .. }) = live.as_mut() else { return };
        let rules = &mut access.rules;
        match permission {
            Permission::Path(path) => rules.allow_write.push(PathPattern::literal(path)),
            Permission::Project => {
                rules.writes_project = true;
                rules.allow_write.extend(rules.project.as_deref().map(PathPattern::literal));
            }
            Permission::Git => rules.writes_git = true,
            Permission::Objection(words) => {
                agreed.extend(raised.remove(words).into_iter().flatten())
            }
        }
    }

    /// After this, every operation fails.
    pub(crate) fn finish(&self) -> Result<LiveEnd> {
        let live = self.lock().take();
        live.ok_or_else(|| ChangeError::other(Path::new("journal"), "its call has ended already"))?
            .finish()
    }
}

impl RealFiles for LiveFiles {
    fn perform(&self, operation: &Operation) -> std::result::Result<Performed, FileRefusal> {
        let mut guard = self.lock();
        let live = guard.as_mut().ok_or(Errno::ROFS)?;
        let performed = live.perform(operation);
        live.journal.end_operation();
        if !live.is_swept && live.journal.has_open_files() {
            let files = Arc::downgrade(&self.0);
            live.is_swept = std::thread::Builder::new().spawn(move || sweep(&files)).is_ok();
        }
        let written_bytes = live.journal.written_bytes().saturating_add(live.drafted_bytes);
        performed.map(|performed| Performed { written_bytes, ..performed })
    }
}

/// No call makes a file writable for every user of the machine.
fn closed_to_others(mode: u32) -> u32 {
    mode & !0o2002
}

/// Returns when the call has no file open.
fn sweep(files: &Weak<Mutex<Option<Live>>>) {
    loop {
        std::thread::sleep(SWEEP_INTERVAL);
        let Some(files) = files.upgrade().map(LiveFiles) else { return };
        let mut guard = files.lock();
        let Some(live) = guard.as_mut() else { return };
        live.journal.sweep();
        live.is_swept = live.journal.has_open_files();
        if !live.is_swept {
            return;
        }
    }
}

/// It is read from `/proc`, since asking the kernel would change it for a moment.
fn own_umask() -> u32 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status
        .lines()
        .find_map(|line| u32::from_str_radix(line.strip_prefix("Umask:")?.trim(), 8).ok());
    mask.unwrap_or(0o022)
}
