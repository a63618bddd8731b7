//! Makes, moves and removes names on a job's behalf.

use std::fs::Metadata;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{
    AtFlags, CWD, Mode, RenameFlags, linkat, mkdirat, renameat, renameat_with, symlinkat, unlinkat,
};
use rustix::io::Errno;

use crate::journal::Journal;
use crate::ledger::Ledger;
use crate::operations::{Entry, Files, Refusal};
use skillcage_base::{Last, resolve};
use skillcage_grants::protected::has_protected_name;
use skillcage_grants::secrets::has_secret_name;
use skillcage_grants::{FileReason, FileUse, Ownership};

/// One path of a tree that moves.
struct Moved {
    from: PathBuf,
    to: PathBuf,
    metadata: Metadata,
    ownership: Ownership,
}

impl Files {
    /// `mkdir(2)`.
    pub fn make_dir(&self, path: &Path, mode: Mode, journal: &mut Journal) -> Result<(), Refusal> {
        let mut ledger = self.ledger();
        let entry = vacant(path)?;
        if !self.access.leads_to_grant(path) {
            self.check_change(&mut ledger, path, None)?;
        }
        mkdirat(&entry.dir, entry.name, mode & Mode::from_bits_truncate(0o1777))?;
        self.created(&mut ledger, path, &path.symlink_metadata()?, journal);
        Ok(())
    }

    /// `symlink(2)`.
    pub fn symlink(
        &self,
        target: &Path,
        path: &Path,
        journal: &mut Journal,
    ) -> Result<(), Refusal> {
        let mut ledger = self.ledger();
        let entry = vacant(path)?;
        self.check_change(&mut ledger, path, None)?;
        self.check_link(&mut ledger, path, target)?;
        symlinkat(target, &entry.dir, entry.name)?;
        self.created(&mut ledger, path, &path.symlink_metadata()?, journal);
        Ok(())
    }

    /// `unlinkat(2)`.
    pub fn remove(
        &self,
        path: &Path,
        flags: AtFlags,
        journal: &mut Journal,
    ) -> Result<(), Refusal> {
        let mut ledger = self.ledger();
        let entry = Entry::at(path)?;
        let metadata = entry.existing()?;
        // git tries to remove each directory above a file that it has removed.
        if flags.contains(AtFlags::REMOVEDIR)
            && metadata.is_dir()
            && path.read_dir().is_ok_and(|mut entries| entries.next().is_some())
        {
            return Err(Errno::NOTEMPTY.into());
        }
        if self.check_change(&mut ledger, path, Some(metadata))? == Ownership::Foreign {
            ledger.displace(path);
        }
        self.check_not_above_protected(path, metadata)?;
        unlinkat(&entry.dir, entry.name, flags & AtFlags::REMOVEDIR)?;
        ledger.release(path);
        journal.removed(path, metadata.len());
        Ok(())
    }

    /// `link(2)`, for regular files that may be changed under both names.
    pub fn link(&self, from: &Path, to: &Path, journal: &mut Journal) -> Result<(), Refusal> {
        let mut ledger = self.ledger();
        let (source, target) = (Entry::at(from)?, vacant(to)?);
        source.existing()?;
        self.check_change(&mut ledger, to, None)?;
        let ownership = self.check_change_in_place(&mut ledger, &source)?;
        let is_own = ownership == Ownership::Owned || !self.is_recorded(from);
        if !is_own
            || !source.existing()?.is_file()
            || self.access.rules.is_git_data(from) != self.access.rules.is_git_data(to)
        {
            return Err(Refusal::write(from)(FileReason::HardLinked));
        }
        match self.staging.as_deref().filter(|_| self.access.is_private(from)) {
            Some(staging) => {
                linkat(&source.dir, source.name, CWD, staging, AtFlags::empty())?;
                unstage(staging, &target, RenameFlags::NOREPLACE)
                    .inspect_err(|_| drop(std::fs::remove_file(staging)))?;
            }
            None => linkat(&source.dir, source.name, &target.dir, target.name, AtFlags::empty())?,
        }
        self.created(&mut ledger, to, &to.symlink_metadata()?, journal);
        Ok(())
    }

    /// `renameat2(2)`, without exchanges.
    pub fn rename(
        &self,
        from: &Path,
        to: &Path,
        flags: RenameFlags,
        journal: &mut Journal,
    ) -> Result<(), Refusal> {
        let mut ledger = self.ledger();
        let (source, target) = (Entry::at(from)?, Entry::at(to)?);
        let metadata = source.existing()?;
        if !(flags - RenameFlags::NOREPLACE).is_empty() {
            return Err(Errno::INVAL.into());
        } else if target.metadata.is_some() && !flags.is_empty() {
            return Err(Errno::EXIST.into());
        }
        let replaced = self.check_change(&mut ledger, to, target.metadata.as_ref())?;
        // A job can change a private tree at any moment, so what moves there cannot be checked.
        if (self.access.is_private(from) || self.access.is_private(to)) && !metadata.is_file() {
            return Err(Errno::XDEV.into());
        }
        let moved = self.check_move(&mut ledger, from, to)?;
        let flags = if replaced == Ownership::Absent { RenameFlags::NOREPLACE } else { flags };
        match self.staging.as_deref().filter(|_| self.access.is_private(from)) {
            Some(staging) => {
                renameat(&source.dir, source.name, CWD, staging)?;
                unstage(staging, &target, flags).or_else(|errno| {
                    renameat(CWD, staging, &source.dir, source.name).and(Err(errno))
                })?;
            }
            None => rename(&source.dir, Path::new(source.name), &target, flags)?,
        }

        if replaced == Ownership::Foreign {
            ledger.displace(to);
        }
        if let Some(before) = &target.metadata {
            self.touched(to, before, journal);
        }
        for Moved { from, to, metadata, ownership } in moved {
            ledger.release(&from);
            if !self.access.is_private(&from) {
                journal.removed(&from, metadata.len());
            }
            if ownership == Ownership::Foreign {
                ledger.displace(&from);
            }
            if ownership == Ownership::Owned || self.access.is_private(&from) {
                self.created(&mut ledger, &to, &metadata, journal);
            } else if !self.access.is_private(&to) {
                journal.touch(&to, None);
            }
        }
        Ok(())
    }

