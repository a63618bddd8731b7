//! Opens real files for a live call, and changes their attributes.

use std::fs::File;
use std::path::Path;

use rustix::fs::{FileType, OFlags, UTIME_NOW};
use rustix::io::Errno;
use skillcage_files::{
    Attribute, Entry, FileRefusal, Performed, Stamp, State, Writers, in_memory, mode_from,
    open_filtered, open_to_read, set_attribute, writers_of,
};
use skillcage_grants::{ChangeFacts, FileReason, GitFile, Kind, Shape, is_database_log};

use super::Live;
use super::admission::{Admitted, PLAIN_FILE, file_shape, name_of, not_saved};
use super::journal::Fate;
use super::staged::StagedFile;
use crate::settlement::Remark;

/// The others would let a job give this process a signal or a terminal, or mean nothing here.
const PASSED_FLAGS: OFlags =
    OFlags::RWMODE.union(OFlags::APPEND).union(OFlags::SYNC).union(OFlags::NONBLOCK);

impl Live {
    pub(super) fn open(
        &mut self,
        path: &Path,
        flags: OFlags,
        mode: u32,
    ) -> Result<Performed, FileRefusal> {
        self.land(path);
        let writes = flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC);
        if self.has_draft(path) {
            return self.open_draft(path, flags, mode);
        } else if !writes
            && (!flags.contains(OFlags::CREATE) || (!flags.contains(OFlags::EXCL) && path.exists()))
        {
            return self.open_to_read(path, flags);
        }
        let entry = self.reach(path)?;
        let is_visible = entry.status.is_none()
            || self.access.rules.in_temp_dir(path).is_some()
            || self.access.rules.in_project(path)
            || self.may_read(path).is_ok();
        match entry.file_type() {
            _ if !is_visible => {}
            None if !flags.contains(OFlags::CREATE) => return Err(Errno::NOENT.into()),
            Some(_) if flags.contains(OFlags::CREATE | OFlags::EXCL) => {
                return Err(Errno::EXIST.into());
            }
            Some(FileType::Directory) => return Err(Errno::ISDIR.into()),
            Some(FileType::Symlink) => return Err(Errno::LOOP.into()),
            None | Some(FileType::RegularFile) => {}
            Some(_) => return Err(FileRefusal::write(path)(FileReason::Special)),
        }
        let admitted = match self
            .admit(path, if entry.status.is_none() { file_shape(mode) } else { PLAIN_FILE })?
        {
            Admitted::Checked(git_path) if git_path.file() == GitFile::Derived => {
                return Ok(Performed::with(in_memory(b"")?));
            }
            Admitted::Checked(git_path)
                if git_path.file().holds_objects() && self.stop_checking(&git_path.git_dir) =>
            {
                Admitted::Real(Kind::Git)
            }
            Admitted::Checked(git_path) if git_path.file() == GitFile::Temporary => {
                self.object_to_foreign_lock(&git_path)?;
                Admitted::Real(Kind::Git)
            }
            Admitted::Checked(_) if !self.access.rules.writes_git => {
                return Err(FileRefusal::write(path)(FileReason::GitData));
            }
            Admitted::Checked(_) | Admitted::Draft => return self.open_draft(path, flags, mode),
            admitted => admitted,
        };
        if !is_visible || (self.access.is_filtered(path) && !flags.contains(OFlags::WRONLY)) {
            // Packages' sample keys may be replaced, but they are no more readable for that.
            let may_go_on =
                flags.contains(OFlags::WRONLY) && entry.file_type() == Some(FileType::RegularFile);
            if !may_go_on {
                return Err(FileRefusal::write(path)(FileReason::Unseen));
            }
        } else if entry.status.is_some()
            // A job can open its descriptor again through `/proc`, to read.
            && !(flags.contains(OFlags::WRONLY) && (flags.contains(OFlags::TRUNC) || !self.access.rules.in_project(path)))
        {
            self.may_read(path).map_err(FileRefusal::read(path))?;
        }
        self.open_real(entry, &admitted, flags, mode).map(Performed::with)
    }

    fn open_real(
        &mut self,
        entry: Entry<'_>,
        admitted: &Admitted,
        flags: OFlags,
        mode: u32,
    ) -> Result<File, FileRefusal> {
        let path = entry.path;
        // SQLite needs the file to be there, but would play what is in it back into the user's database.
        let is_inert = matches!(admitted, Admitted::Temporary(_)) && is_database_log(name_of(path));
        let passed = if is_inert { OFlags::RDONLY } else { flags & PASSED_FLAGS };
        let file = if entry.status.is_none() {
            self.prepare(&entry, admitted, Fate::Written)?;
            match entry.open(passed | OFlags::CREATE | OFlags::EXCL, mode_from(mode & 0o777)) {
                Err(Errno::EXIST) => return self.open_after_losing_race(path, flags, mode),
                file => self.without_own_umask(file?, mode)?,
            }
        } else {
            // What the file's mode forbids must fail before anything is saved.
            check_mode(&entry)?;
            let entry = self.with_one_name(entry, admitted)?;
            let has_other_writer = !self.journal.is_open(path) && writers_of(path) == Writers::Some;
            self.prepare(&entry, admitted, Fate::Written)?;
            if has_other_writer {
                self.journal.amend(path, |record| record.raced = true);
            }
            let must_truncate = flags.contains(OFlags::TRUNC) && !is_inert;
            let file = entry.open_existing(passed)?;
            if must_truncate && passed.intersects(OFlags::RWMODE) {
                file.set_len(0)?;
            }
            file
        };
        self.journal.note_open(path, &file)?;
        Ok(file)
    }

    /// Someone else has made the file in the last moment, so it is theirs.
    fn open_after_losing_race(
        &mut self,
        path: &Path,
        flags: OFlags,
        mode: u32,
    ) -> Result<File, FileRefusal> {
        self.journal.disown(path);
        self.open(path, flags, mode)?.file.ok_or(Errno::EXIST.into())
    }

    /// The job's umask is in `mode` already. A folder's default ACL still has its say.
    fn without_own_umask(&self, file: File, mode: u32) -> Result<File, FileRefusal> {
        if mode & self.umask != 0 {
            skillcage_files::set_attribute_of(&file, Attribute::Mode(mode & 0o777))?;
        }
        Ok(file)
    }

    fn open_to_read(&mut self, path: &Path, flags: OFlags) -> Result<Performed, FileRefusal> {
        let rules = &self.access.rules;
        if rules.in_project(path) || rules.in_temp_dir(path).is_some() {
            Entry::at(path)?.existing()?;
        }
        let judged = Stamp::at(path);
        self.may_read(path).map_err(FileRefusal::read(path))?;
        if self.access.is_filtered(path) {
            return open_filtered(path).map(Performed::with);
        }
        let file = open_to_read(path, flags & (OFlags::DIRECTORY | OFlags::NONBLOCK))?;
        let opened = file.metadata()?;
        if !judged.is_some_and(|judged| judged.is_same_file(&Stamp::of(&opened))) {
            return Err(Errno::NOENT.into());
        }
        // A folder that was opened out here would lead out of the view.
        Ok(if opened.is_dir() { Performed::default() } else { Performed::with(file) })
    }

    /// Gives a file with other names an inode of its own, since those may lie outside every grant.
    fn with_one_name<'a>(
        &mut self,
        entry: Entry<'a>,
        admitted: &Admitted,
    ) -> Result<Entry<'a>, FileRefusal> {
        let path = entry.path;
        if !entry.is_hard_linked() || self.linked_by_call.contains(&entry.existing()?.st_ino) {
            return Ok(entry);
        } else if writers_of(path) == Writers::Some {
            return Err(FileRefusal::write(path)(FileReason::HardLinked));
        }
        self.prepare(&entry, admitted, Fate::Removed)?;
        let staged = StagedFile::vacant(path.parent().unwrap_or(path), self.journal.call_dir());
        staged
            .copy(path, entry.mode(), &entry)
            .and_then(|()| staged.place(&entry))
            .map_err(not_saved(path))?;
        if *admitted != Admitted::Real(Kind::Cache) {
            self.remarks.insert(Remark::LinkBroken(path.to_owned()));
        }
        Ok(Entry::at(path)?)
    }

    pub(super) fn set_attribute(
        &mut self,
        path: &Path,
        attribute: Attribute,
    ) -> Result<Performed, FileRefusal> {
        if self.has_draft(path) {
            return self.set_attribute_of_draft(path, attribute);
        }
        let entry = self.reach(path)?;
        let is_dir = entry.file_type().ok_or(Errno::NOENT)? == FileType::Directory;
        let new_mode = if let Attribute::Mode(mode) = attribute {
            // Programs pass on the mode that `stat` gave them, with the type of the file in it.
            Some(mode & 0o7777).filter(|mode| *mode != entry.mode())
        } else {
            None
        };
        // `undo` leaves git's own folders alone, so it could not give one its mode back.
        let closes_folder = |mode: u32| is_dir && (mode & 0o700 != 0o700 || !self.is_new(path));
        if new_mode.is_some_and(closes_folder) && self.access.rules.git_path(path).is_some() {
            return Err(FileRefusal::write(path)(FileReason::Protected));
        }
        let admitted =
            self.admit(path, if is_dir { Shape::Dir } else { file_shape(new_mode.unwrap_or(0)) });
        let admitted = match (admitted, new_mode) {
            (Ok(admitted @ (Admitted::Real(_) | Admitted::Temporary(_))), _) => admitted,
            // `tar` and `cp -a` restore the folder that they unpack into. New files move its times anyway.
            (_, None) if is_dir => return Ok(Performed::default()),
            _ if is_dir && self.journal.intact(path).is_some_and(|record| record.is_temporary) => {
                Admitted::Temporary(Kind::Protected)
            }
            (Ok(Admitted::Checked(git_path)), _)
                if self.new_repositories.contains_key(&git_path.git_dir) =>
            {
                Admitted::Real(Kind::Git)
            }
            // A repack takes away the right to write, which no job has there anyway.
            (Ok(Admitted::Checked(git_path)), Some(mode))
                if git_path.file().holds_objects() && mode == entry.mode() & !0o222 =>
            {
                return Ok(Performed::default());
            }
            (Ok(Admitted::Checked(_)), None) => return refresh_time(&entry, attribute),
            (Ok(Admitted::Draft), None)
                if self.access.rules.is_write_granted(path) && !entry.is_hard_linked() =>
            {
                return Ok(set_attribute(&entry, attribute).map(|()| Performed::default())?);
            }
            (Ok(_), _) if is_dir || !matches!(State::quickly_at(path)?, State::File { .. }) => {
                return Err(FileRefusal::write(path)(FileReason::Protected));
            }
            (Ok(_), _) => {
                self.open_draft(path, OFlags::WRONLY, 0)?;
                return self.set_attribute_of_draft(path, attribute);
            }
            (Err(refusal), _) => return Err(refusal),
        };
        let is_no_change = matches!(attribute, Attribute::Mode(_)) && new_mode.is_none();
        if !is_no_change {
            let entry = self.with_one_name(entry, &admitted)?;
            self.prepare(&entry, &admitted, Fate::Kept)?;
            set_attribute(&entry, attribute)?;
        }
        Ok(Performed::default())
    }
}

/// git gives an object that it needs again the present time. An earlier time could get it pruned.
fn refresh_time(entry: &Entry<'_>, attribute: Attribute) -> Result<Performed, FileRefusal> {
    if matches!(attribute, Attribute::Times([_, (_, nanoseconds)]) if nanoseconds == UTIME_NOW)
        && !entry.path.ends_with("index")
    {
        set_attribute(entry, attribute)?;
    }
    Ok(Performed::default())
}

fn check_mode(entry: &Entry<'_>) -> Result<(), Errno> {
    rustix::fs::accessat(
        &entry.dir,
        entry.name,
        rustix::fs::Access::WRITE_OK,
        rustix::fs::AtFlags::EACCESS,
    )
}
