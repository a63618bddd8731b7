//! Which of the project's files are secrets: those with such a name, unless their content is committed.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use skillcage_git::{Index, Repository, hex};
use skillcage_grants::secrets::{has_local_secret_path, has_secret_path, is_local_secrets_folder};
use skillcage_grants::{FileRules, is_page};

use crate::committed::Committed;
use crate::reading::read_file;

const SNIFFED_BYTES: u64 = 64 << 10;
const MAX_COMPARED_BYTES: u64 = 64 << 20;

/// What git knows of the project's files.
#[derive(Debug, Default)]
pub(crate) struct Secrets {
    /// By work tree. Each is read when it is first needed.
    indexes: Mutex<HashMap<PathBuf, Option<Index>>>,
    committed: Mutex<Committed>,
}

impl Secrets {
    /// Reads the project's index now if the job may change it.
    pub(crate) fn of(rules: &FileRules) -> Self {
        let committed = Mutex::new(Committed::beside(rules.listings.as_deref()));
        let secrets = Self { committed, ..Self::default() };
        if let Some(project) = rules.project.as_ref().filter(|_| rules.writes_git) {
            secrets.with_index(rules, &project.join("any"), |_, _| true);
        }
        secrets
    }

    pub(crate) fn committed(&self) -> MutexGuard<'_, Committed> {
        self.committed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn is_secret(&self, rules: &FileRules, path: &Path) -> bool {
        let is_secret_name = looks_secret(rules, path);
        (is_secret_name || Self::is_kept_out_of_git(rules, path))
            && !rules.is_named_by_read_grant(path)
            && !self.is_tracked(rules, path)
    }

    /// The same before a call, when a tracked file that has been changed may hold the user's real values.
    pub(crate) fn is_secret_at_start(&self, rules: &FileRules, path: &Path) -> bool {
        // A page that git tracks in a folder named `secrets` is about them.
        let may_hold_values = || {
            looks_secret(rules, path) || (Self::is_kept_out_of_git(rules, path) && !is_page(path))
        };
        self.is_secret(rules, path)
            || (may_hold_values()
                && !rules.is_named_by_read_grant(path)
                && !self.is_committed(rules, path))
    }

    /// Whether git tracks the file, and `HEAD` holds its very content.
    pub(crate) fn is_committed(&self, rules: &FileRules, path: &Path) -> bool {
        let Some(repository) = repository_around(rules, path) else { return false };
        self.with_index(rules, path, |index, relative| {
            index.get(relative).any(|entry| {
                has_content(path, index, &entry.id) && self.committed().has(&repository, &entry.id)
            })
        })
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

    /// The loose objects with a secret file's present or staged content, unless that is no secret.
    pub(crate) fn loose_copies_of(&self, rules: &FileRules, path: &Path) -> Vec<PathBuf> {
        let Some(repository) = repository_around(rules, path) else { return Vec::new() };
        let format = repository.object_format();
        let mut ids =
            Vec::from_iter(read_file(path, MAX_COMPARED_BYTES).map(|bytes| format.blob_id(&bytes)));
        self.with_index(rules, path, |index, relative| {
            ids.extend(index.get(relative).map(|entry| entry.id.clone()));
            true
        });
        let is_tracked_as_open_file = |id: &[u8]| {
            self.with_index(rules, path, |index, _| {
                let mut same = index.entries().iter().filter(|entry| entry.id == id);
                same.any(|entry| {
                    !has_secret_path(&entry.path)
                        && !has_local_secret_path(OsStr::from_bytes(&entry.path).as_ref())
                })
            })
        };
        ids.retain(|id| {
            *id != format.blob_id(b"")
                && repository.object_path(&hex(id)).exists()
                && !is_tracked_as_open_file(id)
                && !self.committed().has(&repository, id)
        });
        ids.iter().map(|id| repository.object_path(&hex(id))).collect()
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
        let mut indexes = self.indexes.lock().unwrap_or_else(PoisonError::into_inner);
        let index = indexes
            .entry(work_tree.to_owned())
            .or_insert_with(|| Repository::at(work_tree)?.index());
        index.as_ref().is_some_and(|index| ask(index, relative))
    }
}

fn repository_around(rules: &FileRules, path: &Path) -> Option<Repository> {
    path.ancestors().skip(1).take_while(|dir| rules.in_project(dir)).find_map(Repository::at)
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
