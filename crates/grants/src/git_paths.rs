//! Finds the git directory that a path lies in.

use std::path::{Path, PathBuf};

use crate::file_rules::FileRules;
use crate::git_files::{GitFile, is_top_name};

/// A path within a git directory, which need not exist yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GitPath {
    /// The innermost git directory: a repository's, a submodule's or a linked work tree's.
    pub git_dir: PathBuf,
    /// The path from there. It is empty for the directory itself.
    pub relative: PathBuf,
}

impl GitPath {
    /// What it is, if it is a file.
    pub fn file(&self) -> GitFile {
        GitFile::of(&self.relative)
    }

    /// The whole path.
    pub fn path(&self) -> PathBuf {
        self.git_dir.join(&self.relative).components().collect()
    }
}

impl FileRules {
    /// `None` outside the git directories of the project and of write grants.
    pub fn git_path(&self, path: &Path) -> Option<GitPath> {
        let is_top = |dir: &&Path| {
            self.git_dirs.iter().any(|known| known == dir)
                || (dir.ends_with(".git") && (self.in_project(dir) || self.is_write_granted(dir)))
        };
        let top = path.ancestors().filter(is_top).last()?;
        let (mut git_dir, mut relative) = (top.to_owned(), path.strip_prefix(top).ok()?);
        while let Some(inner) = inner_git_dir(relative) {
            git_dir.push(&inner);
            relative = relative.strip_prefix(inner).ok()?;
        }
        Some(GitPath { git_dir, relative: relative.to_owned() })
    }
}

/// The start of `relative` that is a linked work tree's or a submodule's own git directory.
fn inner_git_dir(relative: &Path) -> Option<PathBuf> {
    let names: Vec<_> = relative.iter().collect();
    let length = match names.first()?.to_str()? {
        "worktrees" if names.len() >= 2 => 2,
        // A submodule's name may have slashes, so it ends where git's own names begin.
        "modules" => 2 + names.iter().skip(2).position(|name| is_top_name(Path::new(name)))?,
        _ => return None,
    };
    Some(names.iter().take(length).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_git_directory_counts() {
        let rules = FileRules { project: Some("/p".into()), ..FileRules::default() };
        for (git_dir, relative) in [
            ("/p/.git", "refs/heads/worktrees/a"),
            ("/p/.git", "logs/x/.git/config"),
            ("/p/a/.git", ""),
            ("/p/.git/worktrees/w", "index"),
            ("/p/.git/modules/libs/a", "config"),
            ("/p/.git/modules/a/modules/b", "hooks/pre-commit"),
        ] {
            let expected = GitPath { git_dir: git_dir.into(), relative: relative.into() };
            assert_eq!(rules.git_path(&expected.path()), Some(expected));
        }
        assert_eq!(rules.git_path(Path::new("/q/.git/config")), None);
    }
}
