//! Unix sockets, which reach only as far as the private directories and what is granted.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;
use rustix::net::{
    AddressFamily, SocketAddrUnix, SocketFlags, SocketType, bind, connect, listen, socket_with,
};

use super::super::sys;
use super::super::tree::lock;
use super::request::{Answered, Request, remember};
use skillcage_base::Last;
use skillcage_files::Refusal;
use skillcage_grants::Denial;

const BACKLOG: i32 = 4096;

impl Request<'_> {
    pub(super) fn connect_unix(&self, socket: i32, spelled: &Path) -> Answered {
        let path = self.socket_path(spelled, Last::Follow)?;
        let handle = pin(&path)?;
        if !self.sandbox.files.access.is_private(&path)
            && !self.sandbox.spec.sockets.contains(&path)
        {
            return Err(Refusal::Denied(Denial::UnixSocket { path: path.display().to_string() }));
        }
        let connected = new_socket()?;
        connect(
            &connected,
            &SocketAddrUnix::new(format!("/proc/self/fd/{}", handle.as_raw_fd()))?,
        )?;
        self.swap(socket, connected.as_fd())
    }

    /// The new socket listens at once, since the broker cannot reach it after the swap.
    pub(super) fn bind_unix(&self, socket: i32, spelled: &Path) -> Answered {
        let path = self.socket_path(spelled, Last::Keep)?;
        if !self.sandbox.files.access.is_private(&path) {
            return Err(Refusal::Denied(Denial::Listen));
        }
        let (address, listening) = (SocketAddrUnix::new(&path)?, new_socket()?);
        // Servers read their address back, so it must be the whole path, which the job could
        // redirect. A thread under the job's own Landlock rules cannot be led astray.
        let ruleset = self.sandbox.ruleset.as_fd();
        let confined_bind =
            || sys::landlock_restrict(ruleset).and_then(|()| bind(&listening, &address));
        std::thread::scope(|scope| scope.spawn(confined_bind).join()).unwrap_or(Err(Errno::IO))?;
        listen(&listening, BACKLOG)?;
        remember(&mut lock(&self.broker.sockets).listening, listening.as_fd())?;
        self.swap(socket, listening.as_fd())
    }

    fn socket_path(&self, spelled: &Path, last: Last) -> Result<PathBuf, Refusal> {
        if let Some(name) = spelled.to_string_lossy().strip_prefix('\0') {
            return Err(Refusal::Denied(Denial::UnixSocket { path: format!("@{name}") }));
        }
        Ok(self.resolve(libc::AT_FDCWD, spelled, last)?.ok_or(Errno::NOENT)?.path)
    }
}

fn pin(path: &Path) -> Result<OwnedFd, Errno> {
    openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

/// Non-blocking, so that a full backlog cannot stall the broker.
fn new_socket() -> Result<OwnedFd, Errno> {
    socket_with(
        AddressFamily::UNIX,
        SocketType::STREAM,
        SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
        None,
    )
}
