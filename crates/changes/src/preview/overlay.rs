//! Reads what a preview has written, from the upper folders of its overlays.

use std::collections::{BTreeMap, HashSet};
use std::fs::Permissions;
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use skillcage_files::{Ledger, State};
use skillcage_grants::system::OUTSIDE_DIR;
use skillcage_grants::{Denial, FileReason, FileRules, Kind, Ownership};

use crate::change::{PathEntry, paths_in};
use crate::error::{ChangeError, Result};

/// The kernel's limit, less room for one more name.
const MAX_PATH_BYTES: usize = 4096 - 256;

/// One path that the call has written.
pub(super) struct WrittenPath {
    pub entry: PathEntry,
    /// Where its new content is.
    pub file: PathBuf,
    pub before: Ownership,
    /// Whether something real is there that the call could not see.
    pub is_unseen: bool,
}

pub(super) type WrittenPaths = BTreeMap<PathBuf, WrittenPath>;

const WORLD_WRITABLE: u32 = 0o002;

struct OverlayReader<'a> {
    seen: &'a HashSet<PathBuf>,
    start: (i64, i64),
    rules: &'a FileRules,
    ledger: Ledger,
    found: WrittenPaths,
}

pub(super) fn read(
    uppers: &[(PathBuf, PathBuf)],
    seen: &HashSet<PathBuf>,
    start: (i64, i64),
    rules: &FileRules,
    dropped: &mut Vec<Denial>,
) -> Result<WrittenPaths> {
    let ledger = Ledger::open(rules.ledger.as_deref());
    let mut reader = OverlayReader { seen, start, rules, ledger, found: WrittenPaths::new() };
    // The last of each says whether the call has made a folder above anew, so that nothing real shows through.
    let mut pending: Vec<_> =
        uppers.iter().map(|(path, upper)| (path.clone(), upper.clone(), false)).collect();
    while let Some((path, upper, is_replaced)) = pending.pop() {
        let path = if path == Path::new(OUTSIDE_DIR) { "/".into() } else { path };
        if upper.as_os_str().len().max(path.as_os_str().len()) > MAX_PATH_BYTES {
            dropped.push(Denial::Write {
                path: path.display().to_string(),
                reason: FileReason::TooLong,
            });
            continue;
        }
        let inside = reader.visit(&path, &upper, is_replaced).map_err(ChangeError::at(&path))?;
        pending.extend(inside);
    }
    Ok(reader.found)
}

impl OverlayReader<'_> {
    /// Gives what is in it, if it is a folder.
    fn visit(
        &mut self,
        path: &Path,
        upper: &Path,
        is_replaced: bool,
    ) -> io::Result<Vec<(PathBuf, PathBuf, bool)>> {
        let Ok(metadata) = upper.symlink_metadata() else { return Ok(Vec::new()) };
        let is_whiteout = metadata.file_type().is_char_device();
        let after = if is_whiteout { State::Absent } else { State::quickly_at(upper)? };
        if !after.is_dir() {
            self.insert(path, upper, after);
            self.add_removed_below(path, &HashSet::new());
            return Ok(Vec::new());
        }
        // An overlay copies a folder for the sake of what is in it, and the view has its own modes for some.
        let is_only_a_parent = State::quickly_at(path)?.is_dir() && !self.seen.contains(path);
        if !is_only_a_parent {
            self.insert(path, upper, after);
        }
        if metadata.mode() & 0o700 != 0o700 {
            std::fs::set_permissions(upper, Permissions::from_mode(0o700))?;
        }
        let is_replaced = is_replaced || is_opaque(upper);
        let mut inside = Vec::new();
        for found in upper.read_dir()? {
            let found = found?;
            inside.push((path.join(found.file_name()), found.path(), is_replaced));
        }
        if is_replaced {
            self.add_removed_below(path, &inside.iter().map(|(path, ..)| path.as_path()).collect());
        }
        Ok(inside)
    }

    /// All that is really below `dir` is gone from the view, but for the trees of `kept`.
    fn add_removed_below(&mut self, dir: &Path, kept: &HashSet<&Path>) {
        let mut dirs = Vec::from_iter(self.is_shown(dir).then(|| dir.to_owned()));
        while let Some(dir) = dirs.pop() {
            if State::quickly_at(&dir).is_ok_and(|state| state.is_dir()) {
                for path in paths_in(&dir).filter(|path| !kept.contains(path.as_path())) {
                    self.insert(&path, Path::new(""), State::Absent);
                    dirs.push(path);
                }
            }
        }
    }

    fn is_shown(&self, path: &Path) -> bool {
        let rules = self.rules;
        self.seen.contains(path)
            || rules.readable_trees().any(|tree| path.starts_with(tree))
            || rules.is_write_granted(path)
    }

    fn insert(&mut self, path: &Path, file: &Path, after: State) {
        let real = State::quickly_at(path).unwrap_or(State::Absent);
        // No call makes a file writable for every user of the machine.
        let kept = real.mode().unwrap_or(0) | !WORLD_WRITABLE;
        let after = match after.mode() {
            Some(mode) if mode & !kept != 0 => after.with_mode(mode & kept),
            _ => after,
        };
        let (exists, was_seen) = (real != State::Absent, self.seen.contains(path));
        // A time that lies ahead is from a clock that was wrong, and says nothing about this call.
        let has_changed = !real.is_dir()
            && path.symlink_metadata().is_ok_and(|found| {
                let changed_at = (found.ctime(), found.ctime_nsec());
                changed_at > self.start && skillcage_base::has_passed(changed_at)
            });
        let is_same_dir = real.is_dir() && after.is_dir();
        let before = if !exists {
            Ownership::Absent
        } else if self.is_own(path) {
            Ownership::Owned
        } else {
            Ownership::Foreign
        };
        let entry = PathEntry {
            raced: has_changed
                || (exists != was_seen && !real.is_dir() && (exists || !after.is_dir())),
            ..PathEntry::new(path, Kind::Edit, real, after)
        };
        let is_unseen =
            exists && !(is_same_dir || self.is_shown(path) || self.is_in_own_temp_folder(path));
        self.found.insert(
            path.to_owned(),
            WrittenPath { entry, file: file.to_owned(), before, is_unseen },
        );
    }

    fn is_own(&mut self, path: &Path) -> bool {
        self.ledger.owns(path) || self.is_in_own_temp_folder(path)
    }

    fn is_in_own_temp_folder(&mut self, path: &Path) -> bool {
        crate::made::temp_folder_of(self.rules, path).is_some_and(|folder| self.ledger.owns(folder))
    }
}

/// Whether the call removed the directory and made it again.
fn is_opaque(upper: &Path) -> bool {
    let mut value = [0_u8; 1];
    rustix::fs::lgetxattr(upper, "user.overlay.opaque", &mut value).is_ok() && value == *b"y"
}
