//! Tells one version of a file from the next, without reading it.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

/// Giving the file another name changes nothing in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct FileVersion {
    pub inode: u64,
    mode: u32,
    size: u64,
    modified: (i64, i64),
}

impl FileVersion {
    pub(super) fn at(path: &Path) -> Option<Self> {
        path.symlink_metadata().ok().as_ref().map(Self::of)
    }

    pub(super) fn of(found: &Metadata) -> Self {
        let (size, modified) = if found.is_dir() {
            Default::default()
        } else {
            (found.len(), (found.mtime(), found.mtime_nsec()))
        };
        Self { inode: found.ino(), mode: found.mode(), size, modified }
    }

    pub(super) fn size(&self) -> u64 {
        self.size
    }
}
