//! What the files that skillcage writes have in common.

use std::io::{self, Write};
use std::path::Path;
use std::time::SystemTime;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use skillcage_skill::{InputError, SourceFile};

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
        let dir = path.parent().unwrap_or(path);
        let lock = std::fs::create_dir_all(dir)
            .and_then(|()| std::fs::File::open(dir))
            .and_then(|lock| lock.lock().map(|()| lock));
        let _lock = lock.map_err(|error| InputError::in_file(dir, error))?;
        let mut value = read()?;
        change(&mut value);
        value.write(path)
    }
}

/// Writes a file whole or not at all, and keeps its mode. A link stays, and its target is replaced.
pub fn replace_file(path: &Path, bytes: &[u8]) -> Result<(), InputError> {
    let write = || -> io::Result<()> {
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let dir = path.parent().unwrap_or(&path);
        std::fs::create_dir_all(dir)?;
        let usual = std::os::unix::fs::PermissionsExt::from_mode(0o666);
        let mut draft = tempfile::Builder::new().permissions(usual).tempfile_in(dir)?;
        path.metadata()
            .map_or(Ok(()), |existing| draft.as_file().set_permissions(existing.permissions()))?;
        draft.write_all(bytes).and_then(|()| draft.as_file().sync_all())?;
        draft.persist(&path).map(drop).map_err(|error| error.error)
    };
    write().map_err(|error| InputError::in_file(path, format!("cannot be written: {error}")))
}

/// Now, in RFC 3339 and UTC.
pub fn timestamp() -> String {
    humantime::format_rfc3339_millis(SystemTime::now()).to_string()
}
