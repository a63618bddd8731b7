//! Supplies the facts about the files as they are to the decision in [`FileRules::decide_read`].

use std::collections::{BTreeSet, HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use skillcage_base::{InputError, is_within};
use skillcage_git::Repository;
use skillcage_grants::secrets::{has_local_secret_path, has_secret_name, has_secret_path};
use skillcage_grants::{
    ChangeFacts, DenyPattern, FileFacts, FileReason, FileRules, Ownership, PathChange, PathPattern,
    SettledFacts, Shape,
};

use crate::git_copies::{GitCopies, files_with_tokens, ref_logs_with_tokens, repositories_in};
use crate::reading::{holds_token, is_ref_log};
use crate::secret_content::repository_around;
use crate::secrets::{Secrets, ids_of_content};
use crate::state::StoredPath;
use crate::survey::{BeforeLooking, Survey};

const MAX_WALKS: usize = 8;

/// [`FileRules`] applied to the files as they are.
#[derive(Debug)]
pub struct Access {
    /// The grants, with the targets of the links that they name.
    pub rules: FileRules,
    /// Directories that belong to this sandbox alone.
    pub private: Vec<PathBuf>,
    pub(crate) survey: Survey,
    secrets: Secrets,
    /// The committed contents of the files with a secret's name.
    committed: BTreeSet<String>,
    git_copies: GitCopies,
    /// Folders of the system that are known to be open to everyone.
    open_dirs: Mutex<HashSet<PathBuf>>,
    /// Whether git ignores each folder that has been asked about.
    ignored: Mutex<HashMap<PathBuf, bool>>,
}

impl FileFacts for Access {
    fn is_dir(&self, path: &Path) -> bool {
        path.is_dir()
    }

    fn is_secret(&self, path: &Path) -> bool {
        // The user may fill in a tracked placeholder during a call, so its content decides.
        let is_committed = || {
            let format =
                repository_around(&self.rules, path).map(|repository| repository.object_format());
            format
                .into_iter()
                .flat_map(|format| ids_of_content(path, format))
                .any(|id| self.committed.contains(&id))
        };
        self.survey.secrets.contains(path)
            || (Secrets::may_be_secret(&self.rules, path)
                && !is_committed()
                && !self.secrets.is_tracked_page(&self.rules, path))
    }

    /// Root owns the private files of the system, and needs no capability to read them.
    fn is_world_readable(&self, path: &Path) -> bool {
        let has = |path: &Path, bit| path.metadata().map_or(true, |file| file.mode() & bit != 0);
        let mut open_dirs = self.open_dirs.lock().unwrap_or_else(PoisonError::into_inner);
        let parent = path.parent().unwrap_or(path);
        if !open_dirs.contains(parent) {
            if !parent.ancestors().all(|dir| has(dir, 0o001)) {
                return false;
            }
            if parent.is_dir() {
                open_dirs.insert(parent.to_owned());
            }
        }
        has(path, 0o004)
    }
}

impl ChangeFacts for Access {
    fn settled(&self) -> &impl SettledFacts {
        self
    }

    fn is_new(&self, dir: &Path) -> bool {
        !dir.exists()
    }

    fn is_marked(&self, dir: &Path, name: &str) -> bool {
        dir.join(name).exists()
    }
}

impl SettledFacts for Access {
    fn is_or_would_be_secret(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        let would_be = has_secret_name(name)
            && !name.ends_with(b".pem")
            && self.rules.in_project(path)
            && !path.exists();
        self.is_secret_by_index(path) || (would_be && !self.secrets.is_tracked(&self.rules, path))
    }

    fn is_program(&self, path: &Path) -> bool {
        path.metadata().is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0)
    }

    fn is_tracked(&self, path: &Path) -> bool {
        self.secrets.with_index(&self.rules, path, |index, relative| index.has_tree(relative))
    }

    fn is_ignored(&self, dir: &Path) -> bool {
        let mut ignored = self.ignored.lock().unwrap_or_else(PoisonError::into_inner);
        *ignored.entry(dir.to_owned()).or_insert_with(|| {
            let above = dir.ancestors().skip(1).take_while(|above| self.rules.in_project(above));
            // Where there is no repository, nothing can be committed.
            let repository = above.into_iter().find_map(Repository::at);
            repository.is_none_or(|repository| repository.ignores(dir, &self.rules.home))
        })
    }
}

/// What the walk of the project has found, so that one process can tell another.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub struct Findings {
    deny_read: Vec<DenyPattern>,
    deny_write: Vec<DenyPattern>,
    protected: Vec<StoredPath>,
    secrets: Vec<StoredPath>,
    filtered: Vec<StoredPath>,
    committed: BTreeSet<String>,
    stash_entries: BTreeSet<String>,
}

impl Access {
    /// Walks the project once, to find its secrets and the links that stand for closed or protected paths.
    pub fn new(rules: FileRules, private: Vec<PathBuf>) -> Result<Self, InputError> {
        Self::watched(rules, private, &|_, _| {})
    }

