//! Brings what is to be reviewed into a folder: a skill, a plugin, an archive or a git URL.

use std::path::{Path, PathBuf};

use skillcage_engine::skill::{Candidate, InputError, Plugin, resolve};
use skillcage_engine::{Owner, Places, bundle_name};

use crate::fetched::Fetched;
use crate::reviewed::Reviewed;
use crate::source::RemoteSource;
use crate::targets::PLUGIN_MANIFEST;

impl Reviewed {
    /// `argument` is a name, a path, or a [`RemoteSource`].
    pub fn open(argument: &str, places: &Places) -> Result<Self, InputError> {
        let path = places.cwd.join(argument);
        // A mistyped path must not be sent to GitHub as `owner/repo`.
        if let Some(source) = RemoteSource::parse(argument, &places.cwd).filter(|_| {
            !RemoteSource::is_short(argument)
                || !places.cwd.join(argument.split('/').next().unwrap_or_default()).exists()
        }) {
            return Self::fetch(&source);
        }
        let is_meant = |plugin: &Plugin| match argument.contains('/') {
            true => path.canonicalize().is_ok_and(|path| path == plugin.root),
            false => {
                (plugin.name == argument || plugin.installed_id.as_deref() == Some(argument))
                    && resolve(argument, places).is_err()
            }
        };
        if let Some(plugin) =
            Plugin::installed(places).unwrap_or_default().into_iter().find(is_meant)
        {
            return Ok(Self { name: plugin.name, is_bundle: true, ..Self::folder(plugin.root) });
        }
        if path.is_dir() && (Candidate::at(&path).is_err() || path.join(PLUGIN_MANIFEST).exists()) {
            return Ok(Self::folder(
                path.canonicalize().map_err(|error| InputError::in_file(argument, error))?,
            ));
        }
        let skill = resolve(argument, places)?;
        let root = skill.bundle_root().to_owned();
        let within = skill
            .plugin
            .as_ref()
            .and_then(|_| skill.source.path().strip_prefix(&root).ok())
            .unwrap_or(Path::new(""))
            .to_owned();
        Ok(Self {
            name: bundle_name(Owner::Skill(&skill)),
            skill: within,
            is_bundle: true,
            ..Self::folder(root)
        })
    }

    pub(crate) fn fetch(source: &RemoteSource) -> Result<Self, InputError> {
        let mut fetched = Fetched::new(source)?;
        fetched.take(&PathBuf::from(&fetched.source.path))
    }
}
