//! x86-64: its older system calls, and its registers.

use libc::*;
use rustix::fs::{AtFlags, OFlags, RenameFlags};
use skillcage_base::Last;

use super::super::sys::{self, TraceRequest};
use super::super::syscall::{AttributeArgument, PathArgument, Syscall, TimeUnit, low_bits, mode};
use super::super::task::Task;

pub(in super::super) const AUDIT_ARCH: u32 = 0xc000_003e;
const ERESTARTSYS: i64 = 512;
const ERESTARTNOINTR: i64 = 513;

/// Older forms of the calls that every job may make, and two that libc names only here.
#[rustfmt::skip]
pub(in super::super) const ALLOWED: &[c_long] = &[
    SYS_alarm, SYS_arch_prctl, SYS_dup2, SYS_epoll_create, SYS_epoll_wait, SYS_eventfd, SYS_fork,
    SYS_getdents, SYS_getpgrp, SYS_inotify_init, SYS_lstat, SYS_pause, SYS_pipe, SYS_poll,
    SYS_readlink, SYS_select, SYS_signalfd, SYS_time, SYS_vfork, SYS_fadvise64, SYS_sendfile,
];

/// Older forms of the calls that the supervisor answers.
#[rustfmt::skip]
pub(in super::super) const BROKERED: &[c_long] = &[
    SYS_access, SYS_chmod, SYS_chown, SYS_creat, SYS_futimesat, SYS_lchown, SYS_link, SYS_mkdir, SYS_mknod,
    SYS_open, SYS_rename, SYS_rmdir, SYS_stat, SYS_symlink, SYS_unlink, SYS_utime, SYS_utimes,
];

pub(in super::super) const LINK_READS: &[c_long] = &[SYS_readlink, SYS_readlinkat];

/// `open`, `stat` and `access`.
pub(in super::super) const OLDER_READS: Option<[c_long; 3]> =
    Some([SYS_open, SYS_stat, SYS_access]);

/// The calls of [`BROKERED`].
#[expect(non_upper_case_globals, reason = "libc's names")]
#[rustfmt::skip]
pub(in super::super) fn decode(number: c_long, [a, b, c, ..]: [u64; 6]) -> Option<Syscall> {
    let (path, second) = (PathArgument::from_cwd(a), PathArgument::from_cwd(b));
    let set = |path, flags, attribute| Syscall::SetAttribute { path, flags, attribute };
    let (follow, owner) = (AtFlags::empty(), AttributeArgument::Owner { user: low_bits(b), group: low_bits(c) });
    Some(match number {
        SYS_open => Syscall::Open { path, flags: OFlags::from_bits_retain(low_bits(b)), mode: mode(c) },
        SYS_creat => Syscall::Open { path, flags: OFlags::CREATE | OFlags::WRONLY | OFlags::TRUNC, mode: mode(b) },
        SYS_stat | SYS_readlink => Syscall::Inspect { path, access: rustix::fs::Access::EXISTS },
        SYS_access => Syscall::Inspect { path, access: super::super::syscall::access(b) },
        SYS_mkdir => Syscall::MakeDir { path, mode: mode(b) },
        SYS_mknod => Syscall::MakeNode { path },
        SYS_rmdir => Syscall::Remove { path, flags: AtFlags::REMOVEDIR },
        SYS_unlink => Syscall::Remove { path, flags: AtFlags::empty() },
        SYS_rename => Syscall::Rename { from: path, to: second, flags: RenameFlags::empty() },
        SYS_link => Syscall::Link { from: path, to: second, last: Last::Keep },
        SYS_symlink => Syscall::Symlink { target: a, path: second },
        SYS_chmod => set(path, follow, AttributeArgument::Mode(mode(b))),
        SYS_chown => set(path, follow, owner),
        SYS_lchown => set(path, AtFlags::SYMLINK_NOFOLLOW, owner),
        SYS_utime => set(path, follow, AttributeArgument::Times(b, TimeUnit::Seconds)),
        SYS_utimes => set(path, follow, AttributeArgument::Times(b, TimeUnit::Microseconds)),
        SYS_futimesat => set(PathArgument::at(a, b), follow, AttributeArgument::Times(c, TimeUnit::Microseconds)),
        _ => return None,
    })
}

pub(in super::super) fn stack_pointer(registers: &user_regs_struct) -> u64 {
    registers.rsp
}

/// Makes a task that has just left a system call make another, `execve` with these arguments.
pub(in super::super) fn repeat_as_execve(registers: &mut user_regs_struct, arguments: [u64; 3]) {
    [registers.rdi, registers.rsi, registers.rdx] = arguments;
    (registers.rax, registers.rip) = (SYS_execve.cast_unsigned(), registers.rip.wrapping_sub(2));
}

/// Here the kernel goes by the call's result, which a tracer can change.
#[derive(Default)]
pub(in super::super) struct Restarts(());

impl Restarts {
    /// How to go on from a stop for `signal`, so that an interrupted call that `is_wanted` starts again.
    pub(in super::super) fn deliver(
        &mut self,
        task: Task,
        signal: i32,
        is_wanted: fn(c_long) -> bool,
    ) -> TraceRequest {
        let is_interrupted = |registers: &user_regs_struct| {
            registers.rax.cast_signed() == -ERESTARTSYS
                && is_wanted(registers.orig_rax.cast_signed())
        };
        if let Some(registers) = sys::registers(task.0).filter(is_interrupted) {
            let _ = sys::set_registers(
                task.0,
                &user_regs_struct { rax: (-ERESTARTNOINTR).cast_unsigned(), ..registers },
            );
        }
        TraceRequest::Resume { signal }
    }
}
