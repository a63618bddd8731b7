//! Opens files on a job's behalf, on the real disk. [`crate::entries`] has the operations on names.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;
use skillcage_grants::{FileReason, Ownership, PathChange, Shape, SortingFacts};

use crate::access::Access;
use crate::entry::{Entry, HANDLE_ONLY};
use crate::journal::{Inode, Journal};
use crate::ledger::Ledger;
use crate::refusal::Refusal;
use crate::state::State;
use crate::writers::Writers;

pub(crate) const PLAIN_FILE: Shape<'_> =
    Shape::File { is_executable: false, is_hard_linked: false };

/// Carries out file operations within an [`Access`]. Paths must come from [`skillcage_base::resolve`].
#[derive(Debug)]
pub struct Files {
    /// The decisions.
    pub access: Access,
    /// Held through each change, so that no other slips between a check and its operation.
    journal: Mutex<Journal>,
    ledger: OnceLock<Ledger>,
    writers: Mutex<Writers>,
}

/// The real disk, in the middle of a call.
struct Facts<'a> {
    access: &'a Access,
    journal: &'a Journal,
}

impl SortingFacts for Facts<'_> {
    fn is_secret(&self, path: &Path) -> bool {
        self.access.is_or_would_be_secret(path)
    }

    fn is_marked(&self, dir: &Path, name: &str) -> bool {
        dir.join(name).exists() && (self.is_new(dir) || !self.is_new(&dir.join(name)))
    }

    fn is_new(&self, path: &Path) -> bool {
        self.journal.get(path).is_some_and(|saved| saved.before == State::Absent)
    }

    fn was_git_dir(&self, dir: &Path) -> bool {
        let head = dir.join("HEAD");
        self.journal
            .get(&head)
            .map_or_else(|| head.is_file(), |saved| saved.before != State::Absent)
    }

    fn is_program(&self, path: &Path) -> bool {
        Access::is_program(path)
    }
}

impl Files {
    /// `journal` is the call's.
    pub fn new(access: Access, journal: Journal) -> Self {
        Self {
            access,
            journal: Mutex::new(journal),
            ledger: OnceLock::new(),
            writers: Mutex::default(),
        }
    }

    pub(crate) fn journal(&self) -> MutexGuard<'_, Journal> {
        self.journal.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// By how much the call has made the files outside the private directories grow.
    pub fn growth(&self) -> u64 {
        self.journal().growth()
    }

    /// The job's files that someone else has written to meanwhile.
    pub fn written_by_others(&self) -> Vec<PathBuf> {
        self.writers.lock().unwrap_or_else(PoisonError::into_inner).written_by_others()
    }

    fn is_in_ledger(&self, path: &Path) -> bool {
        self.ledger.get_or_init(|| Ledger::read(self.access.rules.ledger.as_deref())).owns(path)
    }

    /// Whose the path was when the call began, or else whether it has been made since.
    pub(crate) fn ownership(&self, journal: &Journal, path: &Path) -> Ownership {
        match (journal.get(path), path.symlink_metadata().is_ok()) {
            (Some(saved), _) if saved.before != State::Absent && !saved.was_owned => {
                Ownership::Foreign
            }
            (_, false) => Ownership::Absent,
            (Some(_), true) => Ownership::Owned,
            (None, true) if self.is_in_ledger(path) => Ownership::Owned,
            (None, true) => Ownership::Foreign,
        }
    }

    /// Whether the call has made it, or it is the skill's own output.
    pub fn owns(&self, path: &Path) -> bool {
        self.ownership(&self.journal(), path) == Ownership::Owned
    }

    /// Whether the file may be read.
    pub fn may_read(&self, path: &Path) -> Result<(), FileReason> {
        self.access.may_read(path).or_else(|reason| {
            let could_be_own = reason == FileReason::Secret
                || (reason == FileReason::NotGranted
                    && self.access.rules.in_temp_dir(path).is_some());
            if could_be_own && self.owns(path) { Ok(()) } else { Err(reason) }
        })
    }

    /// Checks that `path` may become `after`. Gives whether the journal must know of it.
    pub(crate) fn check(
        &self,
        journal: &Journal,
        path: &Path,
        after: Shape<'_>,
    ) -> Result<bool, Refusal> {
        let rules = &self.access.rules;
        if self.access.is_private(path) {
            return Ok(false);
        } else if rules.data_dir.as_ref().is_some_and(|dir| path.starts_with(dir) && path != dir) {
            return rules.check_write_denials(path).map(|()| false).map_err(Refusal::write(path));
        }
        let change = PathChange { path, before: self.ownership(journal, path), after };
        rules
            .allows_during_call(change, &Facts { access: &self.access, journal })
            .map(|()| true)
            .map_err(Refusal::write(path))
    }

    /// Checks, and saves what is there.
    pub(crate) fn prepare(
        &self,
        journal: &mut Journal,
        path: &Path,
        after: Shape<'_>,
        inode: Inode,
    ) -> Result<(), Refusal> {
        if self.check(journal, path, after)? {
            journal.save(path, inode, || self.is_in_ledger(path))?;
        }
        Ok(())
    }

