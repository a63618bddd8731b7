//! Checks that no index and no ref gains a secret, or protected content that the user does not have.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use skillcage_files::{Access, holds_secret, read_file};
use skillcage_git::{Git, Index, IndexEntry, RefMove, Repository, Version, hex, mode};
use skillcage_grants::is_ordinary_ref;
use skillcage_grants::secrets::has_secret_path;

use crate::git_transfer::has_staged_objects;
use crate::repositories::{History, with_stored_line_ends};

const MAX_COMPARED_BYTES: u64 = 64 << 20;
/// Each may cost a search of the history, and a person could not weigh more.
const MAX_OBJECTIONS: usize = 100;

pub(crate) struct GitCheck<'a> {
    pub access: &'a Access,
    pub history: &'a History,
    pub repository: &'a Repository,
    /// A git that also finds the objects that are yet to be imported.
    pub git: Git,
}

impl GitCheck<'_> {
    /// To replacing the index that is there with `new`.
    pub(crate) fn objections_to_index(&self, new: &Index) -> Vec<String> {
        let old = self.history.index_of(self.repository);
        let is_new = |entry: &&IndexEntry| old.as_ref().is_none_or(|old| old.like(entry).is_none());
        let mut objections =
            self.objections_to_versions(new.entries().iter().filter(is_new).map(version_of));
        let hides = new
            .entries()
            .iter()
            .filter(is_new)
            .filter(|entry| entry.is_overlooked() && !self.is_left_out(entry));
        let uncovers = old.iter().flat_map(|old| old.entries()).filter(|entry| {
            entry.is_overlooked()
                && !new.get(&entry.path).any(IndexEntry::is_overlooked)
                && self
                    .repository
                    .work_tree
                    .join(OsStr::from_bytes(&entry.path))
                    .symlink_metadata()
                    .is_ok()
                && !self.is_in_work_tree(&version_of(entry))
        });
        let was_overlooked = |entry: &&IndexEntry| {
            old.iter().flat_map(|old| old.get(&entry.path)).any(IndexEntry::is_overlooked)
        };
        for entry in
            hides.filter(|entry| !was_overlooked(entry)).chain(uncovers).take(MAX_OBJECTIONS)
        {
            objections.push(format!(
                "it changes whether git looks at {}",
                String::from_utf8_lossy(&entry.path)
            ));
        }
        if !has_staged_objects(&self.git, self.repository, new) {
            objections.push("it stages content that git does not have".into());
        }
        objections
    }

    /// The objections to the index of a repository that the call itself has made. There, only the user's secrets are at stake.
    pub(crate) fn objections_to_new_index(&self, new: &Index) -> Vec<String> {
        let is_secret = |entry: &&IndexEntry| {
            let path = self.repository.work_tree.join(OsStr::from_bytes(&entry.path));
            self.access.secrets().contains(&path)
                || self.access.rules.check_read_denials(&path).is_err()
        };
        let secrets = new.entries().iter().filter(is_secret).take(MAX_OBJECTIONS);
        secrets
            .map(|entry| format!("it adds the secret {}", String::from_utf8_lossy(&entry.path)))
            .collect()
    }

    /// Whether a sparse checkout leaves the file out. git looks at it again as soon as it is there.
    fn is_left_out(&self, entry: &IndexEntry) -> bool {
        let path = self.repository.work_tree.join(OsStr::from_bytes(&entry.path));
        !entry.is_assumed_unchanged()
            && (path.symlink_metadata().is_err() || entry.mode() == mode::FOLDER)
            && self
                .repository
                .has_setting(|one| one.is("core", "sparsecheckout") && one.value == b"true")
    }

    pub(crate) fn objections_to_refs(&self, moves: &[RefMove]) -> Vec<String> {
        let mut objections = Vec::new();
        let mut ids = Vec::new();
        for one in moves {
            let (name, is_head) = (&one.name, one.name == "HEAD");
            let is_root_ref = !name.contains('/');
            let may_point_to = |target: &str| {
                if is_head {
                    target.starts_with("refs/heads/")
                } else {
                    is_ordinary_ref(Path::new(target))
                }
            };
            if !one.has_valid_name() || !(is_root_ref || is_ordinary_ref(Path::new(name))) {
                objections.push(format!("it moves {name}"));
            } else if let Some(target) =
                one.new.as_ref().and_then(|value| value.target()).filter(|to| !may_point_to(to))
            {
                objections.push(format!("it points {name} to {target}"));
            } else if is_default_branch(one) {
                objections.push(format!("it changes the default branch, {name}"));
            } else if let Some(id) = one.new.as_ref().and_then(|value| value.id()) {
                ids.push((id, name));
            }
        }
        let resolved = self.git.resolve(&ids.iter().map(|(id, _)| *id).collect::<Vec<_>>());
        let resolved = if ids.is_empty() {
            Vec::new()
        } else {
            resolved.unwrap_or_else(|_| vec![None; ids.len()])
        };
        let mut commits = Vec::new();
        for ((id, name), found) in ids.iter().zip(&resolved) {
            match found.as_ref().map(|(_, kind)| kind.as_str()) {
                // Popping an entry moves the stash back to the one before.
                Some("commit") if *name == "refs/stash" && self.access.was_in_stash(id) => {}
                Some("commit") => commits.push(*id),
                Some("tree") if *name == "AUTO_MERGE" => {}
                Some("blob") if name.starts_with("refs/tags/") => {}
                _ => objections.push(format!("it points {name} to what is no commit")),
            }
        }
        objections.extend(self.objections_to_commits(&commits));
        objections
    }

    /// The objections to making these commits reachable.
    pub(crate) fn objections_to_commits(&self, ids: &[&str]) -> Vec<String> {
        if ids.is_empty() {
            return Vec::new();
        }
        match self.git.gained_by(ids, self.repository.is_partial()) {
            Ok(gained) => self.objections_to_versions(gained.into_iter()),
            Err(error) => vec![format!("its commits are incomplete ({error})")],
        }
    }

    pub(crate) fn objections_to_versions(
        &self,
        versions: impl Iterator<Item = Version>,
    ) -> Vec<String> {
        let root = self.root_for_names();
        let mut objections = Vec::new();
        for version in versions {
            if objections.len() >= MAX_OBJECTIONS {
                objections.push("it adds more such paths than can be listed".into());
                break;
            } else if let Some(what) = self.what_is_gained(root, &version) {
                let objection =
                    format!("it adds {what} {}", String::from_utf8_lossy(&version.path));
                if !objections.contains(&objection) {
                    objections.push(objection);
                }
            }
        }
        objections
    }

    /// What any work tree of the project's repository commits can be checked out in the project.
    fn root_for_names(&self) -> &Path {
        let rules = &self.access.rules;
        let is_projects = rules.git_dirs.contains(&self.repository.common_dir);
        rules.project.as_deref().filter(|_| is_projects).unwrap_or(&self.repository.work_tree)
    }

    /// Whether a patch to this path would need a person's word.
    pub(crate) fn is_guarded(&self, relative: &Path) -> bool {
        let (rules, path) = (&self.access.rules, self.root_for_names().join(relative));
        rules.is_protected(&path)
            || rules.check_write_denials(&path).is_err()
            || has_secret_path(relative.as_os_str().as_bytes())
    }

    /// What the user has already, in a file, an index or a commit, is no gain.
    fn what_is_gained(&self, root: &Path, version: &Version) -> Option<&'static str> {
        let (rules, repository) = (&self.access.rules, Some(self.repository));
        let relative = Path::new(OsStr::from_bytes(&version.path));
        if relative.components().any(|part| !matches!(part, Component::Normal(_))) {
            return Some("a path outside the work tree,");
        }
        let path = root.join(relative);
        let is_known = || self.history.has(repository, version);
        let is_staged_submodule = || {
            self.history.has_staged(repository, &version.path, |found, _| found == mode::SUBMODULE)
        };
        if version.mode == mode::SUBMODULE {
            return (!is_staged_submodule() && !is_known()).then_some("the submodule");
        } else if rules.check_read_denials(&self.repository.object_path(&version.id)).is_err() {
            // What git tracks under any name is open to later calls.
            return Some("the content of a secret as");
        } else if self.is_closed(&path, version)
            && !self.history.tracks(self.repository, &version.path)
        {
            // A file that git tracks is open, so the user's own content must not be what becomes tracked.
            let is_users_content =
                path.symlink_metadata().is_ok() && !self.is_in_work_tree(version);
            if is_users_content || !(is_known() || self.is_moved(version)) {
                return Some("the secret");
            }
        }
        let what = match version.mode {
            mode::FOLDER => "the folder",
            _ if rules.is_protected(&path) || rules.is_above_protected(&path) => {
                "the protected path"
            }
            _ if rules.check_write_denials(&path).is_err() => "the denied path",
            mode::LINK => "the link",
            _ if rules.is_build_file(&path) && !rules.writes_project => "the build file",
            _ => return None,
        };
        (!self.is_in_work_tree(version) && !is_known()).then_some(what)
    }

    fn is_closed(&self, path: &Path, version: &Version) -> bool {
        // Most `.pem` files are certificates.
        let has_secret_name =
            has_secret_path(&version.path) && (!path.is_file() || holds_secret(path));
        has_secret_name
            || self.access.is_secret_by_index(path)
            || self.access.rules.check_read_denials(path).is_err()
    }

    /// Whether the index has the same content under the same name, in another folder.
    fn is_moved(&self, version: &Version) -> bool {
        let index = self.history.index_of(self.repository);
        let is_empty = hex(&self.repository.object_format().blob_id(b"")) == version.id;
        !is_empty
            && index.is_some_and(|index| {
                index.entries().iter().any(|entry| {
                    name_of(&entry.path) == name_of(&version.path) && hex(&entry.id) == version.id
                })
            })
    }

    /// Whether the file itself has this content. A skill cannot have written a protected one.
    fn is_in_work_tree(&self, version: &Version) -> bool {
        let (rules, work_tree) = (&self.access.rules, &self.repository.work_tree);
        // A linked work tree names its own folder, and could name one in which nothing is protected.
        let is_package = |name: &OsStr| name == "node_modules" || name == "site-packages";
        let inside =
            rules.project.as_ref().and_then(|project| work_tree.strip_prefix(project).ok());
        let is_guarded = inside.map_or(rules.is_write_granted(&work_tree.join("any")), |inside| {
            !inside.iter().any(is_package)
        });
        let path = work_tree.join(OsStr::from_bytes(&version.path));
        let content = match version.mode {
            mode::LINK => {
                path.read_link().ok().map(|target| target.into_os_string().into_encoded_bytes())
            }
            _ => read_file(&path, MAX_COMPARED_BYTES).ok(),
        };
        let is_same =
            |content: &[u8]| hex(&self.repository.object_format().blob_id(content)) == version.id;
        is_guarded
            && !path
                .iter()
                .skip(work_tree.iter().count())
                .any(|name| is_package(name) && rules.is_protected(&path))
            && content.is_some_and(|content| {
                is_same(&content)
                    || with_stored_line_ends(&content).is_some_and(|stored| is_same(&stored))
            })
    }
}

/// `github-write` goes by this name to keep pushes off the default branch.
fn is_default_branch(one: &RefMove) -> bool {
    one.name == "refs/remotes/origin/HEAD"
        && one.old.as_ref().is_some_and(|old| old.target().is_some())
}

fn name_of(path: &[u8]) -> Option<&[u8]> {
    path.rsplit(|&byte| byte == b'/').next()
}

fn version_of(entry: &IndexEntry) -> Version {
    let path = entry.path.strip_suffix(b"/").unwrap_or(&entry.path).to_vec();
    Version { path, mode: entry.mode(), id: hex(&entry.id) }
}
