//! The supervisor's end of seccomp notifications.

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::checked;

const SYNC_WAKE_UP: libc::c_ulong = 1;

/// A system call that waits for an answer.
pub(super) struct Call {
    id: u64,
    pub task: i32,
    pub number: i64,
    pub arguments: [u64; 6],
}

pub(super) enum Answer {
    /// The kernel carries it out. Safe only where Landlock then decides, or where the decision
    /// rests on registers alone, since the caller's memory may have changed.
    Continue,
    Done,
    Fail(Errno),
    /// It returns this file as a new descriptor.
    Descriptor {
        file: OwnedFd,
        close_on_exec: bool,
    },
}

pub(super) struct Listener(OwnedFd);

impl Listener {
    pub(super) fn new(descriptor: OwnedFd) -> Self {
        // Since Linux 6.6 caller and supervisor can share a core, which halves the cost of a call.
        // SAFETY: this ioctl takes its flags by value.
        unsafe {
            libc::ioctl(descriptor.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP)
        };
        Self(descriptor)
    }

    /// The next call, or `None` when no process is left.
    pub(super) fn receive(&self) -> Option<Call> {
        loop {
            let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
            let mut received = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
            match self.control(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut received) {
                Ok(()) => {
                    let libc::seccomp_notif { id, pid, data, .. } = received;
                    return Some(Call {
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

    fn is_hung_up(&self) -> bool {
        let mut watched = [PollFd::new(&self.0, PollFlags::IN)];
        poll(&mut watched, Some(&Timespec::default())).is_ok()
            && watched[0].revents().contains(PollFlags::HUP)
    }

    /// A caller that has died needs no answer, so failures are of no interest.
    pub(super) fn answer(&self, call: &Call, answer: Answer) {
        let (error, flags) = match answer {
            Answer::Continue => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Answer::Done => (0, 0),
            Answer::Fail(errno) => (-errno.raw_os_error(), 0),
            Answer::Descriptor { file, close_on_exec } => {
                match self.add_descriptor(
                    call,
                    file.as_raw_fd(),
                    libc::SECCOMP_ADDFD_FLAG_SEND,
                    0,
                    close_on_exec,
                ) {
                    Ok(()) => return,
                    Err(errno) => (-errno.raw_os_error(), 0),
                }
            }
        };
        let _ = self.control(
            libc::SECCOMP_IOCTL_NOTIF_SEND,
            &mut libc::seccomp_notif_resp { id: call.id, val: 0, error, flags },
        );
    }

    /// Puts `file` in the place of the caller's descriptor `number`.
    pub(super) fn replace_descriptor(
        &self,
        call: &Call,
        number: RawFd,
        file: BorrowedFd<'_>,
        close_on_exec: bool,
    ) -> Result<(), Errno> {
        self.add_descriptor(
            call,
            file.as_raw_fd(),
            libc::SECCOMP_ADDFD_FLAG_SETFD,
            number,
            close_on_exec,
        )
    }

    fn add_descriptor(
        &self,
        call: &Call,
        source: RawFd,
        flags: libc::c_ulong,
        number: RawFd,
        close_on_exec: bool,
    ) -> Result<(), Errno> {
        let mut request = libc::seccomp_notif_addfd {
            id: call.id,
            flags: flags as u32,
            srcfd: source.cast_unsigned(),
            newfd: number.cast_unsigned(),
            newfd_flags: if close_on_exec { libc::O_CLOEXEC.cast_unsigned() } else { 0 },
        };
        self.control(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut request)
    }

    fn control<T>(&self, request: libc::Ioctl, argument: &mut T) -> Result<(), Errno> {
        // SAFETY: each caller passes the structure whose size `request` encodes, and owns it.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), request, std::ptr::from_mut(argument)) })
            .map(drop)
    }
}
