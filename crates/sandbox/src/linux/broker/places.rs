//! Tells where a write to a path of the view belongs: in the skill's own folders, the copy or the real files.
//!
//! Only names with a leading dot in the home are the skill's own. Any other name there stands for the real one,
//! and is a link to where its content is, for as long as that exists.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, symlinkat, unlinkat};
use rustix::io::Errno;
use skillcage_base::is_within;
use skillcage_files::Entry;

use super::super::own_home::mount_of;
use super::super::tree::lock;
use super::super::view::{Shown, inside, outside};
use super::request::BrokeredCall;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Place {
    /// The path is the skill's own, and is written directly.
    Own,
    /// The write goes to this path of a preview.
    Copy(PathBuf),
    /// The caller writes this real path.
    Real(PathBuf),
}

impl BrokeredCall<'_> {
    /// The real path with the same name, for one that lies in the skill's own home.
    pub(super) fn in_real_home(&self, path: &Path) -> Option<PathBuf> {
        let relative = path.strip_prefix(&self.sandbox.home).ok()?;
        let is_in_own_home =
            self.sandbox.private_view.as_ref().is_none_or(|view| view.is_in_own_home(path));
        is_in_own_home.then(|| self.sandbox.access.rules.home.join(relative).components().collect())
    }

    /// The real path that a path in the skill's own home stands for. `None` if the name is the skill's own.
    fn stands_for(&self, path: &Path) -> Option<PathBuf> {
        let rules = &self.sandbox.access.rules;
        let is_made = |real: &PathBuf| self.sandbox.made.iter().any(|made| is_within(real, made));
        self.in_real_home(path).filter(|real| {
            *real != rules.home && (!rules.is_skills_own_in_home(real) || is_made(real))
        })
    }

    pub(super) fn place_of(&self, path: &Path) -> Place {
        let view = self.sandbox.private_view.as_ref();
        let is_writable = view.is_some_and(|view| view.shown_at(path) == Some(Shown::Writable));
        match self.stands_for(path) {
            Some(real) if self.sandbox.is_live => Place::Real(real),
            Some(real) => Place::Copy(outside(&real)),
            None if is_writable
                || self.sandbox.access.is_private(path)
                || self.in_real_home(path).is_some() =>
            {
                lock(&self.sandbox.writes).own_folders.extend(path.parent().map(Path::to_owned));
                Place::Own
            }
            None if self.sandbox.is_live => Place::Real(self.real_path(path)),
            None => Place::Copy(path.to_owned()),
        }
    }

    pub(super) fn real_path(&self, path: &Path) -> PathBuf {
        if self.sandbox.private_view.is_some() { inside(path) } else { path.to_owned() }
    }

    /// Makes or removes the link in the home that leads to `path`. Gives whether it has made one.
    ///
    /// Other calls share the home and do the same, so this is done whenever such a path is missed.
    pub(super) fn update_link(&self, path: &Path) -> bool {
        let is_no_folder =
            |above: &&Path| !above.symlink_metadata().is_ok_and(|found| found.is_dir());
        let Some(link) = path
            .ancestors()
            .take_while(|above| self.stands_for(above).is_some())
            .filter(is_no_folder)
            .last()
        else {
            return false;
        };
        let Some((real, entry)) = self.stands_for(link).zip(Entry::at(link).ok()) else {
            return false;
        };
        let target =
            if self.sandbox.private_view.is_some() { outside(&real) } else { real.clone() };
        let is_in_sight = || {
            let access = &self.sandbox.access;
            !self.sandbox.is_live
                || access.may_read(&real).is_ok()
                || self.sandbox.made.contains(&real)
                || lock(&self.sandbox.writes).with_caller.contains(&real)
        };
        match (entry.status, target.symlink_metadata().is_ok() && is_in_sight()) {
            (None, true) => return symlinkat(&target, &entry.dir, entry.name).is_ok(),
            (Some(_), false) if link.read_link().is_ok_and(|found| found == target) => {
                let _ = unlinkat(&entry.dir, entry.name, AtFlags::empty());
            }
            _ => {}
        }
        false
    }

    /// A folder of the home can be renamed with the mounts in it, and what they show is not the skill's own.
    pub(super) fn check_not_moved(&self, path: &Path, handle: impl AsFd) -> Result<(), Errno> {
        let home_mount = self.sandbox.home_mount.filter(|_| self.in_real_home(path).is_some());
        if home_mount.is_none_or(|mount| mount_of(handle) == Some(mount)) {
            Ok(())
        } else {
            Err(Errno::ACCESS)
        }
    }
}
