//! The system calls that the supervisor answers, decoded from their registers.

use libc::*;
use rustix::fs::{Access, AtFlags, Mode, OFlags, RenameFlags};
use rustix::io::Errno;
use skillcage_base::Last;

/// The part of a register that the kernel reads as an `unsigned int`.
#[expect(clippy::cast_possible_truncation, reason = "the kernel ignores the high half")]
pub(super) const fn low_bits(register: u64) -> u32 {
    register as u32
}

/// The part of a register that the kernel reads as an `int`.
pub(super) const fn int(register: u64) -> i32 {
    low_bits(register).cast_signed()
}

pub(super) fn mode(register: u64) -> Mode {
    Mode::from_bits_truncate(low_bits(register))
}

pub(super) fn access(register: u64) -> Access {
    Access::from_bits_retain(low_bits(register) as _)
}

/// The numbers under which a job gets drafts. Closing one is notified, and closing any other costs nothing.
pub(super) const DRAFT_DESCRIPTORS: &[u32] = &[1016, 1017, 1018, 1019, 1020, 1021, 1022, 1023];

/// A path in the job's memory, and the directory that it starts from.
#[derive(Clone, Copy)]
pub(super) struct PathArgument {
    pub dir: i32,
    pub address: u64,
}

impl PathArgument {
    pub(super) fn at(dir: u64, address: u64) -> Self {
        Self { dir: int(dir), address }
    }

    pub(super) fn from_cwd(address: u64) -> Self {
        Self { dir: AT_FDCWD, address }
    }
}

/// A socket address in the job's memory.
#[derive(Clone, Copy)]
pub(super) struct AddressArgument {
    pub address: u64,
    pub length: u32,
}

