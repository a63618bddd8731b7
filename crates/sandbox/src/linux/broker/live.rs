//! Hands a live job's writes to the caller, and the caller's files to the job.

use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, AtFlags, Mode, OFlags, unlinkat};
use rustix::io::Errno;
use skillcage_files::{Attribute, Entry, FileRefusal, Operation, Performed, copy_content};

use super::super::home_paths;
use super::super::listener::SyscallResult;
use super::super::syscall::DRAFT_DESCRIPTORS;
use super::super::tree::lock;
use super::descriptors::hand_over;
use super::request::link_text;
use super::request::{Answered, BrokeredCall};

impl BrokeredCall<'_> {
    /// `paths` are those of the view that it changes, each with its real one.
    pub(super) fn perform(
        &self,
        operation: &Operation,
        paths: &[(&Path, &Path)],
    ) -> Result<Performed, FileRefusal> {
        let is_watched = self.sandbox.secret_watch.is_some();
        for (_, real) in paths.iter().filter(|_| is_watched) {
            let rules = &self.sandbox.access.rules;
            if rules.may_be_closed_by_name(real) || rules.may_be_closed_by_name(&real.join("any")) {
                lock(&self.sandbox.writes).suspect_names.insert(real.to_path_buf());
            }
        }
        let performed = self.broker.caller.perform(operation)?;
        for (path, real) in paths {
            // A draft that is still being written must not be judged yet.
            if is_watched && performed.is_draft && performed.file.is_some() {
                lock(&self.sandbox.writes).open_drafts.insert(real.to_path_buf());
            } else {
                self.update_view(real, performed.is_draft);
            }
            let is_in_home = self.in_real_home(path).is_some();
            if performed.is_draft || is_in_home {
                lock(&self.sandbox.writes).with_caller.insert(real.to_path_buf());
            }
            if self.sandbox.private_view.is_none() && home_paths::names_home(real) {
                lock(&self.sandbox.writes).naming_home.insert(real.to_path_buf());
            }
            if is_in_home {
                self.update_link(path);
            }
        }
        Ok(performed)
    }

    /// The real path, if the view does not have its content.
    pub(super) fn with_caller(&self, path: &Path) -> Option<PathBuf> {
        let with_caller = &lock(&self.sandbox.writes).with_caller;
        let real = (!with_caller.is_empty())
            .then(|| self.in_real_home(path).unwrap_or_else(|| self.real_path(path)))?;
        real.ancestors().any(|above| with_caller.contains(above)).then_some(real)
    }

    pub(super) fn open_real(
        &self,
        path: &Path,
        real: &Path,
        flags: OFlags,
        mode: Mode,
    ) -> Answered {
        let mode = if flags.contains(OFlags::CREATE) { self.masked(mode) } else { Mode::empty() };
        let writes = flags.intersects(OFlags::RWMODE | OFlags::CREATE | OFlags::TRUNC);
        let changed = [(path, real)];
        let performed = self.perform(
            &Operation::open(real, flags, mode.bits()),
            if writes { &changed } else { &[] },
        )?;
        let Some(file) = performed.file else {
            return Ok(hand_over(
                skillcage_files::open_to_read(path, flags | OFlags::DIRECTORY)?,
                flags,
            ));
        };
        if performed.is_draft {
            let link = link_text(file.as_fd())?;
            lock(&self.sandbox.writes).drafts.insert(link, real.to_owned());
            let mut numbers = DRAFT_DESCRIPTORS.iter().map(|number| number.cast_signed());
            let free = numbers.find(|number| writes && self.task.descriptor_path(*number).is_err());
            if free.is_some_and(|number| {
                self.broker
                    .listener
                    .answer_with_number(self.call, number, file.as_fd(), flags)
                    .is_ok()
            }) {
                return Ok(SyscallResult::Later);
            }
        }
        Ok(hand_over(file, flags))
    }

    /// What the text of a link under `/proc` stands for.
    pub(super) fn behind_draft(&self, link: PathBuf) -> PathBuf {
        lock(&self.sandbox.writes).drafts.get(&link).cloned().unwrap_or(link)
    }

    /// git looks at a file as soon as it has closed it.
    pub(super) fn close(&self, descriptor: i32) -> Answered {
        let link = self.task.descriptor_path(descriptor).unwrap_or_default();
        let path = lock(&self.sandbox.writes).drafts.get(&link).cloned();
        if let Some(path) = path {
            let _ =
                self.broker.caller.perform(&Operation::CloseDraft { path: path.as_path().into() });
            self.update_view(&path, true);
        }
        Ok(SyscallResult::Continue)
    }

    /// The mounts are read-only, but programs that ask first must not give up what the caller would carry out.
    pub(super) fn is_writable_but_for_mount(&self, path: &Path, access: Access) -> bool {
        let (rules, real) = (&self.sandbox.access.rules, self.real_path(path));
        let is_changeable = rules.in_project(&real)
            || rules.is_write_granted(&real)
            || rules.git_path(&real).is_some()
            || rules.in_temp_dir(&real).is_some();
        is_changeable && rustix::fs::access(path, access) == Err(Errno::ROFS)
    }

    /// Outside, `TMPDIR` and the project are mostly on one disk, and programs rely on that.
    pub(super) fn move_to_real(
        &self,
        source: &Entry<'_>,
        to: &Path,
        real: &Path,
    ) -> Result<(), FileRefusal> {
        let mut old = source.open_existing(OFlags::RDONLY)?;
        self.check_not_moved(source.path, &old)?;
        let metadata = old.metadata()?;
        let temporary =
            real.with_file_name(format!(".tmp{}", skillcage_base::random_id().replace('-', "")));
        let create = Operation::open(
            &temporary,
            OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL,
            metadata.mode() & 0o777,
        );
        // A program that hears of another disk copies the file itself, under its true name.
        let mut new = self
            .perform(&create, &[])
            .ok()
            .and_then(|performed| performed.file)
            .ok_or(Errno::XDEV)?;
        let path = temporary.as_path().into();
        let moved = copy_content(&mut old, &mut new).map_err(FileRefusal::from).and_then(|()| {
            drop(new);
            let attribute = Attribute::Times([(metadata.mtime(), metadata.mtime_nsec()); 2]);
            self.perform(&Operation::SetAttribute { path, attribute }, &[])?;
            self.perform(
                &Operation::Rename { from: temporary.as_path().into(), to: real.into(), flags: 0 },
                &[(to, real)],
            )
        });
        if moved.is_err() {
            let _ = self.perform(&Operation::RemoveFile { path: temporary.as_path().into() }, &[]);
        }
        moved.and_then(|_| Ok(unlinkat(&source.dir, source.name, AtFlags::empty())?))
    }
}
