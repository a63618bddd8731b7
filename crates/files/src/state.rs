//! What is at a path, in enough detail to tell later whether it is still the same.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, OFlags, readlinkat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use skillcage_git::{Index, ObjectFormat};

use crate::entry::Entry;

/// A larger file is known by its size and modification time.
pub const MAX_HASHED_BYTES: u64 = 256 << 20;
const BY_TIME: &str = "at ";
const BY_ENTRIES: &str = "index ";

/// A path that is stored as text, or as bytes if it is not UTF-8.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "Spelling", into = "Spelling")]
pub struct StoredPath(pub PathBuf);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Spelling {
    Text(String),
    Bytes(Vec<u8>),
}

impl From<&Path> for StoredPath {
    fn from(path: &Path) -> Self {
        Self(path.to_owned())
    }
}

impl std::ops::Deref for StoredPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl From<Spelling> for StoredPath {
    fn from(spelling: Spelling) -> Self {
        Self(match spelling {
            Spelling::Text(text) => text.into(),
            Spelling::Bytes(bytes) => OsString::from_vec(bytes).into(),
        })
    }
}

impl From<StoredPath> for Spelling {
    fn from(path: StoredPath) -> Self {
        path.0
            .into_os_string()
            .into_string()
            .map_or_else(|raw| Self::Bytes(raw.into_vec()), Self::Text)
    }
}

/// What is at a path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[expect(missing_docs, reason = "the names say it all")]
pub enum State {
    Absent,
    Dir {
        mode: u32,
    },
    /// `content` is a digest, or else the size and modification time.
    File {
        mode: u32,
        size: u64,
        content: String,
    },
    Link(StoredPath),
    /// A FIFO, socket or device.
    Special,
}

/// What a regular file is known by.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Identity {
    /// The file's size and modification time.
    Time,
    Content,
    /// git rewrites its index whenever it looks at the files, so that is known by its entries alone.
    IndexEntries,
}

impl State {
    /// Reads the state at `path`. A path below a link or a file counts as absent.
    pub fn at(path: &Path) -> io::Result<Self> {
        Self::of_copy(path, path)
    }

    /// The state that `path` would have if it were the file at `copy`.
    pub fn of_copy(copy: &Path, path: &Path) -> io::Result<Self> {
        let is_index = path.ends_with("index");
        Self::read(copy, if is_index { Identity::IndexEntries } else { Identity::Content })
    }

    /// The state at `path`, with a file known by its size and time so that it need not be read.
    pub fn quickly_at(path: &Path) -> io::Result<Self> {
        Self::read(path, Identity::Time)
    }

    fn read(path: &Path, identity: Identity) -> io::Result<Self> {
        let entry = match Entry::at(path) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Ok(Self::Absent),
            entry => entry?,
        };
        Ok(match entry.file_type() {
            None => Self::Absent,
            Some(FileType::Directory) => Self::Dir { mode: entry.mode() },
            Some(FileType::Symlink) => {
                let target = readlinkat(&entry.dir, entry.name, Vec::new())?;
                Self::Link(StoredPath(OsString::from_vec(target.into_bytes()).into()))
            }
            Some(FileType::RegularFile) => {
                let status = entry.existing()?;
                let size = status.st_size.cast_unsigned();
                let is_hashed = identity != Identity::Time && size <= MAX_HASHED_BYTES;
                let content = match is_hashed.then(|| entry.open_existing(OFlags::RDONLY)) {
                    None | Some(Err(Errno::ACCESS)) => {
                        format!("{BY_TIME}{}.{}", status.st_mtime, status.st_mtime_nsec)
                    }
                    Some(file) => digest(path, file?, identity)?,
                };
                Self::File { mode: entry.mode(), size, content }
            }
            Some(_) => Self::Special,
        })
    }

    fn identity(&self) -> Identity {
        match self {
            Self::File { content, .. } if content.starts_with(BY_ENTRIES) => Identity::IndexEntries,
            Self::File { content, .. } if !content.starts_with(BY_TIME) => Identity::Content,
            _ => Identity::Time,
        }
    }

    /// Whether it is a file that is known only by its size and time, and so must keep that time.
    pub fn is_known_by_time(&self) -> bool {
        self.is_file() && self.identity() == Identity::Time
    }

    /// Whether `path` is in this state. Any directory is as good as another.
    pub fn is_at(&self, path: &Path) -> io::Result<bool> {
        let found = Self::read(path, self.identity())?;
        Ok((self.is_dir() && found.is_dir()) || self.is_same_as(&found))
    }

    /// Whether the file at `path` has this file's content, whatever its mode.
    pub fn is_content_at(&self, path: &Path) -> io::Result<bool> {
        Ok(self.has_same_content(&Self::read(path, self.identity())?))
    }

    /// Whether both are files with one content.
    pub fn has_same_content(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File { content, .. }, Self::File { content: others, .. }) => {
                content == others
                    && (self.size() == other.size() || content.starts_with(BY_ENTRIES))
            }
            _ => false,
        }
    }

    /// Whether going from one to the other is no change.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self == other || (self.identity() == Identity::IndexEntries && self.has_same_content(other))
    }

    /// Whether it is a directory.
    pub fn is_dir(&self) -> bool {
        matches!(self, Self::Dir { .. })
    }

    /// Whether it is a regular file.
    pub fn is_file(&self) -> bool {
        matches!(self, Self::File { .. })
    }

    /// The permission bits of a file or directory.
    pub fn mode(&self) -> Option<u32> {
        if let Self::File { mode, .. } | Self::Dir { mode } = self { Some(*mode) } else { None }
    }

    /// The same file with other permission bits.
    #[must_use]
    pub fn with_mode(mut self, new_mode: u32) -> Self {
        if let Self::File { mode, .. } | Self::Dir { mode } = &mut self {
            *mode = new_mode;
        }
        self
    }

    /// Zero for all but a file.
    pub fn size(&self) -> u64 {
        if let Self::File { size, .. } = self { *size } else { 0 }
    }
}

fn digest(path: &Path, mut file: File, identity: Identity) -> io::Result<String> {
    let mut hasher = Sha256::new();
    let read = |format| Index::read(path, format, path.parent().as_slice());
    if identity == Identity::IndexEntries
        && let Some(index) = read(ObjectFormat::Sha1).or_else(|| read(ObjectFormat::Sha256))
    {
        hasher.update(index.encode(|_| None).unwrap_or_default());
        return Ok(format!("{BY_ENTRIES}{:x}", hasher.finalize()));
    }
    io::copy(&mut file, &mut hasher)?;
    Ok(format!("{:x}", hasher.finalize()))
}
