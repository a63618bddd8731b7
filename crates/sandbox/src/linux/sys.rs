//! Every `unsafe` call of the sandbox: the system calls that have no safe wrapper elsewhere.
//!
//! None of these allocates, so a forked child may call them.

#![expect(unsafe_code, reason = "ptrace, seccomp and fork have no safe wrappers")]

use std::ffi::{CStr, CString, c_char};
use std::marker::PhantomData;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use rustix::io::Errno;
use rustix::process::Pid;

const LANDLOCK_CREATE_RULESET_VERSION: u32 = 1;
const LANDLOCK_RULE_PATH_BENEATH: u32 = 1;
const SECCOMP_SYNC_WAKE_UP: libc::c_ulong = 1;
/// Without `WAIT_KILLABLE_RECV` a signal could restart a call that the supervisor has carried out.
const SECCOMP_FLAGS: libc::c_ulong =
    libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
/// Other threads trace other jobs.
const OWN_TRACEES: i32 = libc::__WALL | libc::__WNOTHREAD;
const LAST_SIGNAL: i32 = 64;

fn checked<T: PartialEq + From<i8>>(result: T) -> Result<T, Errno> {
    match result == T::from(-1) {
        true => Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)),
        false => Ok(result),
    }
}

/// Runs `child` in a new process, which then ends with the status that it gives. If this process
/// has other threads, they may hold locks, so `child` must only make system calls.
pub(super) fn fork(child: impl FnOnce() -> i32) -> Result<Pid, Errno> {
    // SAFETY: the child never returns to the code that owns its descriptors, and runs no destructor.
    unsafe { Pid::from_raw(checked(libc::fork())?).map_or_else(|| libc::_exit(child()), Ok) }
}

/// A list of strings as `execve` takes it.
pub(super) struct StringList<'a>(Vec<*const c_char>, PhantomData<&'a CString>);

impl<'a> StringList<'a> {
    pub(super) fn new(strings: &'a [CString]) -> Self {
        Self(
            strings.iter().map(|text| text.as_ptr()).chain([std::ptr::null()]).collect(),
            PhantomData,
        )
    }
}

/// Returns only on failure.
pub(super) fn execute(program: &CStr, argv: &StringList<'_>, env: &StringList<'_>) {
    // SAFETY: both lists end in null, and borrow their strings.
    unsafe { libc::execve(program.as_ptr(), argv.0.as_ptr(), env.0.as_ptr()) };
}

/// An ignored signal would stay ignored across exec.
pub(super) fn reset_signals() {
    for signal in 1..=LAST_SIGNAL {
        // SAFETY: installs no handler.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
}

/// Closes every descriptor above the standard three. Only for the start of a new process, in which nothing owns one.
pub(super) fn close_inherited_descriptors() -> Result<(), Errno> {
    // SAFETY: takes no pointer, and no code that still runs uses those descriptors.
    checked(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) }).map(drop)
}

/// Like [`fork`], with no environment in the child, which may do anything. It fails if this process
/// has a second thread, which might hold a lock or be reading a variable.
pub(super) fn fork_without_environment(child: impl FnOnce() -> i32) -> Result<Pid, Errno> {
    unsafe extern "C" {
        static mut environ: *mut *mut c_char;
    }
    // A folder has two links and one for each folder in it, and each thread has one here.
    if rustix::fs::stat(c"/proc/self/task")?.st_nlink != 3 {
        return Err(Errno::BUSY);
    }
    fork(|| {
        // SAFETY: with one thread nothing else uses the list, which ends in null. Its strings are writable.
        unsafe {
            let mut entry = environ;
            while !entry.is_null() && !(*entry).is_null() {
                (*entry).write_bytes(0, CStr::from_ptr(*entry).count_bytes());
                entry = entry.add(1);
            }
            libc::clearenv();
        }
        child()
    })
}

/// Zero means no Landlock.
pub(super) fn landlock_abi() -> u32 {
    // SAFETY: with this flag the call takes no pointer and only returns a number.
    let abi = unsafe {
        libc::syscall(libc::SYS_landlock_create_ruleset, 0, 0, LANDLOCK_CREATE_RULESET_VERSION)
    };
    abi.try_into().unwrap_or(0)
}

