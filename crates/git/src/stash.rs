//! The untracked files that `git stash -u` has stored, as far as their objects are not yet packed.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use flate2::read::ZlibDecoder;

use crate::repository::Repository;

const MAX_OBJECT_BYTES: u64 = 16 << 20;
const MAX_TREES: usize = 20_000;

/// One stashed file.
#[derive(Clone, Debug)]
pub struct StashedFile {
    /// From the work tree's root.
    pub path: PathBuf,
    /// Of its object.
    pub id: Vec<u8>,
    /// Where that is, if it is not packed.
    pub object: PathBuf,
}

/// What the stash holds besides tracked files.
#[derive(Debug, Default)]
pub struct Stash {
    /// Those that could be listed.
    pub files: Vec<StashedFile>,
    /// Whether a part of it is packed, or too large to list.
    pub is_incomplete: bool,
}

impl Repository {
    /// Empty if there is none.
    pub fn stash(&self) -> Stash {
        let log = std::fs::read(self.common_dir.join("logs/refs/stash")).unwrap_or_default();
        let (log, mut stash) = (String::from_utf8_lossy(&log), Stash::default());
        let mut pending = Vec::new();
        for id in log.lines().filter_map(|line| line.split(' ').nth(1)) {
            stash.is_incomplete |= !self.object_path(id).exists();
            let untracked = self.header(id, "parent ", 2);
            pending.extend(
                untracked
                    .and_then(|id| self.header(&id, "tree ", 0))
                    .map(|tree| (PathBuf::new(), tree)),
            );
        }
        let id_bytes = if pending.is_empty() { 0 } else { self.object_format().id_bytes() };
        for _ in 0..MAX_TREES {
            let Some((dir, tree)) = pending.pop() else { break };
            let content = self.loose_object(&tree);
            stash.is_incomplete |= content.is_none();
            let mut rest = content.as_deref().unwrap_or_default();
            while let Some((mode, name, id)) = next_entry(&mut rest, id_bytes) {
                let path = dir.join(OsStr::from_bytes(name));
                let hex = crate::index::hex(id);
                match mode {
                    b"40000" => pending.push((path, hex)),
                    _ => stash.files.push(StashedFile {
                        path,
                        id: id.to_vec(),
                        object: self.object_path(&hex),
                    }),
                }
            }
        }
        stash.is_incomplete |= !pending.is_empty();
        stash
    }

    /// Where an object is, if it is not packed.
    pub fn object_path(&self, id: &str) -> PathBuf {
        let id = if id.bytes().all(|byte| byte.is_ascii_hexdigit()) { id } else { "" };
        let (dir, name) = id.split_at_checked(2).unwrap_or(("no", "object"));
        self.common_dir.join("objects").join(dir).join(name)
    }

    fn loose_object(&self, id: &str) -> Option<Vec<u8>> {
        let path = Some(self.object_path(id)).filter(|path| path.is_file())?;
        let mut bytes = Vec::new();
        ZlibDecoder::new(File::open(path).ok()?)
            .take(MAX_OBJECT_BYTES)
            .read_to_end(&mut bytes)
            .ok()?;
        Some(bytes.split_off(bytes.iter().position(|&byte| byte == 0)? + 1))
    }

    /// The value of a commit's header of that name and number.
    fn header(&self, commit: &str, name: &str, number: usize) -> Option<String> {
        let content = self.loose_object(commit)?;
        let text = String::from_utf8_lossy(&content);
        let headers = text.lines().take_while(|line| !line.is_empty());
        headers.filter_map(|line| line.strip_prefix(name)).nth(number).map(str::to_owned)
    }
}

/// A mode, a name and an id.
fn next_entry<'a>(tree: &mut &'a [u8], id_bytes: usize) -> Option<(&'a [u8], &'a [u8], &'a [u8])> {
    let mut until = |end| {
        let part = tree.split_off(..tree.iter().position(|&byte| byte == end)?)?;
        tree.split_off_first().map(|_| part)
    };
    let (mode, name) = (until(b' ')?, until(0)?);
    Some((mode, name, tree.split_off(..id_bytes)?))
}
