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
    /// The ids of its entries, newest first, and their changed, staged and untracked files.
    pub fn stash(&self) -> io::Result<(Vec<String>, Vec<Version>)> {
        let listing = ["log", "--walk-reflogs", "--ignore-missing", "--format=%H %P", "refs/stash"];
        let (mut entries, mut comparisons) = (Vec::new(), String::new());
        for line in self.text(&listing, "")?.lines() {
            // An entry's parents are the commit that it was made on, the index, and the untracked files.
            let mut ids = line.split(' ');
            let (Some(entry), Some(base)) = (ids.next(), ids.next()) else { continue };
            entries.push(entry.to_owned());
            comparisons += &format!("{entry} {base}\n");
            comparisons.extend(ids.map(|id| format!("{id}\n")));
        }
        Ok((entries, self.new_versions_in(&comparisons)?))
    }
}
