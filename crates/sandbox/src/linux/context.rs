//! What the jobs of one sandbox share.

use std::os::fd::OwnedFd;
use std::sync::RwLock;

use rustix::fs::Mode;
use skillcage_files::{Files, Scratch};
use skillcage_grants::{ProgramGuard, SandboxSpec};

use super::landlock::Covered;

pub(super) struct Sandbox {
    pub spec: SandboxSpec,
    pub files: Files,
    pub guard: Box<dyn ProgramGuard>,
    pub scratch: Scratch,
    pub is_root_in_anothers_project: bool,
    pub landlock_abi: u32,
    pub ruleset: OwnedFd,
    pub covered: RwLock<Covered>,
    pub filter: Vec<libc::sock_filter>,
    /// The caller's. The supervisor has none, so that it can apply each job's own.
    pub umask: Mode,
}
