//! The record of what a skill has made, which lets it read and replace those files and no others.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use skillcage_base::{FileStamp, make_private_dir, path_key, replace_private_with};

const VERSION: u32 = 1;

/// One version of a file. Nobody can set the change time, so no edit goes unseen.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    inode: u64,
    born: Option<SystemTime>,
    /// Size and change time. A directory's change with its entries, so it has none.
    content: Option<(u64, i64, i64)>,
}

impl Stamp {
    /// `None` if nothing is there.
    pub fn at(path: &Path) -> Option<Self> {
        path.symlink_metadata().ok().as_ref().map(Self::of)
    }

    /// The stamp of a file whose metadata is at hand.
    pub fn of(metadata: &std::fs::Metadata) -> Self {
        let content =
            (!metadata.is_dir()).then(|| (metadata.len(), metadata.ctime(), metadata.ctime_nsec()));
        Self { inode: metadata.ino(), born: metadata.created().ok(), content }
    }

    /// Whether both are versions of one file.
    pub fn is_same_file(&self, other: &Self) -> bool {
        (self.inode, self.born) == (other.inode, other.born)
    }

    /// Without one, a new file may pass for a removed one whose inode it has got.
    pub fn has_birth_time(&self) -> bool {
        self.born.is_some()
    }

    /// Zero for a directory.
    pub fn size(&self) -> u64 {
        self.content.map_or(0, |(size, ..)| size)
    }

    /// The change time, in seconds and nanoseconds. `None` for a directory.
    pub fn changed_at(&self) -> Option<(i64, i64)> {
        self.content.map(|(_, seconds, nanoseconds)| (seconds, nanoseconds))
    }
}

/// What the skill has made in one folder.
#[derive(Debug, Default, Serialize, Deserialize)]
struct Page {
    version: u32,
    files: BTreeMap<PathBuf, Stamp>,
}

impl Page {
    /// A page that is missing or damaged owns nothing.
    fn read(file: &Path) -> Self {
        let stored = std::fs::read(file).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        stored.filter(|page: &Self| page.version == VERSION).unwrap_or_default()
    }

    fn forget_changed(&mut self) {
        self.files.retain(|path, stamp| Stamp::at(path).as_ref() == Some(stamp));
    }

    fn write(mut self, file: &Path) -> io::Result<()> {
        self.version = VERSION;
        if self.files.is_empty() {
            return crate::trees::remove_tree(file);
        }
        replace_private_with(file, |writer| writer.write_all(&serde_json::to_vec(&self)?))
    }
}

/// One skill's record. It has a page for each folder, so that a call reads only what it asks about.
#[derive(Debug, Default)]
pub struct Ledger {
    dir: Option<PathBuf>,
    pages: HashMap<PathBuf, (Option<FileStamp>, Page)>,
}

impl Ledger {
    /// Without a folder it owns nothing, and keeps nothing.
    pub fn open(dir: Option<&Path>) -> Self {
        let ledger = Self { dir: dir.map(Path::to_owned), pages: HashMap::new() };
        // Earlier releases kept all of a skill's files on one page beside that folder.
        if let Some(whole) = dir.map(|dir| dir.with_extension("json")).filter(|file| file.exists())
            && ledger.claim(Page::read(&whole).files).is_ok()
        {
            let _ = std::fs::remove_file(whole);
        }
        ledger
    }

    fn page_of(&self, path: &Path) -> Option<PathBuf> {
        Some(self.dir.as_ref()?.join(path_key(path.parent()?)).with_extension("json"))
    }

    /// Whether the skill left this, and nobody has changed it since.
    pub fn owns(&mut self, path: &Path) -> bool {
        let Some(file) = self.page_of(path) else { return false };
        // Another call of the skill may have added to the page.
        let version = FileStamp::at(&file);
        let (known, page) = self.pages.entry(file.clone()).or_default();
        if *known != version {
            (*known, *page) = (version, Page::read(&file));
        }
        page.files.get(path).is_some_and(|stamp| Stamp::at(path).as_ref() == Some(stamp))
    }

    /// Adds these versions, and forgets what has changed or gone in their folders.
    pub fn claim(&self, files: impl IntoIterator<Item = (PathBuf, Stamp)>) -> io::Result<()> {
        let mut by_page: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (path, stamp) in files.into_iter().filter(|(path, _)| path.to_str().is_some()) {
            if let Some(file) = self.page_of(&path) {
                by_page.entry(file).or_default().push((path, stamp));
            }
        }
        let Some(dir) = self.dir.as_ref().filter(|_| !by_page.is_empty()) else { return Ok(()) };
        let _lock = lock(dir)?;
        for (file, claimed) in by_page {
            let mut page = Page::read(&file);
            page.forget_changed();
            page.files.extend(claimed);
            page.write(&file)?;
        }
        Ok(())
    }

    /// Forgets all that has changed or gone.
    pub fn tidy(dir: &Path) -> io::Result<()> {
        let _lock = lock(dir)?;
        for found in dir.read_dir()? {
            let file = found?.path();
            let mut page = Page::read(&file);
            page.forget_changed();
            page.write(&file)?;
        }
        Ok(())
    }
}

fn lock(dir: &Path) -> io::Result<std::fs::File> {
    make_private_dir(dir)?;
    let lock = std::fs::File::open(dir)?;
    lock.lock().map(|()| lock)
}
