//! What git has said about a project's repositories, kept so that a call need not start git again.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use skillcage_base::{FileStamp, cache_file};
use skillcage_git::Repository;

use crate::state::StoredPath;

/// The closed files that an index or a stash holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Holdings {
    /// Each path in the work tree, with the id of its content.
    pub files: Vec<(StoredPath, String)>,
    /// The commits that are a stash's entries.
    pub entries: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Stored {
    /// The contents that a `HEAD` has held. They stay in the history, so none is ever taken out.
    committed: BTreeSet<String>,
    /// By git directory: what `HEAD` did not hold, when the index was as the stamp says.
    uncommitted: BTreeMap<String, (Option<FileStamp>, BTreeSet<String>)>,
    /// The closed files that each index or stash holds, by the file that lists them, with its stamp and the rules that picked them.
    holdings: BTreeMap<String, ((FileStamp, String), Holdings)>,
    /// Each loose copy that was ever found, with the file that it is a copy of. Dropping a stash must not open one.
    copies: Vec<(StoredPath, StoredPath)>,
}

/// The knowledge of one project.
#[derive(Debug, Default)]
pub(crate) struct GitKnowledge {
    cache: Option<PathBuf>,
    loaded: Stored,
    now: Stored,
    /// All that `HEAD` holds, by git directory.
    in_head: HashMap<PathBuf, HashSet<String>>,
}

impl GitKnowledge {
    /// `listings` is the project's cache of directory listings, beside which this is kept.
    pub(crate) fn beside(listings: Option<&Path>) -> Self {
        let cache = listings.map(|file| file.with_extension("git"));
        let kept = cache.as_deref().and_then(cache_file::read).unwrap_or_default();
        let loaded: Stored = serde_json::from_slice(&kept).unwrap_or_default();
        Self { cache, now: loaded.clone(), loaded, in_head: HashMap::new() }
    }

    /// Whether `HEAD` holds this content, or has held it. If git cannot tell, the answer is no.
    pub(crate) fn is_committed(&mut self, repository: &Repository, id: &str) -> bool {
        if self.now.committed.contains(id) {
            return true;
        }
        let git_dir = &repository.git_dir;
        let stamp = settled_stamp(&git_dir.join("index"));
        let (checked_at, uncommitted) = self.now.uncommitted.entry(key_of(git_dir)).or_default();
        if stamp.is_none() || std::mem::replace(checked_at, stamp) != stamp {
            uncommitted.clear();
        } else if uncommitted.contains(id) {
            return false;
        }
        let in_head = self.in_head.entry(git_dir.clone());
        let is_committed = in_head
            .or_insert_with(|| repository.git().ids_in_head().unwrap_or_default())
            .contains(id);
        if is_committed { &mut self.now.committed } else { uncommitted }.insert(id.to_owned());
        is_committed
    }

    /// The contents that were found committed.
    pub(crate) fn committed(&self) -> &BTreeSet<String> {
        &self.now.committed
    }

    /// What `find` gives, unless that is known for this version of `list` and these `rules`.
    pub(crate) fn holdings(
        &mut self,
        list: &Path,
        rules: &str,
        find: impl FnOnce() -> io::Result<Holdings>,
    ) -> io::Result<Holdings> {
        let version = settled_stamp(list).map(|stamp| (stamp, rules.to_owned()));
        let known = self.now.holdings.get(&key_of(list));
        if let Some((_, holdings)) = known.filter(|(known, _)| Some(known) == version.as_ref()) {
            return Ok(holdings.clone());
        }
        let holdings = find()?;
        if let Some(version) = version {
            self.now.holdings.insert(key_of(list), (version, holdings.clone()));
        }
        Ok(holdings)
    }

    /// Each object, with the file that it is a copy of.
    pub(crate) fn copies(&mut self) -> &mut Vec<(StoredPath, StoredPath)> {
        &mut self.now.copies
    }

    /// Keeps what was learned for later calls.
    pub(crate) fn save(&self) {
        if let Some(cache) = self.cache.as_ref().filter(|_| self.now != self.loaded) {
            let _ = serde_json::to_vec(&self.now).map(|bytes| cache_file::write(cache, &bytes));
        }
    }
}

fn key_of(path: &Path) -> String {
    skillcage_base::path_key(path)
}

/// `None` while a further change could leave the same stamp.
fn settled_stamp(file: &Path) -> Option<FileStamp> {
    FileStamp::at(file).filter(|stamp| stamp.time_to_settle().is_zero())
}
