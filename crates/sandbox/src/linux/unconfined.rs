//! Report mode: runs a job with no confinement at all, and tells what it uses. It is no boundary.
//!
//! It needs only ptrace. A seccomp filter would be faster, but it would outlast the tracer in
//! every daemon that the job leaves, and it would keep `sudo` from working.

use std::collections::{HashMap, HashSet};
use std::ffi::{CString, OsStr};
use std::net::{IpAddr, SocketAddr};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use libc::{SYS_sendmsg, SYS_sendto, SYS_write, SYS_writev};
use rustix::fs::{OFlags, getxattr};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use skillcage_base::real_path;

use super::arch;
use super::sys::{self, StringList, TraceRequest};
use super::syscall::{AddressArgument, PathArgument, Syscall, int};
use super::task::Task;
use super::tracer::ending_of;
use super::tree::{kill, lock};
use crate::job::{Job, JobReport, SandboxError, Stdio, Use};

const OPTIONS: i32 = libc::PTRACE_O_TRACESYSGOOD
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEEXEC
    | libc::PTRACE_O_TRACEEXIT;
const CALL_STOP: i32 = libc::SIGTRAP | 0x80;
/// These trace their children, and a process can have only one tracer.
const TRACING_PROGRAMS: &[&str] = &["dlv", "gdb", "lldb", "ltrace", "rr", "skillcage", "strace"];
const MAX_FIRST_BYTES: u64 = 8192;
const NOT_STARTED: i32 = 127;

/// A job that runs with no confinement.
#[derive(Debug, Default)]
pub struct UnconfinedJob {
    tasks: Mutex<Tasks>,
}

#[derive(Debug, Default)]
struct Tasks {
    running: HashSet<i32>,
    is_killed: bool,
}

/// Decodes the system calls of a job into its uses.
struct Decoder<F> {
    tell: F,
    /// The TCP connections on which nothing is sent yet, by the socket's label, each with its program's words.
    silent: HashMap<PathBuf, (SocketAddr, Vec<String>)>,
}

impl UnconfinedJob {
    /// Blocks until the job's first process ends. `tell` gets each use, with a way to its program's words.
    ///
    /// Call it on a thread that then ends, since that lets go of whatever is still running.
    pub fn run(
        &self,
        job: &Job,
        stdio: Stdio,
        tell: impl FnMut(Use, &dyn Fn() -> Vec<String>),
    ) -> Result<JobReport, SandboxError> {
        let mut decoder = Decoder { tell, silent: HashMap::new() };
        let (first, is_traced) =
            spawn(job, stdio).map_err(SandboxError::at("start the command"))?;
        if !is_traced {
            (decoder.tell)(
                Use::Unobserved(job.argv.first().cloned().unwrap_or_default().into()),
                &Vec::new,
            );
        }
        self.add(first);
        let (mut has_started, mut cwd) = (false, None);
        while let Some((pid, status)) = sys::wait_for_tracee() {
            let task = Task(pid);
            if !libc::WIFSTOPPED(status) {
                lock(&self.tasks).running.remove(&pid);
                if pid == first {
                    decoder.finish();
                    return Ok(JobReport { cwd, ..JobReport::of(ending_of(status)) });
                }
                continue;
            }
            self.add(pid);
            let mut resume = TraceRequest::ResumeUntilCall { signal: 0 };
            match (status >> 16, libc::WSTOPSIG(status)) {
                (0, CALL_STOP) if has_started && !decoder.at_call(task) => {
                    resume = TraceRequest::Detach;
                    if pid != first {
                        lock(&self.tasks).running.remove(&pid);
                    }
                }
                (0, CALL_STOP) => {}
                (0, signal) => resume = TraceRequest::ResumeUntilCall { signal },
                (libc::PTRACE_EVENT_STOP, signal) if signal != libc::SIGTRAP => {
                    resume = TraceRequest::Listen
                }
                // The first program is the caller's own choice.
                (libc::PTRACE_EVENT_EXEC, _) if !has_started => has_started = true,
                (event @ (libc::PTRACE_EVENT_EXEC | libc::PTRACE_EVENT_EXIT), _) => {
                    if pid == first && cwd.is_none() {
                        cwd = task
                            .descriptor_path(libc::AT_FDCWD)
                            .ok()
                            .map(|dir| dir.display().to_string());
                    }
                    if let Some(program) =
                        (event == libc::PTRACE_EVENT_EXEC).then(|| task.started()).flatten()
                    {
                        decoder.tell(task, Use::Program(program));
                    }
                }
                _ => {}
            }
            let _ = sys::trace(pid, resume);
        }
        Err(SandboxError::at("wait for the command")("it has gone"))
    }

