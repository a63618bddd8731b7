//! Supplies the facts about the files as they are to the decision in [`FileRules::decide`].

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use skillcage_grants::secrets::has_secret_name;
use skillcage_grants::{FileFacts, FileReason, FileRules, FileUse, Ownership};

use crate::secrets::Secrets;
use crate::survey::Survey;

/// [`FileRules`] applied to the files as they are.
#[derive(Debug)]
pub struct Access {
    /// The grants, with the targets of the links that they name.
    pub rules: FileRules,
    /// Directories that belong to this sandbox alone.
    pub private: Vec<PathBuf>,
    survey: Survey,
    secrets: Secrets,
}

struct Facts<'a> {
    access: &'a Access,
    ownership: &'a dyn Fn(&Path) -> Ownership,
}

impl FileFacts for Facts<'_> {
    fn is_dir(&self, path: &Path) -> bool {
        path.is_dir()
    }

    fn is_secret(&self, path: &Path) -> bool {
        let Access { survey, secrets, rules, .. } = self.access;
        survey.secrets.contains(path) || secrets.is_secret(rules, path)
    }

    /// Root owns the private files of the system, and needs no capability to read them.
    fn is_world_readable(&self, path: &Path) -> bool {
        let has = |path: &Path, bit| path.metadata().map_or(true, |file| file.mode() & bit != 0);
        has(path, 0o004) && path.ancestors().skip(1).all(|dir| has(dir, 0o001))
    }

    fn ownership(&self, path: &Path) -> Ownership {
        (self.ownership)(path)
    }
}

impl Access {
    /// Walks the project once, to find its secrets and the links that stand for closed or protected paths.
    pub fn new(mut rules: FileRules, private: Vec<PathBuf>) -> Self {
        let secrets = Secrets::default();
        let mut survey = Survey::of(&rules, &secrets);
        rules.deny_read.append(&mut survey.denied_targets);
        rules.protected.append(&mut survey.protected_targets);
        Self { rules, private, survey, secrets }
    }

    /// The decision on a path without links, for someone who owns no file.
    pub fn permits(&self, path: &Path, file_use: FileUse) -> Result<(), FileReason> {
        let ownership =
            |path: &Path| if path.exists() { Ownership::Foreign } else { Ownership::Absent };
        self.decide(path, file_use, &ownership)
    }

    /// Whether all that is below `path` may be read.
    pub fn permits_search(&self, path: &Path) -> Result<(), FileReason> {
        let mut closed = self.rules.credentials.iter().chain(&self.survey.closed);
        let is_open = self.rules.readable_trees().any(|tree| path.starts_with(tree))
            && !closed.any(|closed| closed.starts_with(path) && closed.exists());
        if is_open || !path.is_dir() {
            self.permits(path, FileUse::Read)
        } else {
            Err(FileReason::NotGranted)
        }
    }

    pub(crate) fn decide(
        &self,
        path: &Path,
        file_use: FileUse,
        ownership: &dyn Fn(&Path) -> Ownership,
    ) -> Result<(), FileReason> {
        if self.is_private(path) {
            return Ok(());
        }
        self.rules.decide(path, file_use, &Facts { access: self, ownership })
    }

    /// Whether it belongs to this sandbox alone.
    pub fn is_private(&self, path: &Path) -> bool {
        self.private.iter().any(|dir| path.starts_with(dir))
    }

    /// The secrets and denied paths within the readable trees.
    pub fn closed_paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.survey.secrets.iter().chain(&self.survey.closed)
    }

    /// A quick way to a yes from [`Self::permits`], for a path that is not among [`Self::closed_paths`].
    pub fn is_plainly_readable(&self, path: &Path) -> bool {
        let bytes = path.as_os_str().as_encoded_bytes();
        let project =
            self.rules.project.as_ref().map(|project| project.as_os_str().as_encoded_bytes());
        let within = project.and_then(|project| bytes.strip_prefix(project)?.strip_prefix(b"/"));
        let name = within.and_then(|within| within.rsplit(|&byte| byte == b'/').next());
        name.is_some_and(|name| !has_secret_name(name))
            && self.rules.check_read_denials(path).is_ok()
    }

    /// Whether a write grant would be of no use without this directory.
    pub(crate) fn leads_to_grant(&self, dir: &Path) -> bool {
        let is_open = |base: &Path| {
            let ownership = |path: &Path| {
                if path != base && path.exists() { Ownership::Foreign } else { Ownership::Absent }
            };
            matches!(
                self.decide(base, FileUse::Write, &ownership),
                Ok(()) | Err(FileReason::NotGranted)
            )
        };
        self.rules
            .allow_write
            .iter()
            .any(|grant| grant.base().starts_with(dir) && is_open(grant.base()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use skillcage_grants::{DenyPattern, PathPattern};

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
            let access = Access::new(FileRules { project: Some(project), deny_read, ..FileRules::default() }, Vec::new());
            prop_assert_eq!(access.is_plainly_readable(&path), access.permits(&path, FileUse::Read).is_ok());
        }
    }
}
