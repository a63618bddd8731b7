//! Calls that make, move and remove names.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, RenameFlags};
use rustix::io::Errno;
use skillcage_base::{Last, real_path};
use skillcage_files::Refusal;
use skillcage_grants::FileReason;
use skillcage_grants::protected::is_agents_folder;

use super::super::listener::Answer;
use super::super::syscall::PathArgument;
use super::request::{Answered, Request};

impl Request<'_> {
    pub(super) fn make_dir(&self, path: PathArgument, mode: Mode) -> Answered {
        let (files, mode) = (&self.sandbox.files, self.task.masked(mode));
        let existing = self
            .target(path, Last::Keep)?
            .map(|target| target.path)
            .filter(|path| path.symlink_metadata().is_ok());
        let Some(existing) = existing else {
            return self.change_name(path, |path| files.make_dir(path, mode));
        };
        // In the brokered view's home, a link stands for a granted folder that is yet to be made.
        if self.sandbox.private_view.is_some()
            || !existing.starts_with(&self.sandbox.home)
            || existing.exists()
        {
            return Err(Errno::EXIST.into());
        }
        self.begin_change()?;
        let granted = real_path(&existing);
        let missing: Vec<_> = granted.ancestors().take_while(|dir| !dir.exists()).collect();
        missing
            .into_iter()
            .rev()
            .try_for_each(|dir| files.make_dir(dir, mode))
            .map(|()| Answer::Done)
    }

    /// Opening a FIFO would block the broker, so those stay in the private directories.
    pub(super) fn make_node(&self, path: PathArgument) -> Answered {
        self.change_name(path, |path| Err(Refusal::write(path)(FileReason::Special)))
    }

    pub(super) fn symlink(&self, target: u64, path: PathArgument) -> Answered {
        self.change_name(path, |path| {
            self.sandbox.files.symlink(&self.task.read_path(target)?, path)
        })
    }

    pub(super) fn remove(&self, path: PathArgument, flags: AtFlags) -> Answered {
        self.change_name(path, |path| {
            self.sandbox.files.remove(path, flags).map(|()| self.uncover(path))
        })
    }

    pub(super) fn link(&self, from: PathArgument, to: PathArgument, last: Last) -> Answered {
        let (Some(from), Some(to)) = (self.name_at(from, last)?, self.name_at(to, Last::Keep)?)
        else {
            return Err(Errno::NOENT.into());
        };
        match &self.sandbox.private_view {
            Some(view) => self.link_in_copy(view, &from, &to),
            None if self.are_private([&from, &to])? => return Ok(Answer::Continue),
            None => self.sandbox.files.link(&from, &to),
        }
        .map(|()| Answer::Done)
    }

    pub(super) fn rename(
        &self,
        from: PathArgument,
        to: PathArgument,
        flags: RenameFlags,
    ) -> Answered {
        let (Some(from), Some(to)) =
            (self.name_at(from, Last::Keep)?, self.name_at(to, Last::Keep)?)
        else {
            return Err(Errno::BUSY.into());
        };
        match &self.sandbox.private_view {
            Some(view) => self.rename_in_copy(view, &from, &to, flags)?,
            None if self.are_private([&from, &to])? => return Ok(Answer::Continue),
            None => self.sandbox.files.rename(&from, &to, flags)?,
        }
        self.uncover(&from);
        self.uncover(&to);
        Ok(Answer::Done)
    }

    /// `on_real_disk` is for the brokered view, outside its private directories.
    fn change_name(
        &self,
        argument: PathArgument,
        on_real_disk: impl FnOnce(&Path) -> Result<(), Refusal>,
    ) -> Answered {
        let Some(path) = self.name_at(argument, Last::Keep)? else { return Ok(Answer::Continue) };
        match &self.sandbox.private_view {
            // Where there is no folder, the kernel's error is the true one.
            Some(_) if path.parent().is_some_and(|dir| !dir.exists()) => Ok(Answer::Continue),
            Some(view) => self.check_writable(view, &path).map(|()| Answer::Continue),
            None if self.are_private([&path])? => Ok(Answer::Continue),
            None => on_real_disk(&path).map(|()| Answer::Done),
        }
    }

    /// `None` for `.` and `..`, for which the kernel has errors of its own.
    fn name_at(&self, argument: PathArgument, last: Last) -> Result<Option<PathBuf>, Refusal> {
        let spelled = self.task.read_path(argument.address)?;
        let name = spelled
            .as_os_str()
            .as_bytes()
            .rsplit(|&byte| byte == b'/')
            .find(|name| !name.is_empty());
        let target = self
            .resolve(argument.dir, &spelled, last)?
            .filter(|_| !matches!(name, None | Some(b"." | b"..")));
        self.begin_change()?;
        match target {
            Some(target)
                if target.must_be_dir
                    && target.path.symlink_metadata().is_ok_and(|found| !found.is_dir()) =>
            {
                Err(Errno::NOTDIR.into())
            }
            Some(target) if self.sandbox.files.access.private.contains(&target.path) => {
                Err(Errno::BUSY.into())
            }
            target => Ok(target.map(|target| target.path)),
        }
    }

    /// Whether the brokered view can leave a change of these paths to the kernel.
    pub(super) fn are_private<const N: usize>(
        &self,
        paths: [&PathBuf; N],
    ) -> Result<bool, Refusal> {
        let access = &self.sandbox.files.access;
        let in_home = paths.iter().filter_map(|path| path.strip_prefix(&self.sandbox.home).ok());
        // The skill would take it for done, and no agent would ever see it.
        match in_home.into_iter().find(|relative| is_agents_folder(relative)) {
            Some(relative) => {
                Err(Refusal::write(&access.rules.home.join(relative))(FileReason::Protected))
            }
            None => Ok(paths.iter().all(|path| access.is_private(path))),
        }
    }
}
