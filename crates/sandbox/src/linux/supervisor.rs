//! The supervisor process: builds the sandbox, confines itself, and runs jobs until its caller
//! is done or dead.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, RwLock};
use std::thread;

use rustix::fs::Mode;
use rustix::thread::{
    CapabilitySet, CapabilitySets, clear_ambient_capability_set,
    remove_capability_from_bounding_set, set_capabilities, set_no_new_privs,
};

use super::broker::Broker;
use super::landlock::{self, Covered};
use super::tree::JobState;
use super::{channel, checked, child, lock, seccomp, syscalls, tracer, watchdog};
use crate::files::{Access, Files};
use crate::job::{Ending, Guard, Job, Limit, Limits, Report, SandboxError, Spec, Started, Stdio};
use crate::scratch::Scratch;

/// [`Guard`] without the bounds that keep it from being a trait object.
pub(super) trait Decisions: Send + Sync {
    fn restricts_programs(&self) -> bool;
    fn objection(&self, program: &Started) -> Option<String>;
    fn allows_host(&self, host: &str, port: Option<u16>) -> bool;
}

impl<G: Guard> Decisions for G {
    fn restricts_programs(&self) -> bool {
        Guard::restricts_programs(self)
    }

    fn objection(&self, program: &Started) -> Option<String> {
        Guard::objection(self, program)
    }

    fn allows_host(&self, host: &str, port: Option<u16>) -> bool {
        Guard::allows_host(self, host, port)
    }
}

/// What the jobs share.
pub(super) struct Sandbox {
    pub files: Files,
    pub guard: Box<dyn Decisions>,
    pub limits: Limits,
    pub scratch: Scratch,
    pub home_variables: std::collections::BTreeMap<String, std::path::PathBuf>,
    pub sockets: Vec<std::path::PathBuf>,
    /// Whether this is root in a project that another user owns.
    pub is_root_as_guest: bool,
    pub records_reads: bool,
    pub landlock_abi: u32,
    pub ruleset: OwnedFd,
    pub covered: RwLock<Covered>,
    pub filter: Vec<libc::sock_filter>,
    /// The caller's. The supervisor has none, so that it can apply each job's own.
    pub umask: Mode,
}

pub(super) fn run<G: Guard>() -> ! {
    // A thread that died alone would leave its job waiting. Ending the process kills every job.
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |info| {
        report_panic(info);
        std::process::exit(101);
    }));
    std::process::exit(i32::from(serve::<G>().is_err()))
}

fn serve<G: Guard>() -> io::Result<()> {
    // SAFETY: nothing that still runs in this process owns a descriptor above the standard three.
    checked(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) })?;
    // So that `killall skillcage` leaves it to clean up.
    rustix::thread::set_name(c"cage-supervisor")?;
    let control = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (spec, guard, scratch): (Spec, G, PathBuf) = channel::read_frame(&control)?;
    let sandbox = build(spec, Box::new(guard), &scratch).map(Arc::new);

    thread::scope(|scope| {
        while let Ok((1, descriptors)) = channel::receive(&control, &mut [0]) {
            let Ok([stdin, stdout, stderr, caller, gateway]) =
                <[OwnedFd; 5]>::try_from(descriptors)
            else {
                continue;
            };
            let (sandbox, control) = (sandbox.clone(), &control);
            scope.spawn(move || {
                let caller = UnixStream::from(caller);
                let job = channel::read_frame(&caller)?;
                let stdio = Stdio([stdin, stdout, stderr]);
                channel::write_frame(
                    &caller,
                    &sandbox.and_then(|sandbox| {
                        run_job(&sandbox, &job, stdio, gateway, [&caller, control])
                    }),
                )
            });
        }
    });

    let result = match sandbox {
        Ok(sandbox) => {
            let saved = sandbox
                .files
                .finish()
                .map_err(SandboxError::at("record the files that the skill created"));
            saved.and(
                Scratch::remove(&scratch)
                    .map_err(SandboxError::at("remove its private directories")),
            )
        }
        Err(_) => Scratch::remove(&scratch).or(Ok(())),
    };
    channel::write_frame(&control, &result)
}

