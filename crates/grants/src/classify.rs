//! The one function that gives each written path its kind, and says which kinds are granted.

use std::path::{Component, Path};

use serde::{Deserialize, Serialize};
use skillcage_base::is_within;

use crate::denial::FileReason;
use crate::file_rules::FileRules;
use crate::file_types::{
    CACHE_MARK, DEPENDENCY_MARKS, SITE_SETTINGS, has_dot_name, has_obeyed_folder, has_plain_names,
    is_cache_name, is_code, is_dependency_folder, is_inert, is_package_folder, is_page,
};
use crate::git_files::{GitFile, is_git_folder};
use crate::git_paths::GitPath;
use crate::protected::{has_git_name, has_protected_name, is_agents_folder};
use crate::system::{TEMP_DIRS, is_staged, is_system};

/// What a change is, from the most harmless. One that must never happen has a [`FileReason`] instead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// What tools make again. It is neither held nor saved for `undo`.
    Cache,
    /// A new inert file, or a change to the skill's own.
    Output,
    /// Any other change.
    Edit,
    /// A file that build and test tools load unasked, such as a Makefile.
    Build,
    /// git's data.
    Git,
    /// A file that acts without the user choosing to run the project.
    Protected,
}

/// Whether a path exists, and whose it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership {
    /// Nothing is there.
    Absent,
    /// The skill made it, and nobody has changed it since.
    Owned,
    /// Something is there that is not the skill's own, or not as the skill left it.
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

/// What classifying needs to know about the files as they were before the call.
pub trait ChangeFacts {
    /// The facts that a live call and a preview find out in the same way.
    fn settled(&self) -> &impl SettledFacts;
    /// Whether `dir` had an entry of this name before the call, or is new and has one.
    fn is_marked(&self, dir: &Path, name: &str) -> bool;
    /// Whether it was not there before the call.
    fn is_new(&self, dir: &Path) -> bool;
}

/// What classifying needs to know about the real files and git's index.
pub trait SettledFacts {
    /// Whether it is one of the project's secret files, or is missing and has the name of one.
    fn is_or_would_be_secret(&self, path: &Path) -> bool;
    /// Whether it is a regular file with a run bit.
    fn is_program(&self, path: &Path) -> bool;
    /// Whether git's index has it.
    fn is_tracked(&self, path: &Path) -> bool;
    /// Whether git would add nothing from this folder.
    fn is_ignored(&self, dir: &Path) -> bool;
}

fn name_of(path: &Path) -> &[u8] {
    path.file_name().unwrap_or_default().as_encoded_bytes()
}

/// `path` and the folders above it, up to `root` and without that.
fn up_to<'a>(root: &'a Path, path: &'a Path) -> impl Iterator<Item = &'a Path> {
    path.ancestors().take_while(move |above| *above != root)
}

impl FileRules {
    /// The kind of a change, or why it must not happen at all.
    pub fn classify(
        &self,
        change: PathChange<'_>,
        facts: &impl ChangeFacts,
    ) -> Result<Kind, FileReason> {
        let path = change.path;
        self.check_write_denials(path)?;
        // The project's own settings come and go with its branches, like any protected file.
        let is_projects_settings = |own: &Path| {
            own == path && self.in_project(own) && has_protected_name(self.names_that_count(own))
        };
        if self.reserved.iter().any(|own| is_within(path, own) && !is_projects_settings(own))
            || is_staged(path)
        {
            return Err(FileReason::Reserved);
        } else if let Some(git_path) = self.git_path(path) {
            return self.classify_in_git_dir(&git_path, change);
        }
        let project = self.project.as_deref().filter(|project| is_within(path, project));
        let grant = self.allow_write.iter().find(|grant| grant.matches(path));
        let grant = grant.filter(|_| !self.is_closed_credential(path, &self.allow_write));
        let Some(root) = project.or(grant.map(|grant| grant.base().parent().unwrap_or(path)))
        else {
            return self.classify_ungranted(change, facts);
        };
        let may_be_dir = matches!(change.after, Shape::Dir | Shape::Absent);
        let is_marked =
            |dir: &Path, mark| (may_be_dir || dir != path) && facts.is_marked(dir, mark);
        let is_tree = |dir: &&Path| {
            is_dependency_folder(name_of(dir))
                || DEPENDENCY_MARKS.iter().any(|mark| is_marked(dir, mark))
        };
        let tree = up_to(root, path).filter(is_tree).last();
        let is_cache = |dir: &&Path| is_cache_name(name_of(dir)) || is_marked(dir, CACHE_MARK);
        // Tools mark a virtual environment as a cache, too.
        let cache = up_to(root, path)
            .filter(is_cache)
            .last()
            .filter(|cache| project.is_some() && Some(*cache) != tree);
        let packages =
            up_to(root, path).skip(1).filter(|dir| is_package_folder(name_of(dir))).last();

        // Packages come with sample keys.
        if change.before == Ownership::Foreign && packages.is_none() {
            self.check_secret(path, facts)?;
        }
        self.check_shape(change, facts)?;
        let relative = path.strip_prefix(root).unwrap_or(path);
        let is_site = |dir: &Path| SITE_SETTINGS.iter().any(|name| facts.is_marked(dir, name));
        Ok(if self.is_protected_change(change, root, packages, facts) {
            Kind::Protected
        } else if cache.is_some_and(|cache| !self.is_granted_by_name(cache, path))
            && !(change.before == Ownership::Foreign && facts.settled().is_tracked(path))
        {
            Kind::Cache
        } else if tree.is_none() && cache.is_none() && self.is_build_change(change) {
            Kind::Build
        } else if project.is_some()
            && tree.is_none()
            && is_output(relative, change)
            && !has_obeyed_folder(self.with_own_folder(path))
            && !names_other_file(relative, root, facts)
            && !facts.settled().is_or_would_be_secret(path)
            && !(is_page(path)
                && path
                    .ancestors()
                    .skip(1)
                    .take_while(|dir| *dir == root || !self.home.starts_with(dir))
                    .any(is_site))
        {
            Kind::Output
        } else {
            Kind::Edit
        })
    }

