//! The system calls that a job may make. What is not here does not exist for it: namespaces,
//! mounts, `io_uring`, keyrings, `ptrace`, BPF, `clone3` and `openat2` among others.

use std::collections::BTreeMap;

use libc::*;
use skillcage_grants::View;

use super::arch;
use super::context::Sandbox;
use super::landlock::ABI_WITH_SIGNALS;
use super::seccomp::FilterAction::{self, Allow, Fail, If, Notify};
use super::seccomp::Test::{HasAnyBit, IsNull, IsOneOf};
use super::syscall::REFUSED;
use super::syscall::{DRAFT_DESCRIPTORS, FCHMODAT2, ON_A_PROCESS, SIGNALLING, low_bits};

/// These act only on the caller, on descriptors that it holds, or on names, sizes and times.
#[rustfmt::skip]
const ALLOWED: &[c_long] = &[
    // descriptors
    SYS_read, SYS_write, SYS_readv, SYS_writev, SYS_pread64, SYS_pwrite64, SYS_preadv, SYS_pwritev, SYS_preadv2,
    SYS_pwritev2, SYS_lseek, SYS_close_range, SYS_dup, SYS_dup3, SYS_pipe2,
    SYS_splice, SYS_tee, SYS_copy_file_range, SYS_flock, SYS_fsync, SYS_fdatasync, SYS_sync_file_range, SYS_ftruncate,
    SYS_readahead, SYS_getdents64, SYS_memfd_create, SYS_syncfs,
    // names, sizes and times
    SYS_fstat, SYS_statfs, SYS_fstatfs, SYS_readlinkat, SYS_getcwd, SYS_chdir, SYS_fchdir,
    SYS_inotify_init1, SYS_inotify_add_watch, SYS_inotify_rm_watch,
    // memory
    SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_msync, SYS_mincore, SYS_mlock, SYS_mlock2,
    SYS_munlock, SYS_mlockall, SYS_munlockall, SYS_membarrier, SYS_pkey_alloc, SYS_pkey_free, SYS_pkey_mprotect,
    // waiting
    SYS_ppoll, SYS_pselect6, SYS_epoll_create1, SYS_epoll_ctl,
    SYS_epoll_pwait, SYS_epoll_pwait2, SYS_eventfd2, SYS_futex, SYS_futex_waitv, SYS_nanosleep,
    SYS_clock_nanosleep, SYS_wait4, SYS_waitid, SYS_sched_yield, SYS_restart_syscall,
    // clocks and timers
    SYS_times, SYS_gettimeofday, SYS_clock_gettime, SYS_clock_getres, SYS_getitimer, SYS_setitimer,
    SYS_timer_create, SYS_timer_settime, SYS_timer_gettime, SYS_timer_getoverrun, SYS_timer_delete, SYS_timerfd_create,
    SYS_timerfd_settime, SYS_timerfd_gettime,
    // receiving signals
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_rt_sigpending, SYS_rt_sigtimedwait, SYS_rt_sigsuspend,
    SYS_sigaltstack, SYS_signalfd4,
    // the process itself, which has no capability to become another user
    SYS_exit, SYS_exit_group, SYS_set_tid_address, SYS_set_robust_list, SYS_rseq,
    SYS_getpid, SYS_getppid, SYS_gettid, SYS_getpgid, SYS_setpgid, SYS_getsid, SYS_setsid, SYS_getuid,
    SYS_geteuid, SYS_getresuid, SYS_getgid, SYS_getegid, SYS_getresgid, SYS_getgroups, SYS_setuid, SYS_setgid,
    SYS_setreuid, SYS_setregid, SYS_setresuid, SYS_setresgid, SYS_setfsuid, SYS_setfsgid, SYS_setgroups, SYS_capget, SYS_capset,
    SYS_getrlimit,  SYS_getrusage, SYS_getpriority, SYS_sched_getaffinity, SYS_sched_getparam,
    SYS_sched_getscheduler, SYS_sched_getattr, SYS_sched_get_priority_max, SYS_sched_get_priority_min, SYS_getcpu,
    SYS_uname, SYS_sysinfo, SYS_getrandom, SYS_landlock_create_ruleset, SYS_landlock_add_rule,
    SYS_landlock_restrict_self,
    // sockets that the supervisor has connected
    SYS_accept, SYS_accept4, SYS_recvfrom, SYS_recvmsg, SYS_recvmmsg, SYS_shutdown, SYS_getpeername,
    SYS_getsockopt, SYS_setsockopt,
];

