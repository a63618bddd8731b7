//! `open`, `truncate` and `execve`.

use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::super::landlock::ABI_WITH_TRUNCATE;
use super::super::listener::Answer;
use super::super::syscall::PathArgument;
use super::super::tree::lock;
use super::paths::Target;
use super::request::{Answered, Request};
use skillcage_base::Last;
use skillcage_files::Refusal;
use skillcage_grants::system::{DEVICES, is_system};
use skillcage_grants::{Denial, FileReason, FileUse};

const MAX_READS: usize = 2000;

impl Request<'_> {
    pub(super) fn open(&self, argument: PathArgument, flags: OFlags, mode: Mode) -> Answered {
        if flags.contains(OFlags::PATH) {
            return Ok(Answer::Continue);
        }
        // Landlock asks for no right when the access mode is 3, nor before ABI 3 for truncating
        // a file that is opened to read.
        let can_write = flags.intersects(OFlags::WRONLY | OFlags::RDWR);
        let truncates_unseen = flags.contains(OFlags::TRUNC)
            && !can_write
            && self.sandbox.landlock_abi < ABI_WITH_TRUNCATE;
        if flags.contains(OFlags::WRONLY | OFlags::RDWR) || truncates_unseen {
            return Err(Errno::ACCESS.into());
        }
        let keeps_link =
            flags.contains(OFlags::NOFOLLOW) || flags.contains(OFlags::CREATE | OFlags::EXCL);
        let Some(target) =
            self.target(argument, if keeps_link { Last::Keep } else { Last::Follow })?
        else {
            return Ok(Answer::Continue);
        };
        let files = &self.sandbox.files;
        let only_reads = !can_write && !flags.intersects(OFlags::CREATE | OFlags::TRUNC);
        let is_watched =
            self.sandbox.spec.records_reads || self.sandbox.is_root_in_anothers_project;
        // Nearly every open ends here.
        if only_reads
            && !is_watched
            && files.access.is_plainly_readable(&target.path)
            && self.is_covered(&target.path)
        {
            return Ok(Answer::Continue);
        }
        if target.is_missing && !flags.contains(OFlags::CREATE) {
            self.note_if_only_in_real_home(&target.path);
            return Ok(Answer::Continue);
        }
        if files.access.is_private(&target.path)
            || DEVICES.iter().any(|device| target.path == Path::new(device))
        {
            return Ok(Answer::Continue);
        }
        if self.sandbox.is_root_in_anothers_project {
            self.note_if_mode_forbids(
                &target.path,
                if only_reads { FileUse::Read } else { FileUse::Write },
            );
        }
        let flags = if target.must_be_dir { flags | OFlags::DIRECTORY } else { flags };
        let file = if only_reads {
            match self.check_read(&target.path).inspect(|()| self.record_read(&target.path)) {
                Ok(()) if self.is_covered(&target.path) => return Ok(Answer::Continue),
                Ok(())
                    if flags.contains(OFlags::DIRECTORY)
                        && files.access.rules.in_project(&target.path) =>
                {
                    return Ok(Answer::Continue);
                }
                Ok(()) => files.open_to_read(&target.path, flags)?,
                Err(refusal) => {
                    return Err(if target.path.symlink_metadata().is_ok() {
                        refusal
                    } else {
                        Errno::NOENT.into()
                    });
                }
            }
        } else if flags.contains(OFlags::TMPFILE) {
            // Callers fall back on a named file, which can be checked.
            return Err(Errno::OPNOTSUPP.into());
        } else {
            let mode =
                if flags.contains(OFlags::CREATE) { self.task.masked(mode) } else { Mode::empty() };
            files.open(&target.path, flags, mode, &mut lock(&self.broker.state.journal))?
        };
        Ok(Answer::Descriptor { file: file.into(), open_flags: flags })
    }

    fn record_read(&self, path: &Path) {
        if self.sandbox.spec.records_reads && !is_system(path) && path.exists() {
            let reads = &mut lock(&self.broker.state.tree).reads;
            reads.extend((reads.len() < MAX_READS).then(|| path.display().to_string()));
        }
    }

    fn check_read(&self, path: &Path) -> Result<(), Refusal> {
        self.check_process_file(path)
            .unwrap_or_else(|| self.sandbox.files.may_read(path).map_err(Refusal::read(path)))
    }

    /// Root is used to reading and writing other users' files, as in a container's bind mount.
    fn note_if_mode_forbids(&self, path: &Path, file_use: FileUse) {
        let only_reads = file_use == FileUse::Read;
        let wanted =
            if only_reads { rustix::fs::Access::READ_OK } else { rustix::fs::Access::WRITE_OK };
        let decisive = if path.exists() { path } else { path.parent().unwrap_or(path) };
        if self.sandbox.files.access.rules.in_project(path)
            && rustix::fs::access(decisive, wanted) == Err(Errno::ACCESS)
        {
            let (path, reason) = (path.display().to_string(), FileReason::Mode);
            self.note(if only_reads {
                Denial::Read { path, reason }
            } else {
                Denial::Write { path, reason }
            });
        }
    }

    /// `stat` and `access`, which are always allowed.
    pub(super) fn inspect(&self, argument: PathArgument) -> Answered {
        if let Ok(path) = self.task.read_path(argument.address)
            && path.starts_with(&self.sandbox.scratch.home)
            && !path.exists()
        {
            self.note_if_only_in_real_home(&path);
        }
        Ok(Answer::Continue)
    }

    /// The private `HOME` says "no such file" where the truth is "not granted".
    fn note_if_only_in_real_home(&self, path: &Path) {
        let Ok(relative) = path.strip_prefix(&self.sandbox.scratch.home) else { return };
        let real = self.sandbox.files.access.rules.home.join(relative);
        if real.exists()
            && let Err(reason) = self.sandbox.files.may_read(&real)
        {
            self.note(Denial::Read { path: real.display().to_string(), reason });
        }
    }

    /// Never left to the kernel, since Landlock ignores it before ABI 3.
    pub(super) fn truncate(&self, argument: PathArgument, length: u64) -> Answered {
        let Target { path, .. } = self.target(argument, Last::Follow)?.ok_or(Errno::NOENT)?;
        if length > self.sandbox.spec.limits.written_bytes {
            return Err(Errno::FBIG.into());
        }
        self.sandbox
            .files
            .open(&path, OFlags::WRONLY, Mode::empty(), &mut lock(&self.broker.state.journal))?
            .set_len(length)?;
        Ok(Answer::Done)
    }

    /// Landlock decides. This only explains a refusal.
    pub(super) fn execute(&self, argument: PathArgument) -> Answered {
        let Ok(Some(Target { path, is_missing, .. })) = self.target(argument, Last::Follow) else {
            return Ok(Answer::Continue);
        };
        if is_missing {
            self.note_if_only_in_real_home(&path);
        } else if path.is_file() && rustix::fs::access(&path, rustix::fs::Access::EXEC_OK).is_ok() {
            let reason = match self.sandbox.files.may_read(&path) {
                Ok(()) if self.is_covered(&path) => return Ok(Answer::Continue),
                Ok(())
                    if is_system(&path) && !self.sandbox.files.access.rules.in_project(&path) =>
                {
                    FileReason::NotGranted
                }
                Ok(()) => FileReason::NewProgram,
                Err(reason) => reason,
            };
            return Err(Refusal::Denied(Denial::Execute {
                path: path.display().to_string(),
                reason,
            }));
        }
        Ok(Answer::Continue)
    }
}
