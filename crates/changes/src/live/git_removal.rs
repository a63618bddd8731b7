//! Removals in a git directory. No call takes away an object that git has only once.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, unlinkat};
use skillcage_files::{Entry, FileRefusal, read_file, remove_tree};
use skillcage_git::Git;
use skillcage_grants::{FileReason, GitFile, GitPath, Kind};

use super::Live;
use super::admission::{Admitted, not_saved};
use crate::change::paths_in;
use crate::git_checks::MAX_CHECKED_BYTES;

/// The index goes first, so that git never looks for a pack that is gone.
const PACK_EXTENSIONS: &[&str] = &["idx", "pack", "rev", "bitmap", "mtimes", "promisor"];

impl Live {
    pub(super) fn remove_from_git_dir(
        &mut self,
        git_path: &GitPath,
        entry: &Entry<'_>,
    ) -> Result<(), FileRefusal> {
        let (path, file) = (entry.path, git_path.file());
        let repository = self.repository_of(&git_path.git_dir);
        let goes_whole = self.may_remove_whole(git_path);
        if !goes_whole && !self.access.rules.writes_git {
            return Err(FileRefusal::write(path)(FileReason::GitData));
        }
        let objection = || vec![format!("it removes {}", path.display())];
        let is_head = git_path.relative == Path::new("HEAD");
        match file {
            // A repository that is being removed may be past reading.
            GitFile::Ref if goes_whole && !is_head => {
                drop(self.check_refs(git_path, &repository, None))
            }
            _ if goes_whole => {}
            _ if file.holds_objects() => {
                self.unwanted_objects.insert(path.to_owned());
                return Ok(());
            }
            GitFile::Derived => return Ok(unlinkat(&entry.dir, entry.name, AtFlags::empty())?),
            // The index that is published never needs one.
            GitFile::Temporary
                if git_path.relative.to_string_lossy().starts_with("sharedindex.") =>
            {
                return Ok(());
            }
            GitFile::Temporary => self.object_to_foreign_lock(git_path)?,
            GitFile::Shallow => self.check_shallow(&repository, Path::new("/dev/null"))?,
            GitFile::RefTable if !is_listed_table(git_path) => {
                return Ok(unlinkat(&entry.dir, entry.name, AtFlags::empty())?);
            }
            GitFile::Ref | GitFile::PackedRefs if !is_head => {
                self.check_refs(git_path, &repository, None)?;
                self.journal.flush().map_err(not_saved(path))?;
                return Ok(unlinkat(&entry.dir, entry.name, AtFlags::empty())?);
            }
            _ => self.object(path, objection())?,
        }
        self.unlink(entry, &Admitted::Real(Kind::Git)).map(drop)
    }

    pub(super) fn object_to_foreign_lock(&mut self, git_path: &GitPath) -> Result<(), FileRefusal> {
        let path = git_path.path();
        if !self.access.rules.writes_git {
            return Err(FileRefusal::write(&path)(FileReason::GitData));
        }
        self.object(
            &path,
            vec![format!("it takes {}, which another git may be using", path.display())],
        )
    }

    /// Without either, git would take the folder above for the repository.
    pub(super) fn object_to_removing_folder(&mut self, dir: &Path) -> Result<(), FileRefusal> {
        let git_path =
            self.access.rules.git_path(dir).filter(|git_path| !self.may_remove_whole(git_path));
        let is_needed = git_path.is_some_and(|git_path| {
            ["objects", "refs"].iter().any(|name| git_path.relative == Path::new(name))
        });
        self.object(dir, Vec::from_iter(is_needed.then(|| format!("it removes {}", dir.display()))))
    }

    /// Any that fails to go only takes room.
    pub(super) fn remove_duplicate_objects(&mut self) {
        let mut by_git_dir: BTreeMap<PathBuf, HashSet<PathBuf>> = BTreeMap::new();
        for path in std::mem::take(&mut self.unwanted_objects) {
            if let Some(git_path) = self.access.rules.git_path(&path) {
                by_git_dir.entry(git_path.git_dir).or_default().insert(path);
            }
        }
        for (git_dir, unwanted) in by_git_dir {
            let _ = remove_duplicates(&git_dir, &unwanted);
        }
    }
}

fn is_listed_table(git_path: &GitPath) -> bool {
    let list = read_file(&git_path.git_dir.join("reftable/tables.list"), MAX_CHECKED_BYTES)
        .unwrap_or_default();
    String::from_utf8_lossy(&list).lines().any(|name| git_path.relative.ends_with(name))
}

fn remove_duplicates(git_dir: &Path, unwanted: &HashSet<PathBuf>) -> io::Result<()> {
    let (git, objects) = (Git::at(git_dir), git_dir.join("objects"));
    // Two calls must not each remove the pack that the other relies on.
    let lock = std::fs::File::open(&objects)?;
    lock.lock()?;
    let is_index = |path: &PathBuf| {
        path.extension().is_some_and(|found| found == "idx") && path.with_extension("pack").exists()
    };
    let indexes = paths_in(&objects.join("pack")).filter(is_index);
    let (going, staying): (Vec<_>, Vec<_>) = indexes.partition(|index| unwanted.contains(index));
    let mut kept = HashSet::new();
    for index in staying.iter().filter(|_| !going.is_empty()) {
        kept.extend(git.ids_in_pack(index)?.lines().map(str::to_owned));
    }
    let is_kept = |id: &str| {
        kept.contains(id)
            || id
                .split_at_checked(2)
                .is_some_and(|(folder, name)| objects.join(folder).join(name).exists())
    };
    for index in going {
        if git.ids_in_pack(&index)?.lines().all(is_kept) {
            // It names the packs by their files.
            remove_tree(&objects.join("pack/multi-pack-index"))?;
            PACK_EXTENSIONS
                .iter()
                .try_for_each(|extension| remove_tree(&index.with_extension(extension)))?;
        }
    }
    git.text(&["prune-packed", "--quiet"], "").map(drop)
}
