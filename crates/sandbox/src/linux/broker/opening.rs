//! Answers a job's `open`, `truncate` and `execve`.

use std::path::Path;

use rustix::fs::{Access, Mode, OFlags};
use rustix::io::Errno;

use super::super::context::Sandbox;
use super::super::helpers::HelperCall;
use super::super::home_paths;
use super::super::landlock::ABI_WITH_TRUNCATE;
use super::super::listener::SyscallResult;
use super::super::names::HOSTS_FILE;
use super::super::sys;
use super::super::syscall::PathArgument;
use super::super::tree::lock;
use super::descriptors::hand_over;
use super::paths::{Located, Target};
use super::places::Place;
use super::request::{Answered, BrokeredCall};
use crate::job::Wish;
use skillcage_base::Last;
use skillcage_files::{FileRefusal, Operation, in_memory, open_filtered, open_to_read};
use skillcage_grants::system::{DEVICES, is_system};
use skillcage_grants::{Denial, FileReason};

const MAX_READS: usize = 2000;

impl BrokeredCall<'_> {
    pub(super) fn open(&self, argument: PathArgument, flags: OFlags, mode: Mode) -> Answered {
        if flags.contains(OFlags::PATH) {
            self.bring_spelled_from_cache(argument.dir, &self.task.read_path(argument.address)?);
            return Ok(SyscallResult::Continue);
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
        let only_reads = !can_write && !flags.intersects(OFlags::CREATE | OFlags::TRUNC);
        let spelled = self.task.read_path(argument.address)?;
        // Nearly every open ends here.
        if only_reads && let Some(answered) = self.open_plain(argument.dir, &spelled, flags) {
            return answered;
        }
        let last = if keeps_link { Last::Keep } else { Last::Follow };
        let mut located = self.locate(argument.dir, &spelled, last)?;
        if matches!(&located, Located::Named(target) if target.is_missing && self.update_link(&target.path))
        {
            located = self.locate(argument.dir, &spelled, last)?;
        }
        let target = match located {
            Located::Named(target) => target,
            _ if flags.contains(OFlags::WRONLY) => return Ok(SyscallResult::Continue),
            Located::Unnamed(link) => return self.reopen(&link, flags),
            Located::Nothing => return Err(Errno::NOENT.into()),
        };
        let path = &target.path;
        self.bring_from_cache(path, only_reads);
        let may_create = || {
            flags.contains(OFlags::CREATE)
                && (path.parent().is_some_and(Path::exists)
                    || matches!(self.place_of(path), Place::Real(_)))
        };
        if let Some(real) = self.with_caller(path).filter(|_| !path.is_dir()) {
            self.begin_change()?;
            return self.open_real(path, &real, flags, mode);
        } else if target.is_missing && !may_create() {
            self.note_missed(path);
            return Err(Errno::NOENT.into());
        } else if let Some(answered) = self.open_terminal(path, flags) {
            return answered;
        } else if DEVICES.iter().any(|device| path == Path::new(device)) {
            return if flags.contains(OFlags::WRONLY) {
                Ok(SyscallResult::Continue)
            } else {
                self.open_for_job(path, flags, mode)
            };
        }
        if self.sandbox.is_root_in_anothers_project {
            self.note_if_mode_forbids(path, flags);
        }
        let flags = if target.must_be_dir { flags | OFlags::DIRECTORY } else { flags };
        if only_reads {
            if *path == self.sandbox.home {
                self.note_unlisted_home();
            }
            self.open_to_read(path, flags)
        } else {
            self.open_to_write(path, flags, mode)
        }
    }

    /// `None` unless it is an ordinary file of the project, reached by no link.
    fn open_plain(&self, dir: i32, spelled: &Path, flags: OFlags) -> Option<Answered> {
        let Sandbox { spec, access, is_root_in_anothers_project, .. } = self.sandbox;
        let path = self
            .plain_path(dir, spelled)
            .filter(|_| !spec.records_reads && !is_root_in_anothers_project)?;
        if !access.is_plainly_readable(&path)
            || self.with_caller(&path).is_some()
            || self.is_emptied(&path)
            || home_paths::is_translated(self.sandbox, &path)
            || !self.sandbox.is_covered(&path)
        {
            return None;
        }
        match self.open_covered(&path, flags) {
            Err(FileRefusal::Os(Errno::LOOP | Errno::NOENT)) => None,
            answered => Some(answered),
        }
    }

    fn open_covered(&self, path: &Path, flags: OFlags) -> Answered {
        // The flags are a register, and with this one no file's content can be had.
        if flags.contains(OFlags::DIRECTORY) && path.is_dir() {
            Ok(SyscallResult::Continue)
        } else {
            self.open_for_job(path, flags, Mode::empty())
        }
    }

    pub(super) fn is_emptied(&self, path: &Path) -> bool {
        self.sandbox.private_view.as_ref().is_some_and(|view| view.emptied.contains(path))
    }

    fn open_to_read(&self, path: &Path, flags: OFlags) -> Answered {
        let is_listing =
            flags.contains(OFlags::DIRECTORY) && self.sandbox.access.rules.in_project(path);
        let decided = self.check_read(path).inspect(|()| self.record_read(path));
        if let Err(FileRefusal::Denied(Denial::Read { reason, .. })) = &decided
            && self.may_be_own(path, reason)
            && let Ok(answer) = self.open_real(path, &self.real_path(path), flags, Mode::empty())
        {
            return Ok(answer);
        }
        if decided.is_ok()
            && let Some((file, passed_over)) = self.sandbox.access.passing_over_secrets(path)
        {
            for secret in passed_over {
                self.note(Denial::Read {
                    path: secret.display().to_string(),
                    reason: FileReason::Secret,
                });
            }
            return Ok(hand_over(file, flags));
        }
        let file = match decided {
            Ok(()) if self.sandbox.access.is_filtered(path) => open_filtered(path)?,
            Ok(()) if home_paths::is_translated(self.sandbox, path) => {
                home_paths::open_translated(self.sandbox, path)?
            }
            Ok(()) if path == Path::new(HOSTS_FILE) && self.sandbox.spec.hosts.needs_proxy() => {
                in_memory(
                    lock(&self.sandbox.names).hosts_file(&self.sandbox.spec.hosts).as_bytes(),
                )?
            }
            // Java reads no variable for it, and prints those that it is given.
            Ok(())
                if path.ends_with("cacerts")
                    && !self.sandbox.java_trust.is_empty()
                    && path.is_file()
                    && !self.sandbox.access.rules.in_project(path) =>
            {
                in_memory(&self.sandbox.java_trust)?
            }
            Ok(()) if is_listing || self.sandbox.is_covered(path) => {
                return self.open_covered(path, flags);
            }
            Ok(()) => {
                let file = open_to_read(path, flags)?;
                self.check_not_moved(path, &file).map(|()| file)?
            }
            Err(_) if path.symlink_metadata().is_err() => return Err(Errno::NOENT.into()),
            // Tools that look for a `.env` go on if it is empty, and stop if it is closed.
            Err(FileRefusal::Denied(denial @ Denial::Read { reason: FileReason::Secret, .. })) => {
                return self.ask_caller(Wish::Secret(path.into()), move |request, granted| {
                    let Some(file) = granted else {
                        request.note(denial);
                        return Ok(hand_over(in_memory(b"")?, flags));
                    };
                    Ok(hand_over(file.into(), flags))
                });
            }
            Err(refusal) => return Err(refusal),
        };
        Ok(hand_over(file, flags))
    }

    /// Whether a refused file may be one that the skill has made. Only the caller of a live job knows which files the skill has made.
    fn may_be_own(&self, path: &Path, reason: &FileReason) -> bool {
        let real = self.real_path(path);
        let is_in_temp_or_made = || {
            let rules = &self.sandbox.access.rules;
            rules.in_temp_dir(&real).is_some()
                || self.sandbox.made.iter().any(|made| real.starts_with(made))
                || rules.allow_write.iter().any(|grant| grant.base().parent() == real.parent())
        };
        self.sandbox.is_live
            && (*reason == FileReason::Secret
                || (*reason == FileReason::NotGranted && is_in_temp_or_made()))
    }

    fn open_to_write(&self, path: &Path, flags: OFlags, mode: Mode) -> Answered {
        self.begin_change()?;
        match (self.place_of(path), &self.sandbox.private_view) {
            _ if path.starts_with("/proc") => Err(FileRefusal::write(path)(FileReason::Reserved)),
            (Place::Own, None) if flags.contains(OFlags::WRONLY) => Ok(SyscallResult::Continue),
            // Callers fall back on a named file, which can be checked.
            _ if flags.contains(OFlags::TMPFILE) => Err(Errno::OPNOTSUPP.into()),
            (Place::Real(real), _) => self.open_real(path, &real, flags, mode),
            (place, Some(view)) => {
                let in_view = self.prepared_path_in_view(place, path);
                let answer = self.open_in_copy(view, &in_view, flags, mode, in_view != path)?;
                self.update_link(path);
                Ok(answer)
            }
            (_, None) => self.open_for_job(path, flags, mode),
        }
    }

    fn record_read(&self, path: &Path) {
        if self.sandbox.spec.records_reads && !is_system(path) && path.exists() {
            let reads = &mut lock(&self.broker.state.tree).reads;
            if reads.len() < MAX_READS {
                reads.insert(path.display().to_string());
            }
        }
    }

    pub(super) fn check_read(&self, path: &Path) -> Result<(), FileRefusal> {
        let (access, real) = (&self.sandbox.access, self.real_path(path));
        let is_previews_own = |reason: &FileReason| match reason {
            _ if self.sandbox.is_live => false,
            FileReason::Secret => lock(&self.sandbox.writes).own_secrets.contains(path),
            FileReason::NotGranted => self.sandbox.made.iter().any(|made| path.starts_with(made)),
            _ => false,
        };
        let may_read = || match &self.sandbox.private_view {
            Some(view) if view.is_own(path) => Ok(()),
            _ => access
                .may_read(&real)
                .or_else(|reason| if is_previews_own(&reason) { Ok(()) } else { Err(reason) }),
        };
        self.check_process_file(path)
            .unwrap_or_else(|| may_read().map_err(FileRefusal::read(&real)))
    }

    /// Root is used to reading and writing other users' files, as in a container's bind mount.
    fn note_if_mode_forbids(&self, path: &Path, flags: OFlags) {
        let only_reads = !flags.intersects(OFlags::RWMODE | OFlags::CREATE | OFlags::TRUNC);
        let wanted = if only_reads { Access::READ_OK } else { Access::WRITE_OK };
        let decisive = if path.exists() { path } else { path.parent().unwrap_or(path) };
        if self.sandbox.access.rules.in_project(path)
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
    pub(super) fn inspect(&self, argument: PathArgument, access: Access) -> Answered {
        let Ok(path) = self.task.read_path(argument.address) else {
            return Ok(SyscallResult::Continue);
        };
        self.bring_spelled_from_cache(argument.dir, &path);
        if path.starts_with(&self.sandbox.home) && !path.exists() && !self.update_link(&path) {
            self.note_missed(&path);
        }
        let is_asked_in_vain = access.contains(Access::WRITE_OK)
            && self.sandbox.is_live
            && self.sandbox.private_view.is_some()
            && self
                .resolve(argument.dir, &path, Last::Follow)
                .ok()
                .flatten()
                .is_some_and(|target| self.is_writable_but_for_mount(&target.path, access));
        Ok(if is_asked_in_vain { SyscallResult::Done } else { SyscallResult::Continue })
    }

    /// The skill's own home would pass for the user's.
    fn note_unlisted_home(&self) {
        let rules = &self.sandbox.spec.files;
        if !rules.readable_trees().any(|tree| rules.home.starts_with(tree)) {
            self.note(Denial::Read {
                path: rules.home.display().to_string(),
                reason: FileReason::NotGranted,
            });
        }
    }

    /// A view says "no such file" where the truth may be "not granted". Only the caller can tell.
    pub(super) fn note_missed(&self, path: &Path) {
        let (home, real_home) = (&self.sandbox.home, &self.sandbox.spec.files.home);
        let real = match (&self.sandbox.private_view, path.strip_prefix(home)) {
            (Some(view), _) if view.shown_at(path).is_none() && !path.starts_with("/proc") => {
                path.to_owned()
            }
            (Some(view), _) if path.ancestors().any(|above| view.closed.contains(above)) => {
                path.to_owned()
            }
            (None, Ok(relative)) => real_home.join(relative),
            _ => return,
        };
        let denial = Denial::Read {
            path: self.real_path(&real).display().to_string(),
            reason: FileReason::NotGranted,
        };
        lock(&self.broker.state.missed).add(denial, self.task.0, || self.task.argv_text());
    }

    /// Never left to the kernel, since Landlock ignores it before ABI 3.
    pub(super) fn truncate(&self, argument: PathArgument, length: u64) -> Answered {
        let Target { path, .. } = self.target(argument, Last::Follow)?.ok_or(Errno::NOENT)?;
        if length > self.sandbox.spec.limits.written_bytes {
            return Err(Errno::FBIG.into());
        }
        self.begin_change()?;
        match (self.place_of(&path), &self.sandbox.private_view) {
            (Place::Real(real), _) => self
                .perform(&Operation::open(&real, OFlags::WRONLY, 0), &[(&path, &real)])?
                .file
                .ok_or(Errno::ISDIR)?,
            (_, view) => {
                view.iter().try_for_each(|view| self.check_writable(view, &path))?;
                skillcage_files::Entry::at(&path)?.open_existing(OFlags::WRONLY)?
            }
        }
        .set_len(length)?;
        Ok(SyscallResult::Done)
    }

    /// Answers `execve`. Landlock decides, so this only explains a refusal, and hands a WASM helper to the tracer.
    pub(super) fn execute(&self, argument: PathArgument, argv: u64, env: u64) -> Answered {
        let Ok(Some(Target { path, is_missing, .. })) = self.target(argument, Last::Follow) else {
            return Ok(SyscallResult::Continue);
        };
        self.update_drafts();
        self.broker.caller.wait_until_files_are_closed();
        if is_missing {
            self.note_missed(&path);
        } else if self.sandbox.spec.helpers.contains(&path) {
            lock(&self.broker.state.tree)
                .helper_calls
                .insert(self.task.0, Some(HelperCall { module: path, argv, env }));
            sys::stop_thread(self.task.process(), self.task.0)?;
            return Err(Errno::NOEXEC.into());
        } else if path.is_file() && rustix::fs::access(&path, Access::EXEC_OK).is_ok() {
            let readable = self.check_read(&path).map_err(|refusal| match refusal {
                FileRefusal::Denied(Denial::Read { reason, .. }) => reason,
                _ => FileReason::NotGranted,
            });
            let reason = match readable {
                Ok(()) if self.sandbox.is_covered(&path) => return Ok(SyscallResult::Continue),
                Ok(()) if is_system(&path) && !self.sandbox.access.rules.in_project(&path) => {
                    FileReason::NotGranted
                }
                Ok(()) => FileReason::NewProgram,
                Err(reason) => reason,
            };
            return Err(FileRefusal::Denied(Denial::Execute {
                path: path.display().to_string(),
                reason,
            }));
        }
        Ok(SyscallResult::Continue)
    }
}
