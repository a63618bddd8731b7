//! What is being reviewed: a folder on this machine, and where it came from.

use std::path::{Path, PathBuf};

use skillcage_engine::skill::{Candidate, Plugin};
use tempfile::TempDir;

use crate::finding::Finding;
use crate::targets::PLUGIN_MANIFEST;

/// What is being reviewed.
#[derive(Debug)]
pub struct Reviewed {
    /// The name of the skill, plugin or folder.
    pub name: String,
    /// The source as it was given, or its path.
    pub source: String,
    /// The commit, if the source is a git URL.
    pub commit: Option<String>,
    /// The folder or file that holds all of it.
    pub root: PathBuf,
    /// If one skill of a plugin was named: its file, from `root`.
    pub skill: PathBuf,
    /// Whether it is one skill or one plugin, and so can be approved.
    pub is_bundle: bool,
    /// What a git repository refers to and does not hold.
    pub(crate) submodules: Vec<String>,
    /// One for each link of a git repository that was dropped, since it leads to this machine's files.
    pub(crate) dropped_links: Vec<Finding>,
    pub(crate) unpacked: Option<TempDir>,
}

impl Reviewed {
    /// The skill or plugin that is, or will be, at `root`.
    pub fn installed(name: &str, root: &Path) -> Self {
        Self { name: name.to_owned(), is_bundle: true, ..Self::folder(root.to_owned()) }
    }

    /// Whether it has no place on this machine.
    pub fn is_remote(&self) -> bool {
        self.unpacked.is_some()
    }

    pub(crate) fn folder(root: PathBuf) -> Self {
        // Through a link, the name could come from any file of this machine.
        let is_own =
            root.join(PLUGIN_MANIFEST).canonicalize().is_ok_and(|real| real.starts_with(&root));
        let plugin = Plugin::at(&root).ok().flatten();
        Self {
            is_bundle: plugin.is_some() || Candidate::at(&root).is_ok(),
            name: plugin.filter(|_| is_own).map_or_else(
                || root.file_name().unwrap_or_default().to_string_lossy().into_owned(),
                |plugin| plugin.name,
            ),
            source: root.display().to_string(),
            root,
            skill: PathBuf::new(),
            commit: None,
            submodules: Vec::new(),
            dropped_links: Vec::new(),
            unpacked: None,
        }
    }
}
