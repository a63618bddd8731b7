//! What one job changed and was denied.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use skillcage_grants::Denial;

const MAX_DENIALS: usize = 100;
/// An empty file still takes an inode and a directory entry.
pub(crate) const BYTES_PER_ENTRY: u64 = 4096;

/// What became of a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ChangeKind {
    /// It was not there before.
    Created,
    /// It was opened for writing, replaced, or given other metadata.
    Changed,
    /// It is gone.
    Removed,
}

/// A path that a job left otherwise than it found it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// Absolute.
    pub path: String,
    /// What became of it.
    pub kind: ChangeKind,
}

/// Filled in as a job runs.
#[derive(Clone, Debug, Default)]
pub struct Journal {
    /// Each path's size when the job first touched it, if it existed.
    touched: BTreeMap<PathBuf, Option<u64>>,
    /// In order, without repeats.
    pub denials: Vec<Denial>,
}

impl Journal {
    pub(crate) fn touch(&mut self, path: &Path, size_before: Option<u64>) {
        self.touched.entry(path.to_owned()).or_insert(size_before);
    }

    pub(crate) fn removed(&mut self, path: &Path, size_before: u64) {
        match self.touched.get(path) {
            Some(None) => drop(self.touched.remove(path)),
            _ => self.touch(path, Some(size_before)),
        }
    }

    /// Records a denial. A flood of one kind cannot crowd out another.
    pub fn deny(&mut self, denial: Denial) {
        let of_its_kind = self
            .denials
            .iter()
            .filter(|known| std::mem::discriminant(*known) == std::mem::discriminant(&denial));
        if of_its_kind.count() < MAX_DENIALS && !self.denials.contains(&denial) {
            self.denials.push(denial);
        }
    }

    /// By how much the touched files have grown.
    pub(crate) fn growth(&self) -> u64 {
        let grown = |(path, before): (&PathBuf, &Option<u64>)| {
            let size = path.symlink_metadata().map_or(0, |metadata| metadata.len());
            before.map_or(size.max(BYTES_PER_ENTRY), |before| size.saturating_sub(before))
        };
        self.touched.iter().map(grown).fold(0, u64::saturating_add)
    }

    /// The changes that have lasted.
    pub fn changes(&self) -> Vec<Change> {
        let change = |(path, before): (&PathBuf, &Option<u64>)| {
            let kind = match (before, path.symlink_metadata()) {
                (None, Err(_)) => return None,
                (None, Ok(_)) => ChangeKind::Created,
                (Some(_), Ok(_)) => ChangeKind::Changed,
                (Some(_), Err(_)) => ChangeKind::Removed,
            };
            Some(Change { path: path.display().to_string(), kind })
        };
        self.touched.iter().filter_map(change).collect()
    }
}
