//! Makes and removes names for a live call.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, linkat, mkdirat, symlinkat, unlinkat};
use rustix::io::Errno;
use skillcage_base::real_path;
use skillcage_files::{Attribute, Entry, FileRefusal, Performed, Stamp, mode_from, set_attribute};
use skillcage_grants::{Denial, FileReason, GitFile, Kind, Ownership, SettledFacts, Shape};

use super::Live;
use super::admission::{Admitted, PLAIN_FILE, file_shape};
use super::draft_record::Drafted;
use super::journal::Fate;
use crate::made::{Made, temp_folder_of};

pub(super) fn link_end(path: &Path, target: &Path) -> PathBuf {
    real_path(&path.parent().unwrap_or(path).join(target))
}

impl Live {
    fn vacant<'a>(&mut self, path: &'a Path) -> Result<Entry<'a>, FileRefusal> {
        let entry = self.reach(path)?;
        let is_taken = self.draft_exists(path).unwrap_or(entry.status.is_some());
        if is_taken { Err(Errno::EXIST.into()) } else { Ok(entry) }
    }

    pub(super) fn make_dir(&mut self, path: &Path, mode: u32) -> Result<Performed, FileRefusal> {
        let entry = self.vacant(path)?;
        let admitted = match self.admit(path, Shape::Dir)? {
            // git must find the folders of the files that it checks out. One that stays empty is held.
            Admitted::Draft if self.may_hold_drafts(path) => Admitted::Temporary(Kind::Protected),
            Admitted::Draft | Admitted::Checked(_) => {
                return Err(FileRefusal::write(path)(FileReason::Protected));
            }
            admitted => admitted,
        };
        self.prepare(&entry, &admitted, Fate::Kept)?;
        if let Err(errno) = mkdirat(&entry.dir, entry.name, mode_from(mode & 0o1777)) {
            self.journal.disown(path);
            return Err(errno.into());
        } else if mode & self.umask != 0 {
            let made = Entry::at(path)?;
            set_attribute(&made, Attribute::Mode(made.mode() | (mode & 0o777)))?;
        }
        self.note_new_folder(path);
        // The skill's other calls share it from now on.
        let rules = &self.access.rules;
        if temp_folder_of(rules, &path.join("any")) == Some(path) {
            let _ = Made { rules }
                .claim(Vec::from_iter(Stamp::at(path).map(|stamp| (path.to_owned(), stamp))));
        }
        Ok(Performed::default())
    }

    /// A folder must not take a name by which git, or the kind of other files, is told.
    fn may_hold_drafts(&self, dir: &Path) -> bool {
        let rules = &self.access.rules;
        rules.git_path(dir).is_none()
            && rules.is_protected(dir)
            && !dir.ends_with("HEAD")
            && !self.has_draft(dir)
    }

    pub(super) fn symlink(&mut self, target: &Path, path: &Path) -> Result<Performed, FileRefusal> {
        let entry = self.vacant(path)?;
        match self.admit(path, Shape::Link { target, end: &link_end(path, target) })? {
            Admitted::Draft | Admitted::Checked(_) => {
                self.draft(path, Drafted::Link(target.into()))
            }
            admitted => {
                self.prepare(&entry, &admitted, Fate::Kept)?;
                symlinkat(target, &entry.dir, entry.name)
                    .inspect_err(|_| self.journal.disown(path))?;
                Ok(Performed::default())
            }
        }
    }

    pub(super) fn remove_file(&mut self, path: &Path) -> Result<Performed, FileRefusal> {
        self.land(path);
        match self.draft_exists(path) {
            Some(true) => return self.draft(path, Drafted::Nothing),
            Some(false) => return Err(Errno::NOENT.into()),
            None => {}
        }
        let entry = self.reach(path)?;
        match entry.file_type().ok_or(Errno::NOENT)? {
            FileType::Directory => return Err(Errno::ISDIR.into()),
            FileType::Socket if self.ownership(path) == Ownership::Owned => {
                return self.unlink(&entry, &Admitted::Temporary(Kind::Edit));
            }
            _ => {}
        }
        match self.admit(path, Shape::Absent)? {
            Admitted::Draft => self.draft(path, Drafted::Nothing),
            Admitted::Checked(git_path) => {
                self.remove_from_git_dir(&git_path, &entry).map(|()| Performed::default())
            }
            admitted => self.unlink(&entry, &admitted),
        }
    }

    pub(super) fn unlink(
        &mut self,
        entry: &Entry<'_>,
        admitted: &Admitted,
    ) -> Result<Performed, FileRefusal> {
        self.note_former_work_tree(entry.path);
        if matches!(admitted, Admitted::Temporary(_)) {
            // A program must be able to take its lock away again on a full disk.
            self.prepare_unflushed(entry, admitted, Fate::Removed)?;
        } else {
            self.prepare(entry, admitted, Fate::Removed)?;
        }
        unlinkat(&entry.dir, entry.name, AtFlags::empty())?;
        Ok(Performed::default())
    }

    /// `rm -r` may take `.git` before the protected files that it vouches for.
    fn note_former_work_tree(&mut self, removed: &Path) {
        let dot_git = removed.ancestors().find(|above| above.ends_with(".git"));
        self.history.former_work_trees.extend(dot_git.and_then(Path::parent).map(Path::to_owned));
    }

    pub(super) fn remove_dir(&mut self, path: &Path) -> Result<Performed, FileRefusal> {
        let entry = self.reach(path)?;
        if entry.file_type().ok_or(Errno::NOENT)? != FileType::Directory {
            return Err(Errno::NOTDIR.into());
        } else if path.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
            // git tries to remove each folder above a file that it has removed.
            return Err(Errno::NOTEMPTY.into());
        }
        let is_own = self.journal.intact(path).is_some_and(|record| record.is_temporary);
        let admitted = match self.admit(path, Shape::Absent)? {
            Admitted::Draft if is_own || self.access.rules.is_write_granted(path) => {
                Admitted::Real(Kind::Protected)
            }
            Admitted::Draft | Admitted::Checked(_) => {
                return Err(FileRefusal::write(path)(FileReason::Protected));
            }
            admitted => admitted,
        };
        self.object_to_removing_folder(path)?;
        self.prepare(&entry, &admitted, Fate::Removed)?;
        unlinkat(&entry.dir, entry.name, AtFlags::REMOVEDIR)?;
        Ok(Performed::default())
    }

    pub(super) fn link(&mut self, from: &Path, to: &Path) -> Result<Performed, FileRefusal> {
        let (source, target) = (Entry::at(from), self.vacant(to)?);
        self.may_read(from).map_err(FileRefusal::read(from))?;
        let source = source?;
        match source.file_type().ok_or(Errno::NOENT)? {
            FileType::RegularFile => {}
            // A link cannot be changed, so a copy of it serves as well.
            FileType::Symlink => return self.symlink(&from.read_link()?, to),
            _ => return Err(Errno::PERM.into()),
        }
        let admitted = self.admit(to, file_shape(source.mode()))?;
        let is_own =
            self.journal.intact(from).is_some() && self.ownership(from) == Ownership::Owned;
        if let Admitted::Checked(git_path) = &admitted
            && is_own
            && git_path.file() != GitFile::Temporary
        {
            return self.publish(git_path, from).map(|()| Performed::default());
        }
        // Every name of a file must be as free to write as this one, and as free to read.
        let is_plain =
            |admitted: &Admitted| matches!(admitted, Admitted::Real(_) | Admitted::Temporary(_));
        let is_secret = self.access.is_or_would_be_secret(from)
            || self.access.is_or_would_be_secret(to)
            || self.access.is_filtered(from);
        let is_shared = !is_own
            && (admitted == Admitted::Real(Kind::Git)
                || !self.admit(from, PLAIN_FILE).as_ref().is_ok_and(is_plain));
        if !is_plain(&admitted)
            || is_secret
            || is_shared
            || self.has_draft(from)
            || self.is_in_own_folder(from) != self.is_in_own_folder(to)
        {
            // Programs copy a file that lies on another disk.
            return Err(Errno::XDEV.into());
        }
        self.prepare(&target, &admitted, Fate::Kept)?;
        linkat(&source.dir, source.name, &target.dir, target.name, AtFlags::empty())
            .inspect_err(|_| self.journal.disown(to))?;
        let is_new = self.journal.intact(from).is_some_and(|record| record.is_made_by_call());
        if is_new
            && (!source.is_hard_linked()
                || self.linked_by_call.contains(&source.existing()?.st_ino))
        {
            self.linked_by_call.insert(source.existing()?.st_ino);
        }
        Ok(Performed::default())
    }

    /// A socket means nothing once its call has ended, so it needs no more grant than a temporary file.
    pub(super) fn listen(&mut self, path: &Path) -> Result<Performed, FileRefusal> {
        let entry = self.vacant(path).map_err(|refusal| {
            if refusal == Errno::EXIST.into() { Errno::ADDRINUSE.into() } else { refusal }
        })?;
        if !matches!(
            self.admit(path, PLAIN_FILE),
            Ok(Admitted::Real(Kind::Cache | Kind::Output | Kind::Edit) | Admitted::Temporary(_))
        ) {
            return Err(FileRefusal::Denied(Denial::Listen));
        }
        self.prepare(&entry, &Admitted::Temporary(Kind::Edit), Fate::Kept)?;
        let listener = UnixListener::bind(path).inspect_err(|_| self.journal.disown(path))?;
        set_attribute(&Entry::at(path)?, Attribute::Mode(0o700))?;
        Ok(Performed::with(File::from(OwnedFd::from(listener))))
    }

    pub(super) fn check_socket(&mut self, path: &Path) -> Result<Performed, FileRefusal> {
        match self.journal.intact(path) {
            Some(record) if record.is_temporary => Ok(Performed::default()),
            _ => Err(FileRefusal::Denied(Denial::UnixSocket { path: path.display().to_string() })),
        }
    }
}
