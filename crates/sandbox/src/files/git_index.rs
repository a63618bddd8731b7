//! Reads which secret-looking files git tracks. Running git would run the repository's own
//! configuration outside the sandbox.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use sha1::{Digest, Sha1};

use super::secrets::has_secret_name;

const MAX_FILE_BYTES: u64 = 1 << 30;
const STAT_BYTES: usize = 40;
const EXTENDED: u16 = 0x4000;
const INTENT_TO_ADD: u16 = 0x2000;

/// The object id of each such file, by path from the work tree's root.
#[derive(Debug, Default)]
pub(super) struct TrackedSecrets(HashMap<Vec<u8>, Vec<u8>>);

impl TrackedSecrets {
    /// An index that cannot be read tracks nothing, so all such files stay hidden.
    pub(super) fn read(work_tree: &Path) -> Self {
        let parsed = || {
            let dot_git = work_tree.join(".git");
            let git_dir = linked(&dot_git, "gitdir:", work_tree).unwrap_or(dot_git);
            let common_dir =
                linked(&git_dir.join("commondir"), "", &git_dir).unwrap_or(git_dir.clone());
            let config = read(&common_dir.join("config")).unwrap_or_default();
            let is_sha256 = String::from_utf8_lossy(&config).contains("objectformat = sha256");
            parse(&read(&git_dir.join("index"))?, if is_sha256 { 32 } else { 20 })
        };
        parsed().unwrap_or_default()
    }

    pub(super) fn lists(&self, relative: &Path) -> bool {
        self.0.contains_key(relative.as_os_str().as_encoded_bytes())
    }

    /// Whether the file holds just what git has stored, which is readable anyway.
    pub(super) fn has_content(&self, relative: &Path, file: &Path) -> bool {
        let id = self.0.get(relative.as_os_str().as_encoded_bytes());
        id.zip(read(file)).is_some_and(|(id, content)| {
            id[..]
                == Sha1::new()
                    .chain_update(format!("blob {}\0", content.len()))
                    .chain_update(content)
                    .finalize()[..]
        })
    }
}

fn read(path: &Path) -> Option<Vec<u8>> {
    path.metadata()
        .ok()
        .filter(|metadata| metadata.is_file() && metadata.len() <= MAX_FILE_BYTES)?;
    std::fs::read(path).ok()
}

fn linked(file: &Path, prefix: &str, base: &Path) -> Option<PathBuf> {
    Some(base.join(String::from_utf8(read(file)?).ok()?.strip_prefix(prefix)?.trim()))
}

/// Versions 2 to 4 of gitformat-index(5).
fn parse(index: &[u8], id_bytes: usize) -> Option<TrackedSecrets> {
    let number = |at: usize| Some(u32::from_be_bytes(index.get(at..at + 4)?.try_into().ok()?));
    let flags = |at: usize| Some(u16::from_be_bytes(index.get(at..at + 2)?.try_into().ok()?));
    let version =
        number(4).filter(|version| index.starts_with(b"DIRC") && (2..=4).contains(version))?;
    let mut tracked = HashMap::new();
    let mut path = Vec::new();
    let mut at = 12;
    for _ in 0..number(8)? {
        let start = at;
        let id = index.get(at + STAT_BYTES..at + STAT_BYTES + id_bytes)?;
        at += STAT_BYTES + id_bytes + 2;
        let mut is_only_announced = false;
        if flags(at - 2)? & EXTENDED != 0 {
            is_only_announced = flags(at)? & INTENT_TO_ADD != 0;
            at += 2;
        }
        let dropped =
            if version == 4 { variable_length_number(index, &mut at)? } else { path.len() };
        path.truncate(path.len().checked_sub(dropped)?);
        let length = index.get(at..)?.iter().position(|&byte| byte == 0)?;
        path.extend_from_slice(&index[at..at + length]);
        at += length + 1;
        if version < 4 {
            at = start + (at - start).next_multiple_of(8);
        }
        if !is_only_announced && has_secret_name(path.rsplit(|&byte| byte == b'/').next()?) {
            tracked.insert(path.clone(), id.to_vec());
        }
    }
    Some(TrackedSecrets(tracked))
}

fn variable_length_number(bytes: &[u8], at: &mut usize) -> Option<usize> {
    let mut value = 0_usize;
    loop {
        let byte = *bytes.get(*at)?;
        *at += 1;
        value |= usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(128)?;
    }
}
