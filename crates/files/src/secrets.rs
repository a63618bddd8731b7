//! Tells which of the project's files are secrets: those with a secret's name, unless their content is committed.
//!
//! Reads the files and git's index, and may start git to ask what `HEAD` holds.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use skillcage_git::{Index, ObjectFormat, Repository, hex};
use skillcage_grants::secrets::{has_local_secret_path, has_secret_path, is_local_secrets_folder};
use skillcage_grants::{FileRules, is_page};

use crate::git_copies::staged_closed_files;
use crate::git_knowledge::GitKnowledge;
use crate::reading::read_file;
use crate::secret_content::MAX_COMPARED_BYTES;
use crate::secret_content::holds_secret;
use crate::secret_content::repository_around;

/// What git knows of the project's files.
#[derive(Debug, Default)]
pub(crate) struct Secrets {
    /// The index of each work tree. Each is read when it is first needed.
    indexes: Mutex<HashMap<PathBuf, Option<Index>>>,
    knowledge: Mutex<GitKnowledge>,
}

impl Secrets {
    pub(crate) fn of(rules: &FileRules) -> Self {
        Self {
            knowledge: Mutex::new(GitKnowledge::beside(rules.listings.as_deref())),
            ..Self::default()
        }
    }

    /// Whether git may track this closed path. A no spares the reading of a large index.
    pub(crate) fn may_be_tracked(&self, rules: &FileRules, path: &Path) -> bool {
        let Some(repository) = repository_around(rules, path) else { return false };
        let staged = staged_closed_files(&repository, rules, &mut self.knowledge());
        is_page(path) || staged.files.iter().any(|(file, _)| file.starts_with(path))
    }

    pub(crate) fn knowledge(&self) -> MutexGuard<'_, GitKnowledge> {
        self.knowledge.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether it has a secret's name, and no grant names it.
    pub(crate) fn may_be_secret(rules: &FileRules, path: &Path) -> bool {
        (looks_secret(rules, path) || Self::has_local_secret_name(rules, path))
            && !rules.is_named_by_read_grant(path)
    }

    /// Whether the survey, which may start git, counts this file as a secret.
    /// A tracked file that has been changed may hold the user's real values.
    pub(crate) fn is_secret_at_start(&self, rules: &FileRules, path: &Path) -> bool {
        Self::may_be_secret(rules, path)
            && !self.is_committed(rules, path)
            && !self.is_tracked_page(rules, path)
    }

    /// Whether this is a page of documentation that git tracks. In a folder named `secrets`, such a page is about secrets and holds none.
    pub(crate) fn is_tracked_page(&self, rules: &FileRules, path: &Path) -> bool {
        is_page(path) && !looks_secret(rules, path) && self.is_tracked(rules, path)
    }

    /// Whether git tracks the file, and `HEAD` holds its very content.
    pub(crate) fn is_committed(&self, rules: &FileRules, path: &Path) -> bool {
        let Some(repository) = repository_around(rules, path) else { return false };
        let ids = ids_of_content(path, repository.object_format());
        let is_known = ids.iter().any(|id| self.knowledge().committed().contains(id));
        is_known
            || (self.may_be_tracked(rules, path)
                && self.is_tracked(rules, path)
                && ids.iter().any(|id| self.knowledge().is_committed(&repository, id)))
    }

    /// Whether this is a file that is a secret unless git tracks it.
    /// A virtual environment is often named `.env` too, and does not count.
    fn has_local_secret_name(rules: &FileRules, path: &Path) -> bool {
        if !rules.in_project(path)
            || !has_local_secret_path(rules.with_own_folder(path))
            || !path.is_file()
        {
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

    /// An index that cannot be read tracks nothing, so every file with a secret's name stays a secret.
    pub(crate) fn is_tracked(&self, rules: &FileRules, path: &Path) -> bool {
        self.with_index(rules, path, |index, relative| {
            // People keep real values in a tracked placeholder by telling git to overlook it.
            let is_stored = |id| ids_of_content(path, index.format).contains(&hex(id));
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
        let mut indexes = self.indexes.lock().unwrap_or_else(PoisonError::into_inner);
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

/// Whether a file with a secret's name lies directly in `.git`. A branch may have the same name, but lies further down.
fn is_gits_credential_store(path: &Path) -> bool {
    path.parent().is_some_and(|dir| dir.ends_with(".git"))
}

/// The ids that the file's content can have, since git may check it out with other line ends.
pub(crate) fn ids_of_content(path: &Path, format: ObjectFormat) -> Vec<String> {
    let Ok(content) = read_file(path, MAX_COMPARED_BYTES) else { return Vec::new() };
    let with_lf = String::from_utf8_lossy(&content).replace("\r\n", "\n");
    [content.as_slice(), with_lf.as_bytes()].map(|bytes| hex(&format.blob_id(bytes))).into()
}
