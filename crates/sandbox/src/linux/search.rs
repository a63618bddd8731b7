//! Runs a search of the project without a notification for each file that it opens.
//!
//! The broker's checks of a read are needless for such a line: it starts only known programs, names
//! nothing outside the project, and the view hides the secrets that the survey has found. Its output
//! is withheld until that is shown to have stayed true. Otherwise the line runs again as any other,
//! which is safe since it only reads.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::atomic::Ordering;

use rustix::fs::{FileType, MemfdFlags, fstat, inotify, memfd_create};
use rustix::io::Errno;
use skillcage_files::SurveyedProject;

use skillcage_grants::{Attempt, Denial, Ending, FileReason};

use super::context::Sandbox;
use super::syscall_table::CheckedReads;
use super::view::{Layout, Shown};
use crate::job::{Job, JobReport, Stdio};

/// With more output than this, the line runs again.
pub(super) const MAX_WITHHELD_BYTES: u64 = 32 << 20;
/// What the C library reads. Landlock grants them, since the broker will not be asked.
pub(super) const SYSTEM_FILES: &[&str] = &[
    "/etc/group",
    "/etc/ld.so.cache",
    "/etc/ld.so.preload",
    "/etc/locale.alias",
    "/etc/localtime",
    "/etc/nsswitch.conf",
    "/etc/passwd",
];

/// One such run.
pub(super) struct Search<'a> {
    sandbox: &'a Sandbox,
    project: &'a SurveyedProject,
    /// Stands in for the input, and holds one byte until that is read.
    input: Option<io::PipeReader>,
    stdout: File,
    /// Missing where the two streams are one.
    stderr: Option<File>,
    secret_reads: Option<SecretReads<'a>>,
}

impl<'a> Search<'a> {
    /// `None` unless the job and the project are fit for it.
    pub(super) fn prepare(sandbox: &'a Sandbox, job: &Job, stdio: &Stdio) -> Option<Self> {
        let project = sandbox.surveyed_project.as_ref()?;
        let access = &sandbox.access;
        let cwd = job.cwd.canonicalize().ok()?;
        let is_open = |path: &Path| sandbox.is_covered(path) && access.may_read(path).is_ok();
        let shows_real_files = |view: &Layout| view.shown_at(&cwd) == Some(Shown::ReadOnly);
        let is_fit = !job.search_programs.is_empty()
            && sandbox.private_view.iter().all(shows_real_files)
            && access.rules.in_project(&cwd)
            && !sandbox.is_root_in_anothers_project
            && project.is_self_contained(access, is_open);
        if !is_fit {
            return None;
        }
        let inode = |stream: &OwnedFd| fstat(stream).map(|status| status.st_ino);
        let is_pipe = FileType::from_raw_mode(fstat(&stdio.stdin).ok()?.st_mode) == FileType::Fifo;
        let has_secrets = !access.secrets().is_empty();
        Some(Self {
            sandbox,
            project,
            input: is_pipe.then(pipe_of_one_byte).transpose().ok()?,
            stdout: buffer().ok()?,
            stderr: (inode(&stdio.stdout) != inode(&stdio.stderr)).then(buffer).transpose().ok()?,
            secret_reads: has_secrets.then(|| SecretReads::watch(sandbox)).transpose().ok()?,
        })
    }

    /// What the job gets in the place of `real`.
    pub(super) fn stdio(&self, real: &Stdio) -> io::Result<Stdio> {
        Ok(Stdio {
            stdin: self
                .input
                .as_ref()
                .map_or(real.stdin.as_fd(), AsFd::as_fd)
                .try_clone_to_owned()?,
            stdout: self.stdout.try_clone()?.into(),
            stderr: self.stderr.as_ref().unwrap_or(&self.stdout).try_clone()?.into(),
        })
    }

