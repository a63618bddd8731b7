//! The file grants of one sandbox.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::pattern::{DenyPattern, PathPattern};

/// What may be read and written, beyond world-readable system files. Paths have no links.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FileRules {
    /// The real home, which no system grant reaches into.
    pub home: PathBuf,
    /// Readable but for its secret files.
    pub project: Option<PathBuf>,
    /// Trees and files whose programs may start, too.
    pub readable: Vec<PathBuf>,
    /// Trees of which only the world-readable files may be read.
    pub system: Vec<PathBuf>,
    /// The places of the user's credentials, which are closed unless a grant starts inside them.
    pub credentials: Vec<PathBuf>,
    /// The read grants. A grant that names a single secret file opens it.
    pub allow_read: Vec<PathPattern>,
    /// The paths that are closed, whatever else is granted.
    pub deny_read: Vec<DenyPattern>,
    /// The write grants. A grant that names a single protected file opens it.
    pub allow_write: Vec<PathPattern>,
    /// The paths that cannot be changed, whatever else is granted.
    pub deny_write: Vec<DenyPattern>,
    /// A tree in which anything may be written.
    pub data_dir: Option<PathBuf>,
    /// Whether `project-write` is granted, which covers build files and caches as no glob does.
    pub writes_project: bool,
    /// Whether output in the project is applied unasked.
    pub creates_in_project: bool,
    /// Whether the real `/tmp` and `/dev/shm` take new files.
    pub creates_in_temp: bool,
    /// The project's git directories.
    pub git_dirs: Vec<PathBuf>,
    /// Whether changes to their data are applied unasked.
    pub writes_git: bool,
    /// The readable trees to whose programs a link may lead.
    pub toolchains: Vec<PathBuf>,
    /// The readable trees in which a write goes to a copy of the skill's own.
    #[serde(default)]
    pub caches: Vec<ToolCache>,
    /// The paths that are protected, besides the names of [`crate::protected`].
    pub protected: BTreeSet<PathBuf>,
    /// skillcage's own data, and what an approval does not pin. No grant opens them.
    pub never_granted: Vec<PathBuf>,
    /// git's configuration files that hold a token, which is taken out as they are read.
    pub filtered: BTreeSet<PathBuf>,
    /// skillcage's own paths, which no grant makes writable.
    pub reserved: Vec<PathBuf>,
    /// The record of what this skill has created.
    pub ledger: Option<PathBuf>,
    /// Where the project's directory listings are kept between runs. No job may write there.
    pub listings: Option<PathBuf>,
}

/// The cache of one of the user's tools.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolCache {
    /// Where the user has it. It need not exist.
    pub real: PathBuf,
    /// Where the tool looks for it in the skill's home.
    pub in_home: PathBuf,
    /// The variable that tells the tool where it is, if it needs one.
    pub variable: Option<String>,
    /// Whether the command seems to use the tool. An overlay takes time, so the private view otherwise shows it read-only.
    pub is_in_use: bool,
}
