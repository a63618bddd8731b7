//! What the user has granted to everyday commands, for one project or for all.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use skillcage_base::{InputError, Location, Places, SourceFile, Versioned};
use skillcage_git::Repository;
use skillcage_policy::{Layer, Request, Source};

/// What lets everyday commands do a developer's ordinary work.
pub const EDITING_GRANTS: [&str; 2] = ["project-write", "git-write"];

/// The grants of everyday commands, as their file stores them.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProjectGrants {
    version: u32,
    /// The grants for every project.
    pub everywhere: Request,
    /// The grants for each project, by its [`main_work_tree`].
    pub projects: BTreeMap<PathBuf, Request>,
}

impl Versioned for ProjectGrants {
    const VERSION: u32 = 1;
}

/// A project's linked work trees share its grants.
pub fn main_work_tree(places: &Places) -> PathBuf {
    let repository = Repository::at(&places.project).filter(Repository::is_genuine);
    let main = repository
        .filter(|repository| repository.common_dir.ends_with(".git"))
        .and_then(|repository| Some(repository.common_dir.parent()?.to_owned()));
    main.unwrap_or_else(|| places.project.clone())
}

impl ProjectGrants {
    /// The file that holds these grants.
    pub fn path(places: &Places) -> PathBuf {
        places.config_dir().join("everyday.json")
    }

    /// An empty one, if there is no such file.
    pub fn read(places: &Places) -> Result<Self, InputError> {
        match SourceFile::read_optional(&Self::path(places))? {
            Some(file) => Self::from_file(&file),
            None => Ok(Self {
                version: Self::VERSION,
                everywhere: Request::default(),
                projects: BTreeMap::new(),
            }),
        }
    }

    /// All that holds in this project.
    pub fn here(places: &Places) -> Result<Request, InputError> {
        let Self { everywhere, mut projects, .. } = Self::read(places)?;
        Ok(everywhere.with(projects.remove(&main_work_tree(places)).unwrap_or_default()))
    }

    pub(crate) fn source(places: &Places) -> Source {
        Source { layer: Layer::User, location: Location::file(Self::path(places)) }
    }

    /// Changes the grants of this project, or those of all.
    pub fn change(
        places: &Places,
        is_for_all: bool,
        change: impl FnOnce(Request) -> Request,
    ) -> Result<(), InputError> {
        let update = |stored: &mut Self| {
            let request = if is_for_all {
                &mut stored.everywhere
            } else {
                stored.projects.entry(main_work_tree(places)).or_default()
            };
            *request = change(std::mem::take(request));
            stored.projects.retain(|_, request| *request != Request::default());
        };
        Self::update(&Self::path(places), || Self::read(places), update)
    }
}
