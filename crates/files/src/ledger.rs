//! The record of what a skill has created, which lets it replace those files and no others.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

/// A file as the skill left it. Nobody can set the change time, so no edit goes unseen.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Stamp {
    inode: u64,
    born: Option<SystemTime>,
    /// Size and change time. A directory's change with its entries, so it has none.
    content: Option<(u64, i64, i64)>,
}

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    version: u32,
    files: BTreeMap<PathBuf, Stamp>,
}

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    file: Option<PathBuf>,
    earlier: Option<BTreeMap<PathBuf, Stamp>>,
    /// Made or taken up again by this sandbox, and so free to change.
    current: BTreeMap<PathBuf, Stamp>,
    released: BTreeSet<PathBuf>,
    /// Where a grant let the skill remove or replace someone else's file.
    displaced: BTreeSet<PathBuf>,
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        let content =
            (!metadata.is_dir()).then(|| (metadata.len(), metadata.ctime(), metadata.ctime_nsec()));
        Self { inode: metadata.ino(), born: metadata.created().ok(), content }
    }

    fn is_same_file(&self, other: &Self) -> bool {
        (self.inode, self.born) == (other.inode, other.born)
    }
}

impl Ledger {
    pub(crate) fn new(file: Option<PathBuf>) -> Self {
        Self { file, ..Self::default() }
    }

    pub(crate) fn owns(&mut self, path: &Path, metadata: &Metadata) -> bool {
        let stamp = Stamp::of(metadata);
        // A record that cannot be read owns nothing. Saving reports it.
        let load = || self.file.as_deref().and_then(|file| read(file).ok()).unwrap_or_default();
        self.current.get(path).is_some_and(|known| known.is_same_file(&stamp))
            || self.earlier.get_or_insert_with(load).get(path) == Some(&stamp)
    }

    pub(crate) fn claim(&mut self, path: &Path, metadata: &Metadata) {
        if !self.displaced.contains(path) {
            self.current.insert(path.to_owned(), Stamp::of(metadata));
        }
    }

    /// A grant to replace someone's file once must not make it the skill's for good.
    pub(crate) fn displace(&mut self, path: &Path) {
        self.displaced.insert(path.to_owned());
    }

    pub(crate) fn release(&mut self, path: &Path) {
        self.current.remove(path);
        if self.earlier.as_ref().is_some_and(|earlier| earlier.contains_key(path)) {
            self.released.insert(path.to_owned());
        }
    }

    /// Merges this sandbox's files into the record. Call it when nothing runs any more.
    pub(crate) fn save(&self) -> io::Result<()> {
        let Some(file) =
            self.file.as_deref().filter(|_| !self.current.is_empty() || !self.released.is_empty())
        else {
            return Ok(());
        };
        let lock = File::open(file.parent().unwrap_or(file))?;
        lock.lock()?;
        let now = |path: &Path| path.symlink_metadata().ok().map(|metadata| Stamp::of(&metadata));
        let mut files = read(file)?;
        files.retain(|path, _| !matches!(path.symlink_metadata(), Err(error) if error.kind() == io::ErrorKind::NotFound));
        for (path, claimed) in self.current.iter().filter(|(path, _)| path.to_str().is_some()) {
            files.extend(
                now(path)
                    .filter(|stamp| stamp.is_same_file(claimed))
                    .map(|stamp| (path.clone(), stamp)),
            );
        }
        let bytes = serde_json::to_vec(&Stored { version: VERSION, files })?;
        skillcage_base::replace_private_file(file, &bytes).map_err(io::Error::other)
    }
}

fn read(file: &Path) -> io::Result<BTreeMap<PathBuf, Stamp>> {
    let invalid = |cause: String| {
        io::Error::other(format!("{}: {cause}; remove it to start afresh", file.display()))
    };
    match fs::read(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(BTreeMap::new()),
        bytes => {
            match serde_json::from_slice(&bytes?).map_err(|error| invalid(error.to_string()))? {
                Stored { version: VERSION, files } => Ok(files),
                Stored { version, .. } => {
                    Err(invalid(format!("version {version} is not known to this release")))
                }
            }
        }
    }
}