    /// Whether a write grant starts within `cache`, and so means it.
    fn is_granted_by_name(&self, cache: &Path, path: &Path) -> bool {
        self.allow_write.iter().any(|grant| grant.base().starts_with(cache) && grant.matches(path))
    }

    fn check_secret(&self, path: &Path, facts: &impl ChangeFacts) -> Result<(), FileReason> {
        let is_opened = self.is_named_by_read_grant(path) && self.is_named_by_write_grant(path);
        if facts.settled().is_or_would_be_secret(path) && !is_opened {
            Err(FileReason::Secret)
        } else {
            Ok(())
        }
    }

    /// `packages` is the outermost folder of installed packages that the path lies in.
    fn is_protected_change(
        &self,
        change: PathChange<'_>,
        root: &Path,
        packages: Option<&Path>,
        facts: &impl ChangeFacts,
    ) -> bool {
        let is_protected = |path: &Path| {
            let is_in_package = || {
                packages.is_some_and(|dir| {
                    is_within(path, dir)
                        && !self.is_protected(dir)
                        && facts.settled().is_ignored(dir)
                })
            };
            self.is_listed_as_protected(path)
                || has_git_name(self.names_that_count(path))
                || (self.is_protected(path) && !is_in_package())
        };
        // A mark in one of the user's folders would change the kind of all that is in it.
        let is_planted_mark = |mark: &Path| {
            let dir = mark.parent().unwrap_or(mark);
            DEPENDENCY_MARKS.iter().chain([&CACHE_MARK]).any(|known| {
                mark.ends_with(known)
                    && !facts.is_new(dir)
                    && !facts.is_marked(dir, known)
                    && !is_cache_name(name_of(dir))
            })
        };
        let leads_to_protected = match change.after {
            Shape::Link { end, .. } => {
                self.is_above_protected(change.path) || (self.in_project(end) && is_protected(end))
            }
            _ => false,
        };
        is_protected(change.path)
            || leads_to_protected
            || up_to(root, change.path).any(is_planted_mark)
    }

    fn is_build_change(&self, change: PathChange<'_>) -> bool {
        self.is_build_file(change.path)
            || matches!(change.after, Shape::Link { end, .. } if self.in_project(end) && self.is_build_file(end))
    }

    fn classify_in_git_dir(
        &self,
        git_path: &GitPath,
        change: PathChange<'_>,
    ) -> Result<Kind, FileReason> {
        let is_gits_own = match change.after {
            Shape::Link { end, .. } => {
                return Err(FileReason::LinkTarget(end.display().to_string()));
            }
            Shape::Special => return Err(FileReason::Special),
            Shape::Dir => is_git_folder(&git_path.relative),
            Shape::File { .. } => git_path.file() != GitFile::Other,
            Shape::Absent => git_path.file() != GitFile::Other || is_git_folder(&git_path.relative),
        };
        // A folder of hooks, or an included file, may lie anywhere in there.
        let is_named_in_settings = || {
            let mut above = up_to(&git_path.git_dir, change.path);
            above.any(|path| self.protected.contains(path))
        };
        Ok(if is_gits_own && !is_named_in_settings() { Kind::Git } else { Kind::Protected })
    }