    /// Walks the project as `new` does, for a caller that must hear of every later change to what the walk has seen.
    pub fn watched(
        mut rules: FileRules,
        private: Vec<PathBuf>,
        before_looking: BeforeLooking<'_>,
    ) -> Result<Self, InputError> {
        let secrets = Secrets::of(&rules);
        let mut survey = Survey::of(&rules, &secrets, before_looking)?;
        // What a rule names behind a link must be walked for, too.
        for _ in 0..MAX_WALKS {
            let is_new = |known: &[DenyPattern], found: &DenyPattern| {
                known.iter().all(|deny| deny.pattern != found.pattern)
            };
            survey.denied_targets.retain(|found| is_new(&rules.deny_read, found));
            survey.unchangeable_targets.retain(|found| is_new(&rules.deny_write, found));
            let is_complete = survey.denied_targets.is_empty();
            rules.deny_read.append(&mut survey.denied_targets);
            rules.deny_write.append(&mut survey.unchangeable_targets);
            if is_complete {
                break;
            }
            survey = Survey::of(&rules, &secrets, before_looking)?;
        }
        rules.deny_read.append(&mut survey.denied_targets);
        rules.protected.append(&mut survey.protected_targets);
        let granted = rules
            .allow_read
            .iter()
            .chain(&rules.allow_write)
            .map(|grant| grant.base().join(".git"));
        survey.git_dirs.extend(granted.filter(|dir| dir.is_dir()));
        let repositories =
            repositories_in(survey.git_dirs.iter().chain(&rules.git_dirs).cloned(), &rules);
        for repository in &repositories {
            rules.filtered.extend(files_with_tokens(repository, &rules.home));
            rules.filtered.extend(ref_logs_with_tokens(repository, &mut secrets.knowledge()));
        }
        let mut knowledge = secrets.knowledge();
        let closed_files = survey.secrets.iter().chain(&survey.closed);
        let git_copies = GitCopies::find(&repositories, closed_files, &rules, &mut knowledge)?;
        knowledge.save();
        let committed = knowledge.committed().clone();
        drop(knowledge);
        for (object, file) in &git_copies.objects {
            let rule = format!(
                "the rule on the secret or denied {}, of which it is git's copy",
                file.display()
            );
            rules.deny_read.push(DenyPattern { pattern: PathPattern::literal(object), rule });
            survey.closed.insert(object.clone());
        }
        Ok(Self { private, survey, secrets, committed, git_copies, ..Self::without_survey(rules) })
    }

    /// What [`Self::with_findings`] needs in order to decide as this does.
    pub fn findings(&self) -> Findings {
        let stored =
            |paths: &BTreeSet<PathBuf>| paths.iter().map(|path| path.as_path().into()).collect();
        Findings {
            deny_read: self.rules.deny_read.clone(),
            deny_write: self.rules.deny_write.clone(),
            protected: stored(&self.rules.protected),
            secrets: stored(&self.survey.secrets),
            filtered: stored(&self.rules.filtered),
            committed: self.committed.clone(),
            stash_entries: self.git_copies.stash_entries.clone(),
        }
    }

    /// Takes the place of a second walk.
    pub fn with_findings(mut rules: FileRules, findings: Findings) -> Self {
        (rules.deny_read, rules.deny_write) = (findings.deny_read, findings.deny_write);
        rules.protected.extend(findings.protected.into_iter().map(|path| path.0));
        rules.filtered.extend(findings.filtered.into_iter().map(|path| path.0));
        let mut access = Self::without_survey(rules);
        access.survey.secrets.extend(findings.secrets.into_iter().map(|path| path.0));
        (access.committed, access.git_copies.stash_entries) =
            (findings.committed, findings.stash_entries);
        access
    }

    /// Skips the walk. This is for paths outside the project, where it would find nothing.
    pub fn without_survey(rules: FileRules) -> Self {
        Self {
            rules,
            private: Vec::new(),
            survey: Survey::default(),
            secrets: Secrets::default(),
            committed: BTreeSet::new(),
            git_copies: GitCopies::default(),
            open_dirs: Mutex::default(),
            ignored: Mutex::default(),
        }
    }

    /// The decision on a path without links, for someone who owns no file.
    pub fn may_read(&self, path: &Path) -> Result<(), FileReason> {
        if self.is_private(path) { Ok(()) } else { self.rules.decide_read(path, self) }
    }

    /// Decides as `may_read` does, and for a folder also whether all may enter it.
    pub fn may_read_whole(&self, path: &Path) -> Result<(), FileReason> {
        self.may_read(path)
            .and_then(|()| if path.is_dir() { self.may_read(&path.join("any")) } else { Ok(()) })
    }

    /// Whether the walk has seen every folder in which the user may keep a secret.
    pub fn is_surveyed_whole(&self) -> bool {
        !self.survey.is_partial
    }

