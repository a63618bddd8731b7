//! Ends a job at its limits, when its caller goes away, and when only stragglers are left.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{RecvFlags, recv};

use super::context::Sandbox;
use super::real_files::Caller;
use super::secret_check;
use super::task::Task;
use super::tree::{JobState, lock};
use rustix::process::Signal;
use skillcage_files::{Depth, bytes_changed_since};
use skillcage_grants::Limit;

const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };
/// A job that makes many files must not wake this thread for each.
const BETWEEN_EVENTS: Timespec = Timespec { tv_sec: 0, tv_nsec: 2_000_000 };
const MIN_SAMPLING_INTERVAL: Duration = Duration::from_millis(19);
/// Helpers such as `tee >(…)` or a resource tracker end a moment after their parent.
const GRACE: Duration = Duration::from_millis(300);
/// Between SIGTERM and SIGKILL.
const TIME_TO_CLEAN_UP: Duration = Duration::from_secs(1);
/// A shorter job does not pay for a walk of all that the skill has stored.
const FIRST_WALK: Duration = Duration::from_secs(1);
/// Sampling takes at most about one part in this many of the time.
const SAMPLING_SHARE: u32 = 20;

/// Returns when `finished` closes. Any event on one of `cancellers` ends the job.
pub(super) fn watch(
    sandbox: &Sandbox,
    state: &JobState,
    caller: &Caller,
    finished: BorrowedFd<'_>,
    cancellers: [BorrowedFd<'_>; 2],
) {
    let mut started = Instant::now();
    let mut next_sample = started + MIN_SAMPLING_INTERVAL;
    let mut asked_to_stop = None;
    let (mut last_tick, mut was_paused, mut is_asking) = (started, false, [0]);
    loop {
        let mut watched = [finished, cancellers[0], cancellers[1]]
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::RDHUP));
        let listened = if asked_to_stop.is_some() { 1 } else { watched.len() };
        wait(watched.split_at_mut(listened).0, sandbox);
        if !secret_check::is_clear(sandbox, caller) {
            return lock(&state.tree).stop(Limit::NewSecret);
        }
        if !watched[0].revents().is_empty() {
            return;
        }
        let mut tree = lock(&state.tree);
        // Ctrl-Z reaches only the caller. The time limit waits then, and while a person is asked.
        while let Ok((1, _)) = recv(cancellers[0], &mut is_asking, RecvFlags::DONTWAIT) {}
        let is_paused = asked_to_stop.is_none() && is_stopped(sandbox.caller.as_ref());
        if is_paused || was_paused {
            tree.signal_all(if is_paused { Signal::STOP } else { Signal::CONT });
        }
        let since_tick = std::mem::replace(&mut last_tick, Instant::now()).elapsed();
        started += if was_paused || is_asking == [1] { since_tick } else { Duration::ZERO };
        was_paused = is_paused;
        let is_late = tree.first_ended.is_none() && started.elapsed() >= sandbox.spec.limits.time;
        if let Some(asked) = asked_to_stop {
            if Instant::elapsed(&asked) >= TIME_TO_CLEAN_UP {
                return tree.kill_all();
            }
        } else if is_late || watched.iter().any(|fd| !fd.revents().is_empty()) {
            tree.limit = tree.limit.or(is_late.then_some(Limit::Time));
            [Signal::TERM, Signal::CONT].into_iter().for_each(|signal| tree.signal_all(signal));
            asked_to_stop = Some(Instant::now());
        } else if tree.first_ended.is_some_and(|(_, ended)| ended.elapsed() >= GRACE) {
            let name = |&pid: &i32| {
                std::fs::read_to_string(Task(pid).entry("comm"))
                    .ok()
                    .map(|name| name.trim_end().to_owned())
            };
            tree.killed = tree.processes.iter().filter_map(name).collect();
            return tree.kill_all();
        }
        let processes: Vec<_> = tree.processes.iter().map(|&pid| Task(pid)).collect();
        drop(tree);

        let sampled_at = Instant::now();
        if sampled_at >= next_sample {
            let depth = if started.elapsed() < FIRST_WALK { Depth::Entries } else { Depth::Tree };
            if let Some(limit) = exceeded(sandbox, state, caller, &processes, depth) {
                return lock(&state.tree).stop(limit);
            }
            next_sample =
                sampled_at + MIN_SAMPLING_INTERVAL.max(sampled_at.elapsed() * SAMPLING_SHARE);
        }
    }
}

/// Waits for a tick, or until something has happened.
fn wait<'a>(watched: &mut [PollFd<'a>], sandbox: &'a Sandbox) {
    let Some(watch) = &sandbox.secret_watch else {
        let _ = poll(watched, Some(&TICK));
        return;
    };
    if poll(watched, Some(&BETWEEN_EVENTS)) == Ok(0) {
        let mut all =
            [watched.to_vec(), vec![PollFd::from_borrowed_fd(watch.events(), PollFlags::IN)]]
                .concat();
        let _ = poll(&mut all, Some(&TICK));
        watched.iter_mut().zip(all).for_each(|(own, polled)| *own = polled);
    }
}

fn is_stopped(stat: Option<&File>) -> bool {
    let mut start = [0; 64];
    let state = |file: &File| {
        file.read_at(&mut start, 0).ok()?;
        start.get(start.iter().rposition(|&byte| byte == b')')? + 2).copied()
    };
    stat.and_then(state) == Some(b'T')
}