/// Allowed in the private view, where the IPC namespace is the call's own.
const SYSTEM_V: &[c_long] = &[
    SYS_shmget,
    SYS_shmat,
    SYS_shmdt,
    SYS_shmctl,
    SYS_semget,
    SYS_semop,
    SYS_semtimedop,
    SYS_semctl,
];

/// The supervisor answers these, whatever their arguments.
#[rustfmt::skip]
const BROKERED: &[c_long] = &[
    SYS_openat, SYS_truncate, SYS_execve, SYS_execveat, SYS_mkdirat,
    SYS_mknodat, SYS_unlinkat, SYS_renameat, SYS_renameat2, SYS_linkat,
    SYS_symlinkat,
    // Landlock does not see metadata changes.
    SYS_fchmod, SYS_fchmodat, FCHMODAT2, SYS_fchown, SYS_fchownat,
    SYS_utimensat,
    SYS_socket, SYS_socketpair, SYS_connect, SYS_bind, SYS_listen,
    // The broker remembers each umask, since it is slow to ask for.
    SYS_umask,
    SYS_kill, SYS_setpriority, SYS_pidfd_open,
    // A look into the skill's `HOME` must not pass for one into the real home, nor a read-only mount for a mode.
    SYS_faccessat, SYS_faccessat2,
];

/// Landlock does not see these either. Programs take this error for a file system without them.
#[rustfmt::skip]
const EXTENDED_ATTRIBUTES: &[c_long] = &[
    SYS_getxattr, SYS_lgetxattr, SYS_fgetxattr, SYS_listxattr, SYS_llistxattr, SYS_flistxattr, SYS_setxattr,
    SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr,
];

/// Any namespace, or a child that the tracer would not see.
const ESCAPING_CLONE_FLAGS: c_int = CLONE_NEWNS
    | CLONE_NEWCGROUP
    | CLONE_NEWUTS
    | CLONE_NEWIPC
    | CLONE_NEWUSER
    | CLONE_NEWPID
    | CLONE_NEWNET
    | CLONE_UNTRACED;
/// The only terminals that a job can hold are its own. None of these types into one.
#[rustfmt::skip]
const IOCTLS: &[u32] = &[
    low_bits(FIONREAD), low_bits(FIONBIO), low_bits(FIOCLEX), low_bits(FIONCLEX),
    low_bits(TCGETS), low_bits(TCSETS), low_bits(TCSETSW), low_bits(TCSETSF), low_bits(TCGETS2), low_bits(TCSETS2),
    low_bits(TCSETSW2), low_bits(TCSETSF2), low_bits(TCFLSH), low_bits(TCSBRK), low_bits(TCXONC), low_bits(TIOCGWINSZ),
    low_bits(TIOCSWINSZ), low_bits(TIOCGPTN), low_bits(TIOCSPTLCK), low_bits(TIOCSCTTY), low_bits(TIOCNOTTY),
    low_bits(TIOCGPGRP), low_bits(TIOCSPGRP), low_bits(TIOCGSID), low_bits(TIOCPKT), low_bits(TIOCOUTQ),
    // These only tell of network interfaces.
    low_bits(SIOCGIFNAME), low_bits(SIOCGIFINDEX), low_bits(SIOCGIFFLAGS), low_bits(SIOCGIFMTU), low_bits(SIOCGIFCONF),
    low_bits(SIOCGIFADDR), low_bits(SIOCGIFNETMASK), low_bits(SIOCGIFBRDADDR), low_bits(SIOCGIFHWADDR),
];
/// At any other limit than one byte, the kernel hands a dump to a crash handler outside the sandbox.
const CORE: super::seccomp::Test = IsOneOf(&[RLIMIT_CORE]);
const OWN_PROCESS: FilterAction = when(0, IsOneOf(&[0]), &Allow, &Notify);
const PRLIMIT: FilterAction = when(1, CORE, &PRLIMIT_CORE, &OWN_PROCESS);
const PRLIMIT_CORE: FilterAction = when(2, IsNull, &OWN_PROCESS, &Fail(0));
/// More than 4 GiB at once would be taken before the next sample. Callers then write it instead.
const FALLOCATE_SIZE: FilterAction =
    when(3, super::seccomp::Test::FitsIn32Bits, &Allow, &Fail(EOPNOTSUPP));
