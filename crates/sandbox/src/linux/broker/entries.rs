//! Calls that make, move and remove names. Within the private directories the kernel does them.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::fs::{AtFlags, Mode, RenameFlags};
use rustix::io::Errno;

use super::super::listener::Answer;
use super::super::syscall::PathArgument;
use super::super::tree::lock;
use super::request::{Answered, Request};
use skillcage_base::Last;
use skillcage_files::{Files, Journal, Refusal};
use skillcage_grants::{Denial, FileReason};

impl Request<'_> {
    pub(super) fn make_dir(&self, path: PathArgument, mode: Mode) -> Answered {
        if self
            .target(path, Last::Keep)?
            .is_some_and(|target| target.path.symlink_metadata().is_ok())
        {
            return Err(Errno::EXIST.into());
        }
        self.on_entries([(path, Last::Keep)], |files, [path], journal| {
            files.make_dir(path, self.task.masked(mode), journal)
        })
    }

    /// Opening a FIFO would block the broker, so those stay in the private directories.
    pub(super) fn make_node(&self, path: PathArgument) -> Answered {
        self.on_entries([(path, Last::Keep)], |_, [path], _| {
            Err(Refusal::Denied(Denial::Write {
                path: path.display().to_string(),
                reason: FileReason::Special,
            }))
        })
    }

    pub(super) fn symlink(&self, target: u64, path: PathArgument) -> Answered {
        self.on_entries([(path, Last::Keep)], |files, [path], journal| {
            files.symlink(&self.task.read_path(target)?, path, journal)
        })
    }

    pub(super) fn link(&self, from: PathArgument, to: PathArgument, last: Last) -> Answered {
        self.on_entries([(from, last), (to, Last::Keep)], |files, [from, to], journal| {
            files.link(from, to, journal)
        })
    }

    pub(super) fn remove(&self, path: PathArgument, flags: AtFlags) -> Answered {
        self.on_entries([(path, Last::Keep)], |files, [path], journal| {
            files.remove(path, flags, journal).map(|()| self.uncover(path))
        })
    }

    pub(super) fn rename(
        &self,
        from: PathArgument,
        to: PathArgument,
        flags: RenameFlags,
    ) -> Answered {
        self.on_entries([(from, Last::Keep), (to, Last::Keep)], |files, [from, to], journal| {
            files.rename(from, to, flags, journal)?;
            self.uncover(from);
            self.uncover(to);
            Ok(())
        })
    }

    fn on_entries<const N: usize>(
        &self,
        arguments: [(PathArgument, Last); N],
        operation: impl FnOnce(&Files, &[PathBuf; N], &mut Journal) -> Result<(), Refusal>,
    ) -> Answered {
        let files = &self.sandbox.files;
        let mut paths = std::array::from_fn(|_| PathBuf::new());
        for (path, (argument, last)) in paths.iter_mut().zip(arguments) {
            let spelled = self.task.read_path(argument.address)?;
            // The kernel has an error of its own for `.` and `..`, and never acts on them.
            let name = spelled
                .as_os_str()
                .as_bytes()
                .rsplit(|&byte| byte == b'/')
                .find(|name| !name.is_empty());
            let Some(target) = self
                .resolve(argument.dir, &spelled, last)?
                .filter(|_| !matches!(name, None | Some(b"." | b"..")))
            else {
                return Ok(Answer::Continue);
            };
            if target.must_be_dir
                && target.path.symlink_metadata().is_ok_and(|metadata| !metadata.is_dir())
            {
                return Err(Errno::NOTDIR.into());
            }
            *path = target.path;
        }
        if paths.iter().any(|path| files.access.private.contains(path)) {
            return Err(Errno::BUSY.into());
        }
        if paths.iter().all(|path| files.access.is_private(path)) {
            return Ok(Answer::Continue);
        }
        operation(files, &paths, &mut lock(&self.broker.state.journal)).map(|()| Answer::Done)
    }
}