    fn add(&self, task: i32) {
        let mut tasks = lock(&self.tasks);
        if tasks.running.insert(task) && tasks.is_killed {
            kill(task);
        }
    }

    /// Ends every process of the job.
    pub fn kill(&self) {
        let mut tasks = lock(&self.tasks);
        tasks.is_killed = true;
        tasks.running.iter().copied().for_each(kill);
    }
}

/// Gives the process's id, and whether this thread traces it. It runs in either case.
fn spawn(job: &Job, stdio: Stdio) -> std::io::Result<(i32, bool)> {
    let argv: Vec<_> = job.argv.iter().cloned().map(CString::new).collect::<Result<_, _>>()?;
    let env = job.env.iter().map(|(name, value)| CString::new(format!("{name}={value}")));
    let env: Vec<_> = env.collect::<Result<_, _>>()?;
    let cwd = CString::new(job.cwd.as_os_str().as_bytes())?;
    let (program, lists) = (
        argv.first().map_or(c"", CString::as_c_str),
        (StringList::new(&argv), StringList::new(&env)),
    );
    let (wait, go) = std::io::pipe()?;
    let child = sys::fork(|| {
        sys::reset_signals();
        let is_ready = dup2_stdin(&stdio.stdin)
            .and(dup2_stdout(&stdio.stdout))
            .and(dup2_stderr(&stdio.stderr))
            .and(rustix::process::chdir(cwd.as_c_str()))
            .is_ok();
        if rustix::io::read(&wait, &mut [0_u8]) == Ok(1) && is_ready {
            sys::execute(program, &lists.0, &lists.1);
        }
        NOT_STARTED
    })?
    .as_raw_pid();
    let is_traced = sys::trace(child, TraceRequest::Seize { options: OPTIONS }).is_ok();
    rustix::io::write(&go, b"g")?;
    Ok((child, is_traced))
}

impl<F: FnMut(Use, &dyn Fn() -> Vec<String>)> Decoder<F> {
    fn tell(&mut self, task: Task, used: Use) {
        (self.tell)(used, &|| task.argv_text());
    }

