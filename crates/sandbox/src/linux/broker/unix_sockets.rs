//! Answers a job's `connect` and `bind` on Unix sockets.
//!
//! A job reaches its own sockets, those that are granted, and those that the caller agrees to.
//! The broker mostly connects or binds a socket itself, and swaps it in for the job's.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;
use rustix::net::{
    AddressFamily, SocketAddrUnix, SocketFlags, SocketType, bind, connect, listen, socket_with,
};

use super::super::listener::SyscallResult;
use super::super::sys;
use super::super::tree::lock;
use super::places::Place;
use super::request::{Answered, BrokeredCall, remember};
use super::servers::BACKLOG;
use crate::Service;
use crate::job::Wish;
use skillcage_base::Last;
use skillcage_files::{FileRefusal, Operation};
use skillcage_grants::Denial;

impl BrokeredCall<'_> {
    pub(super) fn connect_unix(&self, socket: i32, spelled: &Path) -> Answered {
        let abstract_name = spelled.as_os_str().as_encoded_bytes().strip_prefix(b"\0");
        if let Some(service) = abstract_name.and_then(Service::with_socket_name) {
            return self.ask_caller(Wish::Service(service), move |request, granted| {
                request.swap(socket, granted.ok_or(Errno::CONNREFUSED)?.as_fd())
            });
        } else if let Some(name) = abstract_name.filter(|_| self.has_own_network()) {
            let (taken, address) =
                (self.take_socket(socket)?, SocketAddrUnix::new_abstract_name(name)?);
            return self.answer_later(move || connect(&taken, &address));
        }
        let path = self.socket_path(spelled, Last::Follow)?;
        let denial = Denial::UnixSocket { path: path.display().to_string() };
        let handle = match pin(&path) {
            Ok(handle) => handle,
            Err(errno) => {
                return self.connect_if_agreed(socket, path.clone(), move |request| {
                    request.note_missed(&path);
                    errno.into()
                });
            }
        };
        let is_own = match (self.place_of(&path), &self.sandbox.private_view) {
            (Place::Own, _) => self.check_not_moved(&path, &handle).is_ok(),
            (Place::Real(real), _) => {
                self.perform(&Operation::CheckSocket { path: real.as_path().into() }, &[]).is_ok()
            }
            // A socket that an overlay shows from the real disk has no listener there, so only a new one is the job's.
            (Place::Copy(_), view) => {
                view.as_ref().is_some_and(|view| view.is_writable(&path))
                    && rustix::fs::fstat(&handle)?.st_ctime >= self.sandbox.start.0
            }
        };
        if !is_own && !self.sandbox.spec.sockets.contains(&path) {
            return self.connect_if_agreed(socket, path, |_| FileRefusal::Denied(denial));
        } else if self.has_own_network() {
            let taken = self.take_socket(socket)?;
            return self.answer_later(move || {
                connect(
                    &taken,
                    &SocketAddrUnix::new(format!("/proc/self/fd/{}", handle.as_raw_fd()))?,
                )
            });
        }
        let connected = new_socket()?;
        connect(
            &connected,
            &SocketAddrUnix::new(format!("/proc/self/fd/{}", handle.as_raw_fd()))?,
        )?;
        self.swap(socket, connected.as_fd())
    }

    fn connect_if_agreed(
        &self,
        socket: i32,
        path: PathBuf,
        refusal: impl FnOnce(&BrokeredCall<'_>) -> FileRefusal + Send + 'static,
    ) -> Answered {
        let wish = Wish::Socket(self.real_path(&path).as_path().into());
        self.ask_caller(wish, move |request, granted| match granted {
            Some(connection) => request.swap(socket, connection.as_fd()),
            None => Err(refusal(request)),
        })
    }

    /// The new socket listens at once, since the broker cannot reach it after the swap.
    pub(super) fn bind_unix(&self, socket: i32, spelled: &Path) -> Answered {
        let path = self.socket_path(spelled, Last::Keep)?;
        self.begin_change()?;
        let listening = match self.place_of(&path) {
            Place::Real(real) => {
                let performed = self.perform(
                    &Operation::Listen { path: real.as_path().into() },
                    &[(&path, &real)],
                )?;
                performed.file.ok_or(Errno::IO)?.into()
            }
            // Landlock decides where a socket file may be made.
            _ if self.has_own_network() => return Ok(SyscallResult::Continue),
            _ => {
                let (address, listening) = (SocketAddrUnix::new(&path)?, new_socket()?);
                // Servers read their address back, so it must be the whole path, which the job could
                // redirect. A thread under the job's own Landlock rules cannot be led astray.
                let ruleset = self.sandbox.ruleset.as_fd();
                let confined_bind =
                    || sys::landlock_restrict(ruleset).and_then(|()| bind(&listening, &address));
                std::thread::scope(|scope| scope.spawn(confined_bind).join())
                    .unwrap_or(Err(Errno::IO))?;
                listening
            }
        };
        listen(&listening, BACKLOG)?;
        remember(&mut lock(&self.broker.sockets).listening, listening.as_fd())?;
        self.swap(socket, listening.as_fd())
    }

    fn socket_path(&self, spelled: &Path, last: Last) -> Result<PathBuf, FileRefusal> {
        if let Some(name) = spelled.to_string_lossy().strip_prefix('\0') {
            return Err(FileRefusal::Denied(Denial::UnixSocket { path: format!("@{name}") }));
        }
        Ok(self.resolve(libc::AT_FDCWD, spelled, last)?.ok_or(Errno::NOENT)?.path)
    }
}

fn pin(path: &Path) -> Result<OwnedFd, Errno> {
    openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

/// Makes a socket that does not block, so that a full backlog cannot stall the broker.
fn new_socket() -> Result<OwnedFd, Errno> {
    socket_with(
        AddressFamily::UNIX,
        SocketType::STREAM,
        SocketFlags::CLOEXEC | SocketFlags::NONBLOCK,
        None,
    )
}
