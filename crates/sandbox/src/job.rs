//! What goes into a sandbox and what comes out.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::denial::Denial;
use crate::files::{Change, FileRules};

/// One sandbox. Its jobs share a private `HOME` and temporary directory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    /// What may be read and written.
    pub files: FileRules,
    /// What the private `HOME` starts with, by relative path: links to granted paths.
    pub home_links: BTreeMap<PathBuf, PathBuf>,
    /// Files that the private `HOME` starts with.
    pub home_files: BTreeMap<PathBuf, String>,
    /// Variables that name a path in the private `HOME`.
    pub home_variables: BTreeMap<String, PathBuf>,
    /// The Unix sockets outside that may be connected to, without links.
    pub sockets: Vec<PathBuf>,
    /// For each job.
    pub limits: Limits,
    /// Whether [`Report::reads`] is filled in.
    pub records_reads: bool,
    /// Treats the kernel as no newer than this. Every guarantee still holds.
    pub max_landlock_abi: Option<u32>,
}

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
}

/// One program to run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    /// The program's absolute path, then its arguments.
    pub argv: Vec<String>,
    /// All of its environment but `HOME` and `TMPDIR`.
    pub env: BTreeMap<String, String>,
    /// Where it starts.
    pub cwd: PathBuf,
}

/// The ends of pipes that a job gets. A terminal or file would be a way out.
#[derive(Debug)]
pub struct Stdio(pub [OwnedFd; 3]);

/// The caller's decisions on programs and hosts. It is copied into the supervisor.
pub trait Guard: Serialize + DeserializeOwned + Send + Sync + 'static {
    /// Whether [`Guard::objection`] can ever object.
    fn restricts_programs(&self) -> bool;
    /// Why this program must be killed before its first instruction, if it must.
    fn objection(&self, program: &Started) -> Option<String>;
    /// Whether `host` may be reached on `port`, or on some port if none is given.
    fn allows_host(&self, host: &str, port: Option<u16>) -> bool;
}

/// A program as the kernel loaded it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Started {
    /// The machine code: for a script, its interpreter.
    pub executable: PathBuf,
    /// The path that was given to `execve`.
    pub requested: PathBuf,
    /// Where it starts.
    pub cwd: PathBuf,
    /// For a script, these begin with its interpreter.
    pub argv: Vec<OsString>,
}

/// The far end of a TCP connection that a job made to a granted host.
#[derive(Debug)]
pub struct Connection {
    /// A name or an address.
    pub host: String,
    /// The port that the job asked for.
    pub port: u16,
    /// What the job sends arrives here.
    pub stream: std::net::TcpStream,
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
    /// The caller's limit on output.
    Output,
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

/// What a job did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// How it ended.
    pub ending: Ending,
    /// What it was denied, without repeats or routine probes.
    pub denials: Vec<Denial>,
    /// What it changed outside the private directories.
    pub changes: Vec<Change>,
    /// What it opened to read, beyond the system's files.
    pub reads: Vec<String>,
    /// The programs that it started, each once.
    pub programs: Vec<String>,
    /// The programs that were still running after it, and were killed.
    pub killed: Vec<String>,
}

/// Why nothing could be run, or why a run was cut off.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum SandboxError {
    /// This system cannot enforce the guarantees.
    #[error("the sandbox is unavailable: {0}; `skillcage doctor` has the details")]
    Unavailable(String),
    /// A step of setting up or tearing down failed.
    #[error("the sandbox could not {step}: {cause}")]
    Failed {
        /// What was being done.
        step: String,
        /// The system's error.
        cause: String,
    },
}

impl SandboxError {
    /// For `map_err`.
    pub fn at<E: ToString>(step: &str) -> impl FnOnce(E) -> Self {
        move |error| Self::Failed { step: step.to_owned(), cause: error.to_string() }
    }
}

/// One thing that the sandbox needs of the system.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Capability {
    /// What is needed.
    pub name: &'static str,
    /// What this system has.
    pub found: String,
    /// What to do, if that is not enough.
    pub remedy: Option<&'static str>,
}
