//! Finds the git directories of a work tree.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use skillcage_base::{InputError, SourceFile, real_path};

use crate::IndexEntry;
use crate::config::{Config, ConfigFile, Setting};
use crate::index::{Index, ObjectFormat};
use crate::plumbing::Git;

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

    /// The repository that a git directory belongs to. `project` is asked first, since a directory that
    /// was made with `--separate-git-dir` does not name its work tree.
    pub fn of_git_dir(git_dir: &Path, project: Option<&Path>) -> Self {
        if let Some(known) = project.and_then(Self::at).filter(|known| known.git_dir == git_dir) {
            return known;
        }
        let back = std::fs::read_to_string(git_dir.join("gitdir")).ok();
        let linked = back.and_then(|back| Some(real_path(git_dir.join(back.trim()).parent()?)));
        let beside = || git_dir.parent().unwrap_or(git_dir).to_owned();
        // A linked work tree's `commondir` is written last, so its place says what it shares.
        let shared =
            git_dir.parent().filter(|dir| dir.ends_with("worktrees")).and_then(Path::parent);
        Self {
            work_tree: linked
                .filter(|_| shared.is_some())
                .or_else(|| Self::work_tree_of(git_dir))
                .unwrap_or_else(beside),
            git_dir: git_dir.to_owned(),
            common_dir: shared.unwrap_or(git_dir).to_owned(),
        }
    }

    /// git's plumbing for it. That of the shared directory, while a new work tree's is not complete.
    pub fn git(&self) -> Git {
        let is_complete = ["HEAD", "commondir"].iter().all(|name| self.git_dir.join(name).exists());
        Git::at(if is_complete { &self.git_dir } else { &self.common_dir })
    }

    /// Whether git leaves this folder of the work tree out. The user's own patterns count.
    pub fn ignores(&self, dir: &Path, home: &Path) -> bool {
        let git = self.git().with("HOME", home).with("GIT_WORK_TREE", &self.work_tree);
        // The slash makes a pattern for folders match one that does not exist yet.
        let path = dir.join("");
        let arguments = ["check-ignore", "--quiet", "--no-index", "--"].map(Path::new);
        git.run(&[arguments.as_slice(), &[&path]].concat(), b"").is_ok()
    }

    /// Whether it may lack objects that a remote has promised.
    pub fn is_partial(&self) -> bool {
        self.has_setting(|one| one.is("extensions", "partialclone") || one.is("remote", "promisor"))
    }

    /// Whether any of its own settings is such a one.
    pub fn has_setting(&self, is_wanted: impl Fn(&Setting) -> bool) -> bool {
        let files = [self.common_dir.join("config"), self.git_dir.join("config.worktree")];
        let mut configs = files.iter().filter_map(|file| ConfigFile::read(file).ok()?);
        configs.any(|config| config.settings.iter().any(&is_wanted))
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
        is_repository
            && Self::work_tree_of(git_dir)
                .map_or_else(|| self.has_checked_out_index(), |named| named == *work_tree)
    }

    /// A directory that names no work tree is this one's if it tracks mostly these very files, which no stranger's archive could know.
    fn has_checked_out_index(&self) -> bool {
        const SAMPLES: usize = 32;
        const MAX_SAMPLE_BYTES: u64 = 1 << 20;
        let Some(index) = self.index() else { return false };
        let step = index.entries().len().div_ceil(SAMPLES).max(1);
        let is_here = |entry: &&IndexEntry| {
            let path = self.work_tree.join(OsStr::from_bytes(&entry.path));
            // A link could lead to the true work tree's file.
            path.canonicalize().is_ok_and(|real| real == path)
                && path
                    .metadata()
                    .is_ok_and(|file| file.is_file() && file.len() <= MAX_SAMPLE_BYTES)
                && std::fs::read(path)
                    .is_ok_and(|content| index.format.blob_id(&content) == entry.id)
        };
        let samples = index.entries().iter().step_by(step);
        samples.clone().filter(is_here).count() * 2 > samples.count()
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

    /// Where an object is, if it is not packed.
    pub fn object_path(&self, id: &str) -> PathBuf {
        let id = if id.bytes().all(|byte| byte.is_ascii_hexdigit()) { id } else { "" };
        let (dir, name) = id.split_at_checked(2).unwrap_or(("no", "object"));
        self.common_dir.join("objects").join(dir).join(name)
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
