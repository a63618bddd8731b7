//! Brings what is to be reviewed into a folder: a skill, a plugin, an archive or a git URL.

use std::path::{Path, PathBuf};

use skillcage_engine::skill::{Candidate, InputError, Plugin, resolve};
use skillcage_engine::{Owner, Places, bundle_name};
use tempfile::TempDir;

use crate::fetched::Fetched;
use crate::finding::Finding;
use crate::source::Source;
use crate::targets::PLUGIN_MANIFEST;

/// What is being reviewed.
#[derive(Debug)]
pub struct Reviewed {
    /// Of the skill, plugin or folder.
    pub name: String,
    /// As it was given, or its path.
    pub source: String,
    /// If it came from a git URL.
    pub commit: Option<String>,
    /// The folder or file that holds all of it.
    pub root: PathBuf,
    /// If one skill of a plugin was named: its file, from `root`.
    pub skill: PathBuf,
    /// Whether it is one skill or one plugin, and so can be approved.
    pub is_bundle: bool,
    /// What a git repository refers to and does not hold.
    pub(crate) submodules: Vec<String>,
    /// One for each link of a git repository that was dropped, since it leads to this machine's files.
    pub(crate) dropped_links: Vec<Finding>,
    pub(crate) unpacked: Option<TempDir>,
}

impl Reviewed {
    /// `argument` is a name, a path, or a [`Source`].
    pub fn open(argument: &str, places: &Places) -> Result<Self, InputError> {
        let path = places.cwd.join(argument);
        // A mistyped path must not be sent to GitHub as `owner/repo`.
        if let Some(source) = Source::parse(argument, &places.cwd).filter(|_| {
            !Source::is_short(argument)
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

    /// The skill or plugin that is, or will be, at `root`.
    pub fn installed(name: &str, root: &Path) -> Self {
        Self { name: name.to_owned(), is_bundle: true, ..Self::folder(root.to_owned()) }
    }

    pub(crate) fn fetch(source: &Source) -> Result<Self, InputError> {
        let mut fetched = Fetched::new(source)?;
        fetched.take(&PathBuf::from(&fetched.source.path))
    }

    /// Whether it has no place on this machine.
    pub fn is_remote(&self) -> bool {
        self.unpacked.is_some()
    }

    pub(crate) fn folder(root: PathBuf) -> Self {
        // Through a link, the name could come from any file of this machine.
        let is_own =
            root.join(PLUGIN_MANIFEST).canonicalize().is_ok_and(|real| real.starts_with(&root));
        let plugin = Plugin::at(&root).ok().flatten();
        Self {
            is_bundle: plugin.is_some() || Candidate::at(&root).is_ok(),
            name: plugin.filter(|_| is_own).map_or_else(
                || root.file_name().unwrap_or_default().to_string_lossy().into_owned(),
                |plugin| plugin.name,
            ),
            source: root.display().to_string(),
            root,
            skill: PathBuf::new(),
            commit: None,
            submodules: Vec::new(),
            dropped_links: Vec::new(),
            unpacked: None,
        }
    }
}
