//! What the survey needs of each directory, kept between runs so that a large project is not listed
//! again. Any failure here only costs that listing.
//!
//! A listing holds while the directory has the same inode and change time. The kernel moves that time
//! whenever a name comes or goes, and no program can set it.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::Metadata;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use skillcage_base::cache_file;

use crate::wanted_files::WantedFiles;

/// ext4, XFS, Btrfs, tmpfs, F2FS and ZFS. Others may leave a change time as it is, as overlayfs does
/// when a lower layer changes.
const EXACT_FILE_SYSTEMS: &[u32] =
    &[0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0xf2f5_2010, 0x2fc1_2fc1];
/// A second change within one tick of the file system's clock would not show.
const SETTLED_SECONDS: i64 = 2;
/// Listing fewer directories costs less than saving them.
const WORTH_SAVING: usize = 64;

const DIRECTORY: u8 = b'd';
const LINK: u8 = b'l';
const FILE: u8 = b'f';
/// No name has either.
const END_OF_NAME: u8 = b'/';
const END_OF_LISTING: u8 = 0;

/// Device, inode and change time.
type FolderStamp = [[u8; 8]; 4];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum EntryType {
    Directory,
    Link,
    File,
}

/// The names in one directory.
pub(crate) struct Listing {
    /// Present if the listing may be saved.
    stamp: Option<FolderStamp>,
    is_new: bool,
    /// Whether the directory belongs to another user or group than this process.
    pub is_foreign: bool,
    names: Vec<u8>,
}

impl Listing {
    pub(crate) fn whole(dir: &Path) -> io::Result<Self> {
        Self::read(dir, |_| true)
    }

    fn read(dir: &Path, wants_file: impl Fn(&OsStr) -> bool) -> io::Result<Self> {
        let mut names = Vec::new();
        for entry in dir.read_dir()? {
            let entry = entry?;
            let name = entry.file_name();
            names.push(match entry.file_type()? {
                kind if kind.is_dir() => DIRECTORY,
                kind if kind.is_symlink() => LINK,
                _ if wants_file(&name) => FILE,
                _ => continue,
            });
            names.extend(name.as_bytes());
            names.push(END_OF_NAME);
        }
        Ok(Self { stamp: None, is_new: true, is_foreign: false, names })
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = (EntryType, &OsStr)> {
        let entries = self.names.split(|&byte| byte == END_OF_NAME).filter_map(<[u8]>::split_first);
        entries.map(|(kind, name)| {
            let kind = match *kind {
                DIRECTORY => EntryType::Directory,
                LINK => EntryType::Link,
                _ => EntryType::File,
            };
            (kind, OsStr::from_bytes(name))
        })
    }
}

/// The listings of one project.
#[derive(Default)]
pub(crate) struct Listings {
    store: Option<ListingFile>,
    saved: HashMap<FolderStamp, Vec<u8>>,
    pub wanted: WantedFiles,
    own_ids: (u32, u32),
}

struct ListingFile {
    file: PathBuf,
    /// The project's, whose file system is known to be exact.
    device: u64,
    /// Another build, or other rules, may want other names.
    header: Vec<u8>,
    settled_before: i64,
}

impl Listings {
    /// `store` is the file that keeps them, and the project.
    pub(crate) fn open(store: Option<(&Path, &Path)>, wanted: WantedFiles) -> Self {
        let store = store.and_then(|(file, project)| ListingFile::at(file, project, &wanted));
        let own_ids = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        let saved = store.as_ref().and_then(ListingFile::load).unwrap_or_default();
        Self { saved, store, wanted, own_ids }
    }

    /// All that is in `dir`, but for the plain files that are not wanted.
    pub(crate) fn of(&self, dir: &Path) -> io::Result<Listing> {
        // Taken before the names are read, so that a change in between spoils the stamp.
        let metadata = dir.symlink_metadata()?;
        let is_foreign = (metadata.uid(), metadata.gid()) != self.own_ids;
        let stamp = self.store.as_ref().and_then(|store| {
            let is_fit = metadata.is_dir()
                && metadata.dev() == store.device
                && metadata.ctime() < store.settled_before;
            is_fit.then(|| stamp(&metadata))
        });
        Ok(match stamp.and_then(|stamp| self.saved.get(&stamp)) {
            Some(names) => Listing { stamp, is_new: false, is_foreign, names: names.clone() },
            None => {
                Listing { stamp, is_foreign, ..Listing::read(dir, |name| self.wanted.has(name))? }
            }
        })
    }

    /// Replaces the saved listings.
    pub(crate) fn save(&self, listings: &[Listing]) {
        let new = listings.iter().filter(|listing| listing.is_new && listing.stamp.is_some());
        if let Some(store) = self.store.as_ref().filter(|_| new.count() >= WORTH_SAVING) {
            let _ = store.save(listings);
        }
    }
}

impl ListingFile {
    fn at(file: &Path, project: &Path, wanted: &WantedFiles) -> Option<Self> {
        let now = SystemTime::UNIX_EPOCH.elapsed().ok()?.as_secs().cast_signed();
        let build = stamp(&Path::new("/proc/self/exe").metadata().ok()?);
        has_exact_change_times(project).then_some(Self {
            file: file.to_owned(),
            device: project.metadata().ok()?.dev(),
            header: [build.as_flattened(), wanted.key.as_bytes()].concat(),
            settled_before: now - SETTLED_SECONDS,
        })
    }

    fn load(&self) -> Option<HashMap<FolderStamp, Vec<u8>>> {
        let content = cache_file::read(&self.file)?;
        let mut rest = content.strip_prefix(self.header.as_slice())?;
        let mut saved = HashMap::new();
        while let Some((stamp, after)) = rest.split_first_chunk::<32>() {
            let stamp: &FolderStamp = stamp.as_chunks().0.try_into().ok()?;
            let end = after.iter().position(|&byte| byte == END_OF_LISTING)?;
            saved.insert(*stamp, after.get(..end)?.to_vec());
            rest = after.get(end + 1..)?;
        }
        Some(saved)
    }

    fn save(&self, listings: &[Listing]) -> io::Result<()> {
        let mut content = self.header.clone();
        for listing in listings {
            if let Some(stamp) = listing.stamp {
                content.extend(
                    stamp.as_flattened().iter().chain(&listing.names).chain(&[END_OF_LISTING]),
                );
            }
        }
        cache_file::write(&self.file, &content)
    }
}

fn has_exact_change_times(dir: &Path) -> bool {
    let kind = rustix::fs::statfs(dir).ok().and_then(|found| u32::try_from(found.f_type).ok());
    kind.is_some_and(|kind| EXACT_FILE_SYSTEMS.contains(&kind))
}

fn stamp(metadata: &Metadata) -> FolderStamp {
    let [seconds, nanoseconds] = [metadata.ctime(), metadata.ctime_nsec()].map(i64::cast_unsigned);
    [metadata.dev(), metadata.ino(), seconds, nanoseconds].map(u64::to_le_bytes)
}
