//! Looks at the user's machine for what a sandbox needs of it.

mod agent_hooks;
mod git_config;
mod git_copies;
mod mirrors;
mod toolchains;

use std::collections::BTreeMap;

use std::path::{Path, PathBuf};

use skillcage_base::{InputError, Places, real_path};
use skillcage_git::Repository;

use skillcage_policy::{Grants, Surroundings};

pub use git_config::{needs_key_to_push, remote_of};
pub use git_copies::readable_through_git;
pub(crate) use mirrors::certificate_files;

/// `env` is what the commands will get.
pub(crate) fn find(
    places: &Places,
    env: &BTreeMap<String, String>,
    grants: &Grants,
) -> Result<Surroundings, InputError> {
    let toolchains = toolchains::find(places, env);
    let mut found = Surroundings {
        readable: toolchains.trees,
        system: toolchains.system,
        runs_later: toolchains.path_dirs,
        links: toolchains.links,
        home_links: toolchains.moved,
        ..Surroundings::default()
    };
    git_config::add_users(places, &mut found)?;
    mirrors::add(places, &mut found);
    found.runs_later.extend(agent_hooks::named_files(places)?);
    if let Some(repository) = places.granted_project().and_then(Repository::at) {
        let config = repository.config(&places.home)?;
        found.runs_later.extend(config.paths_that_run(&places.project, &places.home));
        found.filtered.extend(git_config::with_tokens(&config));
        found.filtered.extend(git_config::of_submodules_with_tokens(&repository.common_dir));
        found.remote = git_config::remote(&repository, &config);
        found.closed =
            git_copies::closed_objects(&repository, grants, trusted_cache(places).as_deref())?;
        if repository.is_genuine() && repository.dirs().iter().all(|dir| places.is_grantable(dir)) {
            found.git_dirs = repository.dirs();
        }
    }
    Ok(found)
}

/// A checkout could bring a cache with it, so there is none inside one.
pub(crate) fn trusted_cache(places: &Places) -> Option<PathBuf> {
    let dir = real_path(&places.cache_dir());
    (!dir.starts_with(&places.project) || !places.project.join(".git").exists()).then_some(dir)
}

/// Where the private directories go: never into the project.
pub(crate) fn temp_dir(places: &Places) -> PathBuf {
    let chosen = places
        .env
        .get("TMPDIR")
        .map(Path::new)
        .filter(|dir| dir.is_absolute())
        .and_then(|dir| dir.canonicalize().ok());
    let candidates =
        chosen.into_iter().chain(["/tmp", "/var/tmp"].map(|dir| real_path(Path::new(dir))));
    candidates
        .into_iter()
        .find(|dir| !dir.starts_with(&places.project) || !places.is_grantable(&places.project))
        .unwrap_or("/tmp".into())
}
