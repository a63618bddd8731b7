//! Shows a live call what it has written where its view has nothing real: in `/tmp`, in the home, or as a draft.
//!
//! Only a call whose reads are not checked needs this. The supervisor has given up the right to mount, so
//! its parent does that, which has stayed outside the view. Each such mount is read-only.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rustix::fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags, openat2, symlinkat, unlinkat};
use rustix::mount::{MoveMountFlags, OpenTreeFlags, UnmountFlags, move_mount, open_tree, unmount};
use serde::{Deserialize, Serialize};
use skillcage_files::{Entry, StoredPath};

use super::tree::lock;
use super::{channel, mounts, sys};

/// Whatever was shown at `place` before is taken away first.
#[derive(Serialize, Deserialize)]
struct MountOrder {
    /// Where the view was built.
    stage: StoredPath,
    /// The path in the view at which to mount.
    place: StoredPath,
    /// Whether that lies in the new root itself, where a mount point must be made.
    is_in_root: bool,
    /// The real file or folder to show.
    source: Option<StoredPath>,
}

/// The supervisor's end of the channel on which it asks its parent for mounts.
pub(super) struct LateMounts {
    parent: Mutex<UnixStream>,
    stage: PathBuf,
}

impl LateMounts {
    pub(super) fn new(parent: UnixStream, stage: PathBuf) -> Self {
        Self { parent: Mutex::new(parent), stage }
    }

    /// Gives whether it has worked.
    pub(super) fn show(&self, place: &Path, is_in_root: bool, source: Option<&Path>) -> bool {
        let parent = lock(&self.parent);
        let order = MountOrder {
            stage: self.stage.as_path().into(),
            place: place.into(),
            is_in_root,
            source: source.map(Into::into),
        };
        channel::write_frame(&*parent, &order)
            .and_then(|()| channel::read_frame(&*parent))
            .unwrap_or(false)
    }
}

/// Carries out the supervisor's orders, in its parent. Returns when the supervisor has ended.
pub(super) fn serve(supervisor: &UnixStream) {
    while let Ok(order) = channel::read_frame::<MountOrder>(supervisor) {
        let _ = channel::write_frame(supervisor, &carry_out(&order).is_ok());
    }
}

fn carry_out(MountOrder { stage, place, is_in_root, source }: &MountOrder) -> io::Result<()> {
    let relative = place.strip_prefix("/").map_err(io::Error::other)?;
    let (shown, writable) = mounts::places_in_stage(stage, relative);
    if let Ok(old) = handle(&shown) {
        let _ = unmount(format!("/proc/self/fd/{}", old.as_raw_fd()), UnmountFlags::DETACH);
    }
    if *is_in_root && let Ok(entry) = Entry::at(&writable) {
        let _ = [AtFlags::empty(), AtFlags::REMOVEDIR]
            .map(|flags| unlinkat(&entry.dir, entry.name, flags));
    }
    let Some(source) = source else { return Ok(()) };
    if *is_in_root {
        let folder = writable.parent().unwrap_or(&writable);
        if folder.ancestors().take_while(|above| *above != stage.0).any(Path::is_symlink) {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        fs::create_dir_all(folder)?;
        match source.read_link() {
            Ok(target) => return Ok(symlinkat(&target, CWD, &writable)?),
            Err(_) if source.is_dir() => fs::create_dir_all(&writable)?,
            Err(_) => drop(File::create_new(&writable)?),
        }
    }
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(move_mount(read_only_clone(source)?, "", handle(&shown)?, "", flags)?)
}

fn handle(path: &Path) -> rustix::io::Result<OwnedFd> {
    openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

/// A mount of `path` that is attached nowhere.
pub(super) fn read_only_clone(path: &Path) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_RECURSIVE;
    let clone = open_tree(handle(path)?, "", flags)?;
    sys::set_mount_attributes(clone.as_fd(), c"", mounts::READ_ONLY | libc::MOUNT_ATTR_NODEV)?;
    Ok(clone)
}
