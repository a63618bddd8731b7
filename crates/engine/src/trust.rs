//! The project files whose grants the user has accepted, each bound to its content.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use skillcage_base::sha256_hex;
use skillcage_skill::{InputError, Places, SourceFile};

use crate::lock::LOCK_FILE;
use skillcage_base::Versioned;

/// The record of `skillcage trust`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Trust {
    version: u32,
    files: BTreeMap<PathBuf, String>,
}

impl Versioned for Trust {
    const VERSION: u32 = 1;
}

fn path(places: &Places) -> PathBuf {
    places.state_dir().join("trusted.json")
}

/// From the project's root down to the current directory.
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
        SourceFile::read_optional(&path(places))?
            .as_ref()
            .map_or(Ok(Self { version: Self::VERSION, files: BTreeMap::new() }), Self::from_file)
    }

    /// Whether the user has accepted this very text at this place.
    pub fn covers(&self, file: &SourceFile) -> bool {
        self.files.get(file.path()) == Some(&sha256_hex(file.text().as_bytes()))
    }

    /// Accepts these texts.
    pub fn accept(places: &Places, files: &[SourceFile]) -> Result<(), InputError> {
        let digests =
            files.iter().map(|file| (file.path().to_owned(), sha256_hex(file.text().as_bytes())));
        Self::update(&path(places), || Self::read(places), |trust| trust.files.extend(digests))
    }

    /// Forgets all of this project's files.
    pub fn revoke(places: &Places) -> Result<(), InputError> {
        Self::update(
            &path(places),
            || Self::read(places),
            |trust| trust.files.retain(|file, _| !file.starts_with(&places.project)),
        )
    }
}
