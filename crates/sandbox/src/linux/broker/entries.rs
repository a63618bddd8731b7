//! Calls that make, move and remove names.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, RenameFlags, mkdirat, symlinkat, unlinkat};
use rustix::io::Errno;
use skillcage_base::Last;
use skillcage_files::{Entry, FileRefusal, Operation};
use skillcage_grants::FileReason;

use super::super::home_paths;
use super::super::listener::SyscallResult;
use super::super::syscall::PathArgument;
use super::places::Place;
use super::request::{Answered, BrokeredCall};

impl BrokeredCall<'_> {
    pub(super) fn make_dir(&self, argument: PathArgument, mode: Mode) -> Answered {
        let Some(path) = self.name_at(argument, Last::Keep)? else {
            return Ok(SyscallResult::Continue);
        };
        self.update_link(&path);
        if path.symlink_metadata().is_ok() {
            return Err(Errno::EXIST.into());
        }
        let mode = || self.masked(mode);
        let made = self.change_name(
            &path,
            |real| Ok(Operation::MakeDir { path: real.into(), mode: mode().bits() }),
            |entry| mkdirat(&entry.dir, entry.name, mode()),
        );
        // `mkdir -p` looks for the folder that it is told exists, and the home has none of the user's.
        if matches!(made, Err(FileRefusal::Os(Errno::EXIST)))
            && self.in_real_home(&path).is_some()
            && !self.update_link(&path)
        {
            let _ = Entry::at(&path).and_then(|entry| mkdirat(&entry.dir, entry.name, Mode::RWXU));
        }
        made
    }

    /// Opening a FIFO would block the caller, so the real files get none.
    pub(super) fn make_node(&self, argument: PathArgument) -> Answered {
        let Some(path) = self.name_at(argument, Last::Keep)? else {
            return Ok(SyscallResult::Continue);
        };
        self.change_name(
            &path,
            |real| Err(FileRefusal::write(real)(FileReason::Special)),
            |_| Err(Errno::PERM),
        )
    }

    pub(super) fn symlink(&self, target: u64, argument: PathArgument) -> Answered {
        let target = self.task.read_path(target)?;
        let Some(path) = self.name_at(argument, Last::Keep)? else {
            return Ok(SyscallResult::Continue);
        };
        self.change_name(
            &path,
            |real| {
                Ok(Operation::Symlink {
                    target: home_paths::real_link_target(self.sandbox, &target).as_path().into(),
                    path: real.into(),
                })
            },
            |entry| symlinkat(&target, &entry.dir, entry.name),
        )
    }

    pub(super) fn remove(&self, argument: PathArgument, flags: AtFlags) -> Answered {
        let Some(path) = self.name_at(argument, Last::Keep)? else {
            return Ok(SyscallResult::Continue);
        };
        let is_dir = flags.contains(AtFlags::REMOVEDIR);
        if self.in_real_home(&path).is_some()
            && path.symlink_metadata().is_err()
            && !self.update_link(&path)
            && self.with_caller(&path).is_none()
        {
            self.note_missed(&path);
            return Err(Errno::NOENT.into());
        }
        let removed = self.change_name(
            &path,
            |real| {
                Ok(if is_dir {
                    Operation::RemoveDir { path: real.into() }
                } else {
                    Operation::RemoveFile { path: real.into() }
                })
            },
            |entry| match entry.file_type() {
                // `rm -r` takes the link that stands for the folder for all that there is.
                Some(FileType::Directory) if !is_dir => {
                    std::fs::remove_dir_all(entry.path).map_err(|_| Errno::ISDIR)
                }
                _ => unlinkat(&entry.dir, entry.name, flags & AtFlags::REMOVEDIR),
            },
        )?;
        if matches!(removed, SyscallResult::Done) {
            self.uncover(&path);
        }
        Ok(removed)
    }

    pub(super) fn link(&self, from: PathArgument, to: PathArgument, last: Last) -> Answered {
        let (Some(from), Some(to)) = (self.name_at(from, last)?, self.name_at(to, Last::Keep)?)
        else {
            return Err(Errno::NOENT.into());
        };
        match (self.place_of(&from), self.place_of(&to), &self.sandbox.private_view) {
            (Place::Real(source), Place::Real(target), _) => {
                self.perform(
                    &Operation::Link { from: source.as_path().into(), to: target.as_path().into() },
                    &[(&to, &target)],
                )?;
            }
            (Place::Real(_), ..) | (_, Place::Real(_), _) => return Err(Errno::XDEV.into()),
            (.., None) => return Ok(SyscallResult::Continue),
            (source, target, Some(view)) => {
                self.link_in_copy(
                    view,
                    &self.path_in_view(source, &from),
                    &self.prepared_path_in_view(target, &to),
                )?;
                self.update_link(&to);
            }
        }
        Ok(SyscallResult::Done)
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
        match (self.place_of(&from), self.place_of(&to), &self.sandbox.private_view) {
            (Place::Real(source), Place::Real(target), _) => {
                let operation = Operation::Rename {
                    from: source.as_path().into(),
                    to: target.as_path().into(),
                    flags: flags.bits(),
                };
                self.perform(&operation, &[(&from, &source), (&to, &target)])?;
            }
            (Place::Own, Place::Real(target), _) => {
                let source = Entry::at(&from)?;
                let is_vacant =
                    || flags == RenameFlags::NOREPLACE && to.symlink_metadata().is_err();
                if source.file_type().ok_or(Errno::NOENT)? != FileType::RegularFile
                    || !(flags.is_empty() || is_vacant())
                {
                    return Err(Errno::XDEV.into());
                }
                self.check_read(&from).and_then(|()| self.move_to_real(&source, &to, &target))?;
            }
            (Place::Real(_), ..) => return Err(Errno::XDEV.into()),
            (.., None) => return Ok(SyscallResult::Continue),
            (source, target, Some(view)) => {
                self.rename_in_copy(
                    view,
                    &self.path_in_view(source, &from),
                    &self.prepared_path_in_view(target, &to),
                    flags,
                )?;
                [&from, &to].into_iter().for_each(|path| _ = self.update_link(path));
            }
        }
        self.uncover(&from);
        self.uncover(&to);
        Ok(SyscallResult::Done)
    }

    /// `redirected` is for a name in the home, whose content a preview keeps in another place.
    fn change_name(
        &self,
        path: &Path,
        on_real_files: impl FnOnce(&Path) -> Result<Operation, FileRefusal>,
        redirected: impl FnOnce(&Entry<'_>) -> Result<(), Errno>,
    ) -> Answered {
        match (self.place_of(path), &self.sandbox.private_view) {
            (Place::Real(real), _) => {
                self.perform(&on_real_files(&real)?, &[(path, &real)]).map(|_| SyscallResult::Done)
            }
            (Place::Copy(place), Some(view)) if place != path => {
                let place = self.prepared_path_in_view(Place::Copy(place), path);
                self.check_writable(view, &place)?;
                redirected(&Entry::at(&place)?)?;
                self.update_link(path);
                Ok(SyscallResult::Done)
            }
            // Where there is no folder, the kernel's error is the true one.
            (_, Some(view)) if path.parent().is_none_or(Path::exists) => {
                self.check_writable(view, path).map(|()| SyscallResult::Continue)
            }
            _ => Ok(SyscallResult::Continue),
        }
    }

    /// `None` for `.` and `..`, for which the kernel has errors of its own.
    fn name_at(&self, argument: PathArgument, last: Last) -> Result<Option<PathBuf>, FileRefusal> {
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
            Some(target)
                if self.sandbox.access.private.contains(&target.path)
                    || target.path == self.sandbox.home =>
            {
                Err(Errno::BUSY.into())
            }
            target => Ok(target.map(|target| target.path)),
        }
    }
}
