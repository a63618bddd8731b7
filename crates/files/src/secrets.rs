//! Which of the project's files are secrets: those with such a name that git does not track.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use skillcage_git::{Index, Repository};
use skillcage_grants::FileRules;
use skillcage_grants::secrets::has_secret_path;

const SNIFFED_BYTES: u64 = 64 << 10;
const MAX_COMPARED_BYTES: u64 = 64 << 20;

/// The index of each work tree, read when it is first needed.
#[derive(Debug, Default)]
pub(crate) struct Secrets(Mutex<HashMap<PathBuf, Option<Index>>>);

impl Secrets {
    /// Reads the project's index now, since in the brokered view the job may change it.
    pub(crate) fn read_index(&self, rules: &FileRules) {
        if let Some(project) = rules.project.as_ref().filter(|_| rules.writes_git) {
            self.with_index(rules, &project.join("any"), |_, _| true);
        }
    }

    pub(crate) fn is_secret(&self, rules: &FileRules, path: &Path) -> bool {
        looks_secret(rules, path)
            && !rules.is_named_by_read_grant(path)
            && !self.is_tracked(rules, path)
    }

    /// An index that cannot be read tracks nothing, so all such files stay hidden.
    pub(crate) fn is_tracked(&self, rules: &FileRules, path: &Path) -> bool {
        self.with_index(rules, path, |index, relative| {
            // What git has stored is readable anyway.
            let is_stored = |id: &[u8]| {
                path.metadata().is_ok_and(|file| file.len() <= MAX_COMPARED_BYTES)
                    && std::fs::read(path).is_ok_and(|content| index.format.blob_id(&content) == id)
            };
            // People keep real values in a tracked placeholder by telling git to overlook it.
            index.get(relative).any(|entry| {
                !entry.is_only_announced() && (!entry.is_overlooked() || is_stored(&entry.id))
            })
        })
    }

    /// Asks the index of the work tree around `path`, with the path from there.
    pub(crate) fn with_index(
        &self,
        rules: &FileRules,
        path: &Path,
        ask: impl FnOnce(&Index, &[u8]) -> bool,
    ) -> bool {
        let mut dirs = path.ancestors().skip(1).take_while(|dir| rules.in_project(dir));
        let Some(work_tree) = dirs.find(|dir| dir.join(".git").exists()) else { return false };
        let relative = path.strip_prefix(work_tree).unwrap_or(path).as_os_str().as_encoded_bytes();
        let mut indexes = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let index = indexes
            .entry(work_tree.to_owned())
            .or_insert_with(|| Repository::at(work_tree)?.index());
        index.as_ref().is_some_and(|index| ask(index, relative))
    }
}

/// Whether this file is a secret unless git tracks it. A `.pem` is one only if it holds a key,
/// since most are certificates that programs need.
pub(crate) fn looks_secret(rules: &FileRules, path: &Path) -> bool {
    let relative = rules.project.as_ref().and_then(|project| path.strip_prefix(project).ok());
    relative.is_some_and(|relative| has_secret_path(relative.as_os_str().as_encoded_bytes()))
        && !path.iter().any(|part| part == ".git")
        && holds_secret(path)
}

/// The same for a file that has such a name.
pub fn holds_secret(path: &Path) -> bool {
    if !path.is_file() {
        return false;
    }
    if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("pem")) {
        return true;
    }
    let mut start = Vec::new();
    let read = File::open(path).and_then(|file| file.take(SNIFFED_BYTES).read_to_end(&mut start));
    read.is_err() || String::from_utf8_lossy(&start).contains("PRIVATE KEY")
}
