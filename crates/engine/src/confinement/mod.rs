//! Turns a skill, its grants and the user's machine into the description of a sandbox.

mod environment;
mod git;
mod toolchains;

use std::collections::BTreeMap;
use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

pub(crate) use environment::{environment, random_id, session_id, variables};
use sha2::{Digest, Sha256};
use skillcage_policy::{CallKind, Switch};
use skillcage_sandbox::Spec;
use skillcage_sandbox::files::{FileRules, Last, resolve};
use skillcage_skill::{Places, Skill, Variable};

use crate::{Engine, Plan};

/// Under the home: what starts programs at login, besides the shell's own files.
const PROTECTED_IN_HOME: &[&str] = &[
    ".config/autostart",
    ".config/environment.d",
    ".config/fish",
    ".config/git",
    ".config/systemd",
];

pub(crate) fn spec(engine: &Engine, skill: &Skill, plan: &Plan) -> Spec {
    let places = &engine.places;
    let is_grantable = places.grantable();
    let project = Some(places.project.clone()).filter(|project| is_grantable(project));
    let bundle = Some(skill.bundle_root())
        .filter(|root| is_grantable(root))
        .unwrap_or(skill.source.path())
        .to_owned();
    let repository =
        project.as_deref().map(|project| git::Repository::of(project, places)).unwrap_or_default();
    let user_config = git::UserConfig::read(places);
    let toolchains = toolchains::find(places, &plan.env, project.as_deref(), is_grantable);

    let mut readable = [toolchains.trees, user_config.files].concat();
    readable.push(bundle.clone());
    let mut protected =
        [toolchains.path_dirs, repository.runs_later, user_config.runs_later, readable.clone()]
            .concat();
    protected.extend(
        PROTECTED_IN_HOME
            .iter()
            .map(|path| places.home.join(path))
            .chain([real(&places.claude_dir())]),
    );
    // A skill may be the project itself, or lie above it, and still has to write its results there.
    protected.retain(|path| !places.project.starts_with(path));
    let own = [
        places.config_dir(),
        places.state_dir(),
        places.cache_dir(),
        places.data_dir(),
        places.managed_dir(),
        places.managed_claude_dir(),
    ];
    let reserved = own
        .iter()
        .chain(engine.policy.files.iter().filter(|file| file.is_absolute()))
        .map(|path| real(path))
        .chain(engine.executable.clone())
        .collect();

    let data_dir = plan.variables.get(Variable::PluginData.name()).map(|dir| real(Path::new(dir)));
    let data_dir = data_dir.or_else(|| {
        (!plan.grants.caches.is_empty()).then(|| cache_dir(places, skill, &plan.variables))
    });
    let granted = plan.grants.read.iter().chain(&plan.grants.write).map(|grant| grant.base());
    let mut home_links = home_links(
        places,
        readable.iter().chain(&project).chain(&data_dir).map(PathBuf::as_path).chain(granted),
    );
    home_links.extend(user_config.links);
    home_links.extend(personal_link(places, skill, &bundle));
    let creates = engine.policy.switched_off(Switch::NewFiles).is_none();
    let ledger =
        places.state_dir().join("created").join(format!("{}.json", key(skill.source.path())));
    Spec {
        records_reads: engine.is_trial,
        files: FileRules {
            home: places.home.clone(),
            readable,
            system: toolchains.system,
            credentials: places.credential_paths().collect(),
            allow_read: plan.grants.read.clone(),
            deny_read: plan.grants.deny_read.clone(),
            allow_write: plan.grants.write.clone(),
            deny_write: plan.grants.deny_write.clone(),
            data_dir,
            creates_in_project: creates && plan.kind == CallKind::ScriptCall,
            creates_in_temp: creates && !engine.is_trial,
            git_dirs: repository.dirs.clone(),
            writes_git: plan.grants.writes_git,
            distrusts_git_index: repository
                .dirs
                .last()
                .is_some_and(|dir| index_marker(places, dir).exists()),
            protected,
            reserved,
            ledger: (!engine.is_trial).then_some(ledger),
            listings: engine
                .cache_dir
                .as_ref()
                .filter(|_| !engine.is_trial)
                .map(|dir| dir.join("listings").join(key(&places.project))),
            project,
        },
        home_links,
        home_variables: BTreeMap::new(),
        sockets: plan.grants.sockets.iter().map(|path| real(path)).collect(),
        home_files: user_config.rewritten,
        limits: plan.grants.limits(),
        max_landlock_abi: places.max_landlock_abi(),
    }
}

