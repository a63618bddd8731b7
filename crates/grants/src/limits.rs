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
    /// Sampled.
    pub memory_bytes: u64,
    /// Sampled, and a hard limit for each file.
    pub written_bytes: u64,
    /// On all streams together.
    pub output_bytes: u64,
    /// For each WASM helper.
    pub wasm_memory_bytes: u64,
    /// For each WASM helper.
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
    /// With this status.
    Exited(u8),
    /// By this signal.
    Signalled(u8),
    /// At this limit.
    Stopped(Limit),
}
