//! The one function that sorts each change of a call, and says which are applied unasked.

use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::denial::FileReason;
use crate::file_rules::FileRules;
use crate::file_types::{
    CACHE_MARK, DEPENDENCY_MARKS, GitFile, has_plain_names, is_cache_name, is_dependency_folder,
    is_hidden, is_inert, is_temporary_name,
};
use crate::protected::is_agents_folder;
use crate::system::{TEMP_DIRS, is_system};

/// What a change is, from the most harmless. One that must never happen has a [`FileReason`] instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// Kept for the skill, and not applied.
    Cache,
    /// A new inert file, or a change to the skill's own.
    Output,
    /// Any other change.
    Edit,
    /// git's data.
    Git,
    /// It runs later, outside the sandbox.
    Protected,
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

/// What a path is after a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Shape<'a> {
    Absent,
    Dir,
    File {
        is_executable: bool,
        is_hard_linked: bool,
    },
    /// `end` is where it leads, through any further links.
    Link {
        target: &'a Path,
        end: &'a Path,
    },
    /// A FIFO or socket.
    Special,
}

/// One path of a change. It is absolute, and has no links above it.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the types say it all")]
pub struct PathChange<'a> {
    pub path: &'a Path,
    pub before: Ownership,
    pub after: Shape<'a>,
}

/// What sorting needs to know about the files.
pub trait SortingFacts {
    /// Whether it is, or would become, one of the project's secret files.
    fn is_secret(&self, path: &Path) -> bool;
    /// Whether `dir` had an entry of this name before the call, or is new and has one.
    fn is_marked(&self, dir: &Path, name: &str) -> bool;
    /// Whether it was not there before the call.
    fn is_new(&self, dir: &Path) -> bool;
    /// Whether it had a `HEAD` before the call.
    fn was_git_dir(&self, dir: &Path) -> bool;
    /// Whether it is a regular file with a run bit.
    fn is_program(&self, path: &Path) -> bool;
}

impl FileRules {
    /// The kind of a change, or why it must not happen at all.
    pub fn sort(
        &self,
        change: PathChange<'_>,
        facts: &impl SortingFacts,
    ) -> Result<Kind, FileReason> {
        let path = change.path;
        self.check_write_denials(path)?;
        if self.reserved.iter().any(|own| path.starts_with(own)) {
            return Err(FileReason::Reserved);
        }
        let project = self.project.as_deref().filter(|project| path.starts_with(project));
        let granted = self.allow_write.iter().find(|grant| grant.matches(path));
        if let Some((_, relative)) = self.split_git_path(path, facts) {
            return sort_in_git_dir(relative, change);
        } else if project.is_none()
            && (granted.is_none() || self.is_closed_credential(path, &self.allow_write))
        {
            return self.sort_ungranted(change);
        }
        let root = project.or(granted.and_then(|grant| grant.base().parent())).unwrap_or(path);
        let below_root = || path.ancestors().take_while(|above| *above != root);
        let name = |path: &Path| path.file_name().unwrap_or_default().as_encoded_bytes().to_vec();
        let cache = below_root()
            .filter(|dir| is_cache_name(&name(dir)) || facts.is_marked(dir, CACHE_MARK))
            .last();
        let is_tree = |dir: &&Path| {
            is_dependency_folder(&name(dir))
                || DEPENDENCY_MARKS.iter().any(|mark| facts.is_marked(dir, mark))
        };
        let tree = below_root().filter(is_tree).last();
        // Tools mark a virtual environment as a cache, too.
        let cache = cache.filter(|cache| project.is_some() && Some(*cache) != tree);
        let is_named = |cache: &Path| {
            self.allow_write
                .iter()
                .any(|grant| grant.base().starts_with(cache) && grant.matches(path))
        };
        if cache.is_some_and(|cache| !is_named(cache))
            && !(change.before == Ownership::Foreign && facts.is_secret(path))
        {
            return Ok(Kind::Cache);
        }
        self.check_shape(change, tree.or(cache), facts)?;
        let leads_to_protected = matches!(change.after, Shape::Link { end, .. }
            if self.is_above_protected(path) || (tree.is_none() && self.in_project(end) && self.is_protected(end)));
        // A mark in one of the user's folders would change how all in it is sorted.
        let is_planted = |mark: &Path| {
            let (dir, mut marks) =
                (mark.parent().unwrap_or(mark), DEPENDENCY_MARKS.iter().chain([&CACHE_MARK]));
            marks.any(|known| {
                mark.ends_with(known) && !facts.is_new(dir) && !facts.is_marked(dir, known)
            })
        };
        let is_protected = match tree {
            Some(tree) => {
                self.is_protected(tree)
                    || self.is_listed_as_protected(path)
                    || path.iter().any(|name| name == ".git")
            }
            None => self.is_protected(path) || below_root().any(is_planted),
        };
        let relative = path.strip_prefix(root).unwrap_or(path);
        Ok(if is_protected || leads_to_protected {
            Kind::Protected
        } else if project.is_some() && tree.is_none() && is_output(relative, change) {
            Kind::Output
        } else {
            Kind::Edit
        })
    }

