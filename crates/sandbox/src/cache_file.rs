//! A file that can be made again, so one that is missing or damaged is simply not there.

use std::fs::DirBuilder;
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

/// The bytes that [`write`] wrote under this name, if they are whole.
pub fn read(file: &Path) -> Option<Vec<u8>> {
    let mut entry = std::fs::read(file).ok()?;
    let (content, _) =
        entry.split_last_chunk().filter(|(content, sum)| checksum(file, content) == **sum)?;
    entry.truncate(content.len());
    Some(entry)
}

/// Replaces the file in one step.
pub fn write(file: &Path, content: &[u8]) -> io::Result<()> {
    let dir = file.parent().unwrap_or(file);
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    let mut draft = tempfile::NamedTempFile::new_in(dir)?;
    draft.write_all(content)?;
    draft.write_all(&checksum(file, content))?;
    Ok(draft.persist(file).map(drop)?)
}

fn checksum(file: &Path, content: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(file.file_name().unwrap_or_default().as_encoded_bytes());
    hasher.update(content);
    hasher.finalize().to_le_bytes()
}
