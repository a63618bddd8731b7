//! A change that the skill's later calls start from: what is held, or what is kept.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use skillcage_base::make_private_dir;
use skillcage_files::{Entry, State, copy_file, remove_tree};

use crate::change::{Change, PathEntry, Side};
use crate::error::{ChangeError, Result};

/// An entry whose new file is not yet in a change's folder.
pub(crate) struct Staged {
    pub entry: PathEntry,
    pub file: PathBuf,
    /// Whether it was the skill's own output when the call began.
    pub was_owned: bool,
    pub is_hard_linked: bool,
}

impl Change {
    /// Moves entries in, in the place of earlier ones for the same paths. They come in order of their paths.
    pub(crate) fn absorb(&mut self, staged: impl IntoIterator<Item = Staged>) -> Result<()> {
        for Staged { mut entry, file, .. } in staged {
            let path = entry.path().to_owned();
            if let Some(earlier) = self.entries.remove(&path).filter(|earlier| !earlier.set_aside) {
                // The call saw the earlier entry, and not the real file.
                (entry.before, entry.raced) = (earlier.before, earlier.raced);
            }
            self.place(&entry, &file).map_err(ChangeError::at(&path))?;
            if !entry.is_no_change() {
                self.entries.insert(path, entry);
            }
        }
        self.hide_removed()
    }

    /// Makes the directories above `path` in the tree. Nothing is ever made through a link.
    fn make_parents(&self, path: &Path) -> io::Result<bool> {
        let Some(parent) = path.parent() else {
            return make_private_dir(&self.tree()).map(|()| true);
        };
        let stored = self.in_tree(parent);
        if State::quickly_at(&stored)?.is_dir() {
            return Ok(true);
        } else if self.entries.get(parent).is_some_and(|entry| !entry.after.is_dir())
            || !self.make_parents(parent)?
        {
            return Ok(false);
        }
        // An overlay shows the mode of the topmost directory.
        let mode =
            if let Ok(State::Dir { mode }) = State::quickly_at(parent) { mode } else { 0o755 };
        remove_tree(&stored).and_then(|()| make_dir(&stored, mode)).map(|()| true)
    }

    fn place(&self, entry: &PathEntry, file: &Path) -> io::Result<()> {
        let stored = self.in_tree(entry.path());
        let is_stored = !entry.is_no_change() && entry.after != State::Absent;
        if is_stored && !self.make_parents(entry.path())? {
            return Err(io::Error::other("its folder is not part of the change"));
        }
        match (State::quickly_at(&stored)?, &entry.after) {
            (State::Absent, _) | (State::Dir { .. }, State::Dir { .. }) => {}
            _ => remove_tree(&stored)?,
        }
        match &entry.after {
            State::Dir { mode } if is_stored => make_dir(&stored, *mode),
            State::Link(target) if is_stored => symlink(&target.0, stored),
            State::File { .. } if is_stored => move_file(file, &stored),
            _ => Ok(()),
        }
    }

    /// Gives each removed path a whiteout, so that an overlay hides the real one.
    fn hide_removed(&self) -> Result<()> {
        for entry in self.entries().filter(|entry| entry.after == State::Absent && !entry.set_aside)
        {
            let hide = || match self.make_parents(entry.path())? {
                true => make_whiteout(&self.in_tree(entry.path())),
                false => Ok(()),
            };
            hide().map_err(ChangeError::at(entry.path()))?;
        }
        Ok(())
    }

    /// The paths whose real file is no longer what the change was made on.
    pub(crate) fn stale_paths(&self) -> BTreeSet<PathBuf> {
        let is_new_dir =
            |path: &Path| self.entries.get(path).is_some_and(|entry| entry.before == State::Absent);
        let is_stale = |entry: &&PathEntry| {
            let (path, parent) = (entry.path(), entry.path().parent().unwrap_or(entry.path()));
            let is_untouched = (is_new_dir(parent) && !parent.exists())
                || entry.before.is_at(path).unwrap_or(false);
            entry.raced || !(is_untouched || (entry.after.is_dir() && path.is_dir()))
        };
        self.entries()
            .filter(|entry| !entry.set_aside)
            .filter(is_stale)
            .map(|entry| entry.path().to_owned())
            .collect()
    }

    /// Takes paths out of the tree, with all that is below them, and keeps their files.
    pub(crate) fn set_aside(&mut self, paths: &BTreeSet<PathBuf>) -> Result<()> {
        let is_meant = |path: &&PathBuf| path.ancestors().any(|above| paths.contains(above));
        let meant: Vec<_> = self.entries.keys().filter(is_meant).rev().cloned().collect();
        for path in meant {
            let Some(entry) =
                self.entries.get(&path).map(|entry| PathEntry { set_aside: true, ..entry.clone() })
            else {
                continue;
            };
            let (stored, aside) = (self.in_tree(&path), self.file(&entry, Side::New));
            let take_out = || match State::quickly_at(&stored)? {
                State::Absent => Ok(()),
                State::File { .. } => make_private_dir(&self.dir.join("aside"))
                    .and_then(|()| fs::rename(&stored, &aside)),
                _ => remove_tree(&stored),
            };
            take_out().map_err(ChangeError::at(&path))?;
            self.entries.insert(path, entry);
        }
        Ok(())
    }

    /// Drops paths, with all that is below them.
    pub(crate) fn forget(&mut self, paths: &BTreeSet<PathBuf>) -> Result<()> {
        self.entries.retain(|path, _| !path.ancestors().any(|above| paths.contains(above)));
        let stored =
            paths.iter().map(|path| self.in_tree(path)).filter(|stored| Entry::at(stored).is_ok());
        stored
            .into_iter()
            .try_for_each(|stored| remove_tree(&stored).map_err(ChangeError::at(&stored)))
    }

    /// Its entries, to be moved into another change.
    pub(crate) fn staged(&self) -> impl Iterator<Item = Staged> {
        self.entries().map(|entry| Staged {
            entry: entry.clone(),
            file: self.file(entry, Side::New),
            was_owned: false,
            is_hard_linked: false,
        })
    }
}

fn make_dir(path: &Path, mode: u32) -> io::Result<()> {
    make_private_dir(path)?;
    fs::set_permissions(path, Permissions::from_mode(mode | 0o700))
}

/// The result has one name, and nothing of the overlay that it came from.
fn move_file(from: &Path, to: &Path) -> io::Result<()> {
    let source = Entry::at(from)?;
    if source.is_hard_linked() {
        return copy_file(&source, &Entry::at(to)?);
    }
    let _ = rustix::fs::lremovexattr(from, "user.overlay.origin");
    fs::rename(from, to)
}

#[cfg(target_os = "linux")]
fn make_whiteout(path: &Path) -> io::Result<()> {
    use rustix::fs::{CWD, FileType, Mode, mknodat};
    match mknodat(CWD, path, FileType::CharacterDevice, Mode::empty(), 0) {
        // Where none can be made there is no private view to show it to.
        Err(rustix::io::Errno::EXIST | rustix::io::Errno::PERM) => Ok(()),
        made => Ok(made?),
    }
}

#[cfg(not(target_os = "linux"))]
fn make_whiteout(_: &Path) -> io::Result<()> {
    Ok(())
}
