//! Ends a job at its limits, when its caller goes away, and when only stragglers are left.

use std::collections::HashMap;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::context::Sandbox;
use super::task::Task;
use super::tree::{JobState, lock};
use skillcage_grants::Limit;

const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };
/// Helpers such as `tee >(…)` or a resource tracker end a moment after their parent.
const GRACE: Duration = Duration::from_millis(300);
/// Sampling takes at most about one part in this many of the time.
const SAMPLING_SHARE: u32 = 20;

/// Returns when `finished` closes. Any event on one of `cancellers` kills the job.
pub(super) fn watch(
    sandbox: &Sandbox,
    state: &JobState,
    finished: BorrowedFd<'_>,
    cancellers: [BorrowedFd<'_>; 2],
) {
    let started = Instant::now();
    let mut next_sample = started;
    loop {
        let mut watched = [finished, cancellers[0], cancellers[1]]
            .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::RDHUP));
        let _ = poll(&mut watched, Some(&TICK));
        if !watched[0].revents().is_empty() {
            return;
        }
        let mut tree = lock(&state.tree);
        if watched.iter().any(|fd| !fd.revents().is_empty()) {
            return tree.kill_all();
        }
        if let Some((_, ended)) = tree.first_ended {
            if ended.elapsed() >= GRACE {
                let name = |&pid: &i32| {
                    std::fs::read_to_string(Task(pid).entry("comm"))
                        .ok()
                        .map(|name| name.trim_end().to_owned())
                };
                tree.killed = tree.processes.iter().filter_map(name).collect();
                return tree.kill_all();
            }
        } else if started.elapsed() >= sandbox.spec.limits.time {
            return tree.stop(Limit::Time);
        }
        let processes: Vec<_> = tree.processes.iter().map(|&pid| Task(pid)).collect();
        drop(tree);

        let sampled_at = Instant::now();
        if sampled_at >= next_sample {
            if let Some(limit) = exceeded(sandbox, state, &processes) {
                return lock(&state.tree).stop(limit);
            }
            next_sample = sampled_at + sampled_at.elapsed() * SAMPLING_SHARE;
        }
    }
}

fn exceeded(sandbox: &Sandbox, state: &JobState, processes: &[Task]) -> Option<Limit> {
    let bytes = |file: &str, fields: &[&str]| -> u64 {
        let of = |task: &Task| {
            fields
                .iter()
                .filter_map(|field| live_thread(*task).field(file, field)?.parse::<u64>().ok())
                .sum::<u64>()
        };
        processes.iter().map(of).sum::<u64>() * 1024
    };
    // The cheap figure counts the pages that forks share once for each.
    let limit = sandbox.spec.limits.memory_bytes;
    if bytes("status", &["RssAnon:", "RssShmem:", "VmSwap:"]) > limit
        && bytes("smaps_rollup", &["Pss_Anon:", "Pss_Shmem:", "SwapPss:"]) > limit
    {
        return Some(Limit::Memory);
    }
    (bytes_written(sandbox, state, processes) > sandbox.spec.limits.written_bytes)
        .then_some(Limit::Written)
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

/// The private directories, the growth of brokered files, and open files that have no name.
pub(super) fn bytes_written(sandbox: &Sandbox, state: &JobState, processes: &[Task]) -> u64 {
    let entries = |dir: PathBuf| dir.read_dir().into_iter().flatten().flatten();
    let (mut total, has_blind_spot) = sandbox.files.bytes_written(&lock(&state.journal));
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
