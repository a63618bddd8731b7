//! Copies, measures and removes files that a skill may have made awkward on purpose.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{AtFlags, Mode, OFlags, SeekFrom, linkat, seek, unlinkat};
use rustix::io::Errno;
use skillcage_base::FileStamp;

use crate::attributes::copy_attributes;
use crate::entry::Entry;

/// An empty file still takes an inode and a directory entry.
pub const BYTES_PER_ENTRY: u64 = 4096;

/// Makes `to`, which must not exist, with the content, holes, attributes and time of a regular file.
pub fn copy_file(from: &Entry<'_>, to: &Entry<'_>) -> io::Result<()> {
    let mut source = from.open_existing(OFlags::RDONLY)?;
    let mut target =
        to.open(OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, Mode::RUSR | Mode::WUSR)?;
    let mut copy = || {
        copy_content(&mut source, &mut target)?;
        copy_attributes(&source, &target, from.mode())?;
        target.set_modified(source.metadata()?.modified()?)
    };
    copy().inspect_err(|_| _ = unlinkat(&to.dir, to.name, AtFlags::empty()))
}

/// Fills an empty file, and keeps the holes. The kernel shares the blocks where the file system can.
pub fn copy_content(source: &mut File, target: &mut File) -> io::Result<()> {
    let metadata = source.metadata()?;
    let mut end = 0;
    loop {
        let start = match seek(&*source, SeekFrom::Data(end)) {
            Err(Errno::NXIO) => break,
            found => found?,
        };
        end = seek(&*source, SeekFrom::Hole(start))?;
        source.seek(io::SeekFrom::Start(start))?;
        target.seek(io::SeekFrom::Start(start))?;
        io::copy(&mut source.take(end - start), target)?;
    }
    if end == metadata.len() { Ok(()) } else { target.set_len(metadata.len()) }
}

/// Gives a regular file a second name, or else a copy.
pub fn link_or_copy(from: &Entry<'_>, to: &Entry<'_>) -> io::Result<()> {
    linkat(&from.dir, from.name, &to.dir, to.name, AtFlags::empty())
        .or_else(|_| copy_file(from, to))
}

/// How far to look below a folder.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// Look only at the folder's own entries.
    Entries,
    /// Look at all that is below the folder.
    Tree,
}

/// The size of all that has changed in `dirs` since `start`, in seconds and nanoseconds, and
/// whether some directory could not be looked into.
pub fn bytes_changed_since(
    dirs: impl IntoIterator<Item = PathBuf>,
    start: (i64, i64),
    depth: Depth,
) -> (u64, bool) {
    let (mut total, mut has_blind_spot) = (0_u64, false);
    let mut pending: Vec<_> = dirs.into_iter().collect();
    while let Some(dir) = pending.pop() {
        let can_list =
            rustix::fs::access(&dir, rustix::fs::Access::READ_OK | rustix::fs::Access::EXEC_OK);
        has_blind_spot |= can_list.is_err_and(|errno| errno != Errno::NOENT);
        for entry in dir.read_dir().into_iter().flatten().flatten() {
            let Ok(metadata) = entry.metadata() else { continue };
            if (metadata.ctime(), metadata.ctime_nsec()) >= start {
                total = total.saturating_add(metadata.len().max(BYTES_PER_ENTRY));
            }
            if metadata.is_dir() && depth == Depth::Tree {
                pending.push(entry.path());
            }
        }
    }
    (total, has_blind_spot)
}

/// The space that `root` and all below it take on the disk.
pub fn bytes_in(root: &Path) -> u64 {
    let (mut total, mut pending) = (0, vec![root.to_owned()]);
    while let Some(path) = pending.pop() {
        let Ok(metadata) = path.symlink_metadata() else { continue };
        total += metadata.blocks() * 512;
        if metadata.is_dir() {
            pending
                .extend(path.read_dir().into_iter().flatten().flatten().map(|found| found.path()));
        }
    }
    total
}

/// Removes whatever is at `root`. Call it only when nothing runs there any more.
pub fn remove_tree(root: &Path) -> io::Result<()> {
    match root.symlink_metadata() {
        Err(error)
            if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) =>
        {
            Ok(())
        }
        Ok(metadata) if !metadata.is_dir() => fs::remove_file(root),
        _ => fs::remove_dir_all(root)
            .or_else(|_| flatten(root).and_then(|()| fs::remove_dir_all(root))),
    }
}

/// A tree may be locked, as Go's module cache is, or deeper than any path can say. Each directory is
/// unlocked and moved to the top.
fn flatten(root: &Path) -> io::Result<()> {
    fs::set_permissions(root, Permissions::from_mode(0o700))?;
    let (mut pending, prefix) = (vec![root.to_owned()], skillcage_base::random_id());
    let mut moved = 0_u64;
    while let Some(dir) = pending.pop() {
        let entries: Vec<_> = dir.read_dir()?.flatten().collect();
        for entry in
            entries.iter().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        {
            moved += 1;
            let flat = root.join(format!("{prefix}-{moved}"));
            fs::set_permissions(entry.path(), Permissions::from_mode(0o700))?;
            fs::rename(entry.path(), &flat)?;
            pending.push(flat);
        }
    }
    Ok(())
}

/// Removes what has been written, made or renamed in these folders since then. A folder goes only if it is empty.
pub fn remove_changed_since<'a>(folders: impl Iterator<Item = &'a PathBuf>, since: SystemTime) {
    let mut paths: Vec<_> = folders
        .flat_map(|dir| dir.read_dir().into_iter().flatten().flatten())
        .map(|found| found.path())
        .collect();
    paths.retain(|path| {
        path.symlink_metadata().is_ok_and(|found| !FileStamp::of(&found).is_older_than(since))
    });
    paths.sort();
    for path in paths.iter().rev() {
        if let Ok(entry) = Entry::at(path) {
            let _ = [AtFlags::empty(), AtFlags::REMOVEDIR]
                .map(|flags| unlinkat(&entry.dir, entry.name, flags));
        }
    }
}
