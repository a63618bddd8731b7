//! A name in a directory that was reached without following any link.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{
    AtFlags, FileType, Mode, OFlags, Stat, fcntl_getfl, fcntl_setfl, fstat, openat, statat,
};
use rustix::io::Errno;

#[cfg(target_os = "linux")]
pub(crate) const HANDLE_ONLY: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
pub(crate) const HANDLE_ONLY: OFlags = OFlags::RDONLY;

const MAX_WAITS_FOR_A_LEASE: usize = 1000;

/// A name, and a handle on its directory.
pub struct Entry<'a> {
    /// The absolute path.
    pub path: &'a Path,
    /// Stays the same directory, whatever is renamed meanwhile.
    pub dir: OwnedFd,
    /// The last of `path`.
    pub name: &'a OsStr,
    /// What was there a moment ago.
    pub status: Option<Stat>,
}

impl<'a> Entry<'a> {
    /// Fails if a directory above is missing, or is a link.
    pub fn at(path: &'a Path) -> Result<Self, Errno> {
        let dir = open_dir(path.parent().unwrap_or(path))?;
        let name = path.file_name().unwrap_or(OsStr::new("."));
        let status = match statat(&dir, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => None,
            found => Some(found?),
        };
        Ok(Self { path, dir, name, status })
    }

    /// `None` if nothing is there.
    pub fn file_type(&self) -> Option<FileType> {
        self.status.map(|status| FileType::from_raw_mode(status.st_mode))
    }

    /// Its permission bits, or zero if nothing is there.
    pub fn mode(&self) -> u32 {
        #[cfg_attr(target_os = "linux", expect(clippy::useless_conversion, reason = "for macOS"))]
        self.status.map_or(0, |status| u32::from(status.st_mode) & 0o7777)
    }

    /// What was there, which is an error if nothing was.
    pub fn existing(&self) -> Result<Stat, Errno> {
        self.status.ok_or(Errno::NOENT)
    }

    /// Whether it is a regular file that has other names too.
    pub fn is_hard_linked(&self) -> bool {
        self.file_type() == Some(FileType::RegularFile)
            && self.status.is_some_and(|status| status.st_nlink > 1)
    }

    /// `openat(2)`, which follows no link here.
    pub fn open(&self, flags: OFlags, mode: Mode) -> Result<File, Errno> {
        openat(
            &self.dir,
            self.name,
            flags | OFlags::NOFOLLOW | OFlags::NOCTTY | OFlags::CLOEXEC,
            mode,
        )
        .map(File::from)
    }

    /// Opens the very file that was looked at. A FIFO that took its place must not block the caller.
    pub fn open_existing(&self, flags: OFlags) -> Result<File, Errno> {
        let at_once = (flags | OFlags::NONBLOCK) - (OFlags::CREATE | OFlags::EXCL | OFlags::TRUNC);
        let mut opened = self.open(at_once, Mode::empty());
        // Another skillcage process may hold a lease on it for a moment.
        for _ in 0..MAX_WAITS_FOR_A_LEASE {
            if opened.as_ref().err() != Some(&Errno::WOULDBLOCK) {
                break;
            }
            std::thread::sleep(std::time::Duration::from_millis(1));
            opened = self.open(at_once, Mode::empty());
        }
        let file = opened?;
        let (judged, opened) = (self.existing()?, fstat(&file)?);
        // procfs makes up a new inode at times, and so does an overlay that copies a file up.
        let may_differ =
            self.path.starts_with("/proc") || flags.intersects(OFlags::WRONLY | OFlags::RDWR);
        let is_same = (judged.st_dev, judged.st_ino) == (opened.st_dev, opened.st_ino);
        let is_alike = (judged.st_mode, judged.st_size) == (opened.st_mode, opened.st_size)
            && opened.st_nlink <= judged.st_nlink;
        if !(is_same || (may_differ && is_alike)) {
            return Err(Errno::NOENT);
        }
        if !flags.intersects(OFlags::NONBLOCK | HANDLE_ONLY) {
            fcntl_setfl(&file, fcntl_getfl(&file)? - OFlags::NONBLOCK)?;
        }
        Ok(file)
    }
}

#[cfg(target_os = "linux")]
fn open_dir(path: &Path) -> Result<OwnedFd, Errno> {
    use rustix::fs::{CWD, ResolveFlags, openat2};
    match openat2(
        CWD,
        path,
        OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    ) {
        // WASM helpers also run where the call is missing or seccomp refuses it.
        Err(Errno::NOSYS | Errno::PERM) => walk_to_dir(path),
        opened => opened,
    }
}

#[cfg(not(target_os = "linux"))]
use walk_to_dir as open_dir;

fn walk_to_dir(path: &Path) -> Result<OwnedFd, Errno> {
    let flags = HANDLE_ONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let root = rustix::fs::open("/", flags, Mode::empty())?;
    path.iter().skip(1).try_fold(root, |dir, name| openat(&dir, name, flags, Mode::empty()))
}
