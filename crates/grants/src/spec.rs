//! All that one sandbox enforces.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::file_rules::FileRules;
use crate::hosts::HostRules;
use crate::limits::Limits;

/// How a sandbox presents the files. What may be read, and what reaches the disk, is the same in both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum View {
    /// Namespaces and mounts, in which what is not granted does not exist.
    Private,
    /// The machine's own files, which the supervisor opens only as far as they are granted.
    Brokered,
}

impl std::fmt::Display for View {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if *self == Self::Private { "private" } else { "brokered" })
    }
}

/// Which files a call's writes go to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WriteMode {
    /// The real files. What a write replaces is saved for `undo`.
    Live,
    /// A copy, which only the private view can make.
    Preview,
}

/// One sandbox. Its jobs share a private `HOME` and temporary directory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SandboxSpec {
    /// The view that must be used. Without one, the private view is used wherever it works.
    pub required_view: Option<View>,
    /// Where writes go in the private view. Every call in the brokered view is live.
    pub write_mode: WriteMode,
    /// Links outside the readable trees that lead into them, each with its target as written.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// What may be read and written.
    pub files: FileRules,
    /// What the private `HOME` starts with, by relative path: links to granted paths.
    pub home_links: BTreeMap<PathBuf, PathBuf>,
    /// Files that it starts with: the settings of tools, without their tokens.
    pub tool_settings: BTreeMap<PathBuf, String>,
    /// git's settings for the private `HOME`, in the brokered view.
    pub home_files: BTreeMap<PathBuf, String>,
    /// Variables that name a path in the private `HOME`.
    pub home_variables: BTreeMap<String, PathBuf>,
    /// The Unix sockets outside that may be connected to, without links.
    pub sockets: Vec<PathBuf>,
    /// The hosts that may be reached, through the proxy.
    pub hosts: HostRules,
    /// The real paths of the WASM helpers that any program of a job can start.
    pub helpers: std::collections::BTreeSet<PathBuf>,
    /// The words that go before one.
    pub helper_runner: Vec<String>,
    /// The limits of each job.
    pub limits: Limits,
    /// Whether its lines start only programs that are known to do nothing but read.
    pub only_reads: bool,
    /// Whether the broker must see each read, even where the mounts could show the same.
    pub checks_each_read: bool,
    /// Whether the broker must see each read if the project has a `.env` file, which a person may then open to the job.
    pub asks_about_dotenv: bool,
    /// Whether each file that is read is reported.
    pub records_reads: bool,
    /// Whether a job's last directory is reported, and the caller is asked about sockets and `.env` files.
    pub is_agents_shell: bool,
    /// Treats the kernel as no newer than this. Every guarantee still holds.
    pub max_landlock_abi: Option<u32>,
}

impl SandboxSpec {
    /// In the private `HOME` of a sandbox with a proxy: the certificates to trust.
    pub const CA_FILE: &str = ".skillcage-ca.pem";
    /// In the private `HOME`: a link to this program, which then asks to have a page opened.
    pub const BROWSER: &str = ".skillcage-programs/xdg-open";
}
