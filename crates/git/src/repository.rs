//! Finds the git directories of a work tree.

use std::path::{Path, PathBuf};

use skillcage_base::{InputError, SourceFile};

use crate::config::{Config, ConfigFile};
use crate::index::{Index, ObjectFormat};

/// A work tree with its git directories. Paths have no links.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Repository {
    /// Where the files are checked out.
    pub work_tree: PathBuf,
    /// Holds this work tree's `HEAD` and index.
    pub git_dir: PathBuf,
    /// Holds what all work trees share. Mostly the same.
    pub common_dir: PathBuf,
}

impl Repository {
    /// What the work tree's `.git` says, which may be a lie: see [`Self::is_genuine`].
    pub fn at(work_tree: &Path) -> Option<Self> {
        let dot_git = work_tree.join(".git");
        let git_dir = match dot_git.is_dir() {
            true => dot_git.canonicalize().ok()?,
            false => path_in(&dot_git, "gitdir:", work_tree)?,
        };
        let common_dir =
            path_in(&git_dir.join("commondir"), "", &git_dir).unwrap_or(git_dir.clone());
        Some(Self { work_tree: work_tree.to_owned(), git_dir, common_dir })
    }

    /// A `.git` file can point anywhere, so a directory outside must point back at this work tree.
    pub fn is_genuine(&self) -> bool {
        let Self { work_tree, git_dir, common_dir } = self;
        if git_dir.starts_with(work_tree) {
            // The author of the project could have made all that lies inside.
            return common_dir.starts_with(work_tree);
        }
        // No skill can create these two, wherever they are.
        let is_repository = ["HEAD", "config"].iter().all(|name| common_dir.join(name).is_file());
        if git_dir != common_dir {
            let back = path_in(&git_dir.join("gitdir"), "", git_dir);
            return is_repository
                && git_dir.parent() == Some(&common_dir.join("worktrees"))
                && back == Some(work_tree.join(".git"));
        }
        is_repository && Self::work_tree_of(git_dir).as_ref() == Some(work_tree)
    }

    /// The work tree that a submodule's git directory names.
    pub fn work_tree_of(git_dir: &Path) -> Option<PathBuf> {
        let config = ConfigFile::read(&git_dir.join("config")).ok()??;
        let named = config.settings.iter().rfind(|one| one.is("core", "worktree"))?;
        git_dir.join(named.path()).canonicalize().ok()
    }

    /// The git directory, then the common one if that is another.
    pub fn dirs(&self) -> Vec<PathBuf> {
        let mut dirs = vec![self.git_dir.clone(), self.common_dir.clone()];
        dirs.dedup();
        dirs
    }

    /// The repository's own configuration.
    pub fn config(&self, home: &Path) -> Result<Config, InputError> {
        Config::read([self.common_dir.join("config"), self.git_dir.join("config.worktree")], home)
    }

    /// How it names its objects.
    pub fn object_format(&self) -> ObjectFormat {
        let config = ConfigFile::read(&self.common_dir.join("config")).ok().flatten();
        let mut settings = config.iter().flat_map(|config| &config.settings);
        match settings.any(|one| one.is("extensions", "objectformat") && one.value == b"sha256") {
            true => ObjectFormat::Sha256,
            false => ObjectFormat::Sha1,
        }
    }

    /// `None` if it is missing or damaged.
    pub fn index(&self) -> Option<Index> {
        Index::read(&self.git_dir.join("index"), self.object_format(), &[&self.git_dir])
    }
}

fn path_in(file: &Path, prefix: &str, base: &Path) -> Option<PathBuf> {
    let file = SourceFile::read(file).ok()?;
    base.join(file.text().strip_prefix(prefix)?.trim()).canonicalize().ok()
}
