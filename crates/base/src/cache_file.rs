//! A file that can be made again, so one that is missing or damaged is simply not there.

use std::io;
use std::path::Path;

use crate::stored::replace_private_file;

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
    replace_private_file(file, &[content, &checksum(file, content)].concat())
        .map_err(io::Error::other)
}

fn checksum(file: &Path, content: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(file.file_name().unwrap_or_default().as_encoded_bytes());
    hasher.update(content);
    hasher.finalize().to_le_bytes()
}
