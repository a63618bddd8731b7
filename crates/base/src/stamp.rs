//! Tells that a file is unchanged without reading it.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// The coarsest step of the kernel's clock for files, twice.
const TICK: Duration = Duration::from_millis(20);
/// The step to allow for where a file system keeps only seconds.
const COARSE_TICK: Duration = Duration::from_secs(2);

/// Size, modification time and change time. Nobody can set the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileStamp(u64, (i64, i64), (i64, i64));

impl FileStamp {
    /// The stamp of the file that `path` leads to.
    pub fn at(path: &Path) -> Option<Self> {
        path.metadata().ok().as_ref().map(Self::of)
    }

    /// The stamp of a file whose metadata is at hand.
    pub fn of(file: &Metadata) -> Self {
        Self(file.len(), (file.mtime(), file.mtime_nsec()), (file.ctime(), file.ctime_nsec()))
    }

    /// Whether the last change was surely made before this moment.
    pub fn is_older_than(&self, moment: SystemTime) -> bool {
        latest_moment_of(self.2) < moment
    }

    /// How long until a further change would be sure to give another stamp.
    pub fn time_to_settle(&self) -> Duration {
        let left = latest_moment_of(self.2).duration_since(SystemTime::now());
        left.unwrap_or_default().min(COARSE_TICK)
    }
}

/// A change that left this time, in seconds and nanoseconds, was made no later than the result.
pub fn latest_moment_of((seconds, nanoseconds): (i64, i64)) -> SystemTime {
    let tick = if nanoseconds == 0 { COARSE_TICK } else { TICK };
    let since_epoch =
        Duration::new(seconds.try_into().unwrap_or(0), nanoseconds.try_into().unwrap_or(0));
    SystemTime::UNIX_EPOCH + since_epoch + tick
}

/// Whether a file's time, in seconds and nanoseconds, lies in the past.
pub fn has_passed((seconds, _): (i64, i64)) -> bool {
    SystemTime::UNIX_EPOCH.elapsed().is_ok_and(|now| seconds <= now.as_secs().cast_signed())
}
