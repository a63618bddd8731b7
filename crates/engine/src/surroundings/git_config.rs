//! What git needs of the user's own configuration.

use std::path::{Component, Path, PathBuf};

use skillcage_base::{InputError, Places, real_path};
use skillcage_git::{Config, Repository, without_tokens};
use skillcage_policy::{Remote, Surroundings};

const NAMED_FILES: &[(&str, &str)] =
    &[("core", "excludesfile"), ("core", "attributesfile"), ("commit", "template")];

/// Makes it readable, and puts it where git looks under the private `HOME`.
pub(super) fn add_users(places: &Places, found: &mut Surroundings) -> Result<(), InputError> {
    let home = &places.home;
    let xdg = places.directory("XDG_CONFIG_HOME", ".config").join("git");
    let global = places.directory("GIT_CONFIG_GLOBAL", ".gitconfig");
    let system = places.directory("GIT_CONFIG_SYSTEM", "/etc/gitconfig");
    let config = Config::read([global.clone(), xdg.join("config")], home)?;
    for config in [&config, &Config::read([system], home)?] {
        found.runs_later.extend(config.paths_that_run(&places.project, home));
        found.filtered.extend(with_tokens(config));
    }
    let in_private_home = |path: &Path| {
        let moved = path.strip_prefix(&xdg).map(|rest| Path::new(".config/git").join(rest));
        let relative = moved.or_else(|_| path.strip_prefix(home).map(Path::to_owned)).ok();
        let relative = (path == global).then(|| ".gitconfig".into()).or(relative)?;
        relative.components().all(|part| matches!(part, Component::Normal(_))).then_some(relative)
    };
    let mut paths: Vec<PathBuf> = ["ignore", "attributes"].map(|name| xdg.join(name)).into();
    for file in &config.files {
        let named = file
            .settings
            .iter()
            .filter(|one| NAMED_FILES.iter().any(|(section, key)| one.is(section, key)));
        paths.extend(named.map(|one| file.path_from_here(one, home)).chain([file.path.clone()]));
        // These conditions compare real paths, which no link under the private `HOME` can satisfy.
        let public = without_tokens(&file.bytes);
        let text = String::from_utf8_lossy(&public);
        let anchored = ["gitdir:", "gitdir/i:"].iter().fold(text.to_string(), |text, condition| {
            text.replace(&format!("{condition}~/"), &format!("{condition}{}/", home.display()))
        });
        found
            .home_files
            .extend(in_private_home(&file.path).filter(|_| anchored != text).zip(Some(anchored)));
    }
    // A hook that git cannot find is skipped, and it may be the one that looks for secrets.
    let hooks = config
        .all("core", "hookspath")
        .map(|one| skillcage_base::expand_home(one.path(), home, &places.project));
    let hooks: Vec<_> =
        hooks.filter(|dir| dir.is_dir() && !dir.starts_with(&places.project)).collect();
    for path in paths.iter().filter(|path| path.is_file()).chain(&hooks) {
        let real = real_path(path);
        if places.is_grantable(&real) {
            found.home_links.extend(in_private_home(path).zip(Some(real.clone())));
            found.readable.push(real);
        }
    }
    Ok(())
}

/// The files that hold a token, without links.
fn with_tokens(config: &Config) -> impl Iterator<Item = PathBuf> {
    let files = config.files.iter().filter(|file| without_tokens(&file.bytes) != file.bytes);
    files.map(|file| real_path(&file.path))
}

/// Whether a push to this remote goes by SSH or HTTPS, and so needs the user's key or token.
pub fn needs_key_to_push(places: &Places, remote: &str) -> bool {
    let repository = places.granted_project().and_then(Repository::at);
    let config = repository.and_then(|repository| repository.config(&places.home).ok());
    let configured = config.as_ref().and_then(|config| {
        let mut urls = config.all("remote", "pushurl").chain(config.all("remote", "url"));
        urls.find(|url| url.subsection.as_deref() == Some(remote.as_bytes()))
    });
    let url = configured.map_or(remote.into(), |url| String::from_utf8_lossy(&url.value));
    match url.split_once("://") {
        Some((scheme, _)) => !["file", "git", "http"].contains(&scheme),
        None => url.split('/').next().is_some_and(|start| start.contains(':')),
    }
}

/// The repository that the project's `origin` names.
pub fn remote_of(places: &Places) -> Option<Remote> {
    let repository = Repository::at(places.granted_project()?)?;
    remote(&repository, &repository.config(&places.home).ok()?)
}

pub(super) fn remote(repository: &Repository, config: &Config) -> Option<Remote> {
    let origin =
        config.all("remote", "url").find(|one| one.subsection.as_deref() == Some(b"origin"))?;
    let url = std::str::from_utf8(&origin.value).ok()?;
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let (host, path) = rest.rsplit('@').next()?.split_once(['/', ':'])?;
    let name = path.trim_end_matches('/').trim_end_matches(".git");
    let is_plain = name.matches('/').count() == 1
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "/-_.".contains(c));
    let head = std::fs::read_to_string(repository.common_dir.join("refs/remotes/origin/HEAD"))
        .unwrap_or_default();
    let known = head.trim().strip_prefix("ref: refs/remotes/origin/");
    let default_branches = known
        .into_iter()
        .chain(["main", "master", "develop", "trunk"])
        .map(str::to_owned)
        .collect();
    is_plain.then(|| Remote {
        host: host.to_ascii_lowercase(),
        repository: name.to_owned(),
        default_branches,
    })
}
