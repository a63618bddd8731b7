//! Spreads work over the cores.

use std::sync::atomic::{AtomicUsize, Ordering};

const ITEMS_PER_THREAD: usize = 4;
/// A thread's stack is as large as the main thread's, so that work may nest as deeply on any.
const STACK_BYTES: usize = 8 << 20;

/// `work` gets each item with its index. The results keep the order of `items`.
pub fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(usize, &T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let worker = || {
        let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        indices.map_while(|index| Some((index, work(index, items.get(index)?)))).collect::<Vec<_>>()
    };
    let cores = || std::thread::available_parallelism().map_or(1, usize::from);
    let threads = if items.len() > ITEMS_PER_THREAD {
        cores().min(items.len().div_ceil(ITEMS_PER_THREAD))
    } else {
        1
    };
    let mut done = std::thread::scope(|scope| {
        let start = |_| {
            std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, worker).ok()
        };
        let others: Vec<_> = (1..threads).filter_map(start).collect();
        let mut done = worker();
        done.extend(others.into_iter().flat_map(|other| {
            other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        }));
        done
    });
    done.sort_by_key(|(index, _)| *index);
    done.into_iter().map(|(_, result)| result).collect()
}
