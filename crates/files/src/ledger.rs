//! The record of a skill's output, which lets it replace those files and no others.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use skillcage_base::{InputError, lock_dir, replace_private_file};

const VERSION: u32 = 1;

/// A file as the skill left it. Nobody can set the change time, so no edit goes unseen.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Stamp {
    inode: u64,
    born: Option<SystemTime>,
    /// Size and change time. A directory's change with its entries, so it has none.
    content: Option<(u64, i64, i64)>,
}

/// One skill's record.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Ledger {
    version: u32,
    files: BTreeMap<PathBuf, Stamp>,
}

impl Stamp {
    fn at(path: &Path) -> Option<Self> {
        let metadata = path.symlink_metadata().ok()?;
        let content =
            (!metadata.is_dir()).then(|| (metadata.len(), metadata.ctime(), metadata.ctime_nsec()));
        Some(Self { inode: metadata.ino(), born: metadata.created().ok(), content })
    }
}

impl Ledger {
    /// A record that is missing or damaged owns nothing.
    pub fn read(file: Option<&Path>) -> Self {
        let stored =
            file.and_then(|file| serde_json::from_slice::<Self>(&std::fs::read(file).ok()?).ok());
        stored.filter(|ledger| ledger.version == VERSION).unwrap_or_default()
    }

    /// Whether the skill left this, and nobody has changed it since.
    pub fn owns(&self, path: &Path) -> bool {
        self.files.get(path).is_some_and(|stamp| Stamp::at(path).as_ref() == Some(stamp))
    }

    /// Adds these paths as they are now, and forgets what has changed or gone.
    pub fn claim<'a>(file: &Path, paths: impl Iterator<Item = &'a Path>) -> Result<(), InputError> {
        let _lock = lock_dir(file.parent().unwrap_or(file))?;
        let mut files = Self::read(Some(file)).files;
        files.retain(|path, stamp| Stamp::at(path).as_ref() == Some(stamp));
        files.extend(
            paths
                .filter(|path| path.to_str().is_some())
                .filter_map(|path| Some((path.to_owned(), Stamp::at(path)?))),
        );
        let bytes = serde_json::to_vec(&Self { version: VERSION, files })
            .map_err(|error| InputError::in_file(file, error))?;
        replace_private_file(file, &bytes)
    }
}
