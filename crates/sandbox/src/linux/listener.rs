//! The supervisor's end of seccomp notifications.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::sys::{self, ListenerRequest};
use super::syscall::low_bits;

/// A system call that waits for an answer.
#[derive(Clone, Copy)]
pub(super) struct Notification {
    id: u64,
    pub task: i32,
    pub number: i64,
    pub arguments: [u64; 6],
}

pub(super) enum SyscallResult {
    /// The kernel carries it out. Safe only where Landlock then decides, or where the decision
    /// rests on registers alone, since the caller's memory may have changed.
    Continue,
    Done,
    /// The system call is answered in another way.
    Later,
    Fail(Errno),
    /// The system call returns this file as a new descriptor.
    Descriptor {
        file: OwnedFd,
        open_flags: OFlags,
    },
}

pub(super) struct Listener(OwnedFd);

impl Listener {
    pub(super) fn new(descriptor: OwnedFd) -> Self {
        sys::seccomp_share_core(descriptor.as_fd());
        Self(descriptor)
    }

    /// The next call, or `None` when no process is left.
    pub(super) fn receive(&self) -> Option<Notification> {
        loop {
            let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
            let mut received = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
            match self.control(ListenerRequest::Receive(&mut received)) {
                Ok(()) => {
                    let libc::seccomp_notif { id, pid, data, .. } = received;
                    return Some(Notification {
                        id,
                        task: pid.cast_signed(),
                        number: data.nr.into(),
                        arguments: data.args,
                    });
                }
                Err(Errno::NOENT | Errno::INTR) if !self.is_hung_up() => {}
                Err(_) => return None,
            }
        }
    }

    /// Fails if the caller has died, so that what was read of it may be another process's.
    pub(super) fn require_waiting(&self, call: &Notification) -> Result<(), Errno> {
        self.control(ListenerRequest::IsValid(&call.id))
    }

    fn is_hung_up(&self) -> bool {
        let mut watched = [PollFd::new(&self.0, PollFlags::IN)];
        poll(&mut watched, Some(&Timespec::default())).is_ok()
            && watched.iter().any(|fd| fd.revents().contains(PollFlags::HUP))
    }

    /// A caller that has died needs no answer, so failures are of no interest.
    pub(super) fn answer(&self, call: &Notification, answer: SyscallResult) {
        let (error, flags) = match answer {
            SyscallResult::Continue => (0, low_bits(libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE)),
            SyscallResult::Done => (0, 0),
            SyscallResult::Later => return,
            SyscallResult::Fail(errno) => (-errno.raw_os_error(), 0),
            SyscallResult::Descriptor { file, open_flags } => {
                match self.add_descriptor(
                    call,
                    file.as_raw_fd(),
                    libc::SECCOMP_ADDFD_FLAG_SEND,
                    0,
                    open_flags,
                ) {
                    Ok(()) => return,
                    Err(errno) => (-errno.raw_os_error(), 0),
                }
            }
        };
        let _ = self.control(ListenerRequest::Send(&libc::seccomp_notif_resp {
            id: call.id,
            val: 0,
            error,
            flags,
        }));
    }

    /// Answers an `open` with this very number.
    pub(super) fn answer_with_number(
        &self,
        call: &Notification,
        number: RawFd,
        file: BorrowedFd<'_>,
        open_flags: OFlags,
    ) -> Result<(), Errno> {
        let flags = libc::SECCOMP_ADDFD_FLAG_SETFD | libc::SECCOMP_ADDFD_FLAG_SEND;
        self.add_descriptor(call, file.as_raw_fd(), flags, number, open_flags)
    }

    /// Puts `file` in the place of the caller's descriptor `number`.
    pub(super) fn replace_descriptor(
        &self,
        call: &Notification,
        number: RawFd,
        file: BorrowedFd<'_>,
        open_flags: OFlags,
    ) -> Result<(), Errno> {
        self.add_descriptor(
            call,
            file.as_raw_fd(),
            libc::SECCOMP_ADDFD_FLAG_SETFD,
            number,
            open_flags,
        )
    }

    fn add_descriptor(
        &self,
        call: &Notification,
        source: RawFd,
        flags: libc::c_ulong,
        number: RawFd,
        open_flags: OFlags,
    ) -> Result<(), Errno> {
        let request = libc::seccomp_notif_addfd {
            id: call.id,
            flags: low_bits(flags),
            srcfd: source.cast_unsigned(),
            newfd: number.cast_unsigned(),
            newfd_flags: (open_flags & OFlags::CLOEXEC).bits(),
        };
        self.control(ListenerRequest::AddDescriptor(&request))
    }

    fn control(&self, request: ListenerRequest<'_>) -> Result<(), Errno> {
        sys::seccomp_control(self.0.as_fd(), request)
    }
}
