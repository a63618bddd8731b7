//! Saves what is at a path before the brokered view first changes it, so that the call can be taken back.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use skillcage_base::{make_private_dir, path_key};

use crate::entry::Entry;
use crate::state::{State, StoredPath};
use crate::trees::{BYTES_PER_ENTRY, copy_file, link_or_copy};

const FILE: &str = "journal.jsonl";

/// A path as the call found it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it all")]
pub struct Saved {
    pub path: StoredPath,
    pub before: State,
    /// Whether it was the skill's own output.
    pub was_owned: bool,
}

/// What becomes of a file's inode.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Inode {
    /// It can still be written, so only a copy keeps its content.
    Stays,
    Goes,
}

/// One call's journal. Each line is on disk before its path is touched.
#[derive(Debug)]
pub struct Journal {
    dir: PathBuf,
    saved: BTreeMap<PathBuf, Saved>,
    /// What renames have moved, which is not written anew.
    pub(crate) moved_bytes: u64,
}

impl Journal {
    /// With what is in `dir` already. A line that a kill has cut off was never acted on.
    pub fn open(dir: &Path) -> io::Result<Self> {
        let bytes = match std::fs::read(dir.join(FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            bytes => bytes?,
        };
        let lines = bytes
            .split(|&byte| byte == b'\n')
            .filter_map(|line| serde_json::from_slice::<Saved>(line).ok());
        Ok(Self {
            dir: dir.to_owned(),
            saved: lines.map(|one| (one.path.0.clone(), one)).collect(),
            moved_bytes: 0,
        })
    }

    /// Where the earlier content of `path` is kept, in a call's or a change's folder.
    pub fn old_file(dir: &Path, path: &Path) -> PathBuf {
        dir.join("old").join(path_key(path))
    }

    /// In order of their paths.
    pub fn saved(&self) -> impl Iterator<Item = &Saved> {
        self.saved.values()
    }

    pub(crate) fn get(&self, path: &Path) -> Option<&Saved> {
        self.saved.get(path)
    }

    /// Adds a line for a path whose earlier content needs no saving, or is saved.
    pub fn append(&mut self, saved: Saved) -> io::Result<()> {
        let line = [b"\n".to_vec(), serde_json::to_vec(&saved)?].concat();
        File::options().append(true).create(true).open(self.dir.join(FILE))?.write_all(&line)?;
        self.saved.insert(saved.path.0.clone(), saved);
        Ok(())
    }

    pub(crate) fn save(
        &mut self,
        path: &Path,
        inode: Inode,
        is_owned: impl FnOnce() -> bool,
    ) -> io::Result<()> {
        if self.saved.contains_key(path) {
            return Ok(());
        }
        let before = State::at(path)?;
        // Each call would put back what the other wrote, and that would stay.
        if before != State::Absent && self.others().any(|other| other.saved.contains_key(path)) {
            return Err(rustix::io::Errno::BUSY.into());
        }

        // Asked first, since a new link moves the change time that the ledger goes by.
        let was_owned = before != State::Absent && is_owned();
        if let State::File { .. } = before {
            let old = Self::old_file(&self.dir, path);
            make_private_dir(old.parent().unwrap_or(&old))?;
            let keep = if inode == Inode::Goes { link_or_copy } else { copy_file };
            keep(&Entry::at(path)?, &Entry::at(&old)?)?;
        }

        self.append(Saved { path: StoredPath(path.to_owned()), before, was_owned })
    }

    /// The journals of the project's other calls, which lie at `SKILL/calls/ID`.
    fn others(&self) -> impl Iterator<Item = Self> {
        let entries =
            |dir: PathBuf| dir.read_dir().into_iter().flatten().flatten().map(|found| found.path());
        let skills = self.dir.ancestors().nth(3).map(Path::to_owned).into_iter().flat_map(entries);
        let calls = skills.flat_map(move |skill| entries(skill.join("calls")));
        calls.filter(|dir| *dir != self.dir).filter_map(|dir| Self::open(&dir).ok())
    }

    /// By how much the touched files have grown.
    pub(crate) fn growth(&self) -> u64 {
        let grown =
            |(path, saved): (&PathBuf, &Saved)| match (path.symlink_metadata(), &saved.before) {
                (Err(_), _) => 0,
                (Ok(now), State::Absent) => now.len().max(BYTES_PER_ENTRY),
                (Ok(now), before) => now.len().saturating_sub(before.size()),
            };
        self.saved.iter().map(grown).fold(0, u64::saturating_add).saturating_sub(self.moved_bytes)
    }
}
