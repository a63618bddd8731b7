//! Reads each layer's files for the policy.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use skillcage_base::{InputError, Places, RealDisk, SourceFile};
use skillcage_policy::{
    Chosen, Layer, LayerFiles, Machine, Overrides, Policy, is_preset, preset_names,
};
use skillcage_skill::is_skill_folder;

use crate::error::Error;
use crate::trust::{Trust, project_policies, project_settings};

pub(crate) fn machine(places: &Places) -> Machine<'_> {
    Machine { places, disk: &RealDisk }
}

/// Reads the files of every layer. Any file that cannot be read stops the run.
pub fn read_policy(places: &Places, overrides: &Overrides) -> Result<Policy, Error> {
    let mut trusted = Trust::project_files(places)?;
    if !trusted.is_empty() {
        let trust = Trust::read(places)?;
        trusted.retain(|file| trust.covers(file));
    }
    let managed_settings = with_drop_ins(&places.managed_claude_dir(), "managed-settings", "json")?;
    let files = LayerFiles {
        policies: [
            (Layer::User, read_all([places.config_dir().join("policy.yaml")])?),
            (Layer::Project, read_all(project_policies(places))?),
            (Layer::Managed, read_all(with_drop_ins(&places.managed_dir(), "policy", "yaml")?)?),
        ]
        .into(),
        settings: [
            (Layer::User, read_all([places.claude_dir().join("settings.json")])?),
            (Layer::Project, read_all(project_settings(places))?),
            (Layer::Managed, read_all(managed_settings)?),
        ]
        .into(),
        chosen: overrides.policy.as_deref().map(|name| chosen(name, &places.cwd)).transpose()?,
        trusted,
    };
    let mut policy = Policy::new(files, overrides, machine(places))?;
    for dir in places.project.ancestors().skip(1).filter(|dir| **dir != places.home) {
        if let Some(above) = policy_of_folder_above(dir, places)? {
            policy.add_denials_of(above);
        }
    }
    Ok(policy)
}

/// A submodule or a subfolder is a project of its own, and must be no way round the rules above it.
fn policy_of_folder_above(dir: &Path, places: &Places) -> Result<Option<Policy>, Error> {
    // Anyone could stop every run with a damaged file in a folder like `/tmp`.
    const SHARED: u32 = 0o1002;
    if dir.metadata().is_ok_and(|found| found.mode() & SHARED == SHARED) {
        return Ok(None);
    }
    let places = Places { cwd: dir.to_owned(), project: dir.to_owned(), ..places.clone() };
    let present = |paths: Vec<PathBuf>| read_all(paths.into_iter().filter(|path| path.is_file()));
    let (policies, settings) =
        (present(project_policies(&places))?, present(project_settings(&places))?);
    if policies.is_empty() && settings.is_empty() {
        return Ok(None);
    }
    let files = LayerFiles {
        policies: [(Layer::Project, policies)].into(),
        settings: [(Layer::Project, settings)].into(),
        chosen: None,
        trusted: Vec::new(),
    };
    Ok(Some(Policy::new(files, &Overrides::default(), machine(&places))?))
}

/// The project's shared files alone, as they would count once trusted, and a preset or a file from `cwd`.
pub fn read_shared_policy(
    places: &Places,
    name: Option<&str>,
    cwd: &Path,
) -> Result<Policy, Error> {
    let policies = read_all([places.project.join(".skillcage.yaml")])?;
    let settings = read_all([places.project.join(".claude/settings.json")])?;
    let lock = SourceFile::read(&places.project.join(skillcage_base::LOCK_FILE)).ok();
    let shared = policies.iter().chain(&settings).cloned().chain(lock);
    let files = LayerFiles {
        trusted: shared.filter(|_| !is_skill_folder(&places.project)).collect(),
        policies: [(Layer::Project, policies)].into(),
        settings: [(Layer::Project, settings)].into(),
        chosen: name.map(|name| chosen(name, cwd)).transpose()?,
    };
    Ok(Policy::new(files, &Overrides::default(), machine(places))?)
}

fn read_all(paths: impl IntoIterator<Item = PathBuf>) -> Result<Vec<SourceFile>, InputError> {
    paths.into_iter().filter_map(|path| SourceFile::read_optional(&path).transpose()).collect()
}

fn chosen(name: &str, cwd: &Path) -> Result<Chosen, InputError> {
    if is_preset(name) {
        return Ok(Chosen::Preset(name.to_owned()));
    }
    let missing = || {
        InputError::in_file(name, format!("no such file, and the presets are {}", preset_names()))
    };
    SourceFile::read_optional(&cwd.join(name))?.map(Chosen::File).ok_or_else(missing)
}

/// `NAME.EXTENSION`, then the files of `NAME.d` in order.
fn with_drop_ins(dir: &Path, name: &str, extension: &str) -> Result<Vec<PathBuf>, InputError> {
    let drop_ins = dir.join(format!("{name}.d"));
    let mut paths: Vec<PathBuf> = match drop_ins.read_dir() {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Vec::new(),
        entries => entries
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
            .map_err(|error| InputError::in_file(&drop_ins, error))?,
    };
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    paths.sort();
    paths.insert(0, dir.join(format!("{name}.{extension}")));
    Ok(paths)
}
