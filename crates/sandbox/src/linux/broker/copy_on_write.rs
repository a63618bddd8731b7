//! Changes in the private view. They go to an overlay, so the broker only explains those that cannot,
//! and keeps a closed file from getting a name under which it is open.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{AtFlags, Mode, OFlags, RenameFlags, linkat, mkdirat, renameat_with, unlinkat};
use rustix::io::Errno;
use skillcage_files::{Entry, Refusal};
use skillcage_grants::FileReason;

use super::super::listener::Answer;
use super::super::tree::lock;
use super::super::view::{Layout, Shown};
use super::request::{Answered, Request};

impl Request<'_> {
    /// Fails, for a note, where the kernel would.
    pub(super) fn check_writable(&self, view: &Layout, path: &Path) -> Result<(), Refusal> {
        let rules = &self.sandbox.files.access.rules;
        rules.check_read_denials(path).map_err(Refusal::write(path))?;
        if !view.is_writable(path) {
            let reason = if rules.reserved.iter().any(|own| path.starts_with(own)) {
                FileReason::Reserved
            } else if rules.is_protected(path) {
                FileReason::Protected
            } else {
                FileReason::NotGranted
            };
            return Err(Refusal::write(path)(reason));
        } else if view.shown_at(path) == Some(Shown::Writable) {
            return rules.check_write_denials(path).map_err(Refusal::write(path));
        }
        let Ok(found) = path.symlink_metadata() else { return Ok(()) };
        if (found.uid(), found.gid())
            != (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw())
            && !found.is_dir()
        {
            self.note(skillcage_grants::Denial::Write {
                path: path.display().to_string(),
                reason: FileReason::Mode,
            });
        }
        // Copying a real file up is not the job's writing.
        if found.is_file() && (found.ctime(), found.ctime_nsec()) < self.sandbox.start {
            lock(&self.broker.state.tree).copied.insert((found.dev(), found.ino()), found.len());
        }
        Ok(())
    }

    pub(super) fn open_in_copy(
        &self,
        view: &Layout,
        path: &Path,
        flags: OFlags,
        mode: Mode,
    ) -> Answered {
        self.check_writable(view, path)?;
        let access = &self.sandbox.files.access;
        if path.symlink_metadata().is_err() && access.is_or_would_be_secret(path) {
            lock(&self.broker.own_secrets).insert(path.to_owned());
        }
        if flags.contains(OFlags::WRONLY) {
            return Ok(Answer::Continue);
        } else if access.rules.filtered.contains(path) {
            return Err(Refusal::write(path)(FileReason::Reserved));
        }
        if !self.is_emptied(path) && !access.is_private(path) {
            self.check_read(path)?;
        }
        self.open_for_job(path, flags, mode)
    }

    /// Landlock's holes, and secrets that have appeared since the call began, must stay where they are.
    fn check_movable(&self, view: &Layout, path: &Path) -> Result<(), Refusal> {
        let access = &self.sandbox.files.access;
        let mut holes = view.holes.iter().chain(&view.closed);
        let is_hole = |hole: &&std::path::PathBuf| {
            hole.starts_with(path) || (path.starts_with(hole) && access.may_read(path).is_err())
        };
        if let Some(hole) = holes.find(is_hole) {
            return Err(Refusal::write(hole)(
                access.rules.check_read_denials(hole).err().unwrap_or(FileReason::NotGranted),
            ));
        }
        if let Some(file) = access.rules.filtered.iter().find(|file| file.starts_with(path)) {
            return Err(Refusal::write(file)(FileReason::Reserved));
        }
        let is_new_secret = access.may_read(path) == Err(FileReason::Secret)
            && !view.emptied.contains(path)
            && !lock(&self.broker.own_secrets).contains(path);
        if is_new_secret {
            Err(Refusal::write(path)(FileReason::Secret))
        } else {
            self.check_writable(view, path)
        }
    }

    pub(super) fn link_in_copy(
        &self,
        view: &Layout,
        from: &Path,
        to: &Path,
    ) -> Result<(), Refusal> {
        if !view.is_writable(from) {
            return Err(Errno::XDEV.into());
        }
        self.check_movable(view, from).and_then(|()| self.check_writable(view, to))?;
        let (source, target) = (Entry::at(from)?, Entry::at(to)?);
        Ok(linkat(&source.dir, source.name, &target.dir, target.name, AtFlags::empty())?)
    }

    pub(super) fn rename_in_copy(
        &self,
        view: &Layout,
        from: &Path,
        to: &Path,
        flags: RenameFlags,
    ) -> Result<(), Refusal> {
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
        let device = |entry: &Entry<'_>| rustix::fs::fstat(&entry.dir).map(|dir| dir.st_dev);
        match renameat_with(&source.dir, source.name, &target.dir, target.name, flags) {
            // An overlay cannot rename a directory of a lower layer, and few programs expect that.
            Err(Errno::XDEV)
                if from.is_dir()
                    && !flags.contains(RenameFlags::EXCHANGE)
                    && device(&source) == device(&target) => {}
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

fn move_by_copying(source: &Entry<'_>, target: &Entry<'_>) -> Result<(), Refusal> {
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
