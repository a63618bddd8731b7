//! Decides whether a path may be read or changed.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use super::git_index::TrackedSecrets;
use super::pattern::PathPattern;
use super::protected::{has_protected_name, is_git_data, venv_of_startup_file};
use super::rules::{DenyPattern, FileRules};
use super::secrets::looks_secret;
use super::survey::Survey;
use super::system::{DEVICES, TEMP_DIRS, is_system, is_world_readable};
use crate::denial::FileReason;

/// Whether a path exists, and whose it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Absent,
    /// The skill made it, and nobody has changed it since.
    Owned,
    Foreign,
}

/// What a tool outside the sandbox wants with a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileUse {
    /// To read the file, or list the directory.
    Read,
    /// To read all that is below it.
    Search,
    /// To create or replace it.
    Write,
}

/// [`FileRules`] applied to the files as they are.
#[derive(Debug)]
pub struct Access {
    /// The grants.
    pub rules: FileRules,
    /// Directories that belong to this sandbox alone.
    pub(crate) private: Vec<PathBuf>,
    pub(crate) survey: Survey,
    tracked: Mutex<HashMap<PathBuf, TrackedSecrets>>,
}

impl Access {
    /// Walks the project once, to find its secrets and the links that stand for protected paths.
    pub fn new(rules: FileRules, private: Vec<PathBuf>) -> Self {
        let mut access =
            Self { rules, private, survey: Survey::default(), tracked: Mutex::default() };
        access.survey = Survey::of(&access);
        access
    }

    /// Whether a sandbox could do the same to this path, which has no links in it.
    pub fn permits(&self, path: &Path, file_use: FileUse) -> Result<(), FileReason> {
        if file_use == FileUse::Write {
            let standing = if path.exists() { Standing::Foreign } else { Standing::Absent };
            return self.may_change(path, standing, &mut |_| false);
        }
        let is_searchable = || {
            self.readable_trees().any(|tree| path.starts_with(tree))
                && !self
                    .rules
                    .credentials
                    .iter()
                    .chain(&self.survey.closed)
                    .any(|closed| closed.starts_with(path) && closed.exists())
        };
        if file_use == FileUse::Search && path.is_dir() && !is_searchable() {
            return Err(FileReason::NotGranted);
        }
        self.may_read(path)
    }

    pub(crate) fn is_private(&self, path: &Path) -> bool {
        within(&self.private, path)
    }

    pub(crate) fn in_project(&self, path: &Path) -> bool {
        within(&self.rules.project, path)
    }

    /// The trees that are readable as a whole, but for what the survey found.
    pub(crate) fn readable_trees(&self) -> impl Iterator<Item = &Path> {
        let rules = &self.rules;
        let granted =
            rules.allow_read.iter().filter(|pattern| pattern.is_tree()).map(PathPattern::base);
        let given = rules
            .project
            .iter()
            .chain(&rules.readable)
            .chain(&rules.git_dirs)
            .chain(&rules.data_dir);
        given.map(PathBuf::as_path).chain(granted)
    }

    /// Whether the file may be opened, leaving aside those that the skill made.
    pub(crate) fn may_read(&self, path: &Path) -> Result<(), FileReason> {
        let rules = &self.rules;
        if self.is_private(path) || DEVICES.iter().any(|device| path == Path::new(device)) {
            return Ok(());
        }
        // Names are no secret, and git lists every directory of the project.
        self.check_read_rules(path).or_else(|reason| {
            if self.in_project(path) && path.is_dir() { Ok(()) } else { Err(reason) }
        })?;
        if self.is_hidden(path) {
            return Err(FileReason::Secret);
        }
        if self.in_project(path) {
            return Ok(());
        }
        let in_home = path.starts_with(&rules.home) && rules.home.parent().is_some();
        let is_granted = self.readable_trees().any(|tree| path.starts_with(tree))
            || rules
                .allow_read
                .iter()
                .chain(&rules.allow_write)
                .any(|pattern| pattern.matches(path))
            || (!in_home
                && (is_system(path) || within(&rules.system, path))
                && is_world_readable(path));
        if is_granted && !self.is_closed_credential(path, &rules.allow_read) {
            Ok(())
        } else {
            Err(FileReason::NotGranted)
        }
    }

