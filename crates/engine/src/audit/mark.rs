//! The mark of how far a collector has taken a log.

use serde::{Deserialize, Serialize};
use std::io::{self};
use std::path::Path;

pub(super) const VERSION: u32 = 1;

pub(super) const MARK_FILE: &str = "audit.sent";

/// A mark that is missing or damaged has all sent again, which loses nothing.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Mark {
    pub version: u32,
    /// The last record that was taken.
    pub seq: u64,
    /// Where the next one starts, unless the file has been rotated since.
    pub offset: u64,
}

/// Moves the mark along with a log that is set aside.
pub(super) fn move_mark(from: &Path, to: &Path) -> io::Result<()> {
    let mark = from.join(MARK_FILE);
    if mark.exists() { std::fs::rename(mark, to.join(MARK_FILE)) } else { Ok(()) }
}

impl Mark {
    /// Reads the mark of the log in `dir`.
    pub(super) fn of(dir: &Path) -> Self {
        let bytes = std::fs::read(dir.join(MARK_FILE)).unwrap_or_default();
        serde_json::from_slice(&bytes)
            .ok()
            .filter(|mark: &Self| mark.version == VERSION)
            .unwrap_or_default()
    }
}
