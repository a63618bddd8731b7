//! Opens files that a job has been found to be allowed to read.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;
use skillcage_grants::FileReason;

use crate::entry::Entry;
use crate::refusal::FileRefusal;

const MAX_FILTERED_BYTES: u64 = 256 << 20;

/// Opens a regular file or a directory, and follows no link on the way.
pub fn open_to_read(path: &Path, flags: OFlags) -> Result<File, FileRefusal> {
    let entry = Entry::at(path)?;
    match entry.file_type().ok_or(Errno::NOENT)? {
        FileType::Symlink => Err(Errno::LOOP.into()),
        FileType::RegularFile | FileType::Directory => Ok(entry.open_existing(flags)?),
        _ => Err(FileRefusal::read(path)(FileReason::Special)),
    }
}

/// The content of a regular file. One of more than `max_bytes` is an error.
pub fn read_file(path: &Path, max_bytes: u64) -> Result<Vec<u8>, FileRefusal> {
    let mut bytes = Vec::new();
    open_to_read(path, OFlags::RDONLY)?.take(max_bytes + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > max_bytes { Err(Errno::FBIG.into()) } else { Ok(bytes) }
}

/// Whether [`open_filtered`] would give something else than this file.
pub(crate) fn holds_token(path: &Path) -> bool {
    read_file(path, MAX_FILTERED_BYTES)
        .is_ok_and(|content| without_tokens(path, &content) != content)
}

/// Whether it is one of git's logs of refs, where `git pull` notes its URL with any token.
pub(crate) fn is_ref_log(path: &Path) -> bool {
    let mut names = path.iter().skip_while(|name| *name != ".git");
    names.any(|name| name == "logs")
        && names.next().is_some_and(|name| name == "HEAD" || name == "refs")
}

fn without_tokens(path: &Path, content: &[u8]) -> Vec<u8> {
    if is_ref_log(path) {
        skillcage_git::without_users(content)
    } else {
        skillcage_git::without_tokens(content)
    }
}

/// A copy of one of git's configuration files or logs, without its tokens.
pub fn open_filtered(path: &Path) -> Result<File, FileRefusal> {
    in_memory(&without_tokens(path, &read_file(path, MAX_FILTERED_BYTES)?))
}

/// A file without a name that holds `bytes`.
pub fn in_memory(bytes: &[u8]) -> Result<File, FileRefusal> {
    #[cfg(target_os = "linux")]
    let file = File::from(rustix::fs::memfd_create("copy", rustix::fs::MemfdFlags::CLOEXEC)?);
    #[cfg(not(target_os = "linux"))]
    let file = tempfile::tempfile()?;
    file.write_all_at(bytes, 0)?;
    Ok(file)
}
