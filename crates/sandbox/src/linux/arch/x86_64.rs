//! x86-64: its older system calls, and its registers.

use std::mem::offset_of;

use libc::*;
use rustix::fs::{AtFlags, OFlags, RenameFlags};
use skillcage_base::Last;

use super::super::sys::{self, TraceRequest, TracedWord};
use super::super::syscall::{Attribute, PathArgument, Syscall, TimeUnit, low_bits, mode};

pub(in super::super) const AUDIT_ARCH: u32 = 0xc000_003e;
const ERESTARTSYS: i64 = 512;
const ERESTARTNOINTR: i64 = 513;

/// Older forms of the calls that every job may make.
#[rustfmt::skip]
pub(in super::super) const ALLOWED: &[c_long] = &[
    SYS_alarm, SYS_arch_prctl, SYS_dup2, SYS_epoll_create, SYS_epoll_wait, SYS_eventfd, SYS_fork,
    SYS_getdents, SYS_getpgrp, SYS_inotify_init, SYS_lstat, SYS_pause, SYS_pipe, SYS_poll,
    SYS_readlink, SYS_select, SYS_signalfd, SYS_time, SYS_vfork,
];

/// Older forms of the calls that the supervisor answers.
#[rustfmt::skip]
pub(in super::super) const BROKERED: &[c_long] = &[
    SYS_access, SYS_chmod, SYS_chown, SYS_creat, SYS_futimesat, SYS_lchown, SYS_link, SYS_mkdir, SYS_mknod,
    SYS_open, SYS_rename, SYS_rmdir, SYS_stat, SYS_symlink, SYS_unlink, SYS_utime, SYS_utimes,
];

/// The calls of [`BROKERED`].
#[expect(non_upper_case_globals, reason = "libc's names")]
#[rustfmt::skip]
pub(in super::super) fn decode(number: c_long, [a, b, c, ..]: [u64; 6]) -> Option<Syscall> {
    let (path, second) = (PathArgument::from_cwd(a), PathArgument::from_cwd(b));
    let set = |path, flags, attribute| Syscall::SetAttribute { path, flags, attribute };
    let (follow, owner) = (AtFlags::empty(), Attribute::Owner { user: low_bits(b), group: low_bits(c) });
    Some(match number {
        SYS_open => Syscall::Open { path, flags: OFlags::from_bits_retain(low_bits(b)), mode: mode(c) },
        SYS_creat => Syscall::Open { path, flags: OFlags::CREATE | OFlags::WRONLY | OFlags::TRUNC, mode: mode(b) },
        SYS_stat | SYS_access => Syscall::Inspect { path },
        SYS_mkdir => Syscall::MakeDir { path, mode: mode(b) },
        SYS_mknod => Syscall::MakeNode { path },
        SYS_rmdir => Syscall::Remove { path, flags: AtFlags::REMOVEDIR },
        SYS_unlink => Syscall::Remove { path, flags: AtFlags::empty() },
        SYS_rename => Syscall::Rename { from: path, to: second, flags: RenameFlags::empty() },
        SYS_link => Syscall::Link { from: path, to: second, last: Last::Keep },
        SYS_symlink => Syscall::Symlink { target: a, path: second },
        SYS_chmod => set(path, follow, Attribute::Mode(mode(b))),
        SYS_chown => set(path, follow, owner),
        SYS_lchown => set(path, AtFlags::SYMLINK_NOFOLLOW, owner),
        SYS_utime => set(path, follow, Attribute::Times(b, TimeUnit::Seconds)),
        SYS_utimes => set(path, follow, Attribute::Times(b, TimeUnit::Microseconds)),
        SYS_futimesat => set(PathArgument::at(a, b), follow, Attribute::Times(c, TimeUnit::Microseconds)),
        _ => return None,
    })
}

/// Makes the call that a signal has just interrupted start again, if `is_wanted` takes its number.
pub(in super::super) fn restart_if_interrupted(task: i32, is_wanted: fn(c_long) -> bool) {
    let register = |offset| sys::traced_word(task, TracedWord::Register { offset });
    let (number, result) =
        (offset_of!(user_regs_struct, orig_rax), offset_of!(user_regs_struct, rax));
    if register(result) == Some(-ERESTARTSYS) && register(number).is_some_and(is_wanted) {
        let _ = sys::trace(
            task,
            TraceRequest::WriteRegister { offset: result, value: -ERESTARTNOINTR },
        );
    }
}
