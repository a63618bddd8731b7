//! What the files that skillcage writes have in common.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, fchown};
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
        struct VersionField {
            version: u32,
        }
        let damaged = |error: InputError| {
            let path = file.path().display();
            let message = format!(
                "{}; if you cannot restore it, set it aside with `mv {path} {path}.damaged`",
                error.message
            );
            InputError { message, ..error }
        };
        match file.json::<VersionField>().map_err(damaged)?.version {
            version if version == Self::VERSION => file.json().map_err(damaged),
            version => Err(file.error(
                0,
                format!(
                    "version {version} is not known to this release, which reads version {}",
                    Self::VERSION
                ),
            )),
        }
    }

    /// The file that it would be, unless that is too large to read back.
    fn to_file(&self, path: &Path) -> Result<SourceFile, InputError> {
        let text = serde_json::to_string_pretty(self)
            .map_err(|error| InputError::in_file(path, error))?
            + "\n";
        SourceFile::from_bytes(path, text.as_bytes())
    }

    /// Replaces the file at `path`.
    fn write(&self, path: &Path) -> Result<(), InputError> {
        replace_file(path, self.to_file(path)?.bytes())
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

/// Writes a file whole or not at all, and keeps its mode and owner. A link stays, and its target is replaced.
pub fn replace_file(path: &Path, bytes: &[u8]) -> Result<(), InputError> {
    replace(path, 0o666, |file| file.write_all(bytes).and_then(|()| file.sync_all()))
        .map_err(unwritable(path))
}

/// Replaces a file as `replace_file` does. If the file is new, only its owner may read it.
pub fn replace_private_file(path: &Path, bytes: &[u8]) -> Result<(), InputError> {
    let write = |file: &mut File| file.write_all(bytes).and_then(|()| file.sync_all());
    make_private_dir(path.parent().unwrap_or(path))
        .and_then(|()| replace(path, 0o600, write))
        .map_err(unwritable(path))
}

/// Replaces a private file that is written too often to wait for the disk. It survives a kill, but not a power cut.
pub fn replace_private_with(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    make_private_dir(path.parent().unwrap_or(path))?;
    replace(path, 0o600, |file| write(file))
}

fn unwritable(path: &Path) -> impl FnOnce(io::Error) -> InputError {
    move |error| InputError::in_file(path, format!("cannot be written: {error}"))
}

fn replace(
    path: &Path,
    new_mode: u32,
    write: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let dir = path.parent().unwrap_or(&path);
    std::fs::create_dir_all(dir)?;
    // The name is the same each time, so that the next write clears what a kill has left.
    let draft = path.with_file_name(format!(".skillcage-{}.tmp", crate::digest::path_key(&path)));
    let mut file = locked_draft(&draft, new_mode)?;
    let finish = || {
        if let Ok(existing) = path.metadata() {
            file.set_permissions(existing.permissions())?;
            // Only root can give a file away.
            let _ = fchown(&file, Some(existing.uid()), Some(existing.gid()));
        }
        write(&mut file).and_then(|()| std::fs::rename(&draft, &path))
    };
    finish().inspect_err(|_| drop(std::fs::remove_file(&draft)))
}

/// A new, empty file that no other process writes.
fn locked_draft(draft: &Path, mode: u32) -> io::Result<File> {
    loop {
        let no_link = rustix::fs::OFlags::NOFOLLOW.bits().cast_signed();
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .mode(mode)
            .custom_flags(no_link)
            .open(draft)?;
        file.lock()?;
        let opened = file.metadata()?;
        match draft.symlink_metadata() {
            Ok(named)
                if named.ino() == opened.ino() && (opened.len() > 0 || opened.nlink() > 1) =>
            {
                std::fs::remove_file(draft)?
            }
            Ok(named) if named.ino() == opened.ino() => return Ok(file),
            _ => {}
        }
    }
}

/// Now, in RFC 3339 and UTC.
pub fn timestamp() -> String {
    humantime::format_rfc3339_millis(SystemTime::now()).to_string()
}
