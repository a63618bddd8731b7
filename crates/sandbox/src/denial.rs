//! What the sandbox refused, and which refusals are not worth telling.

use std::path::Path;

use serde::{Deserialize, Serialize};

/// Something that a job tried and was refused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
#[expect(missing_docs, reason = "the fields' names say it all")]
pub enum Denial {
    /// Opening a file or directory.
    Read { path: String, reason: FileReason },
    /// Creating, changing or removing one.
    Write { path: String, reason: FileReason },
    /// Starting a program from a place where none may start.
    Execute { path: String, reason: FileReason },
    /// A program that the [`crate::Guard`] objected to.
    Program { command: String, objection: String },
    /// Resolving a name, or connecting to it.
    Connect { host: String, port: Option<u16> },
    /// Sending a datagram.
    Udp { address: String },
    /// Connecting to a Unix socket outside the sandbox.
    UnixSocket { path: String },
    /// Accepting connections from outside.
    Listen,
    /// Looking at or signalling a process outside the sandbox.
    OtherProcess,
}

/// Why a path was refused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FileReason {
    /// Nothing grants it.
    NotGranted,
    /// It is one of the project's secret files.
    Secret,
    /// A deny rule, described here, names it.
    Rule(String),
    /// It runs later, outside the sandbox.
    Protected,
    /// It is skillcage's own.
    Reserved,
    /// It is git's data, which has a grant of its own.
    GitData,
    /// It exists, and is not as the skill left it.
    NotOwned,
    /// It has other names, which may lie outside every grant.
    HardLinked,
    /// A link would lead to this path, which is closed.
    LinkTarget(String),
    /// It is not a file, directory or link.
    Special,
    /// Its mode forbids it, and root has no power over that in the sandbox.
    Mode,
    /// It is readable, but was not there to be made executable when the sandbox was built.
    NewProgram,
}

/// Under the home: start-up files and caches that programs look for and do well without.
const ROUTINE_IN_HOME: &[&str] = &[
    ".bash_history",
    ".bash_login",
    ".bash_logout",
    ".bash_profile",
    ".bashrc",
    ".cache",
    ".config/curlrc",
    ".config/fd",
    ".config/go/telemetry",
    ".config/procps",
    ".curlrc",
    ".editrc",
    ".inputrc",
    ".jq",
    ".lesshst",
    ".local/state",
    ".magic",
    ".node_repl_history",
    ".npm",
    ".profile",
    ".python_history",
    ".sqlite_history",
    ".sqliterc",
    ".terminfo",
    ".wget-hsts",
    ".zshenv",
    ".zshrc",
];
/// Programs look whether these exist before they make their own folder in them.
const HOME_FOLDERS: &[&str] = &[".config", ".local", ".local/bin", ".local/share", "bin"];
const ROUTINE_PATHS: &[&str] = &[
    "/dev/tty",
    "/dev/log",
    "/run/nscd",
    "/var/run/nscd",
    "/run/systemd",
    "/var/lib/sss",
    "/var/cache/fontconfig",
];
/// These git commands refresh the index if they can, and give the same result if they cannot.
const REFRESHES_INDEX: &[&str] = &["diff", "describe", "status"];

impl Denial {
    /// Whether the program that asked is known to carry on with the same result.
    pub fn is_routine(&self, home: &Path, argv: impl FnOnce() -> Vec<String>) -> bool {
        let (Self::Read { path, .. } | Self::Write { path, .. } | Self::UnixSocket { path }) = self
        else {
            return false;
        };
        let path = Path::new(path);
        let is_write = matches!(self, Self::Write { .. });
        let in_home = || {
            path.strip_prefix(home)
                .is_ok_and(|rest| ROUTINE_IN_HOME.iter().any(|known| rest.starts_with(known)))
        };
        let refreshes = |argv: Vec<String>| {
            let subcommand = argv.iter().enumerate().skip(1).find(|(at, word)| {
                !word.starts_with('-') && !matches!(argv[at - 1].as_str(), "-C" | "-c")
            });
            subcommand.is_some_and(|(_, word)| REFRESHES_INDEX.contains(&word.as_str()))
        };
        // `git clone` copies the objects that it cannot link.
        if is_write && path.iter().any(|part| part == "objects") {
            let is_clone = |argv: Vec<String>| argv.iter().any(|word| word == "clone");
            return is_clone(argv());
        }
        if is_write && path.ends_with("index.lock") {
            return refreshes(argv());
        }
        let is_probe = HOME_FOLDERS.iter().any(|folder| !is_write && path == home.join(folder))
            || ROUTINE_PATHS.iter().any(|known| path.starts_with(known))
            || (is_write && path.iter().any(|part| part == "__pycache__"))
            || (is_write && path.starts_with("/proc"))
            || (!is_write && in_home());
        // A program that was told to open the file is not probing for it.
        let name = path.file_name().unwrap_or_default();
        is_probe && !argv().iter().skip(1).any(|word| Path::new(word).file_name() == Some(name))
    }
}
