//! Copies, measures and removes files that a skill may have made awkward on purpose.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags, SeekFrom, linkat, seek, unlinkat};
use rustix::io::Errno;

use crate::entry::Entry;

/// An empty file still takes an inode and a directory entry.
pub(crate) const BYTES_PER_ENTRY: u64 = 4096;

/// Makes `to`, which must not exist, with the content, holes, mode and time of a regular file.
pub fn copy_file(from: &Entry<'_>, to: &Entry<'_>) -> io::Result<()> {
    let mut source = from.open_existing(OFlags::RDONLY)?;
    let mut target =
        to.open(OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, Mode::RUSR | Mode::WUSR)?;
    let copied = copy_content(&mut source, &mut target);
    copied.inspect_err(|_| _ = unlinkat(&to.dir, to.name, AtFlags::empty()))
}

fn copy_content(source: &mut File, target: &mut File) -> io::Result<()> {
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
    target.set_len(metadata.len())?;
    // Only root can give a file away, and only root has others' files to copy.
    let _ = std::os::unix::fs::fchown(&*target, Some(metadata.uid()), Some(metadata.gid()));
    target.set_permissions(metadata.permissions())?;
    target.set_modified(metadata.modified()?)
}

/// Gives a regular file a second name, or else a copy. One that has other names already is copied,
/// since a write through those would change it.
pub fn link_or_copy(from: &Entry<'_>, to: &Entry<'_>) -> io::Result<()> {
    match !from.is_hard_linked()
        && linkat(&from.dir, from.name, &to.dir, to.name, AtFlags::empty()).is_ok()
    {
        true => Ok(()),
        false => copy_file(from, to),
    }
}

/// The size of all that has changed below `dirs` since `start`, in seconds and nanoseconds, and
/// whether some directory could not be looked into.
pub fn bytes_changed_since(
    dirs: impl IntoIterator<Item = PathBuf>,
    start: (i64, i64),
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
            pending.extend(metadata.is_dir().then(|| entry.path()));
        }
    }
    (total, has_blind_spot)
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
