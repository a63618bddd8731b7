//! Shows the skill's own home in the private view, with the granted trees that lie in the real one.
//!
//! Other calls of the skill can change that folder at any moment. So each tree is built elsewhere,
//! with its stand-ins, and then moved whole onto a place that was reached through no link.

use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags, StatxFlags, openat2, statx};
use rustix::mount::{MoveMountFlags, move_mount};
use skillcage_files::OwnHome;
use skillcage_grants::SandboxSpec;

use super::view::{Layout, Shown, outside};
use crate::job::Setup;

/// What a call needs in its home, by paths from there.
#[derive(Default)]
pub(super) struct Furnishing {
    /// Each with the place where it was built.
    pub trees: Vec<(PathBuf, PathBuf)>,
    pub links: Vec<(PathBuf, PathBuf)>,
}

impl Furnishing {
    /// `shown` is where the home's folder is mounted in the new root.
    pub(super) fn carry_out(
        &self,
        layout: &Layout,
        spec: &SandboxSpec,
        setup: &Setup,
        shown: &Path,
    ) -> io::Result<()> {
        let mut own = OwnHome::open(&setup.home)?;
        for (relative, built) in &self.trees {
            if built.is_dir() { own.make_dir(relative) } else { own.make_mount_point(relative) }?;
        }
        let is_free =
            |relative: &Path| self.trees.iter().all(|(tree, _)| !relative.starts_with(tree));
        if let Some(certificates) = &setup.certificates {
            own.make_file(Path::new(SandboxSpec::CA_FILE), certificates.as_bytes())?;
        }
        for (relative, text) in spec.tool_settings.iter().filter(|(relative, _)| is_free(relative))
        {
            own.make_file(relative, text.as_bytes())?;
        }
        let copies =
            layout.trees.iter().filter(|(_, shown)| **shown == Shown::Copy).map(|(path, _)| path);
        for path in layout.linked.iter().chain(copies) {
            if let Some(relative) =
                path.strip_prefix(&spec.files.home).ok().filter(|relative| is_free(relative))
            {
                let is_shown =
                    if layout.is_live { path.exists() } else { layout.trees.contains_key(path) };
                if is_shown {
                    own.make_link(relative, &outside(path))
                } else {
                    own.reserve(relative)
                }?;
            }
        }
        self.links
            .iter()
            .filter(|(relative, _)| is_free(relative))
            .try_for_each(|(relative, target)| own.make_link(relative, target))?;
        let home = rustix::fs::open(shown, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        for (relative, built) in &self.trees {
            let strictly =
                ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV | ResolveFlags::BENEATH;
            let place =
                openat2(&home, relative, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), strictly)?;
            move_mount(CWD, built, &place, "", MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH)?;
        }
        own.finish(&setup.dir)
    }
}

pub(super) fn mount_at(path: &Path) -> Option<u64> {
    Some(statx(CWD, path, AtFlags::empty(), StatxFlags::MNT_ID).ok()?.stx_mnt_id)
}

pub(super) fn mount_of(handle: impl AsFd) -> Option<u64> {
    Some(statx(handle, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID).ok()?.stx_mnt_id)
}
