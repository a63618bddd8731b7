//! What a job may use, and how it ends.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What one job may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// Wall-clock time.
    pub time: Duration,
    /// Processes at once. Eight times as many threads are allowed.
    pub processes: u64,
    /// The memory in use, which is sampled.
    pub memory_bytes: u64,
    /// The bytes written. The sum is sampled, and each file has this as a hard limit.
    pub written_bytes: u64,
    /// The printed output, on all streams together.
    pub output_bytes: u64,
    /// The memory of each WASM helper.
    pub wasm_memory_bytes: u64,
    /// The fuel of each WASM helper.
    pub wasm_fuel: u64,
}

/// A limit that ends a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Limit {
    /// [`Limits::time`].
    Time,
    /// [`Limits::processes`].
    Processes,
    /// [`Limits::memory_bytes`].
    Memory,
    /// [`Limits::written_bytes`].
    Written,
    /// [`Limits::output_bytes`].
    Output,
    /// A secret has appeared that the job could have read.
    NewSecret,
}

/// How a job ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    /// The job exited with this status.
    Exited(u8),
    /// This signal ended the job.
    Signalled(u8),
    /// The job was stopped at this limit.
    Stopped(Limit),
}
