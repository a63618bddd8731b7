//! What became of a call's writes.

use std::path::PathBuf;

use skillcage_grants::Denial;

use crate::change::{Change, Header};
use crate::conflicts::Conflicts;
use crate::error::ChangeError;

/// What became of a call's writes. It has no words: the engine chooses those.
#[derive(Debug, Default)]
pub struct Settlement {
    /// What is on the real disk now.
    pub applied: Option<(Header, Change)>,
    /// What waits for the user.
    pub held: Option<(Header, Change)>,
    /// What a preview wrote, and must never reach the disk.
    pub dropped: Vec<Denial>,
    /// What the user should know besides.
    pub remarks: Vec<Remark>,
    /// What kept a change that the grants allow from being applied.
    pub conflicts: Conflicts,
    /// What went wrong while a change was stored or applied.
    pub failure: Option<ChangeError>,
}

/// Something that went otherwise than it would have without skillcage, and lost no work.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remark {
    /// A preview wrote into this cache, which was dropped.
    CacheDropped(PathBuf),
    /// A preview changed only this file's time, which was not granted.
    TimeDropped(PathBuf),
    /// A preview moved this file to where it does not arrive, so it stays.
    SourceKept(PathBuf),
    /// This file was given an inode of its own before it was written.
    LinkBroken(PathBuf),
    /// This file was too large to save, so `undo` cannot bring it back.
    NotSaved(PathBuf),
    /// The call left this temporary file behind, and it was removed.
    TemporaryRemoved(PathBuf),
}
