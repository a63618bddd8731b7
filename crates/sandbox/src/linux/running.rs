//! Runs one job in a sandbox that is built, and reports how it went.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::SystemTime;

use skillcage_files::{Depth, remove_changed_since};
use skillcage_grants::{Attempt, Denial, Ending, FileReason, Limit};

use super::broker::{self, Broker};
use super::context::Sandbox;
use super::gate::OutputGate;
use super::real_files::Caller;
use super::secret_watch::SecretWatch;
use super::tree::{JobState, lock};
use super::{child, home_paths, tracer, watchdog};
use crate::job::{Job, JobReport, SandboxError, Stdio};

/// Closing one of `cancellers` ends the job.
pub(super) fn run_job(
    sandbox: &Arc<Sandbox>,
    job: &Job,
    stdio: Stdio,
    [gateway, operations]: [OwnedFd; 2],
    cancellers: [&UnixStream; 2],
) -> Result<JobReport, SandboxError> {
    let caller = Arc::new(Caller::new(operations));
    let (gate, state) = (OutputGate::new(sandbox, &caller), Arc::new(JobState::default()));
    broker::show_earlier_files(sandbox, &caller);
    let (finished, running) = UnixStream::pair().map_err(SandboxError::at("make a socket pair"))?;
    let stdio = gate.guard(stdio).map_err(SandboxError::at("make pipes"))?;
    let (first, listener) = child::spawn(sandbox, job, stdio)?;
    {
        let mut tree = lock(&state.tree);
        tree.tasks.insert(first);
        tree.processes.insert(first);
    }
    // Not joined: before Linux 6.11 it stays blocked after the last process has gone.
    let broker = Broker::new(
        Arc::clone(sandbox),
        Arc::clone(&state),
        listener,
        gateway,
        Arc::clone(&caller),
        gate.clone(),
    );
    thread::spawn(move || broker::serve(&Arc::new(broker)));
    thread::scope(|scope| {
        scope.spawn(|| {
            watchdog::watch(sandbox, &state, &caller, finished.as_fd(), cancellers.map(AsFd::as_fd))
        });
        tracer::trace(sandbox, &state, first);
        let _ = running.shutdown(std::net::Shutdown::Both);
    });
    if !gate.settle()
        && let Some((secret, since)) = sandbox.secret_watch.as_ref().and_then(SecretWatch::secret)
    {
        caller.wait_until_files_are_closed();
        return Ok(report_of_secret(sandbox, &secret, since));
    }
    // A copy that is still open would be taken for another program that writes to the file.
    drop(lock(&state.handing_over));
    home_paths::restore_real_paths(sandbox, &caller);
    caller.wait_until_files_are_closed();
    report(sandbox, &state, &caller)
}

fn reading_of_secret(path: &Path) -> Attempt {
    Attempt {
        denial: Denial::Read { path: path.display().to_string(), reason: FileReason::Secret },
        argv: Vec::new(),
    }
}

/// All else that the job has caused could spell the secret out, and so could what it has just stored for its next call.
fn report_of_secret(sandbox: &Sandbox, secret: &Path, since: SystemTime) -> JobReport {
    remove_changed_since(lock(&sandbox.writes).own_folders.iter(), since);
    JobReport {
        denied: vec![reading_of_secret(secret)],
        ..JobReport::of(Ending::Stopped(Limit::NewSecret))
    }
}

fn report(sandbox: &Sandbox, state: &JobState, caller: &Caller) -> Result<JobReport, SandboxError> {
    // A burst between two samples must not pass for success.
    let written = watchdog::bytes_written(sandbox, state, caller, &[], Depth::Entries);
    let overran = (written > sandbox.spec.limits.written_bytes).then_some(Limit::Written);
    let [mut denied, missed] =
        [&state.denied, &state.missed].map(|attempts| std::mem::take(&mut lock(attempts).list));
    let opened = sandbox.secret_watch.iter().flat_map(SecretWatch::take_opened_stand_ins);
    denied.extend(opened.map(|path| reading_of_secret(&path)));
    let tree = std::mem::take(&mut *lock(&state.tree));
    let ending =
        tree.limit.or(overran).map(Ending::Stopped).or(tree.first_ended.map(|(ending, _)| ending));
    let writes = lock(&sandbox.writes);
    let caches = sandbox.private_view.iter().flat_map(|view| view.caches.keys());
    let is_in_cache = |folder: &&PathBuf| caches.clone().any(|cache| folder.starts_with(cache));
    let seen = writes.was_real.iter().filter(|(_, was_real)| **was_real);
    Ok(JobReport {
        ending: ending
            .ok_or_else(|| SandboxError::at("follow the command")("its exit was not seen"))?,
        denied,
        missed,
        seen: seen.map(|(path, _)| path.as_path().into()).collect(),
        changed_in_caches: writes
            .own_folders
            .iter()
            .filter(is_in_cache)
            .map(|folder| folder.as_path().into())
            .collect(),
        cwd: tree.cwd,
        reads: tree.reads.into_iter().collect(),
        programs: tree.programs.into_iter().collect(),
        killed: tree.killed.into_iter().collect(),
    })
}
