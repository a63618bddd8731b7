//! What a live call asks to have done on the real files.

use std::fs::File;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::refusal::FileRefusal;
use crate::state::StoredPath;

/// One system call's worth of work. Paths are absolute, and come from [`skillcage_base::resolve`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the fields are the arguments of the system call")]
pub enum Operation {
    /// `open(2)`, for regular files and directories.
    Open { path: StoredPath, flags: u32, mode: u32 },
    /// Says that a descriptor of a draft is about to be closed.
    CloseDraft { path: StoredPath },
    /// `mkdir(2)`.
    MakeDir { path: StoredPath, mode: u32 },
    /// `symlink(2)`.
    Symlink { target: StoredPath, path: StoredPath },
    /// `unlink(2)`.
    RemoveFile { path: StoredPath },
    /// `rmdir(2)`.
    RemoveDir { path: StoredPath },
    /// `link(2)`.
    Link { from: StoredPath, to: StoredPath },
    /// `renameat2(2)`.
    Rename { from: StoredPath, to: StoredPath, flags: u32 },
    /// `chmod(2)`, `chown(2)` or `utimensat(2)`, none of which follows a link here.
    SetAttribute { path: StoredPath, attribute: Attribute },
    /// Makes a Unix socket that listens at this path.
    Listen { path: StoredPath },
    /// Succeeds if the call itself has made the socket at this path.
    CheckSocket { path: StoredPath },
    /// Does nothing, for the sake of [`Performed::written_bytes`].
    Measure,
}

/// A new mode, owner or pair of times.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Attribute {
    /// The permission bits.
    Mode(u32),
    /// The user and the group. `u32::MAX` leaves one as it is.
    Owner(u32, u32),
    /// The times of the last access and modification, as `utimensat(2)` takes them.
    Times([(i64, i64); 2]),
}

/// The result of an [`Operation`].
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Performed {
    /// What was opened.
    #[serde(skip)]
    pub file: Option<File>,
    /// Whether a draft stands for one of its paths, so that reads of those must be asked for, too.
    pub is_draft: bool,
    /// By how much the call has made the real files grow so far.
    pub written_bytes: u64,
}

/// Whoever carries operations out, within the grants.
pub trait RealFiles: Send + Sync {
    /// May wait for a person's answer.
    fn perform(&self, operation: &Operation) -> Result<Performed, FileRefusal>;
}

impl Operation {
    /// An operation that opens `path` as `open(2)` does.
    pub fn open(path: &Path, flags: rustix::fs::OFlags, mode: u32) -> Self {
        Self::Open { path: path.into(), flags: flags.bits(), mode }
    }
}

impl Performed {
    /// The result of an operation that has opened `file`.
    pub fn with(file: File) -> Self {
        Self { file: Some(file), ..Self::default() }
    }

    /// The result of an operation that went to a draft.
    pub fn draft(file: Option<File>) -> Self {
        Self { file, is_draft: true, written_bytes: 0 }
    }
}
