//! The digest of all that a skill can run.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::bundle::{Bundle, BundleEntry};
use skillcage_base::{InputError, LOCK_FILE, SourceFile, parallel};

/// Python writes it whenever a skill is run outside.
const BYTECODE_FOLDER: &str = "__pycache__";
/// At a bundle's root: git's data, and what Claude Code writes into a plugin that it has copied.
const NOT_CONTENT: [&str; 3] = [".git", ".in_use", ".orphaned_at"];
const MAX_LINKS_FOLLOWED: usize = 100;
/// With more files than this, the parts are folders, to keep a lock small.
const MAX_PARTS: usize = 1000;
const WORTH_THREADS: usize = 200;
const PART_DIGITS: usize = 16;

type HashFile<'a> = dyn Fn(&Path, &mut Sha256) -> io::Result<u64> + Sync + 'a;

/// What a bundle holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Contents {
    /// `sha256:…`, over each path with its bytes. Modes and times do not count.
    pub digest: String,
    /// The digest that includes Python's bytecode, as approvals of version 0.1 have it.
    pub digest_with_bytecode: String,
    /// What `digest` leaves out, as absolute paths.
    pub unpinned: Vec<PathBuf>,
    /// A short digest for each file. These only serve to name what has changed.
    pub parts: BTreeMap<String, String>,
}

impl Bundle {
    /// Lists what [`Bundle::contents`] covers, and fails past `max_entries`.
    pub fn pinned(root: &Path, max_entries: usize) -> Result<Self, InputError> {
        let is_no_content =
            |relative: &Path| NOT_CONTENT.iter().any(|name| relative == Path::new(name));
        let mut bundle = Self::open_within(root, max_entries, is_no_content)?;
        let is_left_out = |relative: &Path| {
            is_no_content(relative)
                || (relative == Path::new(LOCK_FILE) && is_lock(&root.join(relative)))
        };
        bundle.entries.retain(|(relative, _)| !is_left_out(relative));
        Ok(bundle)
    }

    /// Whether a file at this path within a bundle counts for its digest.
    pub fn is_pinned(relative: &Path) -> bool {
        !NOT_CONTENT.iter().any(|name| relative.starts_with(name))
            && !relative.iter().any(|name| name == BYTECODE_FOLDER)
            && relative != Path::new(LOCK_FILE)
    }

    /// The entries that count for the digest.
    pub fn pinned_entries(&self) -> impl Iterator<Item = &(PathBuf, BundleEntry)> {
        let is_bytecode = |relative: &Path| {
            relative.ancestors().skip(1).any(|dir| dir.ends_with(BYTECODE_FOLDER))
        };
        self.entries.iter().filter(move |(relative, _)| !is_bytecode(relative))
    }

    /// `loaded` stands for its file, so that what is hashed is the very text that will be used.
    pub fn contents(&self, loaded: Option<&SourceFile>) -> Result<Contents, InputError> {
        self.contents_by(loaded, &|relative, hasher| {
            let mut reader =
                self.reader(relative).map_err(|error| io::Error::other(error.message))?;
            io::copy(&mut reader, hasher)
        })
    }

    /// The bundle's contents with each CRLF read as LF, as git stores what `core.autocrlf` checks out.
    pub fn contents_with_lf(&self) -> Result<Contents, InputError> {
        self.contents_by(None, &|relative, hasher| {
            let bytes = self.read(relative).map_err(|error| io::Error::other(error.message))?;
            match String::from_utf8(bytes) {
                Ok(text) => hasher.update(text.replace("\r\n", "\n")),
                Err(binary) => hasher.update(binary.as_bytes()),
            }
            Ok(0)
        })
    }

