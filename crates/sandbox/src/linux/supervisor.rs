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

use serde::de::DeserializeOwned;
use skillcage_files::{Access, Files, Scratch};
use skillcage_grants::{Ending, Limit, ProgramGuard, SandboxSpec};

use super::broker::{self, Broker};
use super::context::Sandbox;
use super::tree::{JobState, lock};
use super::{channel, child, landlock, seccomp, sys, syscall_table, tracer, watchdog};
use crate::job::{Job, Report, SandboxError, Stdio};

pub(super) fn run<G: ProgramGuard + DeserializeOwned>() -> ! {
    // A thread that died alone would leave its job waiting. Ending the process kills every job.
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |info| {
        report_panic(info);
        std::process::exit(101);
    }));
    std::process::exit(i32::from(serve::<G>().is_err()))
}

fn serve<G: ProgramGuard + DeserializeOwned>() -> io::Result<()> {
    sys::close_inherited_descriptors()?;
    // So that `killall skillcage` leaves it to clean up.
    rustix::thread::set_name(c"cage-supervisor")?;
    let control = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (spec, guard, certificates, scratch): (SandboxSpec, G, Option<String>, PathBuf) =
        channel::read_frame(&control)?;
    let sandbox = build(spec, Box::new(guard), certificates, &scratch).map(Arc::new);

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
                let stdio = Stdio { stdin, stdout, stderr };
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

fn build(
    spec: SandboxSpec,
    guard: Box<dyn ProgramGuard>,
    certificates: Option<String>,
    scratch: &Path,
) -> Result<Sandbox, SandboxError> {
    drop_privileges().map_err(SandboxError::at("drop its privileges"))?;
    let scratch = Scratch::create(scratch, &spec, certificates)
        .map_err(SandboxError::at("make its private directories"))?;
    let landlock_abi = landlock::abi(spec.max_landlock_abi);
    let access = Access::new(spec.files.clone(), vec![scratch.home.clone(), scratch.temp.clone()]);
    let (ruleset, covered) = landlock::job_ruleset(landlock_abi, &access)
        .map_err(SandboxError::at("build its Landlock rules"))?;
    let own = landlock::supervisor_ruleset(landlock_abi, &access, &scratch.root)
        .map_err(SandboxError::at("build its Landlock rules"))?;
    sys::landlock_restrict(own.as_fd()).map_err(SandboxError::at("confine its supervisor"))?;
    let is_foreign =
        |project: &PathBuf| rustix::fs::stat(project).is_ok_and(|status| status.st_uid != 0);
    Ok(Sandbox {
        is_root_in_anothers_project: rustix::process::geteuid().is_root()
            && access.rules.project.iter().any(is_foreign),
        files: Files::new(access, Some(scratch.root.join("staging"))),
        guard,
        spec,
        scratch,
        landlock_abi,
        ruleset,
        covered: RwLock::new(covered),
        filter: seccomp::compile(syscall_table::table(landlock_abi)),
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
    thread::spawn(move || broker::serve(&broker));
    thread::scope(|scope| {
        scope.spawn(|| {
            watchdog::watch(sandbox, &state, finished.as_fd(), cancellers.map(AsFd::as_fd))
        });
        tracer::trace(sandbox, &state, first);
        let _ = running.shutdown(std::net::Shutdown::Both);
    });

    // A burst between two samples must not pass for success.
    let overran = (watchdog::bytes_written(sandbox, &state, &[])
        > sandbox.spec.limits.written_bytes)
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
