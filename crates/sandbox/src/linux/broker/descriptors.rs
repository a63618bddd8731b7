//! Opens the files that a job may read, and hands it the descriptor.
//!
//! If the kernel did that, it would read the path again, which another thread may have changed.

use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, fcntl_setfl, fstat, open, openat2};
use rustix::io::Errno;
use rustix::pipe::{SpliceFlags, pipe, tee};
use skillcage_grants::SettledFacts;

use super::super::listener::SyscallResult;
use super::request::{Answered, BrokeredCall};

/// `openat2` refuses the flags that `open` ignores.
const KNOWN_FLAGS: OFlags = OFlags::RWMODE
    .union(OFlags::APPEND)
    .union(OFlags::CREATE)
    .union(OFlags::DIRECT)
    .union(OFlags::DIRECTORY)
    .union(OFlags::EXCL)
    .union(OFlags::NOATIME)
    .union(OFlags::NOFOLLOW)
    .union(OFlags::SYNC)
    .union(OFlags::TRUNC);
/// The supervisor must neither wait for a FIFO nor gain a terminal.
const OWN_FLAGS: OFlags = OFlags::NONBLOCK.union(OFlags::NOCTTY).union(OFlags::CLOEXEC);
const WRITER_TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 2_000_000 };
/// The kernel's internal error number for: run the signal's handler, then restart the call or give EINTR.
const ERESTARTSYS: i32 = 512;

impl BrokeredCall<'_> {
    /// `path` has been judged. A link on it is an error.
    pub(super) fn open_for_job(&self, path: &Path, flags: OFlags, mode: Mode) -> Answered {
        let mode = if flags.contains(OFlags::CREATE) {
            self.masked(mode & Mode::all())
        } else {
            Mode::empty()
        };
        let file =
            openat2(CWD, path, (flags & KNOWN_FLAGS) | OWN_FLAGS, mode, ResolveFlags::NO_SYMLINKS)?;
        self.check_not_moved(path, &file)?;
        let waits = !flags.intersects(OFlags::NONBLOCK | OFlags::RWMODE)
            && FileType::from_raw_mode(fstat(&file)?.st_mode) == FileType::Fifo;
        // Only a program outside could be at its other end.
        if waits && self.sandbox.spec.only_reads && self.sandbox.access.rules.in_project(path) {
            return Err(Errno::ACCESS.into());
        }
        fcntl_setfl(&file, flags - OFlags::ASYNC)?;
        if waits {
            self.hand_over_once_written(file, flags)
        } else {
            Ok(SyscallResult::Descriptor { file, open_flags: flags })
        }
    }

    /// `link` is one of `/proc` that leads to a pipe, or to a file that has no name.
    pub(super) fn reopen(&self, link: &Path, flags: OFlags) -> Answered {
        self.check_process_file(link).unwrap_or(Err(Errno::NOENT.into()))?;
        let handle = open(link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let own = PathBuf::from(format!("/proc/self/fd/{}", handle.as_raw_fd()));
        let target = own.read_link()?;
        let text = target.to_string_lossy();
        if !text.starts_with("pipe:") && !text.starts_with("/memfd:") {
            let former = Path::new(text.strip_suffix(" (deleted)").ok_or(Errno::NXIO)?);
            let access = &self.sandbox.access;
            let was_closed = access.is_filtered(former) || access.is_or_would_be_secret(former);
            if was_closed || (flags.contains(OFlags::RDWR) && !access.is_private(former)) {
                return Err(Errno::ACCESS.into());
            }
            self.check_read(former)?;
        }
        let file =
            open(own, (flags & (OFlags::RWMODE | OFlags::APPEND)) | OWN_FLAGS, Mode::empty())?;
        fcntl_setfl(&file, flags - OFlags::ASYNC)?;
        Ok(SyscallResult::Descriptor { file, open_flags: flags })
    }

    /// Opening a FIFO waits for a writer, or for a signal.
    fn hand_over_once_written(&self, file: OwnedFd, open_flags: OFlags) -> Answered {
        let (broker, call, task) = (Arc::clone(self.broker), *self.call, self.task);
        let (reader, scratch) = pipe()?;
        let wait = move || {
            let _reader = reader;
            while broker.listener.require_waiting(&call).is_ok() {
                let has_events =
                    poll(&mut [PollFd::new(&file, PollFlags::IN)], Some(&WRITER_TICK)) != Ok(0);
                // With no writer this gives the end of the file instead.
                if has_events || tee(&file, &scratch, 1, SpliceFlags::NONBLOCK) != Ok(0) {
                    return broker
                        .listener
                        .answer(&call, SyscallResult::Descriptor { file, open_flags });
                } else if task.has_pending_signal() {
                    return broker
                        .listener
                        .answer(&call, SyscallResult::Fail(Errno::from_raw_os_error(ERESTARTSYS)));
                }
            }
        };
        std::thread::Builder::new().spawn(wait)?;
        Ok(SyscallResult::Later)
    }
}

/// The answer that gives the job a file which the broker has opened already.
pub(super) fn hand_over(file: File, open_flags: OFlags) -> SyscallResult {
    SyscallResult::Descriptor { file: file.into(), open_flags }
}
