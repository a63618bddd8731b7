//! Runs one job in a sandbox that is built, and reports how it went.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use skillcage_files::Depth;
use skillcage_grants::{Ending, Limit};

use super::broker::{self, Broker};
use super::context::Sandbox;
use super::real_files::Caller;
use super::search::{self, Search};
use super::search_programs::SearchPrograms;
use super::tree::{JobState, lock};
use super::{child, tracer, watchdog};
use crate::job::{Job, JobReport, SandboxError, Stdio};
use crate::platform::home_paths;

/// Closing one of `cancellers` ends the job.
pub(super) fn run_job(
    sandbox: &Arc<Sandbox>,
    job: &Job,
    stdio: Stdio,
    [gateway, operations]: [OwnedFd; 2],
    cancellers: [&UnixStream; 2],
) -> Result<JobReport, SandboxError> {
    let (gateway, caller) = (Arc::new(gateway), Arc::new(Caller::new(operations)));
    let run = |stdio, search: Option<&mut SearchPrograms<'_>>| {
        run_once(sandbox, job, stdio, search, &gateway, &caller, cancellers)
    };
    if let Some(search) = Search::prepare(sandbox, job, &stdio) {
        let withheld = search.stdio(&stdio).map_err(SandboxError::at("withhold the output"))?;
        let mut programs = SearchPrograms::new(&job.search_programs);
        let mut report = run(withheld, Some(&mut programs))?;
        let mut closed = cancellers.map(|stream| PollFd::new(stream, PollFlags::RDHUP));
        let was_stopped = report.ending == Ending::Stopped(Limit::Time)
            || poll(&mut closed, Some(&Timespec::default())) != Ok(0);
        let is_valid =
            (was_stopped || !programs.has_failed) && !programs.has_strayed && search.has_held();
        if is_valid {
            search.release(stdio, &mut report);
            return Ok(report);
        } else if was_stopped {
            return Ok(report);
        }
    }
    run(stdio, None)
}

fn run_once(
    sandbox: &Arc<Sandbox>,
    job: &Job,
    stdio: Stdio,
    search: Option<&mut SearchPrograms<'_>>,
    gateway: &Arc<OwnedFd>,
    caller: &Arc<Caller>,
    cancellers: [&UnixStream; 2],
) -> Result<JobReport, SandboxError> {
    let (finished, running) = UnixStream::pair().map_err(SandboxError::at("make a socket pair"))?;
    let reads = search.is_some().then(|| search::checked_reads(sandbox, job));
    let state = Arc::new(JobState { is_search: search.is_some(), ..JobState::default() });
    let (first, listener) = child::spawn(sandbox, job, stdio, reads)?;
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
        Arc::clone(gateway),
        Arc::clone(caller),
    );
    thread::spawn(move || broker::serve(&Arc::new(broker)));
    thread::scope(|scope| {
        scope.spawn(|| {
            watchdog::watch(sandbox, &state, caller, finished.as_fd(), cancellers.map(AsFd::as_fd))
        });
        tracer::trace(sandbox, &state, first, search);
        let _ = running.shutdown(std::net::Shutdown::Both);
    });

    // A copy that is still open would be taken for another program that writes to the file.
    drop(lock(&state.handing_over));
    home_paths::restore_real_paths(sandbox, caller);
    caller.wait_until_files_are_closed();
    // A burst between two samples must not pass for success.
    let overran = (watchdog::bytes_written(sandbox, &state, caller, &[], Depth::Entries)
        > sandbox.spec.limits.written_bytes)
        .then_some(Limit::Written);
    let [denied, missed] =
        [&state.denied, &state.missed].map(|attempts| std::mem::take(&mut lock(attempts).list));
    let tree = std::mem::take(&mut *lock(&state.tree));
    let ending =
        tree.limit.or(overran).map(Ending::Stopped).or(tree.first_ended.map(|(ending, _)| ending));
    let caches = sandbox.private_view.iter().flat_map(|view| view.caches.keys());
    let is_in_cache = |folder: &&PathBuf| caches.clone().any(|cache| folder.starts_with(cache));
    let changed_in_caches = lock(&sandbox.writes)
        .own_folders
        .iter()
        .filter(is_in_cache)
        .map(|folder| folder.as_path().into())
        .collect();
    Ok(JobReport {
        changed_in_caches,
        ending: ending
            .ok_or_else(|| SandboxError::at("follow the command")("its exit was not seen"))?,
        denied,
        missed,
        seen: lock(&sandbox.writes)
            .was_real
            .iter()
            .filter(|(_, was_real)| **was_real)
            .map(|(path, _)| path.as_path().into())
            .collect(),
        cwd: tree.cwd,
        reads: tree.reads.into_iter().collect(),
        programs: tree.programs.into_iter().collect(),
        killed: tree.killed.into_iter().collect(),
    })
}
