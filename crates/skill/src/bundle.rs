//! The files that travel with a skill, read without ever leaving their folder.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use cap_std::ambient_authority;
use cap_std::fs::{Dir, PermissionsExt};

use skillcage_base::InputError;

const MAX_ENTRIES: usize = 100_000;

/// What a name in a bundle is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BundleEntry {
    /// A regular file.
    File {
        /// The size in bytes.
        size: u64,
        /// Whether it has a run bit.
        executable: bool,
    },
    /// A symbolic link, with its target as written.
    Link(PathBuf),
}

/// A skill's folder, a plugin's, or a single file.
#[derive(Debug)]
pub struct Bundle {
    /// What the entries' paths start from.
    pub root: PathBuf,
    /// The entries, in order of their paths.
    pub entries: Vec<(PathBuf, BundleEntry)>,
    dir: Dir,
}

impl Bundle {
    /// Lists `path`, leaving out each folder whose path within it `skips` accepts.
    pub fn open(path: &Path, skips: impl Fn(&Path) -> bool) -> Result<Self, InputError> {
        Self::open_within(path, MAX_ENTRIES, skips)
    }

    /// Lists a bundle as `open` does, and fails past `max_entries`.
    pub fn open_within(
        path: &Path,
        max_entries: usize,
        skips: impl Fn(&Path) -> bool,
    ) -> Result<Self, InputError> {
        let root = if path.is_dir() { path } else { path.parent().unwrap_or(path) };
        let dir = Dir::open_ambient_dir(root, ambient_authority())
            .map_err(|error| InputError::in_file(root, error))?;
        let mut entries = Vec::new();
        let top = path.strip_prefix(root).unwrap_or(path).to_owned();
        let metadata = dir
            .symlink_metadata(Path::new(".").join(&top))
            .map_err(|error| InputError::in_file(path, error))?;
        let (mut pending, mut seen) = (vec![(top, metadata)], 1);
        while let Some((relative, metadata)) = pending.pop() {
            let mut visit = || -> io::Result<()> {
                if metadata.is_symlink() {
                    entries.push((
                        relative.clone(),
                        BundleEntry::Link(dir.read_link_contents(&relative)?),
                    ));
                } else if metadata.is_file() {
                    entries.push((
                        relative.clone(),
                        BundleEntry::File {
                            size: metadata.len(),
                            executable: metadata.permissions().mode() & 0o111 != 0,
                        },
                    ));
                } else if metadata.is_dir() && !skips(&relative) {
                    for entry in dir.read_dir(Path::new(".").join(&relative))? {
                        seen += 1;
                        if seen > max_entries {
                            return Err(io::Error::other(format!(
                                "the bundle has more files than the limit of {max_entries}"
                            )));
                        }
                        let entry = entry?;
                        pending.push((relative.join(entry.file_name()), entry.metadata()?));
                    }
                }
                Ok(())
            };
            visit().map_err(|error| InputError::in_file(root.join(&relative), error))?;
        }
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(Self { root: root.to_owned(), entries, dir })
    }

    /// The size of all the bundle's files, in bytes.
    pub fn size(&self) -> u64 {
        self.entries
            .iter()
            .map(|(_, entry)| if let BundleEntry::File { size, .. } = entry { *size } else { 0 })
            .sum()
    }

    /// Whether any entry is a link.
    pub fn has_links(&self) -> bool {
        self.entries.iter().any(|(_, entry)| matches!(entry, BundleEntry::Link(_)))
    }

    /// The bytes of one of its files.
    pub fn read(&self, relative: &Path) -> Result<Vec<u8>, InputError> {
        self.dir
            .read(relative)
            .map_err(|error| InputError::in_file(self.root.join(relative), error))
    }

    /// Opens one of its files.
    pub fn reader(&self, relative: &Path) -> Result<impl Read + use<>, InputError> {
        self.dir
            .open(relative)
            .map_err(|error| InputError::in_file(self.root.join(relative), error))
    }
}
