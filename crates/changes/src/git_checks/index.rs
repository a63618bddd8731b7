//! Writes an index anew, so that it cannot say more than its entries.
//!
//! An index can claim that a changed file is unchanged, or name a tree other than its entries.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, SystemTime};

use skillcage_files::read_file;
use skillcage_git::{Index, IndexEntry, Repository};

/// git is left to compare larger files itself.
const MAX_VERIFIED_BYTES: u64 = 4 << 20;
const MAX_VERIFIED_FILES: usize = 2000;

/// The content, and the time that the file must be given.
///
/// git believes what it remembers of a file only if that file is older than the index, and compares
/// the content of the others. So the index is made older than each file that is not shown to be as it says.
pub(crate) fn encode_with_true_times(
    new: &Index,
    old: Option<&Index>,
    repository: &Repository,
) -> Option<(Vec<u8>, SystemTime)> {
    let seconds = |time: SystemTime| {
        time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_secs())
    };
    let now = SystemTime::now();
    let old_time = repository
        .git_dir
        .join("index")
        .metadata()
        .and_then(|found| found.modified())
        .map_or(0, seconds);
    let is_settled = |entry: &IndexEntry| {
        let known =
            old.and_then(|old| old.like(entry)).is_some_and(|known| known.remembers_as(entry));
        known && u64::from(entry.remembered_times().1) < old_time
    };
    // git may compare only whole seconds, so a file that has just changed can change again unseen.
    let is_true = |entry: &IndexEntry| {
        let file = repository.work_tree.join(OsStr::from_bytes(&entry.path));
        u64::from(entry.remembered_times().0) + 1 < seconds(now)
            && read_file(&file, MAX_VERIFIED_BYTES)
                .is_ok_and(|content| new.format.blob_id(&content) == entry.id)
    };
    let has_time = |entry: &&IndexEntry| entry.remembered_times().1 > 0;
    let unsettled = new.entries().iter().filter(has_time).filter(|entry| !is_settled(entry));
    let doubtful = unsettled
        .enumerate()
        .filter(|(count, entry)| *count >= MAX_VERIFIED_FILES || !is_true(entry));
    let oldest = doubtful.map(|(_, entry)| u64::from(entry.remembered_times().1)).min();
    let time =
        oldest.map_or(now, |oldest| now.min(SystemTime::UNIX_EPOCH + Duration::from_secs(oldest)));
    Some((new.encode(|entry| Some(entry).filter(has_time))?, time))
}