/// A checkout could bring a cache with it, so there is none inside one.
pub(crate) fn trusted_cache(places: &Places) -> Option<PathBuf> {
    let dir = real(&places.cache_dir());
    (!dir.starts_with(&places.project) || !places.project.join(".git").exists()).then_some(dir)
}

/// Where a skill's caches persist. A sandbox has one such directory, which a plugin already uses.
pub(crate) fn cache_dir(
    places: &Places,
    skill: &Skill,
    variables: &BTreeMap<String, String>,
) -> PathBuf {
    let above = variables
        .get(Variable::PluginData.name())
        .map_or_else(|| places.cache_dir(), PathBuf::from);
    real(&above).join("skill-caches").join(key(skill.source.path()))
}

/// Makes what must exist before the sandbox is built. None of it is in the project.
pub(crate) fn prepare(places: &Places, files: &FileRules) -> io::Result<()> {
    files
        .ledger
        .iter()
        .filter_map(|ledger| ledger.parent())
        .chain(files.data_dir.as_deref())
        .try_for_each(make_private_dir)?;
    if let Some(dir) =
        files.git_dirs.last().filter(|_| files.writes_git && !files.distrusts_git_index)
    {
        let marker = index_marker(places, dir);
        make_private_dir(marker.parent().unwrap_or(&marker))?;
        std::fs::write(marker, "")?;
    }
    Ok(())
}

pub(crate) fn make_private_dir(dir: &Path) -> io::Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(dir);
    made.map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", dir.display())))
}

/// Where the private directories go: never into the project.
pub(crate) fn temp_dir(places: &Places) -> PathBuf {
    let chosen = places
        .env
        .get("TMPDIR")
        .map(Path::new)
        .filter(|dir| dir.is_absolute())
        .and_then(|dir| dir.canonicalize().ok());
    let candidates = chosen.into_iter().chain(["/tmp", "/var/tmp"].map(|dir| real(Path::new(dir))));
    candidates
        .into_iter()
        .find(|dir| !dir.starts_with(&places.project) || !places.is_grantable(&places.project))
        .unwrap_or("/tmp".into())
}

/// Tracked files are no secrets, so a skill that could write the index could unhide one.
fn index_marker(places: &Places, git_dir: &Path) -> PathBuf {
    places.state_dir().join("index-written").join(key(git_dir))
}

/// A file name for what is kept about `path`.
pub(crate) fn key(path: &Path) -> String {
    Sha256::digest(path.as_os_str().as_encoded_bytes())[..16]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// The path without links, whether or not it exists.
pub(crate) fn real(path: &Path) -> PathBuf {
    resolve(Path::new("/"), path, Last::Follow, &mut |link| link.read_link().ok())
        .unwrap_or_else(|_| path.to_owned())
}

/// Lets `~/…` reach what is granted under the real home.
fn home_links<'a>(
    places: &Places,
    granted: impl Iterator<Item = &'a Path>,
) -> BTreeMap<PathBuf, PathBuf> {
    let entries = || {
        places.home.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect()
    };
    let paths = granted.flat_map(|path| {
        if places.home.starts_with(path) { entries() } else { vec![path.to_owned()] }
    });
    paths
        .filter_map(|path| Some((path.strip_prefix(&places.home).ok()?.to_owned(), path)))
        .collect()
}

/// Skills call their own scripts as `~/.claude/skills/NAME/…`, which may be a link to anywhere.
fn personal_link(places: &Places, skill: &Skill, bundle: &Path) -> Option<(PathBuf, PathBuf)> {
    let relative = Path::new(".claude/skills").join(Path::new(&skill.name).file_name()?);
    (places.home.join(&relative).canonicalize().ok()? == bundle)
        .then(|| (relative, bundle.to_owned()))
}