    /// Whether a plain file written there by someone who owns none would be applied unasked.
    pub fn may_write(&self, path: &Path) -> Result<(), FileReason> {
        let before = if path.exists() { Ownership::Foreign } else { Ownership::Absent };
        let after = Shape::File { is_executable: false };
        let in_data_dir = self.rules.data_dir.iter().any(|dir| is_within(path, dir))
            && self.rules.check_write_denials(path).is_ok();
        let is_applied = in_data_dir
            || self.rules.applies_unasked(
                path,
                self.rules.classify(PathChange { path, before, after }, self)?,
            );
        if is_applied { Ok(()) } else { Err(FileReason::NotApplied) }
    }

    /// Whether it is one of git's files that a job gets only without its tokens.
    pub fn is_filtered(&self, path: &Path) -> bool {
        self.rules.filtered.contains(path)
            || (is_ref_log(path) && holds_token(path))
            || is_git_config_with_token(path, path)
    }

    /// Whether it must not be changed as a secret. A tracked file may be, more than once, unless it was a secret at the start.
    pub fn is_secret_by_index(&self, path: &Path) -> bool {
        self.survey.secrets.contains(path)
            || (Secrets::may_be_secret(&self.rules, path)
                && !self.secrets.is_tracked(&self.rules, path))
    }

    /// Whether this commit was an entry of a stash when the call began.
    pub fn was_in_stash(&self, id: &str) -> bool {
        self.git_copies.stash_entries.contains(id)
    }

    /// The closed files that git can print all the same: packed in a stash, or tracked and denied.
    pub fn readable_through_git(&self) -> (&[PathBuf], Vec<&PathBuf>) {
        let tracked = self.survey.closed.iter().filter(|path| self.is_tracked(path));
        (&self.git_copies.packed, tracked.collect())
    }

    /// Whether the index has this closed file, or one in this closed folder.
    pub fn was_in_index(&self, path: &Path) -> bool {
        self.secrets.may_be_tracked(&self.rules, path) && self.is_tracked(path)
    }

    /// The secrets that the walk has found.
    pub fn secrets(&self) -> &BTreeSet<PathBuf> {
        &self.survey.secrets
    }

    /// The project's folders that belong to another user or group than this process.
    pub fn foreign_folders(&self) -> &[PathBuf] {
        &self.survey.foreign_folders
    }

    /// Whether all that is below `path` may be read.
    pub fn may_search(&self, path: &Path) -> Result<(), FileReason> {
        let mut closed = self.rules.credentials.iter().chain(&self.survey.closed);
        let is_open = self.rules.readable_trees().any(|tree| is_within(path, tree))
            && !closed.any(|closed| closed.starts_with(path) && closed.exists());
        if is_open || !path.is_dir() { self.may_read(path) } else { Err(FileReason::NotGranted) }
    }

    /// Whether it belongs to this sandbox alone.
    pub fn is_private(&self, path: &Path) -> bool {
        self.private.iter().any(|dir| is_within(path, dir))
    }

    /// The secrets and denied paths within the readable trees.
    pub fn closed_paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.survey.secrets.iter().chain(&self.survey.closed)
    }

    /// A quick way to a yes from [`Self::may_read`], for a path that is not among [`Self::closed_paths`].
    pub fn is_plainly_readable(&self, path: &Path) -> bool {
        let bytes = path.as_os_str().as_encoded_bytes();
        self.rules.in_project(path)
            && !has_local_secret_path(self.rules.with_own_folder(path))
            && !has_secret_path(bytes)
            && !self.is_filtered(path)
            && !self.tells_git_what_to_add(path)
            && !skillcage_grants::system::is_staged(path)
            && self.rules.check_read_denials(path).is_ok()
    }
}

/// A remote with a token can be added while a call runs. `reachable` is where this process finds `path`.
pub fn is_git_config_with_token(path: &Path, reachable: &Path) -> bool {
    let is_config = path.ends_with("config") && path.iter().any(|name| name == ".git");
    let content = || reachable.is_file().then(|| std::fs::read(reachable).ok())?;
    is_config && content().is_some_and(|text| skillcage_git::without_tokens(&text) != text)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_quick_yes_agrees_with_the_decision(
            relative in "(p|px)/((a|b|closed)/){0,2}(a\\.txt|\\.env|k\\.KEY|x\\.log|\\.env\\.example)"
        ) {
            let root = tempfile::tempdir().unwrap();
            let (project, path) = (root.path().join("p"), root.path().join(&relative));
            std::fs::create_dir_all(path.parent().unwrap()).and_then(|()| std::fs::write(&path, "")).unwrap();
            let deny = |glob| DenyPattern { pattern: PathPattern::new(&project, glob).unwrap(), rule: String::new() };
            let deny_read = vec![deny("closed"), deny("a/*.log")];
            let access = Access::new(FileRules { project: Some(project), deny_read, ..FileRules::default() }, Vec::new()).unwrap();
            prop_assert_eq!(access.is_plainly_readable(&path), access.may_read(&path).is_ok());
        }
    }
}
