//! Looks at the user's machine for what a sandbox needs of it.

mod git_config;
mod toolchains;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use skillcage_base::{InputError, Places, make_private_dir, path_key, real_path};
use skillcage_git::Repository;
use skillcage_grants::FileRules;
use skillcage_policy::Surroundings;

/// `env` is what the commands will get.
pub(crate) fn find(
    places: &Places,
    env: &BTreeMap<String, String>,
) -> Result<Surroundings, InputError> {
    let toolchains = toolchains::find(places, env);
    let mut found = Surroundings {
        readable: toolchains.trees,
        system: toolchains.system,
        runs_later: toolchains.path_dirs,
        ..Surroundings::default()
    };
    git_config::add_users(places, &mut found)?;
    if let Some(repository) = places.granted_project().and_then(Repository::at) {
        let config = repository.config(&places.home)?;
        found.runs_later.extend(config.paths_that_run(&places.project, &places.home));
        if repository.is_genuine() && repository.dirs().iter().all(|dir| places.is_grantable(dir)) {
            found.was_index_written = index_marker(places, &repository.common_dir).exists();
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

/// Makes what must exist before the sandbox is built. None of it is in the project.
pub(crate) fn prepare(places: &Places, files: &FileRules) -> io::Result<()> {
    let ledger_dir = files.ledger.as_deref().and_then(Path::parent);
    ledger_dir.into_iter().chain(files.data_dir.as_deref()).try_for_each(make_private_dir)?;
    if let Some(dir) =
        files.git_dirs.last().filter(|_| files.writes_git && !files.distrusts_git_index)
    {
        skillcage_base::replace_private_file(&index_marker(places, dir), b"")
            .map_err(io::Error::other)?;
    }
    Ok(())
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

/// Tracked files are no secrets, so a skill that could write the index could unhide one.
fn index_marker(places: &Places, git_dir: &Path) -> PathBuf {
    places.state_dir().join("index-written").join(path_key(git_dir))
}
