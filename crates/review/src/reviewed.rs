//! Brings what is to be reviewed into a folder: a skill, a plugin, an archive or a git URL.

use std::io;
use std::path::{Path, PathBuf};

use skillcage_engine::skill::{Bundle, Candidate, InputError, Plugin, resolve};
use skillcage_engine::{Owner, Places, bundle_name, mask};
use tempfile::TempDir;

use crate::checks::files::check_link;
use crate::finding::Finding;
use crate::source::{Container, Source};
use crate::targets::PLUGIN_MANIFEST;
use crate::unpacking::{Sink, download, fetch, untar, unzip};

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
    unpacked: Option<TempDir>,
}

impl Reviewed {
    /// `argument` is a name, a path, or a [`Source`].
    pub fn open(argument: &str, places: &Places) -> Result<Self, InputError> {
        let path = places.cwd.join(argument);
        if let Some(source) = Source::parse(argument, &places.cwd) {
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
        let shown = mask(&source.to_string());
        Self::unpack(source)
            .map(|subject| Self { source: shown.clone(), ..subject })
            .map_err(|error| InputError::in_file(&shown, error))
    }

    /// Whether it has no place on this machine.
    pub fn is_remote(&self) -> bool {
        self.unpacked.is_some()
    }

    fn folder(root: PathBuf) -> Self {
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

    fn unpack(source: &Source) -> io::Result<Self> {
        let folder = tempfile::tempdir()?;
        let mut root = folder.path().canonicalize()?.join("files").join(source.name());
        std::fs::create_dir_all(&root)?;
        let (mut sink, fetched) = (Sink::new(&root)?, folder.path().join("fetched"));
        let archive = || {
            if source.location.starts_with('/') {
                Ok(PathBuf::from(&source.location))
            } else {
                download(&source.location, &fetched).map(|()| fetched.clone())
            }
        };
        let (commit, submodules) = match source.container {
            Container::Git => fetch(source, &fetched, &mut sink)
                .map(|(commit, submodules)| (Some(commit), submodules))?,
            Container::Zip => unzip(&archive()?, &mut sink).map(|()| Default::default())?,
            Container::Tar => untar(&archive()?, &mut sink).map(|()| Default::default())?,
        };
        if source.container != Container::Git {
            root = within_archive(root, &source.path)?;
        }
        let dropped_links = drop_escaping_links(&root)?;
        Ok(Self { commit, submodules, dropped_links, unpacked: Some(folder), ..Self::folder(root) })
    }
}

/// Archives usually wrap their content in one folder, and `path` may start inside that or above it.
fn within_archive(root: PathBuf, path: &str) -> io::Result<PathBuf> {
    let entries: Vec<_> =
        root.read_dir()?.flatten().filter(|entry| entry.file_name() != "__MACOSX").collect();
    let wrapper = match entries.as_slice() {
        [only]
            if only.file_type()?.is_dir()
                && !only.file_name().as_encoded_bytes().starts_with(b".") =>
        {
            Some(only.path())
        }
        _ => None,
    };
    let mut found =
        wrapper.iter().chain([&root]).filter_map(|dir| dir.join(path).canonicalize().ok());
    found
        .find(|dir| dir.is_dir() && dir.starts_with(&root))
        .ok_or_else(|| io::Error::other(format!("it has no folder {path}")))
}

fn drop_escaping_links(root: &Path) -> io::Result<Vec<Finding>> {
    let bundle = Bundle::open(root, |_| false).map_err(io::Error::other)?;
    let findings: Vec<_> =
        bundle.entries.iter().filter_map(|(path, _)| check_link(&root.join(path), root)).collect();
    findings.iter().try_for_each(|finding| std::fs::remove_file(finding.file.path()))?;
    Ok(findings)
}
