//! What the files that skillcage writes have in common.

use std::fs::{DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;
use std::time::SystemTime;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::source::{InputError, SourceFile};

/// A JSON format with a top-level `version`.
pub trait Versioned: Serialize + DeserializeOwned {
    /// The version that this release writes.
    const VERSION: u32;

    /// Looks at the version first, so that a newer file is not reported as a damaged one.
    fn from_file(file: &SourceFile) -> Result<Self, InputError> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }
        match file.json::<Header>()?.version {
            version if version == Self::VERSION => file.json(),
            version => Err(file.error(
                0,
                format!(
                    "version {version} is not known to this release, which reads version {}",
                    Self::VERSION
                ),
            )),
        }
    }

    /// Replaces the file at `path`, unless the result would be too large to read back.
    fn write(&self, path: &Path) -> Result<(), InputError> {
        let text = serde_json::to_string_pretty(self)
            .map_err(|error| InputError::in_file(path, error))?
            + "\n";
        SourceFile::from_bytes(path, text.as_bytes())?;
        replace_file(path, text.as_bytes())
    }

    /// Reads, changes and writes, with no other process in between.
    fn update(
        path: &Path,
        read: impl FnOnce() -> Result<Self, InputError>,
        change: impl FnOnce(&mut Self),
    ) -> Result<(), InputError> {
        let _lock = lock_dir(path.parent().unwrap_or(path))?;
        let mut value = read()?;
        change(&mut value);
        value.write(path)
    }
}

/// Keeps other skillcage processes out of `dir` until the result is dropped.
pub fn lock_dir(dir: &Path) -> Result<File, InputError> {
    let lock = std::fs::create_dir_all(dir).and_then(|()| File::open(dir));
    lock.and_then(|lock| lock.lock().map(|()| lock))
        .map_err(|error| InputError::in_file(dir, error))
}

/// Makes a directory, and those above it, for its owner alone.
pub fn make_private_dir(dir: &Path) -> io::Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(dir);
    made.map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", dir.display())))
}

/// Writes a file whole or not at all, and keeps its mode. A link stays, and its target is replaced.
pub fn replace_file(path: &Path, bytes: &[u8]) -> Result<(), InputError> {
    replace(path, bytes, 0o666)
}

/// The same for a file that, if it is new, only its owner may read.
pub fn replace_private_file(path: &Path, bytes: &[u8]) -> Result<(), InputError> {
    make_private_dir(path.parent().unwrap_or(path))
        .map_err(|error| InputError::in_file(path, error))?;
    replace(path, bytes, 0o600)
}

fn replace(path: &Path, bytes: &[u8], new_mode: u32) -> Result<(), InputError> {
    let write = || -> io::Result<()> {
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let dir = path.parent().unwrap_or(&path);
        std::fs::create_dir_all(dir)?;
        let mode = Permissions::from_mode(new_mode);
        let mut draft = tempfile::Builder::new().permissions(mode).tempfile_in(dir)?;
        if let Ok(existing) = path.metadata() {
            draft.as_file().set_permissions(existing.permissions())?;
        }
        draft.write_all(bytes).and_then(|()| draft.as_file().sync_all())?;
        draft.persist(&path).map(drop).map_err(|error| error.error)
    };
    write().map_err(|error| InputError::in_file(path, format!("cannot be written: {error}")))
}

/// Now, in RFC 3339 and UTC.
pub fn timestamp() -> String {
    humantime::format_rfc3339_millis(SystemTime::now()).to_string()
}
