//! The repositories in a project: whose they are, what they run, and what they have held.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{XattrFlags, lgetxattr, lremovexattr, lsetxattr};
use skillcage_files::Stamp;
use skillcage_git::{Index, Repository, Version, hex, mode};
use skillcage_grants::FileRules;

/// An extended attribute, which no job can set or remove, and which moves with the folder.
const UNCHECKED_MARK: &str = "user.skillcage.unchecked";

/// Marks a git directory whose history a skill has brought. Gives whether that could be done.
pub(crate) fn mark_unchecked(git_dir: &Path) -> bool {
    lsetxattr(git_dir, UNCHECKED_MARK, b"1", XattrFlags::empty()).is_ok()
}

pub(crate) fn mark_checked(git_dir: &Path) {
    let _ = lremovexattr(git_dir, UNCHECKED_MARK);
}

fn is_unchecked(git_dir: &Path) -> bool {
    lgetxattr(git_dir, UNCHECKED_MARK, &mut [0_u8; 1]).is_ok()
}

/// Protects what the settings of the repositories inside the project name.
#[derive(Default)]
pub(crate) struct NestedHooks {
    looked_at: HashSet<PathBuf>,
}

impl NestedHooks {
    /// Call it before `path` is classified.
    pub(crate) fn protect_around(&mut self, path: &Path, rules: &mut FileRules) {
        for dir in path.ancestors().skip(1) {
            let is_inside = rules.in_project(dir) || rules.is_write_granted(dir);
            if !is_inside
                || rules.project.as_deref() == Some(dir)
                || !self.looked_at.insert(dir.to_owned())
            {
                return;
            } else if let Some(repository) = Repository::at(dir) {
                // Settings that cannot be read may name any folder.
                let config = repository.config(&rules.home);
                let named = config
                    .map_or(vec![dir.to_owned()], |config| config.paths_that_run(dir, &rules.home));
                rules.protected.extend(named);
            }
        }
    }
}

type IndexVersions = HashMap<PathBuf, (Option<Stamp>, Option<Arc<Index>>)>;

/// Answers what the user's repositories have had. Every ref and index in them has passed the checks.
pub(crate) struct History {
    project: Option<Repository>,
    /// Folders that were work trees when the call began to remove them.
    pub former_work_trees: HashSet<PathBuf>,
    indexes: RefCell<IndexVersions>,
}

impl History {
    pub(crate) fn of(rules: &FileRules) -> Self {
        let project = rules.project.as_deref().and_then(Repository::at);
        Self { project, former_work_trees: HashSet::new(), indexes: RefCell::default() }
    }

    /// The repository's index as it is now. It is read again only if its file has changed.
    pub(crate) fn index_of(&self, repository: &Repository) -> Option<Arc<Index>> {
        let stamp = Stamp::at(&repository.git_dir.join("index"));
        let mut indexes = self.indexes.borrow_mut();
        let (known, index) = indexes.entry(repository.git_dir.clone()).or_default();
        if *known != stamp {
            (*known, *index) = (stamp, repository.index().map(Arc::new));
        }
        index.clone()
    }

    /// The repository itself and the project's, as far as they are the user's.
    fn trusted<'a>(
        &'a self,
        repository: Option<&'a Repository>,
    ) -> impl Iterator<Item = &'a Repository> {
        let project = self.project.iter().filter(move |project| Some(*project) != repository);
        repository.into_iter().chain(project).filter(|one| !is_unchecked(&one.common_dir))
    }

    /// Whether one of those has this path staged as something that `is_wanted` accepts, by its mode and id.
    pub(crate) fn has_staged(
        &self,
        repository: Option<&Repository>,
        path: &[u8],
        is_wanted: impl Fn(u32, &[u8]) -> bool,
    ) -> bool {
        self.trusted(repository).filter_map(|one| self.index_of(one)).any(|index| {
            index
                .get(path)
                .any(|entry| !entry.is_only_announced() && is_wanted(entry.mode(), &entry.id))
        })
    }

    /// Whether a work tree of this very repository tracks the path.
    pub(crate) fn tracks(&self, repository: &Repository, path: &[u8]) -> bool {
        let own =
            self.trusted(Some(repository)).filter(|one| one.common_dir == repository.common_dir);
        own.filter_map(|one| self.index_of(one)).any(|index| {
            index
                .get(path)
                .any(|entry| !entry.is_only_announced() && entry.mode() != mode::SUBMODULE)
        })
    }

    /// Whether one of those has this version staged, or in a commit.
    pub(crate) fn has(&self, repository: Option<&Repository>, version: &Version) -> bool {
        let mut asked = HashSet::new();
        self.has_staged(repository, &version.path, |mode, id| {
            mode == version.mode && hex(id) == version.id
        }) || self
            .trusted(repository)
            .any(|one| asked.insert(&one.common_dir) && one.git().has_had(version))
    }

    /// Whether the repository around `path` has had this content there.
    pub(crate) fn holds(&self, rules: &FileRules, path: &Path, mode: u32, content: &[u8]) -> bool {
        let is_work_tree =
            |dir: &&Path| self.former_work_trees.contains(*dir) || dir.join(".git").exists();
        let Some(root) = path.ancestors().skip(1).find(is_work_tree) else { return false };
        // Only a name that is protected from a work tree's top has been checked on its way into git.
        let relative = path.strip_prefix(root).unwrap_or(path);
        if !rules.is_protected(&rules.project.as_deref().unwrap_or(root).join(relative)) {
            return false;
        }
        let repository = Repository::at(root).filter(|found| found.git_dir.join("HEAD").is_file());
        let Some(format) =
            repository.as_ref().or(self.project.as_ref()).map(Repository::object_format)
        else {
            return false;
        };
        let has = |content: &[u8]| {
            let path = relative.as_os_str().as_bytes().to_vec();
            self.has(
                repository.as_ref(),
                &Version { path, mode, id: hex(&format.blob_id(content)) },
            )
        };
        has(content) || with_stored_line_ends(content).is_some_and(|stored| has(&stored))
    }
}

/// git may store with LF what it checks out with CRLF. `None` if that makes no difference.
pub(crate) fn with_stored_line_ends(content: &[u8]) -> Option<Vec<u8>> {
    let text = std::str::from_utf8(content).ok().filter(|text| text.contains("\r\n"))?;
    Some(text.replace("\r\n", "\n").into_bytes())
}
