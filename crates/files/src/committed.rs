//! Tells whether a repository's `HEAD` holds some content, without starting git for each call.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use skillcage_base::cache_file;
use skillcage_git::{Repository, hex};

/// What has once been committed stays in the history, so a yes never has to be taken back.
#[derive(Debug, Default)]
pub(crate) struct Committed {
    cache: Option<PathBuf>,
    /// The ids that were found committed, in this call or an earlier one.
    confirmed: Option<HashSet<String>>,
    /// All that `HEAD` holds, by git directory.
    in_head: HashMap<PathBuf, HashSet<String>>,
}

impl Committed {
    /// `listings` is the project's cache of directory listings, beside which the ids are kept.
    pub(crate) fn beside(listings: Option<&Path>) -> Self {
        Self { cache: listings.map(|file| file.with_extension("committed")), ..Self::default() }
    }

    /// If git cannot tell, the answer is no.
    pub(crate) fn has(&mut self, repository: &Repository, id: &[u8]) -> bool {
        let id = hex(id);
        let confirmed = self.confirmed.get_or_insert_with(|| {
            let kept = self.cache.as_deref().and_then(cache_file::read).unwrap_or_default();
            String::from_utf8_lossy(&kept).lines().map(str::to_owned).collect()
        });
        if confirmed.contains(&id) {
            return true;
        }
        let in_head = self.in_head.entry(repository.git_dir.clone());
        in_head.or_insert_with(|| repository.git().ids_in_head().unwrap_or_default()).contains(&id)
            && confirmed.insert(id)
    }

    /// Keeps what was learned for later calls.
    pub(crate) fn save(&self) {
        if let Some((cache, confirmed)) = self.cache.as_ref().zip(self.confirmed.as_ref())
            && !self.in_head.is_empty()
        {
            let lines: String = confirmed.iter().map(|id| format!("{id}\n")).collect();
            let _ = cache_file::write(cache, lines.as_bytes());
        }
    }
}