    /// Outside the project and every write grant.
    fn sort_ungranted(&self, change: PathChange<'_>) -> Result<Kind, FileReason> {
        let path = change.path;
        if self.is_listed_as_protected(path)
            && self.readable_trees().any(|tree| path.starts_with(tree))
        {
            Err(FileReason::Protected)
        } else if let Some(relative) = self.in_temp_dir(path) {
            let is_output = path.starts_with("/tmp")
                && change.after != Shape::Dir
                && !self.is_protected(path)
                && is_output(relative, change);
            Ok(if is_output && self.creates_in_temp { Kind::Output } else { Kind::Cache })
        } else if let Ok(relative) = path.strip_prefix(&self.home) {
            let is_plain = matches!(change.after, Shape::File { .. } | Shape::Absent);
            match is_agents_folder(relative) && is_plain {
                true if self.is_closed_credential(path, &[]) => Err(FileReason::Secret),
                true => Ok(Kind::Protected),
                false => Ok(Kind::Cache),
            }
        } else {
            Err(FileReason::NotGranted)
        }
    }

    /// `tree` is the dependency tree or granted cache that it lies in.
    fn check_shape(
        &self,
        change: PathChange<'_>,
        tree: Option<&Path>,
        facts: &impl SortingFacts,
    ) -> Result<(), FileReason> {
        let path = change.path;
        // Packages come with sample keys.
        let in_package = || path.iter().any(|name| is_dependency_folder(name.as_encoded_bytes()));
        if (tree.is_none() || (change.before == Ownership::Foreign && !in_package()))
            && facts.is_secret(path)
            && !(self.is_named_by_read_grant(path) && self.is_named_by_write_grant(path))
        {
            return Err(FileReason::Secret);
        }
        match change.after {
            Shape::Special => Err(FileReason::Special),
            Shape::File { is_hard_linked: true, .. } if tree.is_none() => {
                Err(FileReason::HardLinked)
            }
            // A link outlasts the sandbox, and whoever follows it later is not confined.
            Shape::Link { target, end } => {
                // A later link could change where `name/..` leads.
                let mut late_parts =
                    target.components().skip_while(|part| !matches!(part, Component::Normal(_)));
                let is_toolchain =
                    is_system(end) || self.toolchains.iter().any(|tree| end.starts_with(tree));
                let is_granted = self.in_project(end)
                    || self
                        .allow_write
                        .iter()
                        .any(|grant| grant.matches(end) && grant.matches(path));
                let is_open =
                    (is_granted && !facts.is_secret(end) && !self.is_closed_credential(end, &[]))
                        || (is_toolchain && facts.is_program(end));
                match is_open
                    && self.check_read_denials(end).is_ok()
                    && !late_parts.any(|part| part == Component::ParentDir)
                {
                    true => Ok(()),
                    false => Err(FileReason::LinkTarget(end.display().to_string())),
                }
            }
            _ => Ok(()),
        }
    }

    /// Whether the grants let a change of this kind reach the disk with no question.
    pub fn applies_unasked(&self, path: &Path, kind: Kind) -> bool {
        let is_granted = || self.allow_write.iter().any(|grant| grant.matches(path));
        match kind {
            Kind::Cache => false,
            Kind::Output => self.creates_in_project || !self.in_project(path) || is_granted(),
            Kind::Edit => is_granted(),
            Kind::Git => self.writes_git,
            Kind::Protected => self.is_named_by_write_grant(path),
        }
    }