    /// Whether a run under the broker would have gone the same way.
    pub(super) fn has_held(&self) -> bool {
        let is_whole =
            |file: &File| file.metadata().is_ok_and(|found| found.len() < MAX_WITHHELD_BYTES);
        self.input.iter().all(|input| rustix::io::ioctl_fionread(input) == Ok(1))
            && self.stderr.iter().chain([&self.stdout]).all(is_whole)
            && !self.sandbox.has_written.load(Ordering::Relaxed)
            && self.project.is_unchanged(&self.sandbox.access)
    }

    /// Passes the output on, and completes the report.
    pub(super) fn release(self, stdio: Stdio, report: &mut JobReport) {
        let denials = self.secret_reads.into_iter().flat_map(SecretReads::finish);
        report.denied.extend(denials.map(|denial| Attempt { denial, argv: Vec::new() }));
        let streams = [(self.stdout, stdio.stdout)].into_iter();
        for (mut withheld, real) in streams.chain(self.stderr.zip(Some(stdio.stderr))) {
            if withheld
                .rewind()
                .and_then(|()| io::copy(&mut withheld, &mut File::from(real)))
                .is_err()
            {
                report.ending = Ending::Signalled(libc::SIGPIPE.try_into().unwrap_or_default());
            }
        }
    }
}

pub(super) fn checked_reads(sandbox: &Sandbox, job: &Job) -> CheckedReads {
    if !shows_project_whole(sandbox) {
        CheckedReads::All
    } else if job.search_programs.contains("git") {
        // A repository's settings and index can lead git to any path.
        CheckedReads::OutsideWalks
    } else {
        CheckedReads::None
    }
}

/// Whether every read in the project succeeds, and gives what the broker would give.
fn shows_project_whole(sandbox: &Sandbox) -> bool {
    let access = &sandbox.access;
    let Some(project) = &access.rules.project else { return false };
    let mut closed =
        access.closed_paths().chain(&access.rules.hidden).chain(&access.rules.credentials);
    let is_absent = |path: &Path| {
        !path.starts_with(project)
            || matches!(rustix::fs::lstat(path), Err(Errno::NOENT | Errno::NOTDIR))
    };
    let hides_only_secrets = match &sandbox.private_view {
        None => closed.all(|path| is_absent(path)),
        Some(view) => closed.all(|path| view.emptied.contains(path) || is_absent(path)),
    };
    hides_only_secrets && sandbox.is_covered(project) && access.rules.filtered.is_empty()
}

fn buffer() -> io::Result<File> {
    let file = memfd_create("withheld", MemfdFlags::CLOEXEC)?;
    rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::APPEND)?;
    Ok(file.into())
}

fn pipe_of_one_byte() -> io::Result<io::PipeReader> {
    let (reader, mut writer) = io::pipe()?;
    writer.write_all(b"\n").map(|()| reader)
}

/// Finds out which stand-ins for secrets are opened, for the notes.
struct SecretReads<'a> {
    events: OwnedFd,
    paths: HashMap<i32, &'a Path>,
}

impl<'a> SecretReads<'a> {
    fn watch(sandbox: &'a Sandbox) -> io::Result<Self> {
        let events = inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK)?;
        let flags = inotify::WatchFlags::OPEN | inotify::WatchFlags::ONESHOT;
        let emptied =
            sandbox.private_view.iter().flat_map(|view| view.emptied.difference(&view.own_secrets));
        let watch = |path: &'a std::path::PathBuf| {
            Ok((inotify::add_watch(&events, path, flags)?, path.as_path()))
        };
        let paths = emptied.map(watch).collect::<io::Result<_>>()?;
        Ok(Self { events, paths })
    }

    fn finish(mut self) -> Vec<Denial> {
        let (mut denials, mut buffer) = (Vec::new(), [MaybeUninit::uninit(); 1024]);
        let mut reader = inotify::Reader::new(&self.events, &mut buffer);
        while let Ok(event) = reader.next() {
            let path = self.paths.remove(&event.wd()).map(|path| path.display().to_string());
            denials.extend(path.map(|path| Denial::Read { path, reason: FileReason::Secret }));
        }
        // Closing it takes the kernel some milliseconds.
        let events = self.events;
        std::thread::spawn(move || drop(events));
        denials
    }
}