    /// A quick way to a yes from [`Self::may_read`], for a file of the project that Landlock grants.
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    pub(crate) fn is_plainly_readable(&self, path: &Path) -> bool {
        let bytes = path.as_os_str().as_encoded_bytes();
        let project =
            self.rules.project.as_ref().map(|project| project.as_os_str().as_encoded_bytes());
        let within = project.and_then(|project| bytes.strip_prefix(project)?.strip_prefix(b"/"));
        let name = within.and_then(|within| within.rsplit(|&byte| byte == b'/').next());
        name.is_some_and(|name| !super::secrets::has_secret_name(name))
            && self.check_read_rules(path).is_ok()
    }

    pub(super) fn check_read_rules(&self, path: &Path) -> Result<(), FileReason> {
        check(&self.rules.deny_read, path)?;
        check(&self.survey.denied_targets, path)
    }

    pub(crate) fn is_closed_credential(&self, path: &Path, grants: &[PathPattern]) -> bool {
        let is_opened = |credential: &PathBuf| {
            grants.iter().any(|grant| grant.base().starts_with(credential) && grant.matches(path))
        };
        self.rules
            .credentials
            .iter()
            .any(|credential| path.starts_with(credential) && !is_opened(credential))
    }

    fn is_hidden(&self, path: &Path) -> bool {
        self.survey.secrets.contains(path) || self.is_secret(path)
    }

    pub(super) fn is_secret(&self, path: &Path) -> bool {
        looks_secret(path)
            && self.in_project(path)
            && !self.is_named_by_grant(path)
            && !self.is_tracked(path)
    }

    pub(super) fn is_named_by_grant(&self, path: &Path) -> bool {
        self.rules.allow_read.iter().any(|grant| grant.names(path))
    }

    pub(super) fn is_tracked(&self, path: &Path) -> bool {
        let mut dirs = path.ancestors().skip(1).take_while(|dir| self.in_project(dir));
        let Some(work_tree) = dirs.find(|dir| dir.join(".git").exists()) else { return false };
        let relative = path.strip_prefix(work_tree).unwrap_or(path);
        let mut indexes = self.tracked.lock().unwrap_or_else(PoisonError::into_inner);
        let index =
            indexes.entry(work_tree.to_owned()).or_insert_with(|| TrackedSecrets::read(work_tree));
        // Nothing records who has written the index of a nested repository.
        let is_trusted =
            !self.rules.distrusts_git_index && self.rules.project.as_deref() == Some(work_tree);
        index.lists(relative) && (is_trusted || index.has_content(relative, path))
    }

