//! Looks at the user's machine for what a sandbox needs of it.

mod agent_hooks;
mod caches;
mod git_config;
mod linked_folders;
mod mirrors;
mod outer_projects;
mod toolchains;

use std::collections::BTreeMap;

use std::path::{Path, PathBuf};

use skillcage_base::{InputError, Places, expand_home, real_path};
use skillcage_git::Repository;

use skillcage_grants::protected::has_protected_name;
use skillcage_grants::system::is_system;
use skillcage_grants::{DenyPattern, PathPattern};
use skillcage_policy::Surroundings;

pub use git_config::{needs_key_to_push, remote_of};
pub(crate) use mirrors::certificate_files;

/// `env` is what the commands will get. `code` is their text and that of their scripts, unless they only read.
pub(crate) fn find(
    places: &Places,
    env: &BTreeMap<String, String>,
    code: &str,
) -> Result<Surroundings, InputError> {
    let toolchains = toolchains::find(places, env);
    let mut found = Surroundings {
        readable: toolchains.trees.into_iter().collect(),
        system: toolchains.system.into_iter().collect(),
        runs_later: toolchains.path_dirs,
        links: toolchains.links,
        home_links: toolchains.moved,
        names_new_protected_path: names_new_protected_path(places, code),
        ..Surroundings::default()
    };
    git_config::add_users(places, &mut found)?;
    outer_projects::add(places, &mut found);
    caches::add(places, code, &mut found);
    mirrors::add(places, &mut found);
    found.runs_later.extend(agent_hooks::named_files(places)?);
    if let Some(repository) = places.granted_project().and_then(Repository::at) {
        let config = repository.config(&places.home)?;
        found.runs_later.extend(config.paths_that_run(&places.project, &places.home));
        found.remote = git_config::remote(&repository, &config);
        if repository.is_genuine() && repository.dirs().iter().all(|dir| places.is_grantable(dir)) {
            found.git_dirs = repository.dirs();
            found.readable.extend(linked_folders::borrowed_packages(&repository, places));
        }
    }
    Ok(found)
}

/// A trial has a scratch home and project, so the real ones could pass for system folders or toolchains.
pub(crate) fn close_users_files(users: &Places, found: &mut Surroundings) {
    let tools = toolchains::find(users, &users.env);
    let is_open = |tree: &PathBuf| {
        let touches_home = tree.starts_with(&users.home) || users.home.starts_with(tree);
        !touches_home || tools.trees.contains(tree) || tools.system.contains(tree)
    };
    found.readable.retain(is_open);
    found.system.retain(is_open);
    let home = Some(users.home.as_path()).filter(|home| is_system(home));
    let credentials = users.credentials.iter().map(PathBuf::as_path);
    for path in credentials.chain(home).chain(users.granted_project()).filter(|path| path.exists())
    {
        let rule = "the trial, which gets none of your files".into();
        found.closed.push(DenyPattern { pattern: PathPattern::literal(path), rule });
    }
}

fn names_new_protected_path(places: &Places, code: &str) -> bool {
    let words = code.split(|c: char| !c.is_alphanumeric() && !"-_./~".contains(c));
    let mut protected = words.filter(|word| {
        !word.to_ascii_lowercase().ends_with("head") && has_protected_name(Path::new(word))
    });
    protected.any(|word| !expand_home(word, &places.home, &places.cwd).exists())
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
