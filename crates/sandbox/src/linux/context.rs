//! What the jobs of one sandbox share.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::RwLock;

use rustix::fs::Mode;
use skillcage_files::Files;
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
    pub is_root_in_anothers_project: bool,
    pub landlock_abi: u32,
    pub ruleset: OwnedFd,
    pub covered: RwLock<Covered>,
    pub filter: Vec<libc::sock_filter>,
    /// The caller's. The supervisor has none, so that it can apply each job's own.
    pub umask: Mode,
}
