//! What the sandbox refused, and why.

use serde::{Deserialize, Serialize};

/// Something that a job tried and was refused.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
#[expect(missing_docs, reason = "the fields' names say it all")]
pub enum Denial {
    /// Opening a file or directory.
    Read { path: String, reason: FileReason },
    /// Creating, changing or removing one.
    Write { path: String, reason: FileReason },
    /// Starting a program from a place where none may start.
    Execute { path: String, reason: FileReason },
    /// A program that a rule on programs objected to.
    Program { command: String, objection: String },
    /// Resolving a name, or connecting to it.
    Connect { host: String, port: Option<u16> },
    /// Sending a datagram.
    Udp { address: String },
    /// Connecting to a Unix socket outside the sandbox.
    UnixSocket { path: String },
    /// Listening on a Unix socket among the real files.
    Listen,
    /// A system call that no sandbox allows, after which this program failed.
    SystemCall { name: String, program: String },
    /// Looking at or signalling a process outside the sandbox.
    OtherProcess,
}

impl Denial {
    /// Whether it is a connection to this machine's loopback.
    pub fn is_local(&self) -> bool {
        let is_loopback =
            |ip: std::net::IpAddr| ip.to_canonical().is_loopback() || ip.is_unspecified();
        matches!(self, Self::Connect { host, .. } if host.contains("localhost") || host.parse().is_ok_and(is_loopback))
    }
}

/// A denial with the command that met it. The sandbox reports every one, and judges none.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Attempt {
    /// What was refused.
    pub denial: Denial,
    /// The first words of the program that tried it, if one is known.
    pub argv: Vec<String>,
}

/// Why a path was refused.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FileReason {
    /// Nothing grants it.
    NotGranted,
    /// The path is one of the project's secret files.
    Secret,
    /// A deny rule, described here, names it.
    Rule(String),
    /// The file acts without the user choosing to run the project.
    Protected,
    /// The path is skillcage's own.
    Reserved,
    /// The path is git's data, which has a grant of its own.
    GitData,
    /// The file exists, and is not as the skill left it.
    NotOwned,
    /// The write is an edit of the project, which no grant covers.
    NotApplied,
    /// The path lies in a cache of the project, which only `project-write` opens.
    Cache,
    /// A check holds this against it, so it needs a person's word whatever the grants.
    Objection(String),
    /// The file exists, and the skill could not see it.
    Unseen,
    /// What is there could not be saved for `undo`, for this cause.
    NotSaved(String),
    /// The path is too long to store.
    TooLong,
    /// The file has other names, which may lie outside every grant.
    HardLinked,
    /// A link would lead to this path, which is closed.
    LinkTarget(String),
    /// What is there is not a file, directory or link.
    Special,
    /// The file's mode forbids it, and root has no power over that in the sandbox.
    Mode,
    /// The program is readable, but was not there to be made executable when the sandbox was built.
    NewProgram,
}
