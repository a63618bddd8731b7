//! The project files whose grants the user has accepted, each bound to its content.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use skillcage_policy::Policy;
use skillcage_skill::{InputError, Places, SourceFile};
use skillcage_wasm::sha256_hex;

use crate::LOCK_FILE;
use crate::stored::Versioned;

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

impl Trust {
    /// The files through which this project can grant.
    pub fn project_files(places: &Places) -> Result<Vec<SourceFile>, InputError> {
        let (policies, settings) = Policy::project_paths(places);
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
