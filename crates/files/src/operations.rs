//! Opens files on a job's behalf. [`crate::entries`] has the operations on names.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::fs::{Mode, OFlags, fcntl_getfl, fcntl_setfl, open, openat};
use rustix::io::Errno;

use crate::access::Access;
use crate::journal::{BYTES_PER_ENTRY, Journal};
use crate::ledger::Ledger;
use skillcage_grants::{Denial, FileReason, FileUse, Ownership};

#[cfg(target_os = "linux")]
const HANDLE_ONLY: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
const HANDLE_ONLY: OFlags = OFlags::RDONLY;

/// Why an operation was not carried out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The rules forbid it.
    Denied(Denial),
    /// It would have failed without a sandbox too.
    Os(Errno),
}

impl Refusal {
    pub(crate) fn write(path: &Path) -> impl FnOnce(FileReason) -> Self {
        move |reason| Self::Denied(Denial::Write { path: path.display().to_string(), reason })
    }

    /// For `map_err`.
    pub fn read(path: &Path) -> impl FnOnce(FileReason) -> Self {
        move |reason| Self::Denied(Denial::Read { path: path.display().to_string(), reason })
    }
}

impl From<Errno> for Refusal {
    fn from(errno: Errno) -> Self {
        Self::Os(errno)
    }
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self::Os(Errno::from_io_error(&error).unwrap_or(Errno::IO))
    }
}

/// Carries out file operations within an [`Access`]. Paths must come from [`skillcage_base::resolve`].
#[derive(Debug)]
pub struct Files {
    /// The decisions.
    pub access: Access,
    /// Held through each change, so that no other slips between a check and its operation.
    ledger: Mutex<Ledger>,
    /// A name that no job can reach, on the file system of the private directories.
    pub(crate) staging: Option<PathBuf>,
}

/// A name in a directory that was reached without following any link.
pub(crate) struct Entry<'a> {
    pub path: &'a Path,
    pub dir: OwnedFd,
    pub name: &'a OsStr,
    pub metadata: Option<Metadata>,
}

impl<'a> Entry<'a> {
    pub(crate) fn at(path: &'a Path) -> Result<Self, Refusal> {
        let flags = HANDLE_ONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let mut dir = open("/", flags, Mode::empty())?;
        for name in path.parent().unwrap_or(path).iter().skip(1) {
            dir = openat(&dir, name, flags, Mode::empty())?;
        }
        let metadata = match path.symlink_metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            found => Some(found?),
        };
        Ok(Self { path, dir, name: path.file_name().unwrap_or(OsStr::new(".")), metadata })
    }

    pub(crate) fn existing(&self) -> Result<&Metadata, Refusal> {
        self.metadata.as_ref().ok_or(Refusal::Os(Errno::NOENT))
    }

    /// Fails for a link, device, FIFO or socket.
    fn require_ordinary(&self, refuse: impl FnOnce(FileReason) -> Refusal) -> Result<(), Refusal> {
        match self.existing()? {
            metadata if metadata.is_symlink() => Err(Errno::LOOP.into()),
            metadata if metadata.is_file() || metadata.is_dir() => Ok(()),
            _ => Err(refuse(FileReason::Special)),
        }
    }

    fn open(&self, flags: OFlags, mode: Mode) -> Result<File, Refusal> {
        Ok(openat(
            &self.dir,
            self.name,
            flags | OFlags::NOFOLLOW | OFlags::NOCTTY | OFlags::CLOEXEC,
            mode,
        )?
        .into())
    }

    /// Opens the very file that was judged. A FIFO that took its place must not block the caller.
    fn open_existing(&self, flags: OFlags) -> Result<File, Refusal> {
        let file = self.open(
            (flags | OFlags::NONBLOCK) - (OFlags::CREATE | OFlags::EXCL | OFlags::TRUNC),
            Mode::empty(),
        )?;
        let (judged, opened) = (self.existing()?, file.metadata()?);
        // procfs makes up a new inode at times.
        if (judged.dev(), judged.ino()) != (opened.dev(), opened.ino())
            && !self.path.starts_with("/proc")
        {
            return Err(Errno::NOENT.into());
        }
        if !flags.intersects(OFlags::NONBLOCK | HANDLE_ONLY) {
            fcntl_setfl(&file, fcntl_getfl(&file)? - OFlags::NONBLOCK)?;
        }
        Ok(file)
    }
}

impl Files {
    /// `staging` is needed only where there are private directories.
    pub fn new(access: Access, staging: Option<PathBuf>) -> Self {
        Self { ledger: Mutex::new(Ledger::new(access.rules.ledger.clone())), access, staging }
    }

    pub(crate) fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Saves the record of what the skill created. Call it when nothing runs any more.
    pub fn finish(&self) -> io::Result<()> {
        self.ledger().save()
    }

    /// What a job has put in the private directories and added elsewhere, and whether some
    /// directory could not be looked into.
    pub fn bytes_written(&self, journal: &Journal) -> (u64, bool) {
        let (mut total, mut has_blind_spot) = (journal.growth(), false);
        let mut pending = self.access.private.clone();
        while let Some(dir) = pending.pop() {
            let can_list =
                rustix::fs::access(&dir, rustix::fs::Access::READ_OK | rustix::fs::Access::EXEC_OK);
            has_blind_spot |= can_list.is_err_and(|errno| errno != Errno::NOENT);
            for entry in dir.read_dir().into_iter().flatten().flatten() {
                let Ok(metadata) = entry.metadata() else { continue };
                total = total.saturating_add(metadata.len().max(BYTES_PER_ENTRY));
                pending.extend(metadata.is_dir().then(|| entry.path()));
            }
        }
        (total, has_blind_spot)
    }

