//! The one decision on whether a file may be read or changed.

use std::path::{Path, PathBuf};

use crate::denial::FileReason;
use crate::file_rules::FileRules;
use crate::pattern::{DenyPattern, PathPattern};
use crate::protected::{has_protected_name, is_git_data, venv_of_startup_file};
use crate::system::{DEVICES, TEMP_DIRS, is_system};

/// What is wanted with a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileUse {
    /// To read the file, or list the directory.
    Read,
    /// To create, change or remove it.
    Write,
}

/// Whether a path exists, and whose it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership {
    /// Nothing is there.
    Absent,
    /// The skill made it, and nobody has changed it since.
    Owned,
    /// Anything else.
    Foreign,
}

/// What the decision needs to know about the files as they are.
pub trait FileFacts {
    /// Whether it is a directory.
    fn is_dir(&self, path: &Path) -> bool;
    /// Whether it is one of the project's secret files.
    fn is_secret(&self, path: &Path) -> bool;
    /// Whether a user without any rights could read it.
    fn is_world_readable(&self, path: &Path) -> bool;
    /// Whose it is.
    fn ownership(&self, path: &Path) -> Ownership;
}

impl FileRules {
    /// Whether an absolute path without links may be used so.
    pub fn decide(
        &self,
        path: &Path,
        file_use: FileUse,
        facts: &impl FileFacts,
    ) -> Result<(), FileReason> {
        match file_use {
            FileUse::Read => self.decide_read(path, facts),
            FileUse::Write => self.decide_write(path, facts),
        }
    }

    fn decide_read(&self, path: &Path, facts: &impl FileFacts) -> Result<(), FileReason> {
        if DEVICES.iter().any(|device| path == Path::new(device)) {
            return Ok(());
        }
        let in_project = self.in_project(path);
        // Names are no secret, and git lists every directory of the project.
        self.check_read_denials(path).or_else(|reason| {
            if in_project && facts.is_dir(path) { Ok(()) } else { Err(reason) }
        })?;
        if facts.is_secret(path) {
            return Err(FileReason::Secret);
        } else if in_project {
            return Ok(());
        }
        let in_home = path.starts_with(&self.home) && self.home.parent().is_some();
        let is_granted = self.readable_trees().any(|tree| path.starts_with(tree))
            || self.allow_read.iter().chain(&self.allow_write).any(|grant| grant.matches(path))
            || (!in_home
                && (is_system(path) || within(&self.system, path))
                && facts.is_world_readable(path));
        match is_granted && !self.is_closed_credential(path, &self.allow_read) {
            true => Ok(()),
            false => Err(FileReason::NotGranted),
        }
    }

    fn decide_write(&self, path: &Path, facts: &impl FileFacts) -> Result<(), FileReason> {
        check_denials(&self.deny_write, path)?;
        self.check_read_denials(path)?;
        let ownership = facts.ownership(path);
        if self.data_dir.as_ref().is_some_and(|dir| path.starts_with(dir) && path != dir) {
            Ok(())
        } else if within(&self.reserved, path) {
            Err(FileReason::Reserved)
        } else if self.is_git_data(path) {
            if self.writes_git { Ok(()) } else { Err(FileReason::GitData) }
        } else if within(&self.git_dirs, path) {
            Err(FileReason::Reserved)
        } else if ownership == Ownership::Foreign && facts.is_secret(path) {
            Err(FileReason::Secret)
        } else if self.runs_later(path, facts)
            && !self.allow_write.iter().any(|grant| grant.names(path))
        {
            Err(FileReason::Protected)
        } else if self.is_closed_credential(path, &self.allow_write) {
            Err(FileReason::NotGranted)
        } else if self.allow_write.iter().any(|grant| grant.matches(path)) {
            Ok(())
        } else if !self.takes_new_files(path) {
            Err(FileReason::NotGranted)
        } else if ownership == Ownership::Foreign {
            Err(FileReason::NotOwned)
        } else {
            Ok(())
        }
    }

    /// Whoever made a virtual environment already chose its `python`.
    fn runs_later(&self, path: &Path, facts: &impl FileFacts) -> bool {
        let dirs = path.ancestors().skip(1).filter(|dir| self.project.as_deref() != Some(dir));
        let is_owned = |path: &Path| facts.ownership(path) == Ownership::Owned;
        let mut configs = dirs.map(|dir| dir.join("pyvenv.cfg"));
        configs.any(|config| facts.ownership(&config) == Ownership::Foreign)
            || match venv_of_startup_file(path).filter(|config| is_owned(config) || is_owned(path))
            {
                Some(_) => path.parent().is_none_or(|parent| self.is_protected(parent)),
                None => self.is_protected(path),
            }
    }

    /// Whether it lies in the project.
    pub fn in_project(&self, path: &Path) -> bool {
        within(&self.project, path)
    }

    /// The trees that are readable as a whole, but for secrets and what deny rules name.
    pub fn readable_trees(&self) -> impl Iterator<Item = &Path> {
        let granted = self.allow_read.iter().filter(|grant| grant.is_tree()).map(PathPattern::base);
        let given =
            self.project.iter().chain(&self.readable).chain(&self.git_dirs).chain(&self.data_dir);
        given.map(PathBuf::as_path).chain(granted)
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
            .any(|credential| path.starts_with(credential) && !is_opened(credential))
    }

    /// Whether a read grant spells out this very path.
    pub fn is_named_by_read_grant(&self, path: &Path) -> bool {
        self.allow_read.iter().any(|grant| grant.names(path))
    }

    /// Whether `git-write` opens it.
    pub fn is_git_data(&self, path: &Path) -> bool {
        self.git_dirs.iter().any(|dir| path.strip_prefix(dir).is_ok_and(is_git_data))
    }

    /// Whether it runs later, outside the sandbox.
    pub fn is_protected(&self, path: &Path) -> bool {
        // The project itself may lie under a protected name, as worktrees in `.claude` do.
        let relative = self.project.as_ref().and_then(|project| path.strip_prefix(project).ok());
        has_protected_name(relative.unwrap_or(path))
            || within(&self.git_dirs, path)
            || path.ancestors().any(|above| self.protected.contains(above))
    }

    /// Whether a protected path lies below, so that a link or a moved directory here could fill it.
    pub fn is_above_protected(&self, path: &Path) -> bool {
        let denied = self.deny_write.iter().map(|deny| deny.pattern.base());
        let lists = [&self.git_dirs, &self.reserved, &self.credentials].into_iter().flatten();
        let fixed = lists.chain(&self.protected).chain(&self.project);
        fixed.map(PathBuf::as_path).chain(denied).any(|protected| protected.starts_with(path))
    }

    /// Whether a new file may be made there without a grant.
    pub fn takes_new_files(&self, path: &Path) -> bool {
        if self.in_project(path) {
            return self.creates_in_project;
        }
        let in_temp = |dir: &&str| {
            path.starts_with(dir)
                && (!path.starts_with(&self.home) || Path::new(dir).starts_with(&self.home))
        };
        self.creates_in_temp && TEMP_DIRS.iter().any(in_temp)
    }
}

fn within<'a>(trees: impl IntoIterator<Item = &'a PathBuf>, path: &Path) -> bool {
    trees.into_iter().any(|tree| path.starts_with(tree))
}

fn check_denials(rules: &[DenyPattern], path: &Path) -> Result<(), FileReason> {
    let rule = rules.iter().find(|deny| deny.closes(path));
    rule.map_or(Ok(()), |deny| Err(FileReason::Rule(deny.rule.clone())))
}