    /// For a change that every hard link to the file would show.
    fn prepare_in_place(
        &self,
        journal: &mut Journal,
        entry: &Entry<'_>,
        after: Shape<'_>,
    ) -> Result<(), Refusal> {
        if self.check(journal, entry.path, after)?
            && entry.is_hard_linked()
            && self.ownership(journal, entry.path) == Ownership::Foreign
        {
            return Err(Refusal::write(entry.path)(FileReason::HardLinked));
        }
        self.prepare(journal, entry.path, after, Inode::Stays)
    }

    /// `open(2)`, for regular files and directories.
    pub fn open(&self, path: &Path, flags: OFlags, mode: Mode) -> Result<File, Refusal> {
        let writes = flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC);
        if !writes
            && (!flags.contains(OFlags::CREATE) || (!flags.contains(OFlags::EXCL) && path.exists()))
        {
            Entry::at(path)?.existing()?;
            self.may_read(path).map_err(Refusal::read(path))?;
            if self.access.rules.filtered.contains(path) {
                return Self::open_filtered(path);
            }
            return Self::open_to_read(path, flags);
        }
        if self.access.rules.filtered.contains(path) && !flags.contains(OFlags::WRONLY) {
            return Err(Refusal::write(path)(FileReason::Reserved));
        }
        let mut journal = self.journal();
        let entry = Entry::at(path)?;
        let file = match entry.file_type() {
            None if flags.contains(OFlags::CREATE) => {
                self.prepare(&mut journal, path, file_shape(mode), Inode::Stays)?;
                entry.open(flags | OFlags::EXCL, mode & Mode::from_bits_truncate(0o777))?
            }
            None => return Err(Errno::NOENT.into()),
            Some(_) if flags.contains(OFlags::CREATE | OFlags::EXCL) => {
                return Err(Errno::EXIST.into());
            }
            Some(FileType::Directory) => return Err(Errno::ISDIR.into()),
            Some(FileType::Symlink) => return Err(Errno::LOOP.into()),
            Some(FileType::RegularFile) => {
                self.prepare_in_place(&mut journal, &entry, PLAIN_FILE)?;
                let file = entry.open_existing(if flags.contains(OFlags::WRONLY) {
                    flags
                } else {
                    flags | OFlags::RDWR
                })?;
                if flags.contains(OFlags::TRUNC) {
                    file.set_len(0)?;
                }
                file
            }
            Some(_) => return Err(Refusal::write(path)(FileReason::Special)),
        };
        if journal.get(path).is_some() && !path.iter().any(|name| name == ".git") {
            self.writers.lock().unwrap_or_else(PoisonError::into_inner).opened(path);
        }
        Ok(file)
    }

    /// Opens a file or directory that the caller has found readable.
    pub fn open_to_read(path: &Path, flags: OFlags) -> Result<File, Refusal> {
        let entry = Entry::at(path)?;
        match entry.file_type().ok_or(Errno::NOENT)? {
            FileType::Symlink => Err(Errno::LOOP.into()),
            FileType::RegularFile | FileType::Directory => Ok(entry.open_existing(flags)?),
            _ => Err(Refusal::read(path)(FileReason::Special)),
        }
    }

    /// A copy of one of git's configuration files, without its tokens.
    pub fn open_filtered(path: &Path) -> Result<File, Refusal> {
        let mut bytes = Vec::new();
        Self::open_to_read(path, OFlags::RDONLY)?.read_to_end(&mut bytes)?;
        Self::in_memory(&skillcage_git::without_tokens(&bytes))
    }

    /// A file without a name that holds `bytes`.
    pub fn in_memory(bytes: &[u8]) -> Result<File, Refusal> {
        #[cfg(target_os = "linux")]
        let file = File::from(rustix::fs::memfd_create("copy", rustix::fs::MemfdFlags::CLOEXEC)?);
        #[cfg(not(target_os = "linux"))]
        let file = tempfile::tempfile()?;
        file.write_all_at(bytes, 0)?;
        Ok(file)
    }

    /// A handle on a file whose owner or times may be changed, and whose mode may become `mode`.
    pub fn open_for_metadata(&self, path: &Path, mode: Mode) -> Result<File, Refusal> {
        let mut journal = self.journal();
        let entry = Entry::at(path)?;
        let after = if entry.file_type().ok_or(Errno::NOENT)? == FileType::Directory {
            Shape::Dir
        } else {
            file_shape(mode)
        };
        self.prepare_in_place(&mut journal, &entry, after)?;
        Ok(entry.open_existing(HANDLE_ONLY)?)
    }
}

pub(crate) fn file_shape(mode: Mode) -> Shape<'static> {
    Shape::File {
        is_executable: mode.intersects(Mode::XUSR | Mode::XGRP | Mode::XOTH),
        is_hard_linked: false,
    }
}
