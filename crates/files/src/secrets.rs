//! Which of the project's files are secrets: those with such a name, unless git has their content.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use skillcage_git::{Index, Repository, hex};
use skillcage_grants::FileRules;
use skillcage_grants::secrets::{has_local_secret_path, has_secret_path, is_local_secrets_folder};

use crate::reading::read_file;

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
        let is_secret_name = looks_secret(rules, path);
        (is_secret_name || Self::is_kept_out_of_git(rules, path))
            && !rules.is_named_by_read_grant(path)
            && !self.is_tracked(rules, path)
    }

    /// The same before a call, when a tracked file that has been changed may hold the user's real values.
    pub(crate) fn is_secret_at_start(&self, rules: &FileRules, path: &Path) -> bool {
        let is_stored = |index: &Index, relative: &[u8]| {
            index.get(relative).any(|entry| has_content(path, index, &entry.id))
        };
        self.is_secret(rules, path)
            || (looks_secret(rules, path)
                && !rules.is_named_by_read_grant(path)
                && !self.with_index(rules, path, is_stored))
    }

    /// A virtual environment is often named `.env`, too.
    fn is_kept_out_of_git(rules: &FileRules, path: &Path) -> bool {
        let relative = rules.project.as_ref().and_then(|project| path.strip_prefix(project).ok());
        if !relative.is_some_and(has_local_secret_path) || !path.is_file() {
            return false;
        }
        let is_named = |dir: &&Path| {
            is_local_secrets_folder(dir.file_name().unwrap_or_default().as_encoded_bytes())
        };
        let folder =
            path.ancestors().skip(1).take_while(|dir| rules.in_project(dir)).find(is_named);
        !path.iter().any(|part| part == ".git")
            && !folder.is_some_and(|folder| folder.join("pyvenv.cfg").exists())
    }

    /// The object that git has kept of a secret file since a stash or a reset, if that is not packed.
    pub(crate) fn loose_copy_of(&self, rules: &FileRules, path: &Path) -> Option<PathBuf> {
        let mut dirs = path.ancestors().skip(1).take_while(|dir| rules.in_project(dir));
        let repository = dirs.find_map(Repository::at)?;
        let content =
            read_file(path, MAX_COMPARED_BYTES).ok().filter(|content| !content.is_empty())?;
        let id = repository.object_format().blob_id(&content);
        let object = repository.object_path(&hex(&id));
        let is_tracked =
            |index: &Index, _: &[u8]| index.entries().iter().any(|entry| entry.id == id);
        (object.exists() && !self.with_index(rules, path, is_tracked)).then_some(object)
    }

    /// An index that cannot be read tracks nothing, so all such files stay hidden.
    pub(crate) fn is_tracked(&self, rules: &FileRules, path: &Path) -> bool {
        self.with_index(rules, path, |index, relative| {
            // People keep real values in a tracked placeholder by telling git to overlook it.
            index.get(relative).any(|entry| {
                !entry.is_only_announced()
                    && (!entry.is_overlooked() || has_content(path, index, &entry.id))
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
    let is_gits_own = || path.iter().any(|part| part == ".git") && !is_gits_credential_store(path);
    // The whole path counts, since the project may itself lie in a folder of secrets.
    rules.in_project(path)
        && has_secret_path(path.as_os_str().as_encoded_bytes())
        && !is_gits_own()
        && holds_secret(path)
}

/// A branch may have the same name, but lies further down.
fn is_gits_credential_store(path: &Path) -> bool {
    path.parent().is_some_and(|dir| dir.ends_with(".git"))
}

/// What git has stored is readable anyway. It may check that out with other line ends.
fn has_content(path: &Path, index: &Index, id: &[u8]) -> bool {
    read_file(path, MAX_COMPARED_BYTES).is_ok_and(|content| {
        let with_lf = || String::from_utf8_lossy(&content).replace("\r\n", "\n");
        index.format.blob_id(&content) == id || index.format.blob_id(with_lf().as_bytes()) == id
    })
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
