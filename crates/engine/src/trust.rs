//! The project files whose grants the user has accepted, each bound to its content.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use skillcage_base::LOCK_FILE;

use skillcage_base::sha256_hex;
use skillcage_skill::{InputError, Places, SourceFile};

use crate::lock::{Lock, Pin};
use skillcage_base::Versioned;

/// The record of `skillcage trust`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Trust {
    version: u32,
    files: BTreeMap<PathBuf, String>,
    /// For each lock, the approvals that it had when it was accepted. They outlast a teammate's new one.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    approvals: BTreeMap<PathBuf, BTreeSet<String>>,
}

impl Versioned for Trust {
    const VERSION: u32 = 1;
}

fn path(places: &Places) -> PathBuf {
    places.state_dir().join("trusted.json")
}

fn next_version(file: &Path) -> PathBuf {
    file.with_added_extension("next")
}

/// A repository further down is another project, and so is any folder below one that has no git.
fn is_projects(file: &Path, places: &Places) -> bool {
    let dir = file.ancestors().skip(1).find(|dir| !dir.ends_with(".claude")).unwrap_or(file);
    let work_tree = dir.ancestors().find(|above| above.join(".git").exists());
    work_tree.unwrap_or(dir) == places.project
}

/// The folders from the project's root down to the current directory.
fn project_dirs(places: &Places) -> impl Iterator<Item = &std::path::Path> {
    let dirs = places.cwd.ancestors().take_while(|dir| dir.starts_with(&places.project));
    dirs.collect::<Vec<_>>().into_iter().rev()
}

pub(crate) fn project_policies(places: &Places) -> Vec<PathBuf> {
    project_dirs(places).map(|dir| dir.join(".skillcage.yaml")).collect()
}

pub(crate) fn project_settings(places: &Places) -> Vec<PathBuf> {
    let names = [".claude/settings.json", ".claude/settings.local.json"];
    let paths = project_dirs(places).flat_map(|dir| names.map(|name| dir.join(name)));
    paths.filter(|path| *path != places.claude_dir().join("settings.json")).collect()
}

impl Trust {
    /// The files through which this project can grant.
    pub fn project_files(places: &Places) -> Result<Vec<SourceFile>, InputError> {
        let (policies, settings) = (project_policies(places), project_settings(places));
        let paths = policies.into_iter().chain(settings).chain([places.project.join(LOCK_FILE)]);
        paths.filter_map(|path| SourceFile::read_optional(&path).transpose()).collect()
    }

    /// An empty one, if nothing was ever trusted.
    pub fn read(places: &Places) -> Result<Self, InputError> {
        SourceFile::read_optional(&path(places))?.as_ref().map_or(
            Ok(Self { version: Self::VERSION, files: BTreeMap::new(), approvals: BTreeMap::new() }),
            Self::from_file,
        )
    }

    /// Whether the user has accepted this very text at this place.
    pub fn covers(&self, file: &SourceFile) -> bool {
        let digest = sha256_hex(file.text().as_bytes());
        [file.path(), &next_version(file.path())]
            .iter()
            .any(|path| self.files.get(*path) == Some(&digest))
    }

    /// Whether the user has accepted this very approval in the lock at `lock`.
    pub fn covers_approval(&self, lock: &Path, pin: &Pin) -> bool {
        self.approvals.get(lock).is_some_and(|accepted| accepted.contains(&pin.fingerprint()))
    }

    /// Accepts these texts.
    pub fn accept(places: &Places, files: &[SourceFile]) -> Result<(), InputError> {
        let digests =
            files.iter().map(|file| (file.path().to_owned(), sha256_hex(file.text().as_bytes())));
        Self::update(
            &path(places),
            || Self::read(places),
            |trust| {
                trust.files.retain(|known, _| {
                    files.iter().all(|file| *known != next_version(file.path()))
                });
                trust.files.extend(digests);
                let locks = files.iter().filter(|file| file.path().ends_with(LOCK_FILE));
                let fingerprints = |file: &SourceFile| {
                    Lock::from_file(file)
                        .iter()
                        .flat_map(|lock| &lock.approvals)
                        .map(Pin::fingerprint)
                        .collect()
                };
                trust
                    .approvals
                    .extend(locks.map(|file| (file.path().to_owned(), fingerprints(file))));
            },
        )
    }

    /// Accepts the text that a file is about to get, beside the one that it has. A kill then loses no trust.
    pub(crate) fn accept_next(places: &Places, file: &SourceFile) -> Result<(), InputError> {
        let entry = (next_version(file.path()), sha256_hex(file.text().as_bytes()));
        Self::update(&path(places), || Self::read(places), |trust| trust.files.extend([entry]))
    }

    /// Forgets all of this project's files.
    pub fn revoke(places: &Places) -> Result<(), InputError> {
        Self::update(
            &path(places),
            || Self::read(places),
            |trust| {
                trust.files.retain(|file, _| !is_projects(file, places));
                trust.approvals.retain(|file, _| !is_projects(file, places));
            },
        )
    }
}

impl Pin {
    /// Whether the user has given or accepted this entry of the lock of `layer`.
    pub fn counts(
        &self,
        layer: skillcage_policy::Layer,
        places: &Places,
    ) -> Result<bool, InputError> {
        let path = Lock::path(layer, places);
        let is_trusted = || {
            let trust = Trust::read(places)?;
            Ok(trust.covers_approval(&path, self) || trust.covers(&SourceFile::read(&path)?))
        };
        if layer == skillcage_policy::Layer::Project { is_trusted() } else { Ok(true) }
    }
}
