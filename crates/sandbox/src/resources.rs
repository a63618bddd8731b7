//! The kernel's limits on one process.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Lowers a limit for good, unless it is lower already. A forked child may call it.
pub fn lower_limit(resource: Resource, limit: u64) -> rustix::io::Result<()> {
    let limit = Some(getrlimit(resource).maximum.map_or(limit, |maximum| maximum.min(limit)));
    setrlimit(resource, Rlimit { current: limit, maximum: limit })
}
