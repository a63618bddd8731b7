//! Reads what a call has changed in the private view, from the upper folders of its overlays.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{Metadata, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use skillcage_files::{Ledger, State};

use crate::change::{PathEntry, below};
use crate::error::{ChangeError, Result};
use crate::layer::Staged;

/// Leaves room for the folder that a change is stored in.
const MAX_PATH_BYTES: usize = 3000;

pub(crate) struct Scan<'a> {
    /// What the held and kept layers have.
    pub pending: BTreeMap<PathBuf, ()>,
    /// When the call began, by the file system's clock.
    pub start: (i64, i64),
    pub ledger: &'a Ledger,
    pub found: BTreeMap<PathBuf, Staged>,
}

/// Whether the real files show through a directory.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Below {
    /// They do.
    Real,
    /// They did, until the call replaced a directory.
    Replaced,
    /// They never did, as in the home.
    Hidden,
}

impl Scan<'_> {
    /// `upper` holds the changes below `root`.
    pub(crate) fn add(&mut self, root: &Path, upper: &Path) -> Result<()> {
        let mut pending = vec![(
            root.to_owned(),
            upper.to_owned(),
            if root.parent().is_none() { Below::Hidden } else { Below::Real },
        )];
        while let Some((dir, upper, below)) = pending.pop() {
            let mut visit = || -> io::Result<()> {
                if upper.read_dir().is_err() || upper.symlink_metadata()?.mode() & 0o700 != 0o700 {
                    std::fs::set_permissions(&upper, Permissions::from_mode(0o700))?;
                }
                let mut names = BTreeSet::new();
                for found in upper.read_dir()? {
                    let found = found?;
                    let (path, metadata) = (dir.join(found.file_name()), found.metadata()?);
                    if path.as_os_str().len() > MAX_PATH_BYTES {
                        return Err(io::Error::other(format!(
                            "holds a path longer than the limit of {MAX_PATH_BYTES} bytes"
                        )));
                    }
                    self.add_path(&path, &found.path(), &metadata, below)?;
                    if metadata.is_dir() {
                        pending.push((path.clone(), found.path(), below));
                    }
                    names.insert(path);
                }
                if is_opaque(&upper) || below == Below::Replaced {
                    self.add_removed_below(&dir, &names, below)?;
                    let inner = pending
                        .iter_mut()
                        .filter(|(path, _, inner)| *inner == Below::Real && names.contains(path));
                    inner.for_each(|(_, _, inner)| *inner = Below::Replaced);
                }
                Ok(())
            };
            visit().map_err(ChangeError::at(&dir))?;
        }
        Ok(())
    }

    fn add_path(
        &mut self,
        path: &Path,
        file: &Path,
        metadata: &Metadata,
        below: Below,
    ) -> io::Result<()> {
        let is_whiteout = metadata.file_type().is_char_device();
        let after = if is_whiteout { State::Absent } else { State::quickly_at(file)? };
        let is_only_a_parent = below == Below::Hidden
            && after.is_dir()
            && path.is_dir()
            && file.read_dir().is_ok_and(|mut names| names.next().is_some());
        if !is_only_a_parent {
            self.insert(path, file, after)?;
        }
        if metadata.is_dir() {
            Ok(())
        } else {
            self.add_removed_below(path, &BTreeSet::new(), below)
        }
    }

    /// All that the call saw below `dir` is gone, but for the trees of `kept`.
    fn add_removed_below(
        &mut self,
        dir: &Path,
        kept: &BTreeSet<PathBuf>,
        below_dir: Below,
    ) -> io::Result<()> {
        let is_kept = |path: &Path| path.ancestors().any(|above| kept.contains(above));
        let mut gone: Vec<_> = below(&self.pending, dir)
            .map(|(path, ())| path.clone())
            .filter(|path| !is_kept(path))
            .collect();
        let mut dirs = Vec::from_iter((below_dir != Below::Hidden).then(|| dir.to_owned()));
        while let Some(dir) = dirs.pop() {
            if State::quickly_at(&dir)?.is_dir() {
                for found in dir.read_dir()? {
                    let path = found?.path();
                    if !kept.contains(&path) {
                        dirs.push(path.clone());
                        gone.push(path);
                    }
                }
            }
        }
        gone.iter().try_for_each(|path| self.insert(path, Path::new(""), State::Absent))
    }

    fn insert(&mut self, path: &Path, file: &Path, after: State) -> io::Result<()> {
        let before = State::quickly_at(path).unwrap_or(State::Absent);
        let changed_at = path.symlink_metadata().map(|real| (real.ctime(), real.ctime_nsec()));
        let raced = before != State::Absent
            && !before.is_dir()
            && changed_at.is_ok_and(|time| time > self.start);
        let was_owned = before != State::Absent && self.ledger.owns(path);
        let is_hard_linked =
            file.symlink_metadata().is_ok_and(|new| new.is_file() && new.nlink() > 1);
        let entry = PathEntry { raced, ..PathEntry::new(path, before, after) };
        self.found.insert(
            path.to_owned(),
            Staged { entry, file: file.to_owned(), was_owned, is_hard_linked },
        );
        Ok(())
    }
}

/// Whether the call removed the directory and made it again.
fn is_opaque(upper: &Path) -> bool {
    let mut value = [0_u8; 1];
    rustix::fs::lgetxattr(upper, "user.overlay.opaque", &mut value).is_ok() && value == *b"y"
}