    /// Outside the project and every write grant.
    fn classify_ungranted(
        &self,
        change: PathChange<'_>,
        facts: &impl ChangeFacts,
    ) -> Result<Kind, FileReason> {
        let path = change.path;
        if self.is_listed_as_protected(path)
            && self.readable_trees().any(|tree| is_within(path, tree))
        {
            return Err(FileReason::Protected);
        } else if self.is_closed_credential(path, &[]) {
            return Err(FileReason::Secret);
        }
        let in_home = path.strip_prefix(&self.home).ok();
        let in_temp = self.in_temp_dir(path);
        if in_temp.is_none() && in_home.is_none() {
            return Err(FileReason::NotGranted);
        } else if change.before == Ownership::Foreign {
            return Err(FileReason::NotOwned);
        }
        self.check_shape(change, facts)?;
        let is_data = |relative: &Path| {
            let is_plain = match change.after {
                Shape::File { is_executable } => !is_executable && !is_code(relative),
                Shape::Absent | Shape::Dir => true,
                Shape::Link { .. } | Shape::Special => false,
            };
            is_plain && has_plain_names(relative) && !self.is_build_file(relative)
        };
        Ok(match in_temp {
            _ if in_temp.is_none() && in_home.is_some_and(is_agents_folder) => Kind::Protected,
            _ if self.is_protected(path) => Kind::Protected,
            Some(relative) if self.creates_in_temp && is_data(relative) => Kind::Output,
            _ => Kind::Edit,
        })
    }

    fn check_shape(
        &self,
        change: PathChange<'_>,
        facts: &impl ChangeFacts,
    ) -> Result<(), FileReason> {
        let (target, end) = match change.after {
            Shape::Special => return Err(FileReason::Special),
            Shape::Link { target, end } => (target, end),
            _ => return Ok(()),
        };
        // A link outlasts the sandbox, and whoever follows it later is not confined.
        let path = change.path;
        let is_toolchain =
            is_system(end) || self.toolchains.iter().any(|tree| end.starts_with(tree));
        let is_granted = self.in_project(end)
            || self.allow_write.iter().any(|grant| grant.matches(end) && grant.matches(path));
        let is_open = (is_granted
            && !facts.settled().is_or_would_be_secret(end)
            && !self.is_closed_credential(end, &[]))
            || (is_toolchain && facts.settled().is_program(end));
        // A later link could change where `name/..` leads.
        let climbs_late = target
            .components()
            .skip_while(|part| !matches!(part, Component::Normal(_)))
            .any(|part| part == Component::ParentDir);
        if is_open && self.check_read_denials(end).is_ok() && !climbs_late {
            Ok(())
        } else {
            Err(FileReason::LinkTarget(end.display().to_string()))
        }
    }

    /// Whether the grants let a change of this kind reach the disk with no question.
    pub fn applies_unasked(&self, path: &Path, kind: Kind) -> bool {
        let is_projects = self.writes_project && self.in_project(path);
        match kind {
            Kind::Cache => is_projects,
            Kind::Output => {
                self.creates_in_project || !self.in_project(path) || self.is_write_granted(path)
            }
            Kind::Edit => self.is_write_granted(path),
            Kind::Build => is_projects || self.is_named_by_write_grant(path),
            Kind::Git => self.writes_git,
            Kind::Protected => {
                self.is_named_by_write_grant(path) && self.reserved.iter().all(|own| own != path)
            }
        }
    }

    /// The path from `/tmp` or `/dev/shm`, if it lies there and not in a home or project that does.
    pub fn in_temp_dir<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let dir = TEMP_DIRS.iter().map(Path::new).find(|dir| is_within(path, dir))?;
        let in_home = path.starts_with(&self.home) && !dir.starts_with(&self.home);
        path.strip_prefix(dir).ok().filter(|_| !in_home && !self.in_project(path))
    }

    /// Whether the skill keeps this path of the home for itself: a name with a leading dot that no grant and no agent means.
    pub fn is_skills_own_in_home(&self, path: &Path) -> bool {
        let Ok(relative) = path.strip_prefix(&self.home) else { return false };
        let top = relative.iter().next().unwrap_or_default().as_encoded_bytes();
        if self.caches.iter().any(|cache| relative.starts_with(&cache.in_home)) {
            return true;
        }
        top.starts_with(b".")
            && !is_agents_folder(relative)
            && !self.is_write_granted(path)
            && !self.readable_trees().any(|tree| is_within(path, tree) && *tree != self.home)
    }
}

/// A careless script splits a name at its spaces, and may then remove what one of the words names.
fn names_other_file(relative: &Path, root: &Path, facts: &impl ChangeFacts) -> bool {
    let text = relative.to_string_lossy();
    text.contains(' ')
        && text.split(' ').any(|word| !word.is_empty() && !facts.is_new(&root.join(word)))
}

