//! Pseudo-terminals. A job can open only those that it has made.

use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, open};
use rustix::io::Errno;

use super::super::listener::SyscallResult;
use super::super::tree::lock;
use super::request::{Answered, BrokeredCall};

const MAX_TERMINALS: usize = 256;

impl BrokeredCall<'_> {
    /// `None` if the path is no terminal.
    pub(super) fn open_terminal(&self, path: &Path, open_flags: OFlags) -> Option<Answered> {
        let flags =
            (open_flags & (OFlags::RWMODE | OFlags::NONBLOCK)) | OFlags::NOCTTY | OFlags::CLOEXEC;
        let mut terminals = lock(&self.broker.terminals);
        // To the supervisor this name means the user's own terminal.
        if path == Path::new("/dev/tty") {
            let device = self.task.terminal();
            let own = terminals.values().find(|handle| {
                rustix::fs::fstat(handle).is_ok_and(|found| found.st_rdev == device)
            });
            let file = own.ok_or(Errno::NXIO).and_then(|handle| {
                open(format!("/proc/self/fd/{}", handle.as_raw_fd()), flags, Mode::empty())
            });
            return Some(
                file.map(|file| SyscallResult::Descriptor { file, open_flags }).map_err(Into::into),
            );
        }
        let mut make = || {
            let file = open(path, flags, Mode::empty())?;
            let name = PathBuf::from(
                rustix::pty::ptsname(&file, Vec::new())?.to_string_lossy().into_owned(),
            );
            if terminals.len() >= MAX_TERMINALS && !terminals.contains_key(&name) {
                return Err(Errno::NOSPC);
            }
            // The number goes to someone else once this terminal is closed. The handle does not.
            terminals
                .insert(name.clone(), open(name, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?);
            Ok(file)
        };
        let file = match ["/dev/ptmx", "/dev/pts/ptmx"].map(Path::new).contains(&path) {
            true => make(),
            false => open(
                format!("/proc/self/fd/{}", terminals.get(path)?.as_raw_fd()),
                flags,
                Mode::empty(),
            ),
        };
        Some(file.map(|file| SyscallResult::Descriptor { file, open_flags }).map_err(Into::into))
    }
}
