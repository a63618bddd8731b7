//! The copies of closed files that git keeps.

use std::path::Path;

use skillcage_git::{Repository, StashedFile};
use skillcage_grants::secrets::has_secret_path;
use skillcage_grants::{DenyPattern, PathPattern};
use skillcage_policy::Grants;

fn is_closed(file: &StashedFile, work_tree: &Path, grants: &Grants) -> bool {
    let path = work_tree.join(&file.path);
    let is_secret = has_secret_path(file.path.as_os_str().as_encoded_bytes())
        && !grants.read.iter().any(|grant| grant.names(&path));
    is_secret || grants.deny_read.iter().any(|deny| deny.closes(&path))
}

/// Closes the stash's copies, but for those whose content git tracks anyway.
pub(super) fn closed_objects(repository: &Repository, grants: &Grants) -> Vec<DenyPattern> {
    let index = std::cell::LazyCell::new(|| repository.index());
    let is_public = |file: &StashedFile| {
        index.as_ref().is_some_and(|index| {
            index.format.blob_id(b"") == file.id
                || index.entries().iter().any(|entry| entry.id == file.id)
        })
    };
    let files = repository.stash().files.into_iter();
    files
        .filter(|file| is_closed(file, &repository.work_tree, grants) && !is_public(file))
        .filter_map(|file| {
            let rule =
                format!("the rule on {}, of which it is the stash's copy", file.path.display());
            Some(DenyPattern { pattern: PathPattern::new(&file.object, "").ok()?, rule })
        })
        .collect()
}

/// For `doctor`: the closed files that git can print all the same.
pub fn readable_through_git(project: &Path, grants: &Grants) -> Vec<String> {
    let Some(repository) = Repository::at(project) else { return Vec::new() };
    let stash = repository.stash();
    let packed =
        stash.files.iter().filter(|file| is_closed(file, project, grants) && !file.object.exists());
    let mut found: Vec<_> =
        packed.map(|file| format!("{} in the stash", file.path.display())).collect();
    found.extend(stash.is_incomplete.then(|| "any secret file in the packed stash".to_owned()));
    let index = repository.index().filter(|_| !grants.deny_read.is_empty());
    let tracked = index
        .iter()
        .flat_map(|index| index.entries())
        .map(|entry| String::from_utf8_lossy(&entry.path).into_owned());
    found.extend(
        tracked.filter(|path| grants.deny_read.iter().any(|deny| deny.closes(&project.join(path)))),
    );
    found
}