    /// Checks each path of a tree under its old and its new name.
    fn check_move(
        &self,
        ledger: &mut Ledger,
        from: &Path,
        to: &Path,
    ) -> Result<Vec<Moved>, Refusal> {
        let mut moved = Vec::new();
        let mut pending = vec![(from.to_owned(), to.to_owned())];
        while let Some((from, to)) = pending.pop() {
            let entry = Entry::at(&from)?;
            let metadata = entry.existing()?.clone();
            // The private directories and git's data are written without a look at other links.
            let ownership = match self.is_recorded(&to) {
                true => self.check_change(ledger, &from, Some(&metadata))?,
                false => self.check_change_in_place(ledger, &entry)?,
            };
            self.check_change(ledger, &to, None)?;
            self.check_not_above_protected(&from, &metadata)?;
            self.check_not_above_protected(&to, &metadata)?;
            if metadata.is_symlink() {
                self.check_link(ledger, &to, &from.read_link()?)?;
            } else if metadata.is_dir() {
                for name in from.read_dir()?.map(|entry| entry.map(|entry| entry.file_name())) {
                    let name = name?;
                    pending.push((from.join(&name), to.join(&name)));
                }
            }
            moved.push(Moved { from, to, metadata, ownership });
        }
        Ok(moved)
    }

    fn check_not_above_protected(&self, path: &Path, metadata: &Metadata) -> Result<(), Refusal> {
        match !metadata.is_file() && self.access.rules.is_above_protected(path) {
            true => Err(Refusal::write(path)(FileReason::Protected)),
            false => Ok(()),
        }
    }

    /// A link outlasts the sandbox, and whoever follows it later is not confined.
    fn check_link(&self, ledger: &mut Ledger, path: &Path, target: &Path) -> Result<(), Refusal> {
        let access = &self.access;
        if access.rules.is_above_protected(path) || access.rules.is_git_data(path) {
            return Err(Refusal::write(path)(FileReason::Protected));
        }
        let end = resolve(path.parent().unwrap_or(path), target, Last::Follow, &mut |link| {
            link.read_link().ok()
        })?;
        let is_open = access.permits(&end, FileUse::Read).is_ok()
            || (access.rules.takes_new_files(&end)
                && self.check_change(ledger, &end, end.symlink_metadata().ok().as_ref()).is_ok());
        // A later link could change where `name/..` leads.
        let climbs_late = target
            .components()
            .skip_while(|part| !matches!(part, Component::Normal(_)))
            .any(|part| part == Component::ParentDir);
        // Outside the project, what is readable and protected is a toolchain or the skill itself.
        let is_guarded = match access.rules.in_project(&end) {
            true => {
                access.rules.is_protected(&end)
                    || (target.is_relative() && has_protected_name(target))
            }
            false => {
                access.is_private(&end)
                    || end.file_name().is_some_and(|name| has_protected_name(Path::new(name)))
            }
        };
        // Through a link that is made later, this could come to mean a secret.
        let may_become_secret = !end.exists()
            && has_secret_name(end.file_name().unwrap_or_default().as_encoded_bytes());
        match is_open && !may_become_secret && !climbs_late && !is_guarded {
            true => Ok(()),
            false => Err(Refusal::write(path)(FileReason::LinkTarget(end.display().to_string()))),
        }
    }
}

fn vacant(path: &Path) -> Result<Entry<'_>, Refusal> {
    Some(Entry::at(path)?).filter(|entry| entry.metadata.is_none()).ok_or(Errno::EXIST.into())
}

/// Moves a file on from where no job can swap it for something else.
fn unstage(staging: &Path, target: &Entry<'_>, flags: RenameFlags) -> Result<(), Errno> {
    match staging.symlink_metadata() {
        Ok(metadata) if metadata.is_file() => rename(CWD, staging, target, flags),
        _ => Err(Errno::XDEV),
    }
}

/// NFS knows no flags, and the vacancy was checked a moment ago.
fn rename(
    dir: impl std::os::fd::AsFd,
    name: &Path,
    target: &Entry<'_>,
    flags: RenameFlags,
) -> Result<(), Errno> {
    match renameat_with(&dir, name, &target.dir, target.name, flags) {
        Err(Errno::INVAL) => renameat(&dir, name, &target.dir, target.name),
        result => result,
    }
}