    /// Whether the path may be created, changed or removed. `owns` tells of other paths.
    pub(super) fn may_change(
        &self,
        path: &Path,
        standing: Standing,
        owns: &mut dyn FnMut(&Path) -> bool,
    ) -> Result<(), FileReason> {
        let rules = &self.rules;
        if self.is_private(path) {
            return Ok(());
        }
        check(&rules.deny_write, path)?;
        self.check_read_rules(path)?;
        if rules.data_dir.as_ref().is_some_and(|dir| path.starts_with(dir) && path != dir) {
            return Ok(());
        }
        if within(&rules.reserved, path) {
            return Err(FileReason::Reserved);
        }
        if self.is_git_data(path) {
            return if rules.writes_git { Ok(()) } else { Err(FileReason::GitData) };
        }
        if within(&rules.git_dirs, path) {
            return Err(FileReason::Reserved);
        }
        if standing == Standing::Foreign && self.is_hidden(path) {
            return Err(FileReason::Secret);
        }
        // Whoever made a virtual environment already chose its `python`.
        let mut configs = path
            .ancestors()
            .skip(1)
            .filter(|dir| rules.project.as_deref() != Some(dir))
            .map(|dir| dir.join("pyvenv.cfg"));
        let in_foreign_venv = configs.any(|config| config.exists() && !owns(&config));
        let is_protected = match venv_of_startup_file(path)
            .filter(|config| owns(config) || standing == Standing::Owned)
        {
            _ if in_foreign_venv => true,
            Some(_) => path.parent().is_none_or(|parent| self.is_protected(parent)),
            None => self.is_protected(path),
        };
        if is_protected && !rules.allow_write.iter().any(|grant| grant.names(path)) {
            return Err(FileReason::Protected);
        }
        if self.is_closed_credential(path, &rules.allow_write) {
            return Err(FileReason::NotGranted);
        }
        match standing {
            _ if rules.allow_write.iter().any(|grant| grant.matches(path)) => Ok(()),
            _ if !self.takes_new_files(path) => Err(FileReason::NotGranted),
            Standing::Absent | Standing::Owned => Ok(()),
            Standing::Foreign => Err(FileReason::NotOwned),
        }
    }

    /// Whether a write grant would be of no use without this directory.
    pub(super) fn leads_to_grant(&self, dir: &Path) -> bool {
        let is_open = |path: &Path| !matches!(self.may_change(path, Standing::Absent, &mut |_| false), Err(reason) if reason != FileReason::NotGranted);
        self.rules
            .allow_write
            .iter()
            .any(|grant| grant.base().starts_with(dir) && is_open(grant.base()))
    }

    pub(super) fn is_git_data(&self, path: &Path) -> bool {
        self.rules.git_dirs.iter().any(|dir| path.strip_prefix(dir).is_ok_and(is_git_data))
    }

    pub(super) fn is_protected(&self, path: &Path) -> bool {
        // The project itself may lie under a protected name, as worktrees in `.claude` do.
        let relative =
            self.rules.project.as_ref().and_then(|project| path.strip_prefix(project).ok());
        has_protected_name(relative.unwrap_or(path))
            || within(self.rules.protected.iter().chain(&self.rules.git_dirs), path)
            || path.ancestors().any(|above| self.survey.protected_targets.contains(above))
    }

    /// Whether a protected path lies below, so that a link or a moved directory here could fill it.
    pub(super) fn is_above_protected(&self, path: &Path) -> bool {
        let denied = self.rules.deny_write.iter().map(|deny| deny.pattern.base());
        let fixed = self
            .protected_paths()
            .chain(&self.rules.reserved)
            .chain(&self.rules.credentials)
            .chain(&self.rules.project);
        fixed.map(PathBuf::as_path).chain(denied).any(|protected| protected.starts_with(path))
    }

    fn protected_paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.rules
            .protected
            .iter()
            .chain(&self.rules.git_dirs)
            .chain(&self.survey.protected_targets)
    }

    pub(crate) fn takes_new_files(&self, path: &Path) -> bool {
        if self.in_project(path) {
            return self.rules.creates_in_project;
        }
        let in_temp = |dir: &&str| {
            path.starts_with(dir)
                && (!path.starts_with(&self.rules.home)
                    || Path::new(dir).starts_with(&self.rules.home))
        };
        self.rules.creates_in_temp && TEMP_DIRS.iter().any(in_temp)
    }
}

fn within<'a>(trees: impl IntoIterator<Item = &'a PathBuf>, path: &Path) -> bool {
    trees.into_iter().any(|tree| path.starts_with(tree))
}

fn check(rules: &[DenyPattern], path: &Path) -> Result<(), FileReason> {
    rules
        .iter()
        .find(|deny| deny.pattern.matches(path))
        .map_or(Ok(()), |deny| Err(FileReason::Rule(deny.rule.clone())))
}
