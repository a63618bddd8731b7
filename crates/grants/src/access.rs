//! The one decision on whether a file may be read. [`crate::classify`] is about changes.

use std::path::{Path, PathBuf};

use skillcage_base::is_within;

use crate::denial::FileReason;
use crate::file_rules::FileRules;
use crate::pattern::{DenyPattern, PathPattern};
use crate::protected::{has_build_name, has_protected_name};
use crate::secrets::{has_local_secret_path, has_secret_path, is_tool_settings};
use crate::system::{DEVICES, SCRATCH_PREFIX, is_staged, is_system};

/// What the decision needs to know about the files as they are.
pub trait FileFacts {
    /// Whether it is a directory.
    fn is_dir(&self, path: &Path) -> bool;
    /// Whether it is one of the project's secret files.
    fn is_secret(&self, path: &Path) -> bool;
    /// Whether a user without any rights could read it.
    fn is_world_readable(&self, path: &Path) -> bool;
}

impl FileRules {
    /// Whether an absolute path without links may be read.
    pub fn decide_read(&self, path: &Path, facts: &impl FileFacts) -> Result<(), FileReason> {
        if DEVICES.iter().any(|device| path == Path::new(device)) {
            return Ok(());
        }
        if in_any(&self.never_granted, path) || is_staged(path) {
            return Err(FileReason::Reserved);
        }
        let in_project = self.in_project(path);
        // Names are no secret, and git lists every directory of the project.
        self.check_read_denials(path).or_else(|reason| {
            if in_project && facts.is_dir(path) { Ok(()) } else { Err(reason) }
        })?;
        if facts.is_secret(path) || self.is_toolchains_settings(path) {
            return Err(FileReason::Secret);
        } else if in_project {
            return Ok(());
        }
        let in_home = path.starts_with(&self.home) && self.home.parent().is_some();
        let is_granted = self.readable_trees().any(|tree| is_within(path, tree))
            || self.allow_read.iter().chain(&self.allow_write).any(|grant| grant.matches(path))
            || (!in_home
                && (is_system(path) || in_any(&self.system, path))
                && facts.is_world_readable(path));
        match is_granted && !self.is_closed_credential(path, &self.allow_read) {
            true => Ok(()),
            false => Err(FileReason::NotGranted),
        }
    }

    fn is_toolchains_settings(&self, path: &Path) -> bool {
        is_tool_settings(path.file_name().unwrap_or_default().as_encoded_bytes())
            && in_any(&self.toolchains, path)
            && !self.is_named_by_read_grant(path)
    }

    /// Whether it lies in the project.
    pub fn in_project(&self, path: &Path) -> bool {
        in_any(&self.project, path)
    }

    /// The trees that are readable as a whole, but for secrets and what deny rules name.
    pub fn readable_trees(&self) -> impl Iterator<Item = &Path> {
        let granted = self.allow_read.iter().filter(|grant| grant.is_tree()).map(PathPattern::base);
        let given =
            self.project.iter().chain(&self.readable).chain(&self.git_dirs).chain(&self.data_dir);
        given.map(PathBuf::as_path).chain(granted)
    }

    /// Whether a rule closes it, or its name is that of a secret of the project.
    pub fn may_be_closed_by_name(&self, path: &Path) -> bool {
        let is_secret_name = || {
            has_secret_path(path.as_os_str().as_encoded_bytes())
                || has_local_secret_path(self.with_own_folder(path))
        };
        self.check_read_denials(path).is_err()
            || (self.in_project(path) && is_secret_name() && !self.is_named_by_read_grant(path))
    }

    /// Fails if a rule closes the path to reading.
    pub fn check_read_denials(&self, path: &Path) -> Result<(), FileReason> {
        check_denials(&self.deny_read, path)
    }

    /// Whether it is a credential that none of `grants` starts inside.
    pub fn is_closed_credential(&self, path: &Path, grants: &[PathPattern]) -> bool {
        let is_opened = |credential: &PathBuf| {
            grants.iter().any(|grant| grant.base().starts_with(credential) && grant.matches(path))
        };
        self.credentials
            .iter()
            .any(|credential| is_within(path, credential) && !is_opened(credential))
    }

