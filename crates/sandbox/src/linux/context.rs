//! What the jobs of one sandbox share.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{PoisonError, RwLock};

use rustix::fs::Mode;
use skillcage_files::{Files, SurveyedProject};
use skillcage_grants::{ProgramGuard, SandboxSpec};

use super::landlock::Covered;
use super::view::Layout;

pub(super) struct Sandbox {
    pub spec: SandboxSpec,
    pub files: Files,
    pub guard: Box<dyn ProgramGuard>,
    /// Missing in the brokered view.
    pub private_view: Option<Layout>,
    /// The overlays' upper folders.
    pub uppers: Vec<OwnedFd>,
    /// The `stat` file of the process that asked for this sandbox.
    pub caller: Option<std::fs::File>,
    pub home: PathBuf,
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
    /// Present if its lines only read.
    pub surveyed_project: Option<SurveyedProject>,
    /// The caller's. The supervisor has none, so that it can apply each job's own.
    pub umask: Mode,
}

impl Sandbox {
    /// Whether Landlock lets a job read there by itself.
    pub(super) fn is_covered(&self, path: &Path) -> bool {
        self.covered.read().unwrap_or_else(PoisonError::into_inner).contains(path)
    }
}