    /// For the brokered view: whether a change may be made on the real disk, until the call ends.
    pub fn allows_during_call(
        &self,
        change: PathChange<'_>,
        facts: &impl SortingFacts,
    ) -> Result<(), FileReason> {
        let (path, is_new) = (change.path, change.before != Ownership::Foreign);
        let git_file = self.split_git_path(path, facts).map(|(_, relative)| GitFile::of(relative));
        let is_temporary =
            is_temporary_name(path.file_name().unwrap_or_default().as_encoded_bytes());
        let leads_to_grant = self.allow_write.iter().any(|grant| grant.base().starts_with(path));
        let is_folder = change.after == Shape::Dir && change.before == Ownership::Absent;
        let refusal = match self.sort(change, facts) {
            Err(FileReason::NotGranted) | Ok(_) if is_folder && leads_to_grant => return Ok(()),
            Err(reason) => reason,
            Ok(kind) if self.applies_unasked(path, kind) => return Ok(()),
            Ok(Kind::Cache | Kind::Git) if git_file.is_some() => {
                let is_scratch = is_new
                    && (git_file != Some(GitFile::Object) || is_folder)
                    && git_file != Some(GitFile::State);
                return if is_scratch || self.writes_git {
                    Ok(())
                } else {
                    Err(FileReason::GitData)
                };
            }
            Ok(Kind::Cache) if self.in_project(path) => return Ok(()),
            Ok(Kind::Cache) if self.creates_in_temp && self.in_temp_dir(path).is_some() => {
                return if is_new { Ok(()) } else { Err(FileReason::NotOwned) };
            }
            Ok(Kind::Cache) => FileReason::NotGranted,
            Ok(Kind::Protected | Kind::Git) => FileReason::Protected,
            Ok(_) if is_new && is_temporary && !matches!(change.after, Shape::Link { .. }) => {
                return Ok(());
            }
            Ok(_) => FileReason::NotApplied,
        };
        Err(refusal)
    }

    /// The path from `/tmp` or `/dev/shm`, if it lies there and not in a home or project that does.
    pub fn in_temp_dir<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let dir = TEMP_DIRS.iter().map(Path::new).find(|dir| path.starts_with(dir))?;
        let in_home = path.starts_with(&self.home) && !dir.starts_with(&self.home);
        path.strip_prefix(dir).ok().filter(|_| !in_home && !self.in_project(path))
    }

    /// The git directory that was there before the call and holds `path`, and the path from it.
    pub fn split_git_path<'a>(
        &self,
        path: &'a Path,
        facts: &impl SortingFacts,
    ) -> Option<(PathBuf, &'a Path)> {
        let is_top = |dir: &&Path| {
            self.git_dirs.iter().any(|known| known == dir)
                || (dir.ends_with(".git") && self.in_project(dir))
        };
        let top = path.ancestors().skip(1).filter(is_top).last()?;
        let is_inner = |dir: &Path| {
            // `logs` and a remote's folder have a `HEAD` too.
            let is_whole = || ["config", "objects"].iter().all(|name| facts.is_marked(dir, name));
            (dir.starts_with(top.join("modules")) && is_whole())
                || dir.parent() == Some(&top.join("worktrees"))
        };
        let is_git_dir = |dir: &&Path| (*dir == top || is_inner(dir)) && facts.was_git_dir(dir);
        let dir =
            path.ancestors().skip(1).take_while(|dir| dir.starts_with(top)).find(is_git_dir)?;
        Some((dir.to_owned(), path.strip_prefix(dir).ok()?))
    }
}

fn sort_in_git_dir(relative: &Path, change: PathChange<'_>) -> Result<Kind, FileReason> {
    let is_data_folder = || {
        ["lfs", "logs", "objects", "refs"].iter().any(|folder| relative.starts_with(folder))
            && !is_hidden(relative)
    };
    Ok(match (GitFile::of(relative), change.after) {
        (_, Shape::Link { end, .. }) => {
            return Err(FileReason::LinkTarget(end.display().to_string()));
        }
        (_, Shape::Special) => return Err(FileReason::Special),
        (_, Shape::Dir) if change.before == Ownership::Absent && is_data_folder() => Kind::Cache,
        (GitFile::Other, Shape::Absent) if change.before == Ownership::Owned => Kind::Cache,
        (GitFile::Other, _) | (_, Shape::Dir) => Kind::Protected,
        (_, Shape::Absent) if relative == Path::new("HEAD") => Kind::Protected,
        (GitFile::Scratch, _) => Kind::Cache,
        // What git has stored stays as it is.
        (GitFile::Object | GitFile::LargeObject, _) if change.before == Ownership::Foreign => {
            Kind::Cache
        }
        _ => Kind::Git,
    })
}