    fn contents_by(
        &self,
        loaded: Option<&SourceFile>,
        hash_file: &HashFile<'_>,
    ) -> Result<Contents, InputError> {
        let (mut whole, mut with_bytecode) = (Sha256::new(), Sha256::new());
        let mut unpinned: Vec<_> =
            NOT_CONTENT.iter().chain(&[LOCK_FILE]).map(|name| self.root.join(name)).collect();
        unpinned.retain(|path| self.entries.iter().all(|(relative, _)| !path.ends_with(relative)));
        let mut parts: BTreeMap<String, Sha256> = BTreeMap::new();
        let hash = |(relative, entry): &(PathBuf, BundleEntry)| {
            let path = self.root.join(relative);
            let mut hasher = Sha256::new();
            if let BundleEntry::Link(target) = entry {
                hasher.update([b"link\0", target.as_os_str().as_encoded_bytes(), b"\0"].concat());
            } else {
                hasher.update(b"file\0");
            }
            let copied = match (
                loaded.filter(|source| {
                    source.path() == path && !matches!(entry, BundleEntry::Link(_))
                }),
                entry,
            ) {
                (Some(source), _) => io::copy(&mut source.bytes(), &mut hasher),
                (None, BundleEntry::File { .. }) => hash_file(relative, &mut hasher),
                (None, BundleEntry::Link(_)) => {
                    self.hash_link_target(&path, &mut hasher, &mut Vec::new())
                }
            };
            copied.map_err(|error| InputError::in_file(&path, error))?;
            Ok::<_, InputError>(hasher.finalize())
        };
        let hashes = match self.entries.len() > WORTH_THREADS {
            true => parallel::map(&self.entries, |_, entry| hash(entry)),
            false => self.entries.iter().map(hash).collect(),
        };
        for ((relative, _), hash) in self.entries.iter().zip(hashes) {
            let line = [relative.as_os_str().as_encoded_bytes(), b"\0", &hash?].concat();
            with_bytecode.update(&line);
            if let Some(folder) =
                relative.ancestors().skip(1).filter(|dir| dir.ends_with(BYTECODE_FOLDER)).last()
            {
                unpinned.push(self.root.join(folder));
                unpinned.dedup();
                continue;
            }
            whole.update(&line);
            let depth = if self.entries.len() > MAX_PARTS { 1 } else { usize::MAX };
            parts
                .entry(
                    relative
                        .iter()
                        .take(depth)
                        .collect::<std::path::PathBuf>()
                        .display()
                        .to_string(),
                )
                .or_default()
                .update(&line);
        }
        let short = |(name, hasher): (String, Sha256)| {
            (name, format!("{:x}", hasher.finalize())[..PART_DIGITS].to_owned())
        };
        Ok(Contents {
            digest: format!("sha256:{:x}", whole.finalize()),
            digest_with_bytecode: format!("sha256:{:x}", with_bytecode.finalize()),
            unpinned,
            parts: parts.into_iter().map(short).collect(),
        })
    }

    /// What a link leads to outside the bundle can be run too, so it counts.
    fn hash_link_target(
        &self,
        link: &Path,
        hasher: &mut Sha256,
        followed: &mut Vec<std::path::PathBuf>,
    ) -> io::Result<u64> {
        let is_hashed = |target: &Path| {
            target.strip_prefix(&self.root).is_ok_and(Self::is_pinned)
                || followed.iter().any(|earlier| target.starts_with(earlier))
        };
        let Some(target) = link
            .canonicalize()
            .ok()
            .filter(|target| !is_hashed(target) && !target.starts_with("/proc"))
        else {
            return Ok(0);
        };
        if followed.len() >= MAX_LINKS_FOLLOWED {
            return Err(io::Error::other(format!(
                "it leads through more links than the limit of {MAX_LINKS_FOLLOWED}"
            )));
        }
        followed.push(target.clone());
        let outside = Self::open(&target, |_| false).map_err(io::Error::other)?;
        for (relative, entry) in &outside.entries {
            hasher.update([relative.as_os_str().as_encoded_bytes(), b"\0"].concat());
            match entry {
                BundleEntry::Link(further) => {
                    hasher.update(further.as_os_str().as_encoded_bytes());
                    self.hash_link_target(&outside.root.join(relative), hasher, followed)?;
                }
                BundleEntry::File { size, .. } => {
                    hasher.update(size.to_le_bytes());
                    io::copy(&mut outside.reader(relative).map_err(io::Error::other)?, hasher)?;
                }
            }
        }
        Ok(0)
    }
}

/// A project that is a plugin keeps its approvals inside the very folder that they pin. Anything
/// else under that name could be a script.
fn is_lock(path: &Path) -> bool {
    let keys = SourceFile::read(path)
        .and_then(|file| file.json::<BTreeMap<String, serde::de::IgnoredAny>>());
    !path.is_symlink() && keys.is_ok_and(|keys| keys.keys().eq(["approvals", "version"]))
}

impl Contents {
    /// Whether an approval of `digest` is one of these contents.
    pub fn has_digest(&self, digest: &str) -> bool {
        self.digest == digest || self.digest_with_bytecode == digest
    }

    /// The parts that were added, removed or changed since `earlier`.
    pub fn changed_since(&self, earlier: &BTreeMap<String, String>) -> Vec<String> {
        let changed = self
            .parts
            .iter()
            .filter(|(name, digest)| earlier.get(*name) != Some(digest))
            .map(|(name, _)| name);
        changed
            .chain(earlier.keys().filter(|name| !self.parts.contains_key(*name)))
            .cloned()
            .collect()
    }
}
