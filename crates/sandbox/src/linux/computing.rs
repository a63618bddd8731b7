//! Confines a process to computing, and to the three streams that it has.

use std::io;

use libc::*;

use super::seccomp::FilterAction::{Allow, Fail, If};
use super::seccomp::{self, Test};
use super::sys;

#[rustfmt::skip]
const ALLOWED: &[c_long] = &[
    SYS_read, SYS_write, SYS_writev, SYS_close, SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise,
    SYS_futex, SYS_sched_yield, SYS_sched_getaffinity, SYS_clock_gettime, SYS_clock_nanosleep, SYS_nanosleep, SYS_getrandom,
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack, SYS_set_robust_list, SYS_rseq, SYS_gettid,
    SYS_restart_syscall, SYS_exit, SYS_exit_group,
];

/// Confines a new process, which must still have one thread. It can then open nothing, and start only threads.
/// On a kernel without seccomp this does nothing.
pub fn confine_to_computing() -> io::Result<()> {
    let threads = If {
        argument: 0,
        test: Test::HasAnyBit(CLONE_THREAD.cast_unsigned()),
        then: &Allow,
        otherwise: &Fail(EPERM),
    };
    let table = ALLOWED.iter().map(|number| (*number, Allow)).chain([(SYS_clone, threads)]);
    let _ = sys::close_inherited_descriptors();
    rustix::thread::set_no_new_privs(true)?;
    match sys::seccomp_install_without_listener(&seccomp::compile(table.collect())) {
        Err(rustix::io::Errno::NOSYS) => Ok(()),
        result => Ok(result?),
    }
}