    /// Whether a read grant spells out this very path.
    pub fn is_named_by_read_grant(&self, path: &Path) -> bool {
        self.allow_read.iter().any(|grant| grant.names(path))
    }

    /// Whether it acts without the user choosing to run the project.
    pub fn is_protected(&self, path: &Path) -> bool {
        has_protected_name(self.names_that_count(path))
            || self.is_listed_as_protected(path)
            || (self.in_project(path) && self.lies_in_protected_folder())
    }

    /// Starting in `.claude` must not make its files ordinary. Agents keep whole projects further down in there.
    fn lies_in_protected_folder(&self) -> bool {
        let Some(project) = &self.project else { return false };
        let holds_projects =
            |dir: &Path| ["plugins", "skills", "worktrees"].iter().any(|name| dir.ends_with(name));
        let top = project.ancestors().skip(1).find(|dir| holds_projects(dir));
        let own_names = top.and_then(|top| project.strip_prefix(top).ok()).unwrap_or(project);
        has_protected_name(own_names)
            && !own_names
                .iter()
                .any(|name| name.as_encoded_bytes().starts_with(SCRATCH_PREFIX.as_bytes()))
    }

    /// Whether build or test tools load it unasked.
    pub fn is_build_file(&self, path: &Path) -> bool {
        has_build_name(self.names_that_count(path))
    }

    /// The project itself may lie under a protected name, as worktrees in `.claude` do.
    pub(crate) fn names_that_count<'a>(&self, path: &'a Path) -> &'a Path {
        self.project.as_ref().and_then(|project| path.strip_prefix(project).ok()).unwrap_or(path)
    }

    /// The path from the project's root. Outside a repository the root is only where a command has started, so its name counts too.
    pub fn with_own_folder<'a>(&self, path: &'a Path) -> &'a Path {
        let root =
            self.project.as_deref().filter(|_| self.git_dirs.is_empty()).and_then(Path::parent);
        root.and_then(|above| path.strip_prefix(above).ok()).unwrap_or(self.names_that_count(path))
    }

    /// Whether any write grant matches it.
    pub fn is_write_granted(&self, path: &Path) -> bool {
        self.allow_write.iter().any(|grant| grant.matches(path))
    }

    pub(crate) fn is_listed_as_protected(&self, path: &Path) -> bool {
        in_any(&self.git_dirs, path) || path.ancestors().any(|above| self.protected.contains(above))
    }

    /// Whether a write grant spells out this very path.
    pub fn is_named_by_write_grant(&self, path: &Path) -> bool {
        self.allow_write.iter().any(|grant| grant.names(path))
    }

    /// Fails if a rule closes the path to changes.
    pub fn check_write_denials(&self, path: &Path) -> Result<(), FileReason> {
        check_denials(&self.deny_write, path).and_then(|()| self.check_read_denials(path))
    }

    /// Whether a protected path lies below, so that a link or a moved directory here could fill it.
    pub fn is_above_protected(&self, path: &Path) -> bool {
        let denied = self.deny_write.iter().map(|deny| deny.pattern.base());
        let lists = [&self.git_dirs, &self.reserved, &self.credentials].into_iter().flatten();
        let fixed = lists.chain(&self.protected).chain(&self.project);
        fixed.map(PathBuf::as_path).chain(denied).any(|protected| protected.starts_with(path))
    }
}

fn in_any<'a>(trees: impl IntoIterator<Item = &'a PathBuf>, path: &Path) -> bool {
    trees.into_iter().any(|tree| is_within(path, tree))
}

fn check_denials(rules: &[DenyPattern], path: &Path) -> Result<(), FileReason> {
    let rule = rules.iter().find(|deny| deny.closes(path));
    rule.map_or(Ok(()), |deny| Err(FileReason::Rule(deny.rule.clone())))
}