fn build(spec: Spec, guard: Box<dyn Decisions>, scratch: &Path) -> Result<Sandbox, SandboxError> {
    drop_privileges().map_err(SandboxError::at("drop its privileges"))?;
    let scratch = Scratch::create(scratch, &spec)
        .map_err(SandboxError::at("make its private directories"))?;
    let landlock_abi = landlock::abi(spec.max_landlock_abi);
    let access = Access::new(spec.files, vec![scratch.home.clone(), scratch.temp.clone()]);
    let (ruleset, covered) = landlock::job_ruleset(landlock_abi, &access)
        .map_err(SandboxError::at("build its Landlock rules"))?;
    let own = landlock::supervisor_ruleset(landlock_abi, &access, &scratch.root)
        .map_err(SandboxError::at("build its Landlock rules"))?;
    landlock::restrict(own.as_fd()).map_err(SandboxError::at("confine its supervisor"))?;
    let is_foreign =
        |project: &PathBuf| rustix::fs::stat(project).is_ok_and(|status| status.st_uid != 0);
    Ok(Sandbox {
        is_root_as_guest: rustix::process::geteuid().is_root()
            && access.rules.project.iter().any(is_foreign),
        files: Files::new(access, Some(scratch.root.join("staging"))),
        guard,
        limits: spec.limits,
        home_variables: spec.home_variables,
        sockets: spec.sockets,
        records_reads: spec.records_reads,
        scratch,
        landlock_abi,
        ruleset,
        covered: RwLock::new(covered),
        filter: seccomp::compile(syscalls::table(landlock_abi)),
        umask: rustix::process::umask(Mode::empty()),
    })
}

/// Jobs inherit all of this. With no new privileges, not even root regains a capability at exec.
fn drop_privileges() -> rustix::io::Result<()> {
    // Orphans come to the supervisor, and not to an init that may never reap them.
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    set_no_new_privs(true)?;
    clear_ambient_capability_set()?;
    // This stops at the last capability, or at once for a user who cannot change the set.
    let _ = (0..u64::BITS).try_for_each(|bit| {
        remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit))
    });
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
}

fn run_job(
    sandbox: &Arc<Sandbox>,
    job: &Job,
    stdio: Stdio,
    gateway: OwnedFd,
    cancellers: [&UnixStream; 2],
) -> Result<Report, SandboxError> {
    let (finished, running) = UnixStream::pair().map_err(SandboxError::at("make a socket pair"))?;
    let state = Arc::new(JobState::default());
    let (first, listener) = child::spawn(sandbox, job, stdio)?;
    {
        let mut tree = lock(&state.tree);
        tree.tasks.insert(first);
        tree.processes.insert(first);
    }
    // Not joined: before Linux 6.11 it stays blocked after the last process has gone.
    let broker = Broker::new(Arc::clone(sandbox), Arc::clone(&state), listener, gateway);
    thread::spawn(move || broker.serve());
    thread::scope(|scope| {
        scope.spawn(|| {
            watchdog::watch(sandbox, &state, finished.as_fd(), cancellers.map(AsFd::as_fd))
        });
        tracer::trace(sandbox, &state, first);
        let _ = running.shutdown(std::net::Shutdown::Both);
    });

    // A burst between two samples must not pass for success.
    let overran = (watchdog::bytes_written(sandbox, &state, &[]) > sandbox.limits.written_bytes)
        .then_some(Limit::Written);
    let journal = std::mem::take(&mut *lock(&state.journal));
    let tree = std::mem::take(&mut *lock(&state.tree));
    let ending =
        tree.limit.or(overran).map(Ending::Stopped).or(tree.first_ended.map(|(ending, _)| ending));
    Ok(Report {
        ending: ending
            .ok_or_else(|| SandboxError::at("follow the command")("its exit was not seen"))?,
        changes: journal.changes(),
        denials: journal.denials,
        reads: tree.reads.into_iter().collect(),
        programs: tree.programs.into_iter().collect(),
        killed: tree.killed.into_iter().collect(),
    })
}