const F_SETOWN_EX: u32 = 15;

const fn when(
    argument: u32,
    test: super::seccomp::Test,
    then: &'static FilterAction,
    otherwise: &'static FilterAction,
) -> FilterAction {
    If { argument, test, then, otherwise }
}

/// TCP Fast Open connects without `connect`.
const SENDS_FLAGS_2: FilterAction =
    when(2, HasAnyBit(MSG_FASTOPEN.cast_unsigned()), &Fail(EOPNOTSUPP), &Allow);
const SENDS_FLAGS_3: FilterAction =
    when(3, HasAnyBit(MSG_FASTOPEN.cast_unsigned()), &Fail(EOPNOTSUPP), &Allow);
/// A lease would stall processes outside, and an owner gets signals.
const FCNTL: FilterAction =
    when(1, IsOneOf(&[F_SETLEASE.cast_unsigned(), F_SETOWN_EX]), &Fail(EINVAL), &FCNTL_OWNER);
const FCNTL_OWNER: FilterAction = when(1, IsOneOf(&[F_SETOWN.cast_unsigned()]), &Notify, &Allow);
/// The supervisor cannot read the paths of a process that is not dumpable.
const PRCTL: FilterAction = when(
    0,
    IsOneOf(&[PR_SET_DUMPABLE.cast_unsigned(), PR_SET_PTRACER.cast_unsigned()]),
    &Fail(0),
    &PRCTL_SCHEDULING,
);
const PRCTL_SCHEDULING: FilterAction =
    when(0, IsOneOf(&[PR_SCHED_CORE.cast_unsigned()]), &Fail(EINVAL), &Allow);

/// Programs that walk trees do not follow links, and must not pay for a notification on each file.
const IN_A_WALK: u32 = (AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH).cast_unsigned();
const FROM_CWD: FilterAction = when(0, IsOneOf(&[AT_FDCWD.cast_unsigned()]), &Notify, &Allow);

const FILTERED: &[(c_long, FilterAction)] = &[
    (SYS_newfstatat, when(3, HasAnyBit(IN_A_WALK), &Allow, &FROM_CWD)),
    (SYS_statx, when(2, HasAnyBit(IN_A_WALK), &Allow, &FROM_CWD)),
    (SYS_clone, when(0, HasAnyBit(ESCAPING_CLONE_FLAGS.cast_unsigned()), &Fail(EPERM), &Allow)),
    (SYS_close, when(0, IsOneOf(DRAFT_DESCRIPTORS), &Notify, &Allow)),
    (SYS_setrlimit, when(0, CORE, &Fail(0), &Allow)),
    (SYS_prlimit64, PRLIMIT),
    (SYS_ioctl, when(1, IsOneOf(IOCTLS), &Allow, &Fail(ENOTTY))),
    (SYS_fcntl, FCNTL),
    (SYS_prctl, PRCTL),
    // Space that is kept beyond a file's size would escape the limit on bytes written.
    (
        SYS_fallocate,
        when(
            1,
            IsOneOf(&[0, (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE).cast_unsigned()]),
            &FALLOCATE_SIZE,
            &Fail(EOPNOTSUPP),
        ),
    ),
    (
        SYS_seccomp,
        when(1, HasAnyBit(low_bits(SECCOMP_FILTER_FLAG_NEW_LISTENER)), &Fail(EBUSY), &Allow),
    ),
    (SYS_sendto, when(4, IsNull, &SENDS_FLAGS_3, &Notify)),
    (SYS_sendmsg, SENDS_FLAGS_2),
    (SYS_sendmmsg, SENDS_FLAGS_3),
];

/// What a job's table depends on.
#[derive(Clone, Copy)]
pub(super) struct Conditions {
    landlock_abi: u32,
    view: View,
    /// Whether reads are left to the mounts and Landlock.
    has_unchecked_reads: bool,
    is_live: bool,
    /// Whether each descriptor that the job can hold is of a file whose times it may change, or of a mount that refuses that.
    may_set_times: bool,
    /// Whether the broker copies the files of a tool's cache as the job comes near them.
    copies_caches: bool,
}