/// The `landlock` crate's own rule looks up each file's type again, which adds up.
pub(super) fn landlock_grant(
    ruleset: BorrowedFd<'_>,
    handle: BorrowedFd<'_>,
    rights: u64,
) -> Result<(), Errno> {
    #[repr(C, packed)]
    struct PathBeneath(u64, RawFd);
    let (ruleset, rule) = (ruleset.as_raw_fd(), PathBeneath(rights, handle.as_raw_fd()));
    let kind = LANDLOCK_RULE_PATH_BENEATH;
    // SAFETY: `rule` has the layout of `landlock_path_beneath_attr`, and the kernel only reads it.
    checked(unsafe {
        libc::syscall(libc::SYS_landlock_add_rule, ruleset, kind, &raw const rule, 0)
    })
    .map(drop)
}

/// Confines the calling thread and those it starts.
pub(super) fn landlock_restrict(ruleset: BorrowedFd<'_>) -> Result<(), Errno> {
    // SAFETY: the call takes an open descriptor and no pointer.
    checked(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) })
        .map(drop)
}

/// Whether the kernel knows the flags that [`seccomp_install`] uses.
pub(super) fn seccomp_has_flags() -> bool {
    // SAFETY: the kernel checks the flags, then fails on the null filter. Nothing is installed.
    checked(unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, SECCOMP_FLAGS, 0)
    }) == Err(Errno::FAULT)
}

fn seccomp_set(filter: &[libc::sock_filter], flags: libc::c_ulong) -> Result<libc::c_long, Errno> {
    let len = filter.len().try_into().map_err(|_| Errno::TOOBIG)?;
    let program = libc::sock_fprog { len, filter: filter.as_ptr().cast_mut() };
    // SAFETY: `program` points at `len` instructions, which the kernel only reads, during the call.
    checked(unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program)
    })
}

pub(super) fn seccomp_install_without_listener(filter: &[libc::sock_filter]) -> Result<(), Errno> {
    seccomp_set(filter, 0).map(drop)
}

/// Gives the descriptor on which the notifications arrive.
pub(super) fn seccomp_install(filter: &[libc::sock_filter]) -> Result<OwnedFd, Errno> {
    let listener = seccomp_set(filter, SECCOMP_FLAGS)?.try_into().map_err(|_| Errno::BADF)?;
    // SAFETY: with NEW_LISTENER the result is a new descriptor that nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(listener) })
}

/// Since Linux 6.6 caller and supervisor can share a core, which halves the cost of a call.
pub(super) fn seccomp_share_core(listener: BorrowedFd<'_>) {
    // SAFETY: this ioctl takes its flags by value.
    unsafe {
        libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SECCOMP_SYNC_WAKE_UP)
    };
}

/// A request to a seccomp listener, with the structure whose size its number encodes.
pub(super) enum ListenerRequest<'a> {
    Receive(&'a mut libc::seccomp_notif),
    Send(&'a libc::seccomp_notif_resp),
    AddDescriptor(&'a libc::seccomp_notif_addfd),
    IsValid(&'a u64),
}

pub(super) fn seccomp_control(
    listener: BorrowedFd<'_>,
    request: ListenerRequest<'_>,
) -> Result<(), Errno> {
    use ListenerRequest::*;
    use std::ptr::{from_mut, from_ref};
    let listener = listener.as_raw_fd();
    // SAFETY: each number goes with its own structure, and only the first writes to it.
    checked(unsafe {
        match request {
            Receive(call) => libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, from_mut(call)),
            Send(answer) => libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SEND, from_ref(answer)),
            IsValid(id) => libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_ID_VALID, from_ref(id)),
            AddDescriptor(file) => {
                libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_ADDFD, from_ref(file))
            }
        }
    })
    .map(drop)
}

