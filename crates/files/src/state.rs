//! What is at a path, in enough detail to tell later whether it is still the same.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, OFlags, readlinkat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use skillcage_git::{Index, ObjectFormat};

use crate::entry::Entry;

/// A larger file is known by its size and modification time.
const MAX_HASHED_BYTES: u64 = 32 << 20;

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

impl State {
    /// Below a link or a file, nothing is.
    pub fn at(path: &Path) -> io::Result<Self> {
        Self::read(path, MAX_HASHED_BYTES)
    }

    /// The same without reading a file, for caches.
    pub fn quickly_at(path: &Path) -> io::Result<Self> {
        Self::read(path, 0)
    }

    fn read(path: &Path, max_hashed_bytes: u64) -> io::Result<Self> {
        let entry = match Entry::at(path) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Ok(Self::Absent),
            entry => entry?,
        };
        Ok(match entry.file_type() {
            None => Self::Absent,
            Some(FileType::Directory) => {
                Self::Dir { mode: path.symlink_metadata()?.mode() & 0o7777 }
            }
            Some(FileType::Symlink) => Self::Link(StoredPath(
                OsString::from_vec(readlinkat(&entry.dir, entry.name, Vec::new())?.into_bytes())
                    .into(),
            )),
            Some(FileType::RegularFile) => {
                let metadata = path.symlink_metadata()?;
                let is_hashed = max_hashed_bytes > 0
                    && (metadata.len() <= max_hashed_bytes || path.ends_with("index"));
                let content = match is_hashed.then(|| entry.open_existing(OFlags::RDONLY)) {
                    None | Some(Err(Errno::ACCESS)) => {
                        format!("at {}.{}", metadata.mtime(), metadata.mtime_nsec())
                    }
                    Some(file) => digest(path, file?)?,
                };
                Self::File { mode: metadata.mode() & 0o7777, size: metadata.len(), content }
            }
            Some(_) => Self::Special,
        })
    }

    /// Whether `path` is in this state. Any directory is as good as another.
    pub fn is_at(&self, path: &Path) -> io::Result<bool> {
        let is_quick = matches!(self, Self::File { content, .. } if content.starts_with("at "));
        let found = if is_quick { Self::quickly_at(path)? } else { Self::at(path)? };
        Ok((self.is_dir() && found.is_dir()) || self.is_same_as(&found))
    }

    /// Whether going from one to the other is no change.
    pub fn is_same_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File { content, .. }, Self::File { content: other, .. })
                if content.starts_with("index ") =>
            {
                content == other
            }
            _ => self == other,
        }
    }

    /// Whether it is a directory.
    pub fn is_dir(&self) -> bool {
        matches!(self, Self::Dir { .. })
    }

    /// Zero for all but a file.
    pub fn size(&self) -> u64 {
        if let Self::File { size, .. } = self { *size } else { 0 }
    }
}

/// git rewrites its index whenever it looks at the files, so that is known by its entries alone.
fn digest(path: &Path, mut file: File) -> io::Result<String> {
    let mut hasher = Sha256::new();
    let read = |format| Index::read(path, format, path.parent().as_slice());
    if let Some(index) = path
        .ends_with("index")
        .then(|| read(ObjectFormat::Sha1).or_else(|| read(ObjectFormat::Sha256)))
        .flatten()
    {
        hasher.update(index.encode(None).unwrap_or_default());
        return Ok(format!("index {:x}", hasher.finalize()));
    }
    io::copy(&mut file, &mut hasher)?;
    Ok(format!("{:x}", hasher.finalize()))
}
