//! Reads each layer's files for the policy.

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

/// Every layer. Any file that cannot be read stops the run.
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
    Ok(Policy::new(files, overrides, machine(places))?)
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
