//! The copies of closed files that git's stash keeps.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use skillcage_base::{FileStamp, InputError, cache_file, path_key};
use skillcage_git::{Repository, hex};
use skillcage_grants::secrets::{has_local_secret_path, has_secret_path};
use skillcage_grants::{DenyPattern, PathPattern, is_page};
use skillcage_policy::Grants;

/// A path from the work tree's root, and the id of its content.
type StashedFile = (Vec<u8>, String);

/// Asking git takes some milliseconds, so the answer is kept in `cache_dir` until the stash changes.
fn stashed_files(
    repository: &Repository,
    cache_dir: Option<&Path>,
) -> Result<Vec<StashedFile>, InputError> {
    let Some(list) = repository.stash_list() else { return Ok(Vec::new()) };
    let stamp = FileStamp::at(&list);
    let cache = cache_dir.map(|dir| dir.join("stashes").join(path_key(&list)));
    let kept = cache.as_deref().and_then(cache_file::read);
    if let Some((kept_stamp, files)) = kept.and_then(|bytes| serde_json::from_slice(&bytes).ok())
        && stamp == Some(kept_stamp)
    {
        return Ok(files);
    }
    let versions = repository.git().stashed_versions().map_err(|cause| {
        InputError::in_file(&list, format!("the stash cannot be searched for secrets: {cause}"))
    })?;
    let files: Vec<_> = versions.into_iter().map(|version| (version.path, version.id)).collect();
    if let Some((cache, stamp)) = cache.zip(stamp)
        && stamp.time_to_settle().is_zero()
    {
        let _ = serde_json::to_vec(&(stamp, &files)).map(|bytes| cache_file::write(&cache, &bytes));
    }
    Ok(files)
}

/// Each closed file of the stash, with the place of its loose object. What git tracks anyway is left out.
fn closed_files(
    repository: &Repository,
    grants: &Grants,
    cache_dir: Option<&Path>,
) -> Result<Vec<(PathBuf, PathBuf)>, InputError> {
    let index = std::cell::LazyCell::new(|| repository.index());
    let is_tracked = |id: &str| {
        index.as_ref().is_some_and(|index| {
            hex(&index.format.blob_id(b"")) == id
                || index.entries().iter().any(|entry| hex(&entry.id) == id)
        })
    };
    let mut closed = Vec::new();
    for (name, id) in stashed_files(repository, cache_dir)? {
        let relative = Path::new(OsStr::from_bytes(&name));
        let path = repository.work_tree.join(relative);
        let is_secret = (has_secret_path(&name)
            || (has_local_secret_path(relative) && !is_page(relative)))
            && !grants.read.iter().any(|grant| grant.names(&path));
        let is_denied = grants.deny_read.iter().any(|deny| deny.closes(&path));
        if (is_secret || is_denied) && !is_tracked(&id) {
            closed.push((relative.to_owned(), repository.object_path(&id)));
        }
    }
    Ok(closed)
}

/// The rules that close the stash's loose copies.
pub(super) fn closed_objects(
    repository: &Repository,
    grants: &Grants,
    cache_dir: Option<&Path>,
) -> Result<Vec<DenyPattern>, InputError> {
    let rule = |(path, object): (PathBuf, PathBuf)| DenyPattern {
        pattern: PathPattern::literal(&object),
        rule: format!("the rule on {}, of which it is the stash's copy", path.display()),
    };
    Ok(closed_files(repository, grants, cache_dir)?.into_iter().map(rule).collect())
}

/// For `doctor`: the closed files that git can print all the same.
pub fn readable_through_git(project: &Path, grants: &Grants) -> Vec<String> {
    let Some(repository) = Repository::at(project) else { return Vec::new() };
    let stashed = closed_files(&repository, grants, None).unwrap_or_default();
    let packed = stashed.iter().filter(|(_, object)| !object.exists());
    let mut found: Vec<_> =
        packed.map(|(path, _)| format!("{} in the packed stash", path.display())).collect();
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