    /// Whether the task can stay observed.
    fn at_call(&mut self, task: Task) -> bool {
        let Some((arch::AUDIT_ARCH, number, arguments)) = sys::entered_call(task.0) else {
            return true;
        };
        if [SYS_write, SYS_writev, SYS_sendto, SYS_sendmsg].contains(&number) {
            self.at_sending(task, number, arguments);
            return true;
        }
        let written = |path| name_at(task, path).map(Use::Write);
        let used = match Syscall::decode(number, arguments)
            .or_else(|| arch::decode(number, arguments))
        {
            Some(Syscall::Open { flags, .. })
                if flags.contains(OFlags::PATH) || flags.contains(OFlags::TMPFILE) =>
            {
                None
            }
            Some(Syscall::Open { path, flags, .. }) => {
                let writes = flags
                    .intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::CREATE | OFlags::TRUNC);
                file_at(task, path).map(if writes { Use::Write } else { Use::Read })
            }
            Some(Syscall::Rename { from, to, .. }) => {
                written(from).into_iter().for_each(|used| self.tell(task, used));
                written(to)
            }
            Some(
                Syscall::Truncate { path, .. }
                | Syscall::Remove { path, .. }
                | Syscall::Symlink { path, .. }
                | Syscall::Link { to: path, .. },
            ) => written(path),
            Some(Syscall::Execute { path, .. }) => {
                let Some(program) = file_at(task, path).filter(|file| resists_tracing(file)) else {
                    return true;
                };
                self.tell(task, Use::Unobserved(program));
                return false;
            }
            Some(Syscall::Connect { socket, address }) => self.at_connecting(task, socket, address),
            Some(Syscall::Listen { .. }) => Some(Use::Listen),
            _ => None,
        };
        used.into_iter().for_each(|used| self.tell(task, used));
        true
    }

    fn at_connecting(&mut self, task: Task, socket: i32, argument: AddressArgument) -> Option<Use> {
        let bytes = read_bytes(task, argument.address, argument.length.into())?;
        let (family, rest) = bytes.split_first_chunk()?;
        let (port, after_port) = rest.split_first_chunk()?;
        let ip = match i32::from(u16::from_ne_bytes(*family)) {
            libc::AF_INET => IpAddr::from(*after_port.first_chunk::<4>()?),
            libc::AF_INET6 => {
                IpAddr::from(*after_port.get(4..)?.first_chunk::<16>()?).to_canonical()
            }
            libc::AF_UNIX => {
                let name = rest.split(|byte| *byte == 0).next().filter(|name| !name.is_empty())?;
                let path = task.descriptor_path(libc::AT_FDCWD).ok()?.join(OsStr::from_bytes(name));
                return Some(Use::UnixSocket(real_path(&path)));
            }
            _ => return None,
        };
        let mut protocol = [0; 16];
        getxattr(task.entry(&format!("fd/{socket}")), "system.sockprotoname", &mut protocol)
            .ok()?;
        if protocol.starts_with(b"TCP") {
            let address = SocketAddr::new(ip, u16::from_be_bytes(*port));
            self.silent.insert(task.descriptor_path(socket).ok()?, (address, task.argv_text()));
        }
        None
    }

    fn at_sending(&mut self, task: Task, number: i64, [descriptor, pointer, length, ..]: [u64; 6]) {
        /// Where `msghdr` keeps its list of buffers.
        const BUFFERS_OFFSET: u64 = 16;
        if self.silent.is_empty() {
            return;
        }
        let label = task.descriptor_path(int(descriptor)).unwrap_or_default();
        let Some((address, _)) = self.silent.remove(&label) else { return };
        let first_of = |list: u64| {
            Some((task.read_word(list).ok()?, task.read_word(list.wrapping_add(8)).ok()?))
        };
        let buffer = match number {
            libc::SYS_writev => first_of(pointer),
            libc::SYS_sendmsg => {
                task.read_word(pointer.wrapping_add(BUFFERS_OFFSET)).ok().and_then(first_of)
            }
            _ => Some((pointer, length)),
        };
        let first_bytes =
            buffer.and_then(|(start, length)| read_bytes(task, start, length)).unwrap_or_default();
        self.tell(task, Use::Connection { address, first_bytes });
    }

    fn finish(mut self) {
        for (address, argv) in self.silent.into_values() {
            (self.tell)(Use::Connection { address, first_bytes: Vec::new() }, &|| argv.clone());
        }
    }
}

fn read_bytes(task: Task, address: u64, length: u64) -> Option<Vec<u8>> {
    let mut bytes = vec![0; length.min(MAX_FIRST_BYTES).try_into().ok()?];
    task.read(address, &mut bytes).ok().map(|()| bytes)
}

/// `None` for the kernel's own files, whose links would lead elsewhere for this process.
fn absolute(task: Task, argument: PathArgument) -> Option<PathBuf> {
    let path = task.read_path(argument.address).ok()?;
    let path =
        if path.is_absolute() { path } else { task.descriptor_path(argument.dir).ok()?.join(path) };
    let is_kernels = ["/dev", "/proc", "/sys"].iter().any(|tree| path.starts_with(tree));
    (path.is_absolute() && !is_kernels).then_some(path)
}

fn file_at(task: Task, argument: PathArgument) -> Option<PathBuf> {
    absolute(task, argument).map(|path| real_path(&path))
}

/// The real path that `argument` names, for a call that acts on a link itself.
fn name_at(task: Task, argument: PathArgument) -> Option<PathBuf> {
    let path = absolute(task, argument)?;
    Some(real_path(path.parent()?).join(path.file_name()?))
}

/// The kernel gives a traced program none of the privileges that its file has.
fn resists_tracing(program: &Path) -> bool {
    let changes_ids =
        |found: std::fs::Metadata| found.mode() & (libc::S_ISUID | libc::S_ISGID) != 0;
    TRACING_PROGRAMS.iter().any(|name| program.ends_with(name))
        || program.metadata().is_ok_and(changes_ids)
        || getxattr(program, "security.capability", &mut [0; 64]).is_ok()
}