fn exceeded(
    sandbox: &Sandbox,
    state: &JobState,
    caller: &Caller,
    processes: &[Task],
    depth: Depth,
) -> Option<Limit> {
    let bytes = |task: &Task, file: &str, fields: [&str; 3]| -> Option<u64> {
        let task = live_thread(*task);
        let values = fields.iter().filter_map(|field| task.field(file, field)?.parse::<u64>().ok());
        values.map(|kib| kib * 1024).reduce(u64::saturating_add)
    };
    // The cheap figure counts the pages that forks share once for each.
    let cheap = |task: &Task| bytes(task, "status", ["RssAnon:", "RssShmem:", "VmSwap:"]);
    // The kernel keeps the exact one of a program that may be run but not read.
    let exact = |task: &Task| {
        bytes(task, "smaps_rollup", ["Pss_Anon:", "Pss_Shmem:", "SwapPss:"]).or_else(|| cheap(task))
    };
    let limit = sandbox.spec.limits.memory_bytes.saturating_sub(detached_memory(sandbox));
    if processes.iter().filter_map(cheap).sum::<u64>() > limit
        && processes.iter().filter_map(exact).sum::<u64>() > limit
    {
        return Some(Limit::Memory);
    }
    (bytes_written(sandbox, state, caller, processes, depth) > sandbox.spec.limits.written_bytes)
        .then_some(Limit::Written)
}

/// The bytes in System V segments that no process has attached, and that so count for none.
fn detached_memory(sandbox: &Sandbox) -> u64 {
    const ATTACHMENTS: usize = 6;
    const RESIDENT_BYTES: usize = 14;
    let table = sandbox
        .private_view
        .as_ref()
        .and_then(|_| std::fs::read_to_string("/proc/sysvipc/shm").ok());
    let bytes = |line: &str| {
        let field = |index| line.split_whitespace().nth(index)?.parse::<u64>().ok();
        field(RESIDENT_BYTES).filter(|_| field(ATTACHMENTS) == Some(0))
    };
    table.unwrap_or_default().lines().filter_map(bytes).sum()
}

/// A process whose first thread has ended shows no memory or descriptors under its own id.
fn live_thread(process: Task) -> Task {
    if process.entry("exe").read_link().is_ok() {
        return process;
    }
    let threads = process.entry("task").read_dir().into_iter().flatten().flatten();
    threads
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .find(|&id| id != process.0)
        .map_or(process, Task)
}

/// Measures what is written in the skill's own folders, in the copy or the real files, and in open files that have no name.
///
/// With [`Depth::Entries`], only those own folders are looked at in which the broker has seen a change.
pub(super) fn bytes_written(
    sandbox: &Sandbox,
    state: &JobState,
    caller: &Caller,
    processes: &[Task],
    depth: Depth,
) -> u64 {
    let entries = |dir: PathBuf| dir.read_dir().into_iter().flatten().flatten();
    let (mut total, mut has_blind_spot) = (0, false);
    if sandbox.has_written.load(std::sync::atomic::Ordering::Relaxed) {
        let uppers = sandbox
            .uppers
            .iter()
            .map(|upper| PathBuf::from(format!("/proc/self/fd/{}", upper.as_raw_fd())));
        let own: Vec<_> = if depth == Depth::Tree {
            let data_dir =
                sandbox.access.rules.data_dir.iter().filter(|_| sandbox.private_view.is_some());
            let home = sandbox
                .own_home_folder
                .iter()
                .map(|home| PathBuf::from(format!("/proc/self/fd/{}", home.as_raw_fd())));
            let caches = sandbox.private_view.iter().flat_map(|view| view.caches.keys());
            // A cache of the user's can be too large to walk.
            let changed = lock(&sandbox.writes).own_folders.clone().into_iter();
            let in_caches =
                changed.filter(|folder| caches.clone().any(|cache| folder.starts_with(cache)));
            total = bytes_changed_since(in_caches, sandbox.start, Depth::Entries).0;
            sandbox.access.private.iter().chain(data_dir).cloned().chain(home).collect()
        } else {
            lock(&sandbox.writes).own_folders.iter().cloned().collect()
        };
        let (in_copy, in_own) = (
            bytes_changed_since(uppers, sandbox.start, Depth::Tree),
            bytes_changed_since(own, sandbox.start, depth),
        );
        (total, has_blind_spot) =
            (total.saturating_add(in_copy.0).saturating_add(in_own.0), in_copy.1 || in_own.1);
        let in_real = sandbox.is_live.then(|| caller.measure()).flatten().unwrap_or(0);
        let copied =
            lock(&state.tree).copied.values().fold(0, |sum: u64, size| sum.saturating_add(*size));
        total = total.saturating_sub(copied).saturating_add(in_real);
    }
    // The kernel's count takes in pipes too, so it is used only where files cannot be seen.
    if has_blind_spot {
        total = total.max(
            processes
                .iter()
                .filter_map(|task| task.field("io", "wchar:")?.parse::<u64>().ok())
                .sum(),
        );
    }
    let open_files = processes
        .iter()
        .flat_map(|task| entries(live_thread(*task).entry("fd")))
        .filter_map(|entry| entry.path().metadata().ok());
    let unnamed: HashMap<_, _> = open_files
        .filter(|file| file.is_file() && file.nlink() == 0)
        .map(|file| ((file.dev(), file.ino()), file.blocks() * 512))
        .collect();
    unnamed.into_values().fold(total, u64::saturating_add)
}
