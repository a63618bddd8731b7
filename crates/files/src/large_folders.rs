//! Remembers where the survey has found anything in a large folder that git ignores, so that it need not walk all of it again.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use skillcage_base::{FileStamp, cache_file};
use skillcage_git::Repository;
use skillcage_grants::{FileRules, holds_only_generated_files};

/// A folder with fewer folders below it is walked each time.
const LARGE: usize = 1000;
/// No large folder is looked for further down, since git must be asked about each.
const MAX_DEPTH: usize = 4;
/// Then each is walked again, even if its top is unchanged.
const MAX_AGE: Duration = Duration::from_secs(3600);

#[derive(Debug, Serialize, Deserialize)]
struct LargeFolder {
    /// Package managers change the top of their folder whenever they install anything.
    stamp: FileStamp,
    /// The folders in it that had anything for the survey.
    notable: BTreeSet<PathBuf>,
    /// Whether it holds packages or a cache, where nobody keeps a secret.
    is_generated: bool,
}

/// The large folders of one project.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct LargeFolders {
    /// Stands for the names that the survey looks for.
    wanted: String,
    found_at: Option<SystemTime>,
    /// How many folders the survey has visited besides.
    other_folders: usize,
    by_root: BTreeMap<PathBuf, LargeFolder>,
}

fn file_of(rules: &FileRules) -> Option<PathBuf> {
    rules.listings.as_ref().map(|file| file.with_extension("large"))
}

impl LargeFolders {
    /// Reads the stored record, without the folders that have changed since.
    pub(crate) fn load(rules: &FileRules, wanted: &str) -> Self {
        let kept =
            file_of(rules).and_then(|file| serde_json::from_slice(&cache_file::read(&file)?).ok());
        let is_fresh = |kept: &Self| {
            kept.wanted == wanted
                && kept.found_at.is_some_and(|at| at.elapsed().is_ok_and(|age| age < MAX_AGE))
        };
        let mut kept =
            kept.filter(is_fresh).unwrap_or(Self { wanted: wanted.to_owned(), ..Self::default() });
        kept.by_root.retain(|root, folder| FileStamp::at(root) == Some(folder.stamp));
        kept
    }

    /// The folders to visit next, in the place of those in `dir`. `None` outside the large folders.
    pub(crate) fn in_place_of_subfolders(&self, dir: &Path) -> Option<Vec<PathBuf>> {
        let (root, folder) = self.by_root.iter().find(|(root, _)| dir.starts_with(root))?;
        Some(
            folder
                .notable
                .iter()
                .filter(|notable| dir == root && *notable != root)
                .cloned()
                .collect(),
        )
    }

    /// Whether one was passed over in which the user may keep files of their own, or into which a deny rule reaches.
    pub(crate) fn may_hide_secrets(&self, rules: &FileRules) -> bool {
        let has_rule = |root: &PathBuf| {
            rules
                .deny_read
                .iter()
                .any(|deny| !deny.pattern.is_tree() && root.starts_with(deny.pattern.base()))
        };
        self.by_root.iter().any(|(root, folder)| !folder.is_generated || has_rule(root))
    }

    /// Looks for new ones, if the survey has had many more folders to visit than the last time.
    pub(crate) fn update(
        mut self,
        rules: &FileRules,
        walk_began: SystemTime,
        visited: &[PathBuf],
        notable: impl Iterator<Item = PathBuf>,
    ) {
        let Some((project, file)) = rules.project.as_deref().zip(file_of(rules)) else { return };
        let Some(repository) = (visited.len() >= self.other_folders + LARGE)
            .then(|| Repository::at(project))
            .flatten()
        else {
            return;
        };
        let mut counts = HashMap::<&Path, usize>::new();
        for relative in visited.iter().filter_map(|dir| dir.strip_prefix(project).ok()) {
            let too_deep = relative.iter().count().saturating_sub(MAX_DEPTH);
            relative
                .ancestors()
                .skip(too_deep)
                .for_each(|above| *counts.entry(above).or_default() += 1);
        }
        counts.retain(|relative, count| {
            *count >= LARGE && relative.parent().is_some() && !relative.starts_with(".git")
        });
        let notable: Vec<_> = notable.collect();
        self.other_folders = visited.len();
        for (relative, count) in BTreeMap::from_iter(counts) {
            let root = project.join(relative);
            if self.in_place_of_subfolders(&root).is_some()
                || !repository.ignores(&root, &rules.home)
            {
                continue;
            }
            self.other_folders = self.other_folders.saturating_sub(count);
            // A change during the walk must spoil the stamp.
            let is_settled = |stamp: &FileStamp| stamp.is_older_than(walk_began);
            if let Some(stamp) = FileStamp::at(&root).filter(is_settled) {
                let is_generated =
                    holds_only_generated_files(&root, |mark| root.join(mark).exists());
                let notable =
                    notable.iter().filter(|dir| dir.starts_with(&root)).cloned().collect();
                self.by_root.insert(root, LargeFolder { stamp, notable, is_generated });
            }
        }
        self.found_at.get_or_insert_with(SystemTime::now);
        let _ = serde_json::to_vec(&self).map(|bytes| cache_file::write(&file, &bytes));
    }
}
