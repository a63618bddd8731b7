//! What the jobs of one sandbox share.

use std::collections::{HashMap, HashSet};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use rustix::fs::Mode;
use skillcage_files::{Access, CacheCopies};
use skillcage_grants::{ProgramGuard, SandboxSpec, View};

use super::landlock::Covered;
use super::late_mounts::LateMounts;
use super::names::Names;
use super::secret_watch::SecretWatch;
use super::view::{Layout, Shown};

pub(super) struct Sandbox {
    pub spec: SandboxSpec,
    pub access: Access,
    /// Whether the caller carries out its writes, on the real files.
    pub is_live: bool,
    /// What the skill has made outside its grants, and may read.
    pub made: Vec<PathBuf>,
    pub writes: Mutex<WriteRecord>,
    pub cache_copies: Mutex<CacheCopies>,
    pub guard: Box<dyn ProgramGuard>,
    /// Missing in the brokered view.
    pub private_view: Option<Layout>,
    /// The overlays' upper folders.
    pub uppers: Vec<OwnedFd>,
    /// The `stat` file of the process that asked for this sandbox.
    pub caller: Option<std::fs::File>,
    /// `HOME`, as jobs see it.
    pub home: PathBuf,
    /// In the private view: the mount that holds the skill's own files there.
    pub home_mount: Option<u64>,
    /// The skill's own home folder, without what is mounted in it.
    pub own_home_folder: Option<OwnedFd>,
    pub temp: PathBuf,
    pub java_trust: Vec<u8>,
    /// When it was made, by the file system's clock.
    pub start: (i64, i64),
    /// Whether any of its jobs has tried to change a file.
    pub has_written: AtomicBool,
    pub is_root_in_anothers_project: bool,
    pub landlock_abi: u32,
    pub ruleset: OwnedFd,
    pub covered: RwLock<Covered>,
    /// Both are present if its reads are left to the mounts and Landlock.
    pub secret_watch: Option<SecretWatch>,
    pub late_mounts: Option<LateMounts>,
    pub names: Arc<Mutex<Names>>,
    /// The caller's umask. The supervisor has none, so that it can apply each job's own.
    pub umask: Mode,
}

/// What the jobs have written so far, as far as later calls depend on it.
#[derive(Default)]
pub(super) struct WriteRecord {
    /// In a preview: whether each path had something real before it was first changed.
    pub was_real: HashMap<PathBuf, bool>,
    /// In a preview: the files with a secret's name that are the skill's own.
    pub own_secrets: HashSet<PathBuf>,
    /// In a live call: the real paths whose content only the caller has, such as drafts.
    pub with_caller: HashSet<PathBuf>,
    /// The path that each draft stands for, by the text of its link under `/proc`.
    pub drafts: HashMap<PathBuf, PathBuf>,
    /// The real paths that a late mount shows.
    pub shown_late: HashSet<PathBuf>,
    /// The real paths of the drafts that the view may not show yet.
    pub open_drafts: HashSet<PathBuf>,
    /// The paths with the name of a closed file that the call itself has used.
    pub suspect_names: HashSet<PathBuf>,
    /// In the brokered view: the written files that may name a path in the skill's own home.
    pub naming_home: HashSet<PathBuf>,
    /// The skill's own folders in which something was changed.
    pub own_folders: HashSet<PathBuf>,
}

impl WriteRecord {
    /// A preview's copies and stand-ins are newer than the call, and real all the same.
    pub(super) fn before_any(preview: Option<&Layout>) -> Self {
        let Some(view) = preview else { return Self::default() };
        let copies =
            view.trees.iter().filter(|(_, shown)| **shown == Shown::Copy).map(|(path, _)| path);
        Self {
            was_real: copies.chain(&view.emptied).map(|path| (path.clone(), true)).collect(),
            own_secrets: view.own_secrets.iter().cloned().collect(),
            ..Self::default()
        }
    }
}

impl Sandbox {
    pub(super) fn view(&self) -> View {
        if self.private_view.is_some() { View::Private } else { View::Brokered }
    }

    /// Whether Landlock lets a job read there by itself.
    pub(super) fn is_covered(&self, path: &Path) -> bool {
        self.covered.read().unwrap_or_else(PoisonError::into_inner).contains(path)
    }
}
