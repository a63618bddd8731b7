//! Tells that a file is unchanged without reading it.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// The coarsest step of the kernel's clock for files, twice.
const TICK: Duration = Duration::from_millis(20);
/// The same where a file system keeps only seconds.
const COARSE_TICK: Duration = Duration::from_secs(2);

/// Size, modification time and change time. Nobody can set the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileStamp(u64, (i64, i64), (i64, i64));

impl FileStamp {
    /// Of what `path` leads to.
    pub fn at(path: &Path) -> Option<Self> {
        path.metadata().ok().as_ref().map(Self::of)
    }

    /// From what has been asked already.
    pub fn of(file: &Metadata) -> Self {
        Self(file.len(), (file.mtime(), file.mtime_nsec()), (file.ctime(), file.ctime_nsec()))
    }

    /// How long until a further change would be sure to give another stamp.
    pub fn time_to_settle(&self) -> Duration {
        let (seconds, nanoseconds) = self.2;
        let tick = if nanoseconds == 0 { COARSE_TICK } else { TICK };
        let changed = SystemTime::UNIX_EPOCH
            + Duration::new(seconds.try_into().unwrap_or(0), nanoseconds.try_into().unwrap_or(0));
        tick.saturating_sub(changed.elapsed().unwrap_or_default())
    }
}