#[derive(Clone, Copy)]
pub(super) enum AttributeArgument {
    Mode(Mode),
    Owner {
        user: u32,
        group: u32,
    },
    /// The address of the two times, or null for now.
    Times(u64, TimeUnit),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TimeUnit {
    Seconds,
    #[cfg_attr(target_arch = "aarch64", expect(dead_code, reason = "only older calls have it"))]
    Microseconds,
    Nanoseconds,
}

#[derive(Clone, Copy)]
pub(super) enum Syscall {
    Open {
        path: PathArgument,
        flags: OFlags,
        mode: Mode,
    },
    Truncate {
        path: PathArgument,
        length: u64,
    },
    /// `stat`, `access` and `readlink`.
    Inspect {
        path: PathArgument,
        access: Access,
    },
    /// `close`, but only of a descriptor that may be a draft's.
    Close {
        descriptor: i32,
    },
    Execute {
        path: PathArgument,
        argv: u64,
        env: u64,
    },
    MakeDir {
        path: PathArgument,
        mode: Mode,
    },
    MakeNode {
        path: PathArgument,
    },
    Remove {
        path: PathArgument,
        flags: AtFlags,
    },
    Rename {
        from: PathArgument,
        to: PathArgument,
        flags: RenameFlags,
    },
    Link {
        from: PathArgument,
        to: PathArgument,
        last: Last,
    },
    Symlink {
        target: u64,
        path: PathArgument,
    },
    /// Without a path, it is about the descriptor.
    SetAttribute {
        path: PathArgument,
        flags: AtFlags,
        attribute: AttributeArgument,
    },
    Socket {
        family: i32,
        kind: i32,
        protocol: i32,
    },
    SocketPair {
        family: i32,
        kind: i32,
    },
    Connect {
        socket: i32,
        address: AddressArgument,
    },
    Bind {
        socket: i32,
        address: AddressArgument,
    },
    Listen {
        socket: i32,
    },
    SetUmask,
    /// `getsockname`.
    OwnAddress {
        socket: i32,
        buffer: u64,
        length: u64,
    },
    /// One of [`REFUSED`].
    Refused {
        name: &'static str,
        errno: Errno,
    },
    SendTo {
        data: AddressArgument,
        address: AddressArgument,
    },
    /// A negative id is a process group.
    Signal {
        id: i32,
    },
    OpenProcess {
        id: i32,
    },
    ChangeProcess {
        id: i32,
    },
}

/// This call has one number on every architecture, but libc does not name it on all of them.
pub(super) const FCHMODAT2: c_long = 452;
/// The system calls whose first argument is a process, where zero is the caller.
pub(super) const ON_A_PROCESS: &[c_long] =
    &[SYS_sched_setaffinity, SYS_sched_setparam, SYS_sched_setscheduler, SYS_sched_setattr];
pub(super) const SIGNALLING: &[c_long] =
    &[SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo];

/// These fail like any call that is not allowed, and are named in a note if that ends a program.
#[rustfmt::skip]
pub(super) const REFUSED: &[(c_long, &str)] = &[
    (SYS_shmget, "shmget"), (SYS_semget, "semget"), (SYS_msgget, "msgget"), (SYS_mq_open, "mq_open"),
    (SYS_unshare, "unshare"), (SYS_setns, "setns"), (SYS_mount, "mount"), (SYS_chroot, "chroot"),
    (SYS_pivot_root, "pivot_root"), (SYS_ptrace, "ptrace"), (SYS_bpf, "bpf"), (SYS_perf_event_open, "perf_event_open"),
    (SYS_keyctl, "keyctl"), (SYS_add_key, "add_key"), (SYS_io_setup, "io_setup"), (SYS_personality, "personality"),
    (SYS_userfaultfd, "userfaultfd"), (SYS_fanotify_init, "fanotify_init"),
];

impl Syscall {
    /// The calls that every architecture has.
    #[expect(non_upper_case_globals, reason = "libc's names")]
    #[rustfmt::skip]
    pub(super) fn decode(number: c_long, [a, b, c, d, e, f]: [u64; 6]) -> Option<Self> {
        let (path, second) = (PathArgument::at(a, b), PathArgument::at(c, d));
        let at_flags = |flags| AtFlags::from_bits_truncate(low_bits(flags));
        let address = |address, length| AddressArgument { address, length: low_bits(length) };
        let owner = |user, group| AttributeArgument::Owner { user: low_bits(user), group: low_bits(group) };
        let set = |path, flags, attribute| Self::SetAttribute { path, flags: at_flags(flags), attribute };
        let last = if int(e) & AT_SYMLINK_FOLLOW == 0 { Last::Keep } else { Last::Follow };
        Some(match number {
            SYS_openat => Self::Open { path, flags: OFlags::from_bits_retain(low_bits(c)), mode: mode(d) },
            SYS_truncate => Self::Truncate { path: PathArgument::from_cwd(a), length: b },
            SYS_newfstatat | SYS_statx | SYS_readlinkat => Self::Inspect { path, access: Access::EXISTS },
            SYS_faccessat | SYS_faccessat2 => Self::Inspect { path, access: access(c) },
            SYS_close => Self::Close { descriptor: int(a) },
            SYS_execve => Self::Execute { path: PathArgument::from_cwd(a), argv: b, env: c },
            SYS_execveat => Self::Execute { path, argv: c, env: d },
            SYS_mkdirat => Self::MakeDir { path, mode: mode(c) },
            SYS_mknodat => Self::MakeNode { path },
            SYS_unlinkat => Self::Remove { path, flags: at_flags(c) },
            SYS_renameat => Self::Rename { from: path, to: second, flags: RenameFlags::empty() },
            SYS_renameat2 => Self::Rename { from: path, to: second, flags: RenameFlags::from_bits_retain(low_bits(e)) },
            SYS_linkat => Self::Link { from: path, to: second, last },
            SYS_symlinkat => Self::Symlink { target: a, path: PathArgument::at(b, c) },
            SYS_fchmod => set(PathArgument::at(a, 0), 0, AttributeArgument::Mode(mode(b))),
            SYS_fchmodat => set(path, 0, AttributeArgument::Mode(mode(c))),
            FCHMODAT2 => set(path, d, AttributeArgument::Mode(mode(c))),
            SYS_fchown => set(PathArgument::at(a, 0), 0, owner(b, c)),
            SYS_fchownat => set(path, e, owner(c, d)),
            SYS_utimensat => set(path, d, AttributeArgument::Times(c, TimeUnit::Nanoseconds)),
            SYS_socket => Self::Socket { family: int(a), kind: int(b), protocol: int(c) },
            SYS_socketpair => Self::SocketPair { family: int(a), kind: int(b) },
            SYS_connect => Self::Connect { socket: int(a), address: address(b, c) },
            SYS_bind => Self::Bind { socket: int(a), address: address(b, c) },
            SYS_listen => Self::Listen { socket: int(a) },
            SYS_umask => Self::SetUmask,
            SYS_getsockname => Self::OwnAddress { socket: int(a), buffer: b, length: c },
            SYS_sendto => Self::SendTo { data: address(b, c), address: address(e, f) },
            SYS_kill => Self::Signal { id: int(a) },
            SYS_fcntl => Self::Signal { id: int(c) },
            SYS_prlimit64 => Self::ChangeProcess { id: int(a) },
            SYS_pidfd_open => Self::OpenProcess { id: int(a) },
            SYS_setpriority if low_bits(a) == PRIO_PROCESS => Self::ChangeProcess { id: int(b) },
            _ if SIGNALLING.contains(&number) || ON_A_PROCESS.contains(&number) => Self::ChangeProcess { id: int(a) },
            _ => {
                let (_, name) = REFUSED.iter().find(|(refused, _)| *refused == number)?;
                Self::Refused { name, errno: if number == SYS_unshare { Errno::PERM } else { Errno::NOSYS } }
            }
        })
    }
}
