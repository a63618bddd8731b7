//! Changes that stay within the private view, in an overlay or the skill's own folders. The broker only
//! explains those that cannot be made, and keeps a closed file from getting a name under which it is open.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags, RenameFlags, linkat, mkdirat, renameat_with, unlinkat};
use rustix::io::Errno;
use skillcage_base::is_within;
use skillcage_files::{Entry, FileRefusal, copy_file};
use skillcage_grants::FileReason;
use skillcage_grants::secrets::{has_local_secret_path, has_secret_path};

use super::super::listener::SyscallResult;
use super::super::tree::lock;
use super::super::view::{Layout, Shown, inside};
use super::places::Place;
use super::request::{Answered, BrokeredCall};

impl BrokeredCall<'_> {
    pub(super) fn path_in_view(&self, place: Place, path: &Path) -> PathBuf {
        if let Place::Copy(in_view) = place { in_view } else { path.to_owned() }
    }

    /// The path in the view for something new. Makes the folders above it that exist in the home and are missing there.
    pub(super) fn prepared_path_in_view(&self, place: Place, path: &Path) -> PathBuf {
        let in_view = self.path_in_view(place, path);
        let folder = in_view.parent().filter(|folder| {
            in_view != path && !folder.exists() && path.parent().is_some_and(Path::is_dir)
        });
        let missing: Vec<_> = folder
            .iter()
            .flat_map(|folder| folder.ancestors())
            .take_while(|dir| !dir.exists())
            .collect();
        for dir in missing.into_iter().rev() {
            let _ = Entry::at(dir)
                .and_then(|entry| mkdirat(&entry.dir, entry.name, Mode::from_raw_mode(0o755)));
        }
        in_view
    }

    /// Fails, for a note, where the kernel would.
    pub(super) fn check_writable(&self, view: &Layout, path: &Path) -> Result<(), FileRefusal> {
        let rules = &self.sandbox.access.rules;
        let real = inside(path);
        rules.check_read_denials(&real).map_err(FileRefusal::write(&real))?;
        if !view.is_writable(path) {
            let reason = if rules.reserved.iter().any(|own| is_within(path, own)) {
                FileReason::Reserved
            } else if rules.is_protected(path) {
                FileReason::Protected
            } else {
                FileReason::NotGranted
            };
            return Err(FileRefusal::write(path)(reason));
        } else if view.shown_at(path) == Some(Shown::Writable) {
            return rules.check_write_denials(path).map_err(FileRefusal::write(path));
        }
        if view.is_in_own_home(path) {
            return Ok(());
        }
        if let Some(mounts) =
            self.sandbox.late_mounts.as_ref().filter(|_| view.substitutes.contains_key(path))
        {
            mounts.show(path, false, None);
        }
        let found = path.symlink_metadata().ok();
        let is_older = |found: &std::fs::Metadata| {
            let changed_at = (found.ctime(), found.ctime_nsec());
            changed_at <= self.sandbox.start || !skillcage_base::has_passed(changed_at)
        };
        let was_real = found.as_ref().is_some_and(|found| found.is_dir() || is_older(found));
        lock(&self.sandbox.writes).was_real.entry(real).or_insert(was_real);
        // Copying a real file up is not the job's writing.
        if let Some(found) = found.filter(|found| found.is_file() && is_older(found)) {
            lock(&self.broker.state.tree).copied.insert((found.dev(), found.ino()), found.len());
        }
        Ok(())
    }

    /// An overlay cannot copy up a file whose owner or group is unknown in here, but lets it be replaced.
    pub(super) fn adopt_foreign_file(&self, path: &Path) -> Result<(), FileRefusal> {
        let own = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        let is_foreign =
            |found: std::fs::Metadata| found.is_file() && (found.uid(), found.gid()) != own;
        if !path.symlink_metadata().is_ok_and(is_foreign) {
            return Ok(());
        }
        let (entry, staged) =
            (Entry::at(path)?, path.with_file_name(format!(".tmp{}", skillcage_base::random_id())));
        let mode_bit = if entry.existing()?.st_uid == own.0 { 0o200 } else { 0o022 };
        if entry.mode() & mode_bit == 0 {
            return Err(FileRefusal::write(path)(FileReason::Mode));
        }
        self.check_read(path)?;
        let staged = Entry::at(&staged)?;
        copy_file(&entry, &staged)?;
        Ok(renameat_with(&staged.dir, staged.name, &entry.dir, entry.name, RenameFlags::empty())?)
    }

    pub(super) fn open_in_copy(
        &self,
        view: &Layout,
        path: &Path,
        flags: OFlags,
        mode: Mode,
        is_redirected: bool,
    ) -> Answered {
        self.check_writable(view, path)?;
        let access = &self.sandbox.access;
        if self.becomes_own_secret(path) {
            lock(&self.sandbox.writes).own_secrets.insert(path.to_owned());
        }
        self.adopt_foreign_file(path)?;
        if flags.contains(OFlags::WRONLY) && !is_redirected {
            return Ok(SyscallResult::Continue);
        } else if access.is_filtered(path) {
            return Err(FileRefusal::write(path)(FileReason::Reserved));
        }
        if !self.is_emptied(path) && !access.is_private(path) {
            self.check_read(path)?;
        }
        self.open_for_job(path, flags, mode)
    }

    /// Whether a write leaves a file with a secret's name that holds nothing of the user's secrets.
    fn becomes_own_secret(&self, path: &Path) -> bool {
        let access = &self.sandbox.access;
        access.rules.in_project(path)
            && (has_secret_path(path.as_os_str().as_encoded_bytes())
                || has_local_secret_path(access.rules.with_own_folder(path)))
            && (path.symlink_metadata().is_err() || access.may_read(path).is_ok())
    }

    /// Landlock's holes, and secrets that have appeared since the call began, must stay where they are.
    fn check_movable(&self, view: &Layout, path: &Path) -> Result<(), FileRefusal> {
        let access = &self.sandbox.access;
        let mut holes = view.holes.iter().chain(&view.closed);
        let is_hole = |hole: &&std::path::PathBuf| {
            hole.starts_with(path) || (is_within(path, hole) && access.may_read(path).is_err())
        };
        if let Some(hole) = holes.find(is_hole) {
            return Err(FileRefusal::write(hole)(
                access.rules.check_read_denials(hole).err().unwrap_or(FileReason::NotGranted),
            ));
        }
        if let Some(file) = access.rules.filtered.iter().find(|file| file.starts_with(path)) {
            return Err(FileRefusal::write(file)(FileReason::Reserved));
        }
        if access.is_filtered(path) {
            return Err(FileRefusal::write(path)(FileReason::Reserved));
        }
        let is_new_secret = access.may_read(path) == Err(FileReason::Secret)
            && !view.emptied.contains(path)
            && !lock(&self.sandbox.writes).own_secrets.contains(path);
        if is_new_secret {
            Err(FileRefusal::write(path)(FileReason::Secret))
        } else {
            self.check_writable(view, path)
        }
    }

    pub(super) fn link_in_copy(
        &self,
        view: &Layout,
        from: &Path,
        to: &Path,
    ) -> Result<(), FileRefusal> {
        if !view.is_writable(from) {
            return Err(Errno::XDEV.into());
        }
        self.check_movable(view, from).and_then(|()| self.check_writable(view, to))?;
        let (source, target) = (Entry::at(from)?, Entry::at(to)?);
        self.check_not_moved(from.parent().unwrap_or(from), &source.dir)?;
        Ok(linkat(&source.dir, source.name, &target.dir, target.name, AtFlags::empty())?)
    }

    pub(super) fn rename_in_copy(
        &self,
        view: &Layout,
        from: &Path,
        to: &Path,
        flags: RenameFlags,
    ) -> Result<(), FileRefusal> {
        if flags.contains(RenameFlags::WHITEOUT) {
            return Err(Errno::INVAL.into());
        }
        self.check_movable(view, from)?;
        if flags.contains(RenameFlags::EXCHANGE) {
            self.check_movable(view, to)
        } else {
            self.check_writable(view, to)
        }?;
        let (source, target) = (Entry::at(from)?, Entry::at(to)?);
        self.check_not_moved(from.parent().unwrap_or(from), &source.dir)?;
        self.check_not_moved(to.parent().unwrap_or(to), &target.dir)?;
        if self.becomes_own_secret(to) {
            lock(&self.sandbox.writes).own_secrets.insert(to.to_owned());
        }
        let device = |entry: &Entry<'_>| rustix::fs::fstat(&entry.dir).map(|dir| dir.st_dev);
        match renameat_with(&source.dir, source.name, &target.dir, target.name, flags) {
            // An overlay cannot rename a directory of a lower layer, and few programs expect that.
            Err(Errno::XDEV)
                if from.is_dir()
                    && !flags.contains(RenameFlags::EXCHANGE)
                    && device(&source) == device(&target)
                    && !view.is_in_own_home(from)
                    && view.shown_at(from) != Some(Shown::Writable) => {}
            // Outside, `TMPDIR` and the project are mostly on one disk, and programs rely on that.
            Err(Errno::XDEV)
                if source.file_type() == Some(rustix::fs::FileType::RegularFile)
                    && flags.is_empty() =>
            {
                return self.check_read(from).and_then(|()| move_by_copying(&source, &target));
            }
            result => return Ok(result?),
        }
        if target.status.is_some() {
            unlinkat(&target.dir, target.name, AtFlags::REMOVEDIR)?;
        }
        let metadata = from.symlink_metadata()?;
        mkdirat(&target.dir, target.name, Mode::from_raw_mode(metadata.mode()) | Mode::RWXU)?;
        for name in from
            .read_dir()?
            .map(|entry| entry.map(|entry| entry.file_name()))
            .collect::<Result<Vec<_>, _>>()?
        {
            self.rename_in_copy(view, &from.join(&name), &to.join(&name), RenameFlags::empty())?;
        }
        Ok(unlinkat(&source.dir, source.name, AtFlags::REMOVEDIR)?)
    }
}

fn move_by_copying(source: &Entry<'_>, target: &Entry<'_>) -> Result<(), FileRefusal> {
    let mut old = source.open_existing(OFlags::RDONLY)?;
    let metadata = old.metadata()?;
    if target.status.is_some() {
        unlinkat(&target.dir, target.name, AtFlags::empty())?;
    }
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
    let mut new = target.open(flags, Mode::from_raw_mode(metadata.mode() & 0o777))?;
    std::io::copy(&mut old, &mut new)?;
    new.set_modified(metadata.modified()?)?;
    Ok(unlinkat(&source.dir, source.name, AtFlags::empty())?)
}
