//! Makes, moves and removes names on a job's behalf, on the real disk.

use std::path::{Path, PathBuf};

use rustix::fs::{
    AtFlags, FileType, Mode, OFlags, RenameFlags, linkat, mkdirat, renameat, renameat_with,
    symlinkat, unlinkat,
};
use rustix::io::Errno;
use skillcage_base::real_path;
use skillcage_grants::{FileReason, Ownership, Shape};

use crate::entry::Entry;
use crate::journal::{Inode, Journal};
use crate::operations::{Files, file_shape};
use crate::refusal::Refusal;

impl Files {
    /// `mkdir(2)`.
    pub fn make_dir(&self, path: &Path, mode: Mode) -> Result<(), Refusal> {
        self.make(path, Shape::Dir, |entry| {
            mkdirat(&entry.dir, entry.name, mode & Mode::from_bits_truncate(0o1777))
        })
    }

    /// `symlink(2)`.
    pub fn symlink(&self, target: &Path, path: &Path) -> Result<(), Refusal> {
        let end = link_end(path, target);
        self.make(path, Shape::Link { target, end: &end }, |entry| {
            symlinkat(target, &entry.dir, entry.name)
        })
    }

    /// Has `create` make something of this shape where nothing is.
    pub fn make(
        &self,
        path: &Path,
        shape: Shape<'_>,
        create: impl FnOnce(&Entry<'_>) -> Result<(), Errno>,
    ) -> Result<(), Refusal> {
        let mut journal = self.journal();
        let entry = vacant(path)?;
        self.prepare(&mut journal, path, shape, Inode::Stays)?;
        Ok(create(&entry)?)
    }

    /// `unlinkat(2)`.
    pub fn remove(&self, path: &Path, flags: AtFlags) -> Result<(), Refusal> {
        let mut journal = self.journal();
        let entry = Entry::at(path)?;
        match (
            entry.file_type().ok_or(Errno::NOENT)? == FileType::Directory,
            flags.contains(AtFlags::REMOVEDIR),
        ) {
            (true, false) => return Err(Errno::ISDIR.into()),
            (false, true) => return Err(Errno::NOTDIR.into()),
            // git tries to remove each directory above a file that it has removed.
            (true, true) if path.read_dir().is_ok_and(|mut entries| entries.next().is_some()) => {
                return Err(Errno::NOTEMPTY.into());
            }
            _ => {}
        }
        self.prepare(&mut journal, path, Shape::Absent, Inode::Goes)?;
        Ok(unlinkat(&entry.dir, entry.name, flags & AtFlags::REMOVEDIR)?)
    }

    /// `link(2)`, for the call's own regular files. One that keeps two names is dropped in the end.
    pub fn link(&self, from: &Path, to: &Path) -> Result<(), Refusal> {
        let mut journal = self.journal();
        let (source, target) = (Entry::at(from)?, vacant(to)?);
        let shape = file_shape(Mode::from_raw_mode(source.existing()?.st_mode));
        let is_recorded = self.check(&journal, to, shape)?;
        if self.access.is_private(from) != self.access.is_private(to) {
            return Err(Errno::XDEV.into());
        }
        let is_own =
            journal.get(from).is_some() && self.ownership(&journal, from) == Ownership::Owned;
        let is_alike =
            if is_recorded { is_own } else { self.check(&journal, from, shape) == Ok(false) };
        if !is_alike || source.file_type() != Some(FileType::RegularFile) {
            return Err(Refusal::write(to)(FileReason::HardLinked));
        }
        self.prepare(&mut journal, to, shape, Inode::Stays)?;
        Ok(linkat(&source.dir, source.name, &target.dir, target.name, AtFlags::empty())?)
    }

    /// `renameat2(2)`, without exchanges.
    pub fn rename(&self, from: &Path, to: &Path, flags: RenameFlags) -> Result<(), Refusal> {
        let mut journal = self.journal();
        let (source, target) = (Entry::at(from)?, Entry::at(to)?);
        source.existing()?;
        if !(flags - RenameFlags::NOREPLACE).is_empty() || (to.starts_with(from) && to != from) {
            return Err(Errno::INVAL.into());
        } else if target.status.is_some() && !flags.is_empty() {
            return Err(Errno::EXIST.into());
        }
        // A job can change a private file at any moment, and an unrecorded one in any later call.
        let is_recorded = |path| self.check(&journal, path, Shape::Absent) != Ok(false);
        if self.access.is_private(from) != self.access.is_private(to)
            || is_recorded(from) != is_recorded(to)
        {
            let is_plain = source.file_type() == Some(FileType::RegularFile)
                && self.access.is_private(from)
                && flags.is_empty();
            drop(journal);
            return if is_plain {
                self.move_by_copying(&source, to)
            } else {
                Err(Errno::XDEV.into())
            };
        }
        let moved_bytes = self.prepare_move(&mut journal, from, to)?;
        let flags = if target.status.is_none() { RenameFlags::NOREPLACE } else { flags };
        match renameat_with(&source.dir, source.name, &target.dir, target.name, flags) {
            // NFS knows no flags, and the vacancy was checked a moment ago.
            Err(Errno::INVAL) => renameat(&source.dir, source.name, &target.dir, target.name),
            result => result,
        }?;
        journal.moved_bytes += moved_bytes;
        Ok(())
    }

    /// Outside, `TMPDIR` and the project are mostly on one disk, and programs rely on that.
    fn move_by_copying(&self, source: &Entry<'_>, to: &Path) -> Result<(), Refusal> {
        let mut old = source.open_existing(OFlags::RDONLY)?;
        let mode = Mode::from_raw_mode(source.existing()?.st_mode);

        std::io::copy(
            &mut old,
            &mut self.open(to, OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC, mode)?,
        )?;
        Ok(rustix::fs::unlinkat(&source.dir, source.name, AtFlags::empty())?)
    }

    /// Checks and saves each path of a tree under its old and its new name. Gives the size of what was not the call's.
    fn prepare_move(&self, journal: &mut Journal, from: &Path, to: &Path) -> Result<u64, Refusal> {
        let (mut pending, mut bytes) = (vec![(from.to_owned(), to.to_owned())], 0);
        while let Some((from, to)) = pending.pop() {
            let (entry, metadata) = (Entry::at(&from)?, from.symlink_metadata()?);
            let target = from.read_link().unwrap_or_default();
            let end = link_end(&to, &target);
            let shape = match entry.file_type().ok_or(Errno::NOENT)? {
                FileType::Directory => Shape::Dir,
                FileType::Symlink => Shape::Link { target: &target, end: &end },
                FileType::RegularFile if entry.is_hard_linked() && journal.get(&from).is_none() => {
                    Shape::File { is_executable: false, is_hard_linked: true }
                }
                FileType::RegularFile => file_shape(Mode::from_raw_mode(entry.existing()?.st_mode)),
                _ => Shape::Special,
            };
            self.check(journal, &from, Shape::Absent)?;
            // A secret must not get a name under which it can be read.
            self.access
                .may_read(&from)
                .or_else(|reason| {
                    if self.ownership(journal, &from) == Ownership::Owned {
                        Ok(())
                    } else {
                        Err(reason)
                    }
                })
                .map_err(Refusal::write(&from))?;
            bytes += if journal.get(&from).is_none() { metadata.len() } else { 0 };
            self.prepare(journal, &to, shape, Inode::Goes)?;
            self.prepare(journal, &from, Shape::Absent, Inode::Stays)?;
            if shape == Shape::Dir {
                for entry in from.read_dir()? {
                    let name = entry?.file_name();
                    pending.push((from.join(&name), to.join(&name)));
                }
            }
        }
        Ok(bytes)
    }
}

fn link_end(path: &Path, target: &Path) -> PathBuf {
    real_path(&path.parent().unwrap_or(path).join(target))
}

fn vacant(path: &Path) -> Result<Entry<'_>, Errno> {
    Some(Entry::at(path)?).filter(|entry| entry.status.is_none()).ok_or(Errno::EXIST)
}
