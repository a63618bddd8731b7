//! The few questions that a pure decision asks about files. Its caller supplies the answers.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::paths::{Last, resolve};

/// As much of a `#!` line as the kernel reads.
const START_BYTES: u64 = 256;

/// What tells how a file is run.
#[derive(Clone, Debug)]
pub struct FileStart {
    /// The file's first bytes.
    pub bytes: Vec<u8>,
    /// Whether it has a run bit.
    pub is_executable: bool,
}

/// Looks files up, and changes nothing.
pub trait Disk {
    /// The target, if `path` is a link.
    fn read_link(&self, path: &Path) -> Option<PathBuf>;
    /// The path without links, if something is there.
    fn existing(&self, path: &Path) -> Option<PathBuf>;
    /// `None` unless it is a regular file.
    fn start_of(&self, path: &Path) -> Option<FileStart>;
    /// The paths in a directory.
    fn entries(&self, dir: &Path) -> Vec<PathBuf>;

    /// Whether `Name` and `name` are one file in this directory.
    fn ignores_case(&self, dir: &Path) -> bool;

    /// The path without links, whether or not it exists.
    fn real_path(&self, path: &Path) -> PathBuf {
        resolve(Path::new("/"), path, Last::Follow, &mut |link| self.read_link(link))
            .unwrap_or_else(|_| path.to_owned())
    }
}

/// This machine's files.
#[derive(Clone, Copy, Debug)]
pub struct RealDisk;

impl Disk for RealDisk {
    fn read_link(&self, path: &Path) -> Option<PathBuf> {
        path.read_link().ok()
    }

    fn existing(&self, path: &Path) -> Option<PathBuf> {
        path.canonicalize().ok()
    }

    fn start_of(&self, path: &Path) -> Option<FileStart> {
        let metadata = path.metadata().ok().filter(|metadata| metadata.is_file())?;
        let mut bytes = Vec::new();
        // A program may be runnable without being readable.
        let _ = File::open(path).and_then(|file| file.take(START_BYTES).read_to_end(&mut bytes));
        Some(FileStart { bytes, is_executable: metadata.permissions().mode() & 0o111 != 0 })
    }

    fn ignores_case(&self, dir: &Path) -> bool {
        let inode = |name: &str| dir.join(name).symlink_metadata().ok().map(|found| found.ino());
        let has_twin = |name: String| {
            let mut others = [name.to_ascii_uppercase(), name.to_ascii_lowercase()].into_iter();
            let other = others.find(|other| *other != name)?;
            Some(inode(&other) == inode(&name))
        };
        let names = dir.read_dir().into_iter().flatten().flatten();
        names.filter_map(|entry| entry.file_name().into_string().ok()).find_map(has_twin)
            == Some(true)
    }

    fn entries(&self, dir: &Path) -> Vec<PathBuf> {
        dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect()
    }
}