/// Fills `buffer` from another process's memory.
pub(super) fn read_memory(task: i32, address: u64, buffer: &mut [u8]) -> Result<(), Errno> {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: address as *mut libc::c_void, iov_len: buffer.len() };
    // SAFETY: `local` describes `buffer`, which is ours to write. The kernel checks `remote`.
    let read = checked(unsafe { libc::process_vm_readv(task, &local, 1, &remote, 1, 0) })?;
    if read.cast_unsigned() == buffer.len() { Ok(()) } else { Err(Errno::FAULT) }
}

pub(super) fn write_memory(task: i32, address: u64, bytes: &[u8]) -> Result<(), Errno> {
    let local = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    let remote = libc::iovec { iov_base: address as *mut libc::c_void, iov_len: bytes.len() };
    // SAFETY: `local` describes `bytes`, which the kernel only reads. It checks `remote`.
    let written = checked(unsafe { libc::process_vm_writev(task, &local, 1, &remote, 1, 0) })?;
    if written.cast_unsigned() == bytes.len() { Ok(()) } else { Err(Errno::FAULT) }
}

/// A ptrace request that takes no pointer into this process.
#[derive(Clone, Copy)]
pub(super) enum TraceRequest {
    Seize {
        options: i32,
    },
    Resume {
        signal: i32,
    },
    Listen,
    /// The task stops again when it enters or leaves a system call.
    ResumeUntilCall {
        signal: i32,
    },
    Detach,
    #[cfg(target_arch = "aarch64")]
    Step {
        signal: i32,
    },
}

pub(super) fn trace(task: i32, request: TraceRequest) -> Result<(), Errno> {
    let (number, address, data): (_, usize, i64) = match request {
        TraceRequest::Seize { options } => (libc::PTRACE_SEIZE, 0, options.into()),
        TraceRequest::Resume { signal } => (libc::PTRACE_CONT, 0, signal.into()),
        TraceRequest::Listen => (libc::PTRACE_LISTEN, 0, 0),
        TraceRequest::ResumeUntilCall { signal } => (libc::PTRACE_SYSCALL, 0, signal.into()),
        TraceRequest::Detach => (libc::PTRACE_DETACH, 0, 0),
        #[cfg(target_arch = "aarch64")]
        TraceRequest::Step { signal } => (libc::PTRACE_SINGLESTEP, 0, signal.into()),
    };
    // SAFETY: none of these takes a pointer into this process.
    checked(unsafe { libc::syscall(libc::SYS_ptrace, number, task, address, data) }).map(drop)
}

/// What goes with the event at which `task` has stopped.
pub(super) fn event_message(task: i32) -> Option<i64> {
    let mut word = 0_i64;
    // SAFETY: the request writes one word through the last argument.
    checked(unsafe {
        libc::syscall(libc::SYS_ptrace, libc::PTRACE_GETEVENTMSG, task, 0, &raw mut word)
    })
    .ok()
    .map(|_| word)
}

/// The architecture, number and arguments of the system call that a stopped task is entering.
pub(super) fn entered_call(task: i32) -> Option<(u32, i64, [u64; 6])> {
    const GET_SYSCALL_INFO: u32 = 0x420e;
    const ENTRY: u8 = 1;
    #[derive(Default)]
    #[repr(C)]
    struct Info {
        stage: u8,
        arch: u32,
        pointers: [u64; 2],
        number: i64,
        arguments: [u64; 6],
    }
    let mut info = Info::default();
    // SAFETY: the kernel writes at most that many bytes, and any bytes are a valid `Info`.
    checked(unsafe {
        libc::syscall(libc::SYS_ptrace, GET_SYSCALL_INFO, task, size_of::<Info>(), &raw mut info)
    })
    .ok()?;
    (info.stage == ENTRY).then_some((info.arch, info.number, info.arguments))
}

/// The registers of a stopped task.
pub(super) fn registers(task: i32) -> Option<libc::user_regs_struct> {
    // SAFETY: all zeros is a valid value, and `place` describes it for the kernel to fill.
    unsafe {
        let mut registers: libc::user_regs_struct = std::mem::zeroed();
        let mut place =
            libc::iovec { iov_base: (&raw mut registers).cast(), iov_len: size_of_val(&registers) };
        checked(libc::syscall(
            libc::SYS_ptrace,
            libc::PTRACE_GETREGSET,
            task,
            libc::NT_PRSTATUS,
            &raw mut place,
        ))
        .ok()
        .map(|_| registers)
    }
}