fn is_output(relative: &Path, change: PathChange<'_>) -> bool {
    change.before != Ownership::Foreign
        && !has_dot_name(relative)
        && has_plain_names(relative)
        && match change.after {
            Shape::Absent | Shape::Dir => true,
            Shape::File { is_executable } => !is_executable && is_inert(relative),
            Shape::Link { .. } | Shape::Special => false,
        }
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use super::*;
    use crate::pattern::PathPattern;

    struct Facts;

    impl ChangeFacts for Facts {
        fn is_new(&self, _: &Path) -> bool {
            false
        }

        fn settled(&self) -> &impl SettledFacts {
            self
        }

        fn is_marked(&self, dir: &Path, name: &str) -> bool {
            ["/h/p/target/CACHEDIR.TAG", "/h/p/env/CACHEDIR.TAG", "/h/p/env/pyvenv.cfg"]
                .map(PathBuf::from)
                .contains(&dir.join(name))
        }
    }

    impl SettledFacts for Facts {
        fn is_or_would_be_secret(&self, path: &Path) -> bool {
            path.ends_with(".env")
        }

        fn is_program(&self, path: &Path) -> bool {
            path.starts_with("/usr/bin")
        }

        fn is_tracked(&self, path: &Path) -> bool {
            path.ends_with("tracked")
        }

        fn is_ignored(&self, dir: &Path) -> bool {
            dir == Path::new("/h/p/node_modules")
        }
    }

    const FILE: Shape<'_> = Shape::File { is_executable: false };

    fn classify(path: &str, before: Ownership, after: Shape<'_>) -> Result<Kind, FileReason> {
        let allow_write = vec![PathPattern::new(Path::new("/h/p"), "**").unwrap()];
        let rules = FileRules {
            home: "/h".into(),
            project: Some("/h/p".into()),
            creates_in_temp: true,
            allow_write,
            ..FileRules::default()
        };
        rules.classify(PathChange { path: &Path::new("/h/p").join(path), before, after }, &Facts)
    }

    #[test]
    fn each_new_file_has_its_kind() {
        let expected = [
            (Ok(Kind::Output), "a.PDF out/b.csv /tmp/shot.png /tmp/a.json /tmp/d/_rels/.rels"),
            (Ok(Kind::Cache), "target/x a/__pycache__/m.pyc .coverage node_modules/.vite/x"),
            (
                Ok(Kind::Edit),
                "json.py a.json .x/a.md requirements-dev.txt test_a.txt -rf.txt node_modules/a.md \
                 node_modules/.bin/x node_modules/a/CLAUDE.md env/lib/a.pth patches/a.patch a/.env \
                 /tmp/json.py /tmp/package.json /tmp/.babelrc /h/Desktop/a.md",
            ),
            (Ok(Kind::Build), "a/Makefile tests/conftest.py .npmrc"),
            (
                Ok(Kind::Git),
                ".git/index .git/refs/heads/a .git/modules/lib/HEAD .git/logs/refs/stash",
            ),
            (
                Ok(Kind::Protected),
                "CLAUDE.md .git/hooks/x .git/logs/x/.git/config /h/.claude/a.md /tmp/CLAUDE.md \
                 env/CLAUDE.md vendor/.envrc target/.vscode/a a/node_modules/CLAUDE.md \
                 node_modules/a/HEAD src/CACHEDIR.TAG a/.git",
            ),
            (Err(FileReason::NotGranted), "/srv/a.txt"),
        ];
        for (kind, paths) in expected {
            for path in paths.split(' ') {
                assert_eq!(classify(path, Ownership::Absent, FILE), kind, "{path}");
            }
        }
        let program = Shape::File { is_executable: true };
        assert_eq!(classify("a.md", Ownership::Absent, program), Ok(Kind::Edit));
    }

    #[test]
    fn what_the_user_has_is_no_output_and_no_cache_if_it_is_tracked() {
        for (path, kind) in [
            ("a.md", Ok(Kind::Edit)),
            (".cache/tracked", Ok(Kind::Edit)),
            ("a/.env", Err(FileReason::Secret)),
            ("/tmp/a.md", Err(FileReason::NotOwned)),
        ] {
            assert_eq!(classify(path, Ownership::Foreign, FILE), kind, "{path}");
        }
    }

    #[test]
    fn a_link_stays_in_the_project_or_leads_to_a_program() {
        let link = |end: &'static str| {
            let shape = Shape::Link { target: Path::new(end), end: Path::new(end) };
            classify("l", Ownership::Absent, shape).ok()
        };
        assert_eq!(
            ["/h/p/a", "/usr/bin/python3", "/h/p/.git/config"].map(link),
            [Kind::Edit, Kind::Edit, Kind::Protected].map(Some)
        );
        assert_eq!(["/h/.ssh", "/usr/share", "/h/p/.env"].map(link), [None; 3]);
    }
}