fn is_output(relative: &Path, change: PathChange<'_>) -> bool {
    change.before != Ownership::Foreign
        && !is_hidden(relative)
        && has_plain_names(relative)
        && match change.after {
            Shape::Absent | Shape::Dir => true,
            Shape::File { is_executable, is_hard_linked } => {
                !is_executable && !is_hard_linked && is_inert(relative)
            }
            Shape::Link { .. } | Shape::Special => false,
        }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pattern::PathPattern;

    struct Facts;

    impl SortingFacts for Facts {
        fn is_new(&self, _: &Path) -> bool {
            false
        }

        fn is_secret(&self, path: &Path) -> bool {
            path.ends_with(".env")
        }
        fn is_marked(&self, dir: &Path, name: &str) -> bool {
            dir.ends_with("modules/lib")
                || ["/h/p/target/CACHEDIR.TAG", "/h/p/env/CACHEDIR.TAG", "/h/p/env/pyvenv.cfg"]
                    .map(PathBuf::from)
                    .contains(&dir.join(name))
        }
        fn is_program(&self, path: &Path) -> bool {
            path.starts_with("/usr/bin")
        }
        fn was_git_dir(&self, dir: &Path) -> bool {
            dir.ends_with("p/.git") || dir.ends_with("modules/lib")
        }
    }

    fn sort(path: &str, after: Shape<'_>) -> Result<Kind, FileReason> {
        let allow_write = vec![PathPattern::new(Path::new("/h/p"), "**").unwrap()];
        let rules = FileRules {
            home: "/h".into(),
            project: Some("/h/p".into()),
            creates_in_temp: true,
            allow_write,
            ..FileRules::default()
        };
        rules.sort(
            PathChange { path: &Path::new("/h/p").join(path), before: Ownership::Absent, after },
            &Facts,
        )
    }

    #[test]
    fn each_new_file_has_its_kind() {
        let expected = [
            (Ok(Kind::Output), "a.PDF out/b.csv /tmp/shot.png"),
            (
                Ok(Kind::Cache),
                "target/x a/__pycache__/m.pyc .coverage node_modules/.vite/x /tmp/json.py /h/.config/t/a .git/index.lock",
            ),
            (
                Ok(Kind::Edit),
                "json.py a.json .x/a.md requirements-dev.txt test_a.txt -rf.txt node_modules/a.md node_modules/.bin/x env/lib/a.pth patches/a.patch",
            ),
            (
                Ok(Kind::Git),
                ".git/index .git/refs/heads/a .git/modules/lib/HEAD .git/logs/refs/stash",
            ),
            (
                Ok(Kind::Protected),
                "CLAUDE.md a/Makefile .git/config .git/refs/replace/a .git/logs/x/.git/config a/.git/index .git/modules/new/HEAD /h/.claude/a.md",
            ),
            (Err(FileReason::Secret), "a/.env"),
            (Err(FileReason::NotGranted), "/srv/a.txt"),
        ];
        for (kind, paths) in expected {
            for path in paths.split(' ') {
                assert_eq!(
                    sort(path, Shape::File { is_executable: false, is_hard_linked: false }),
                    kind,
                    "{path}"
                );
            }
        }
        assert_eq!(
            sort("a.md", Shape::File { is_executable: true, is_hard_linked: false }),
            Ok(Kind::Edit)
        );
    }

    #[test]
    fn a_link_stays_in_the_project_or_leads_to_a_program() {
        let link = |end: &'static str| {
            sort("l", Shape::Link { target: Path::new(end), end: Path::new(end) }).ok()
        };
        assert_eq!(
            ["/h/p/a", "/usr/bin/python3", "/h/p/.git/config"].map(link),
            [Kind::Edit, Kind::Edit, Kind::Protected].map(Some)
        );
        assert_eq!(["/h/.ssh", "/usr/share", "/h/p/.env"].map(link), [None; 3]);
    }
}