pub(super) fn set_registers(task: i32, registers: &libc::user_regs_struct) -> Result<(), Errno> {
    let mut place = libc::iovec {
        iov_base: std::ptr::from_ref(registers).cast_mut().cast(),
        iov_len: size_of_val(registers),
    };
    // SAFETY: `place` describes `registers`, which the kernel only reads.
    checked(unsafe {
        libc::syscall(
            libc::SYS_ptrace,
            libc::PTRACE_SETREGSET,
            task,
            libc::NT_PRSTATUS,
            &raw mut place,
        )
    })
    .map(drop)
}

/// Sends the one signal that a thread cannot block and its tracer can take back.
pub(super) fn stop_thread(process: i32, task: i32) -> Result<(), Errno> {
    // SAFETY: takes no pointer.
    checked(unsafe { libc::syscall(libc::SYS_tgkill, process, task, libc::SIGSTOP) }).map(drop)
}

/// Whether `task` leads a thread group.
pub(super) fn is_process(task: i32) -> bool {
    // SAFETY: takes no pointer, and signal zero is not sent.
    checked(unsafe { libc::syscall(libc::SYS_tgkill, task, task, 0) }).is_ok()
}

/// Whether the calling thread traces `task`.
pub(super) fn is_traced(task: i32) -> bool {
    let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | OWN_TRACEES;
    // SAFETY: the system call accepts null for both of its results.
    checked(unsafe { libc::syscall(libc::SYS_waitid, libc::P_PID, task, 0_usize, flags, 0_usize) })
        .is_ok()
}

/// The next of the calling thread's tracees to stop or end, with its status.
pub(super) fn wait_for_tracee() -> Option<(i32, i32)> {
    let mut status = 0;
    // SAFETY: `status` is a valid place for the result.
    let wait = || checked(unsafe { libc::waitpid(-1, &raw mut status, OWN_TRACEES) });
    rustix::io::retry_on_intr(wait).ok().map(|task| (task, status))
}

/// Ignores SIGHUP, SIGINT and SIGTERM. The supervisor must outlive a signal that is meant for its caller, to end the job.
pub(super) fn ignore_requests_to_stop() {
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM] {
        // SAFETY: installs no handler.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
}

/// Moves this process, which must have one thread, into new namespaces.
pub(super) fn unshare(namespaces: i32) -> Result<(), Errno> {
    // SAFETY: takes no pointer, and no caller asks for a table of descriptors of its own.
    checked(unsafe { libc::unshare(namespaces) }).map(drop)
}

/// Sets attributes of the mount at `path` and of all below it.
pub(super) fn set_mount_attributes(
    dir: BorrowedFd<'_>,
    path: &CStr,
    attributes: u64,
) -> Result<(), Errno> {
    let change =
        libc::mount_attr { attr_set: attributes, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let (flags, size) = (
        libc::AT_RECURSIVE | libc::AT_SYMLINK_NOFOLLOW | libc::AT_EMPTY_PATH,
        size_of_val(&change),
    );
    // SAFETY: `path` ends in null, and the kernel only reads `size` bytes of `change`.
    checked(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            dir.as_raw_fd(),
            path.as_ptr(),
            flags,
            &raw const change,
            size,
        )
    })
    .map(drop)
}

/// `socket` is any socket of the network namespace.
pub(super) fn bring_up_loopback(socket: BorrowedFd<'_>) -> Result<(), Errno> {
    #[repr(C)]
    struct InterfaceRequest {
        name: [u8; 16],
        flags: i32,
        rest: [u8; 20],
    }
    let request = InterfaceRequest {
        name: *b"lo\0\0\0\0\0\0\0\0\0\0\0\0\0\0",
        flags: libc::IFF_UP,
        rest: [0; 20],
    };
    // SAFETY: `request` is as large as `ifreq`, and the kernel only reads it.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS, &raw const request) })
        .map(drop)
}
