//! What goes into a sandbox and what comes out.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use skillcage_files::{Findings, StoredPath};
use skillcage_grants::{Attempt, Ending, View};

/// What a sandbox starts from, besides its grants. Paths have no links.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    /// How the sandbox presents the user's files.
    pub view: View,
    /// The call's own folder, for the overlays.
    pub dir: PathBuf,
    /// The folder that is shown as `HOME`.
    pub home: PathBuf,
    /// An empty folder on which the private view is built.
    pub mount_point: PathBuf,
    /// Where the overlays on the caches of tools keep what the skill adds. No other call uses it meanwhile.
    pub cache_layers: PathBuf,
    /// The folder that jobs get as `TMPDIR`.
    pub temp: PathBuf,
    /// What the skill has made outside its grants, and may read.
    pub made: Vec<PathBuf>,
    /// The certificates that a sandbox with a proxy trusts.
    pub certificates: Option<String>,
    /// Those certificates as a key store, which stands in for Java's own.
    pub java_trust: Vec<u8>,
}

/// How a sandbox has turned out.
#[derive(Debug, Serialize, Deserialize)]
pub struct Built {
    /// Whether its writes go to the caller, which carries them out on the real files.
    pub is_live: bool,
    /// For a preview: each overlay's root, with the folder that takes its changes.
    pub overlays: Vec<(PathBuf, PathBuf)>,
    /// What its walk of the project has found.
    pub findings: Findings,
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

/// The ends of pipes that a job gets, or `/dev/null`. A terminal or file would be a way out.
#[derive(Debug)]
#[expect(missing_docs, reason = "the fields' names say it all")]
pub struct Stdio {
    pub stdin: OwnedFd,
    pub stdout: OwnedFd,
    pub stderr: OwnedFd,
}

/// The far end of a TCP connection that a job made to a granted host.
#[derive(Debug)]
pub struct Connection {
    /// A name or an address.
    pub host: String,
    /// The other names that `/etc/hosts` gives the same address.
    pub aliases: Vec<String>,
    /// The port that the job asked for.
    pub port: u16,
    /// What the job sends arrives here.
    pub stream: std::net::TcpStream,
}

/// A server that a job has started.
#[derive(Debug)]
pub struct Server {
    /// Where it listens.
    pub port: u16,
    /// Whether the program has asked for that very port, and not for any that is free.
    pub has_fixed_port: bool,
    /// Takes the listeners whose connections it is to get.
    pub(crate) channel: OwnedFd,
}

/// Something on this machine that a job wants, and that no grant gives it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Wish {
    /// A connection to this port of the loopback.
    Port(u16),
    /// A connection to this Unix socket.
    Socket(StoredPath),
    /// Leave to read this secret file.
    Secret(StoredPath),
    /// A connection to the caller itself.
    Service(Service),
}

/// What the caller can have one of the user's own programs do, outside the sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Service {
    /// To sign a commit or a tag.
    Signing,
    /// To open a page in the browser.
    Pages,
}

/// A wish for whose answer a program waits. Dropping it is a refusal.
#[derive(Debug)]
pub struct OpenWish {
    /// What the job wants.
    pub wish: Wish,
    /// The name that the program gives itself.
    pub program: String,
    pub(crate) channel: OwnedFd,
}

/// Whether a server has this TCP port, in the network of this process.
pub fn is_listening(port: u16) -> bool {
    const LISTEN: &str = "0A";
    let (ending, tables) = (format!(":{port:04X}"), ["/proc/self/net/tcp", "/proc/self/net/tcp6"]);
    let is_match = |line: &str| {
        let mut fields = line.split_whitespace().skip(1);
        fields.next().is_some_and(|local| local.ends_with(&ending)) && fields.nth(1) == Some(LISTEN)
    };
    tables
        .iter()
        .any(|table| std::fs::read_to_string(table).is_ok_and(|text| text.lines().any(is_match)))
}

/// What a job wants of the world outside.
#[derive(Debug)]
#[expect(missing_docs, reason = "the types say it all")]
pub enum Contact {
    Connection(Connection),
    Server(Server),
    Wish(OpenWish),
}

/// Something that an unconfined job is about to do. Paths are absolute, and have no links.
#[derive(Debug)]
pub enum Use {
    /// The job opens this file or folder to read it.
    Read(PathBuf),
    /// The job makes, changes or removes this file.
    Write(PathBuf),
    /// The job starts this program.
    Program(skillcage_grants::StartedProgram),
    /// The job starts this program, which cannot be observed.
    Unobserved(PathBuf),
    /// The job has connected over TCP.
    Connection {
        /// The address that the job has connected to.
        address: std::net::SocketAddr,
        /// What it sends first, which mostly names the host. Empty if it has sent nothing.
        first_bytes: Vec<u8>,
    },
    /// The job connects to this Unix socket.
    UnixSocket(PathBuf),
    /// The job starts a server.
    Listen,
}

/// What a job did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobReport {
    /// How the job ended.
    pub ending: Ending,
    /// All that it was denied.
    pub denied: Vec<Attempt>,
    /// Paths that it looked for in vain, and that the view may be hiding.
    pub missed: Vec<Attempt>,
    /// In a preview: the real paths that it saw before it changed them.
    pub seen: Vec<StoredPath>,
    /// The folders in which it has changed something, within the overlays on the caches of tools.
    pub changed_in_caches: Vec<StoredPath>,
    /// What it opened to read, beyond the system's files.
    pub reads: Vec<String>,
    /// Where its shell was when it ended, if that was asked for.
    pub cwd: Option<String>,
    /// The programs that it started, each once.
    pub programs: Vec<String>,
    /// The programs that were still running after it, and were killed.
    pub killed: Vec<String>,
}

impl JobReport {
    /// A report that tells nothing but the ending.
    pub fn of(ending: Ending) -> Self {
        Self {
            ending,
            denied: Vec::new(),
            missed: Vec::new(),
            seen: Vec::new(),
            changed_in_caches: Vec::new(),
            reads: Vec::new(),
            cwd: None,
            programs: Vec::new(),
            killed: Vec::new(),
        }
    }
}

/// Why nothing could be run, or why a run was cut off.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum SandboxError {
    /// This system cannot enforce the guarantees.
    #[error("the sandbox is unavailable: {0}")]
    Unavailable(String),
    /// The private view cannot be had here. The brokered one may.
    #[error("the private view is unavailable: {0}")]
    NoPrivateView(String),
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
    /// Gives a function for `map_err` that names the step that failed.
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
