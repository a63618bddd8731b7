//! The rules of the folders above the project, which must hold in a nested repository or a subfolder too.

use std::path::{Path, PathBuf};

use skillcage_base::{Places, real_path};
use skillcage_git::Repository;
use skillcage_grants::protected::has_protected_name;
use skillcage_grants::secrets::has_secret_name;
use skillcage_grants::{DenyPattern, PathPattern};
use skillcage_policy::Surroundings;

/// The folders above the project that are projects themselves.
pub(super) fn around(places: &Places) -> impl Iterator<Item = &Path> {
    let above = places.project.ancestors().skip(1).take_while(|dir| !places.home.starts_with(dir));
    above.filter(|dir| {
        [".git", ".claude", "CLAUDE.md", "AGENTS.md"].iter().any(|name| dir.join(name).exists())
    })
}

/// Adds what their git settings run, and what their links with a protected or a secret name lead to.
pub(super) fn add(places: &Places, found: &mut Surroundings) {
    for outer in around(places) {
        if let Some(Ok(config)) =
            Repository::at(outer).map(|repository| repository.config(&places.home))
        {
            found.runs_later.extend(config.paths_that_run(outer, &places.home));
        }
        let entries = outer.read_dir().into_iter().flatten().flatten();
        for link in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())) {
            let (name, target): (PathBuf, _) = (link.file_name().into(), real_path(&link.path()));
            if !target.starts_with(&places.project) {
                continue;
            } else if has_protected_name(&name) {
                found.runs_later.push(target.clone());
            }
            if has_secret_name(name.as_os_str().as_encoded_bytes()) && target.is_file() {
                let rule = format!("the rule on {}, which is a link to it", link.path().display());
                found.closed.push(DenyPattern { pattern: PathPattern::literal(&target), rule });
            }
        }
    }
}