    /// Whether the file may be read.
    pub fn may_read(&self, path: &Path) -> Result<(), FileReason> {
        self.access.permits(path, FileUse::Read).or_else(|reason| {
            let could_be_own = reason == FileReason::Secret
                || (reason == FileReason::NotGranted && self.access.rules.takes_new_files(path));
            let is_own = could_be_own
                && path
                    .symlink_metadata()
                    .is_ok_and(|metadata| self.ledger().owns(path, &metadata));
            if is_own { Ok(()) } else { Err(reason) }
        })
    }

    /// `open(2)`, for regular files and directories.
    pub fn open(
        &self,
        path: &Path,
        flags: OFlags,
        mode: Mode,
        journal: &mut Journal,
    ) -> Result<File, Refusal> {
        let writes = flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC);
        if !writes
            && (!flags.contains(OFlags::CREATE) || (!flags.contains(OFlags::EXCL) && path.exists()))
        {
            let entry = Entry::at(path)?;
            entry.existing()?;
            self.may_read(path).map_err(Refusal::read(path))?;
            return self.open_to_read(path, flags);
        }
        let mut ledger = self.ledger();
        let entry = Entry::at(path)?;
        let Some(metadata) = &entry.metadata else {
            if !flags.contains(OFlags::CREATE) {
                return Err(Errno::NOENT.into());
            }
            self.check_change(&mut ledger, path, None)?;
            let file = entry.open(flags | OFlags::EXCL, mode & Mode::from_bits_truncate(0o777))?;
            self.created(&mut ledger, path, &file.metadata()?, journal);
            return Ok(file);
        };
        if flags.contains(OFlags::CREATE | OFlags::EXCL) {
            return Err(Errno::EXIST.into());
        } else if metadata.is_dir() {
            return Err(Errno::ISDIR.into());
        }
        entry.require_ordinary(Refusal::write(path))?;
        self.check_change_in_place(&mut ledger, &entry)?;
        // A local clone shares its objects with the original.
        if metadata.nlink() > 1 && self.access.rules.is_git_data(path) {
            return Err(Refusal::write(path)(FileReason::HardLinked));
        }
        let file = entry.open_existing(if flags.contains(OFlags::WRONLY) {
            flags
        } else {
            flags | OFlags::RDWR
        })?;
        self.touched(path, metadata, journal);
        if flags.contains(OFlags::TRUNC) {
            file.set_len(0)?;
        }
        Ok(file)
    }

    /// Opens a file that the caller has found readable.
    pub fn open_to_read(&self, path: &Path, flags: OFlags) -> Result<File, Refusal> {
        let entry = Entry::at(path)?;
        entry.require_ordinary(Refusal::read(path))?;
        entry.open_existing(flags)
    }

    /// A handle on a file whose mode, owner or times may be changed.
    pub fn open_for_metadata(&self, path: &Path, journal: &mut Journal) -> Result<File, Refusal> {
        let mut ledger = self.ledger();
        let entry = Entry::at(path)?;
        self.check_change_in_place(&mut ledger, &entry)?;
        self.touched(path, entry.existing()?, journal);
        entry.open_existing(HANDLE_ONLY)
    }

    /// Checks a change, and gives the path's ownership. An owned file stays owned through it.
    pub(crate) fn check_change(
        &self,
        ledger: &mut Ledger,
        path: &Path,
        metadata: Option<&Metadata>,
    ) -> Result<Ownership, Refusal> {
        let ownership = match metadata {
            None => Ownership::Absent,
            Some(metadata) if ledger.owns(path, metadata) => Ownership::Owned,
            Some(_) => Ownership::Foreign,
        };
        let shared = RefCell::new(&mut *ledger);
        let ownership_of = |other: &Path| match other.symlink_metadata() {
            _ if other == path => ownership,
            Err(_) => Ownership::Absent,
            Ok(metadata) if shared.borrow_mut().owns(other, &metadata) => Ownership::Owned,
            Ok(_) => Ownership::Foreign,
        };
        self.access.decide(path, FileUse::Write, &ownership_of).map_err(Refusal::write(path))?;
        if let (Ownership::Owned, Some(metadata)) = (ownership, metadata) {
            ledger.claim(path, metadata);
        }
        Ok(ownership)
    }

    /// A change that every hard link to the file would show.
    pub(crate) fn check_change_in_place(
        &self,
        ledger: &mut Ledger,
        entry: &Entry<'_>,
    ) -> Result<Ownership, Refusal> {
        let metadata = entry.existing()?;
        let ownership = self.check_change(ledger, entry.path, Some(metadata))?;
        let is_shared =
            ownership == Ownership::Foreign && metadata.is_file() && metadata.nlink() > 1;
        if is_shared && self.is_recorded(entry.path) {
            return Err(Refusal::write(entry.path)(FileReason::HardLinked));
        }
        Ok(ownership)
    }

    /// Whether ownership matters at this path.
    pub(crate) fn is_recorded(&self, path: &Path) -> bool {
        let in_data_dir =
            self.access.rules.data_dir.as_ref().is_some_and(|dir| path.starts_with(dir));
        !self.access.is_private(path) && !in_data_dir && !self.access.rules.is_git_data(path)
    }

    pub(crate) fn created(
        &self,
        ledger: &mut Ledger,
        path: &Path,
        metadata: &Metadata,
        journal: &mut Journal,
    ) {
        if self.is_recorded(path) {
            ledger.claim(path, metadata);
        }
        if !self.access.is_private(path) {
            journal.touch(path, None);
        }
    }

    pub(crate) fn touched(&self, path: &Path, before: &Metadata, journal: &mut Journal) {
        if !self.access.is_private(path) {
            journal.touch(path, Some(before.len()));
        }
    }
}