impl Conditions {
    pub(super) fn of(sandbox: &Sandbox) -> Self {
        Self {
            landlock_abi: sandbox.landlock_abi,
            view: sandbox.view(),
            has_unchecked_reads: sandbox.secret_watch.is_some(),
            is_live: sandbox.is_live,
            may_set_times: !sandbox.is_live || sandbox.access.rules.writes_project,
            copies_caches: sandbox.view() == View::Brokered
                && sandbox.access.rules.caches.iter().any(|cache| cache.is_in_use),
        }
    }
}

const WRITES: super::seccomp::Test =
    HasAnyBit((O_WRONLY | O_RDWR | O_CREAT | O_TRUNC).cast_unsigned());
const ASKS_TO_WRITE: super::seccomp::Test = HasAnyBit(W_OK.cast_unsigned());

/// The rules that take the place of others where reads are not checked.
fn for_unchecked_reads(
    Conditions { is_live, may_set_times, .. }: Conditions,
) -> Vec<(c_long, FilterAction)> {
    // A live call's mounts are read-only, and the broker must say what the caller would let it write.
    let access =
        |argument| if is_live { when(argument, ASKS_TO_WRITE, &Notify, &Allow) } else { Allow };
    let mut rules = vec![
        (SYS_openat, when(2, WRITES, &Notify, &Allow)),
        (SYS_newfstatat, Allow),
        (SYS_statx, Allow),
        (SYS_faccessat, access(2)),
        (SYS_faccessat2, access(2)),
    ];
    if let Some([open, stat, older_access]) = arch::OLDER_READS {
        rules.extend([
            (open, when(1, WRITES, &Notify, &Allow)),
            (stat, Allow),
            (older_access, access(1)),
        ]);
    }
    if may_set_times {
        rules.push((SYS_utimensat, when(1, IsNull, &Allow, &Notify)));
    }
    rules
}

pub(super) fn table(conditions: Conditions) -> Vec<(c_long, FilterAction)> {
    let scopes_signals = conditions.landlock_abi >= ABI_WITH_SIGNALS;
    let is_private = conditions.view == View::Private;
    let groups: [(&[c_long], FilterAction); 10] = [
        (arch::ALLOWED, Allow),
        (arch::BROKERED, Notify),
        (ALLOWED, Allow),
        (BROKERED, Notify),
        (EXTENDED_ATTRIBUTES, Fail(EOPNOTSUPP)),
        (if is_private { SYSTEM_V } else { &[] }, Allow),
        (&[SYS_getsockname], if is_private { Allow } else { Notify }),
        (ON_A_PROCESS, OWN_PROCESS),
        (SIGNALLING, if scopes_signals { Allow } else { Notify }),
        (&[SYS_pidfd_send_signal], if scopes_signals { Allow } else { Fail(ENOSYS) }),
    ];
    let grouped = groups
        .into_iter()
        .flat_map(|(numbers, action)| numbers.iter().map(move |number| (*number, action)));
    let refused = REFUSED.iter().map(|(number, _)| (*number, Notify));
    // A later entry takes the place of an earlier one.
    let mut rules: BTreeMap<_, _> =
        refused.chain(grouped).chain(FILTERED.iter().copied()).collect();
    // `realpath` looks at a path with `readlink` alone.
    if conditions.copies_caches {
        rules.extend(arch::LINK_READS.iter().map(|number| (*number, Notify)));
    }
    if conditions.has_unchecked_reads {
        rules.extend(for_unchecked_reads(conditions));
    }
    rules.into_iter().collect()
}

/// Whether the supervisor may be what this call is waiting for.
pub(super) fn may_be_notified(number: c_long) -> bool {
    [
        BROKERED,
        arch::BROKERED,
        arch::LINK_READS,
        ON_A_PROCESS,
        SIGNALLING,
        &[SYS_close, SYS_getsockname, SYS_newfstatat, SYS_prlimit64, SYS_statx],
    ]
    .iter()
    .any(|group| group.contains(&number))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    #[test]
    fn no_call_is_listed_twice() {
        use super::{ALLOWED, BROKERED, EXTENDED_ATTRIBUTES, FILTERED, arch};
        let plain =
            [ALLOWED, BROKERED, EXTENDED_ATTRIBUTES, arch::ALLOWED, arch::BROKERED].concat();
        let (numbers, mut seen) =
            (plain.into_iter().chain(FILTERED.iter().map(|rule| rule.0)), HashSet::new());
        let repeated: Vec<_> = numbers.filter(|number| !seen.insert(*number)).collect();
        assert_eq!(repeated, [0; 0]);
    }
}
