//! What `git stash` has stored, and no commit of the user's holds.

use std::io;
use std::path::PathBuf;

use crate::history::Version;
use crate::plumbing::Git;
use crate::repository::Repository;

impl Repository {
    /// The file that changes whenever the stash does. `None` if there can be no stash.
    pub fn stash_list(&self) -> Option<PathBuf> {
        let lists = ["logs/refs/stash", "reftable/tables.list"];
        lists.iter().map(|name| self.common_dir.join(name)).find(|list| list.exists())
    }
}

impl Git {
    /// The changed, staged and untracked files of every entry.
    pub fn stashed_versions(&self) -> io::Result<Vec<Version>> {
        let listing = ["log", "--walk-reflogs", "--ignore-missing", "--format=%H %P", "refs/stash"];
        let mut comparisons = String::new();
        for line in self.text(&listing, "")?.lines() {
            // An entry's parents are the commit that it was made on, the index, and the untracked files.
            let mut ids = line.split(' ');
            let (Some(entry), Some(base)) = (ids.next(), ids.next()) else { continue };
            comparisons += &format!("{entry} {base}\n");
            comparisons.extend(ids.map(|id| format!("{id}\n")));
        }
        self.new_versions_in(&comparisons)
    }
}
