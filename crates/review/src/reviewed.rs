//! Brings what is to be reviewed into a folder: a skill, a plugin, an archive or a git URL.

use std::io;
use std::path::{Path, PathBuf};

use skillcage_engine::skill::{Bundle, Candidate, InputError, Plugin, resolve};
use skillcage_engine::{Owner, Places, bundle_name, mask};
use tempfile::TempDir;

use crate::checks::files::check_link;
use crate::finding::Finding;
use crate::targets::PLUGIN_MANIFEST;
use crate::unpacking::{Sink, fetch, unzip};

const URL_STARTS: &[&str] = &["https://", "http://", "ssh://", "git://", "file://", "git@"];

/// What is being reviewed.
#[derive(Debug)]
pub struct Reviewed {
    /// Of the skill, plugin or folder.
    pub name: String,
    /// As it was given, or its path.
    pub source: String,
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
    /// `argument` is a name, a path, a `.zip` or `.skill` archive, or `URL[#REF]`.
    pub fn open(argument: &str, places: &Places) -> Result<Self, InputError> {
        let path = places.cwd.join(argument);
        let is_archive = path.is_file()
            && path.extension().is_some_and(|extension| {
                extension.eq_ignore_ascii_case("zip") || extension.eq_ignore_ascii_case("skill")
            });
        if is_archive || URL_STARTS.iter().any(|start| argument.starts_with(start)) {
            let source = if is_archive { path.display().to_string() } else { mask(argument) };
            return Self::unpack(argument, is_archive.then_some(&path))
                .map(|subject| Self { source: source.clone(), ..subject })
                .map_err(|error| InputError::in_file(&source, error));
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
            submodules: Vec::new(),
            dropped_links: Vec::new(),
            unpacked: None,
        }
    }

    fn unpack(argument: &str, archive: Option<&PathBuf>) -> io::Result<Self> {
        let folder = tempfile::tempdir()?;
        let (url, reference) =
            argument.split_once('#').filter(|_| archive.is_none()).unwrap_or((argument, ""));
        let name = Path::new(url.trim_end_matches("/.git")).file_stem().unwrap_or("skill".as_ref());
        let mut root = folder.path().canonicalize()?.join("files").join(name);
        std::fs::create_dir_all(&root)?;
        let mut sink = Sink::new(&root)?;
        let submodules = match archive {
            Some(archive) => unzip(archive, &mut sink).map(|()| Vec::new())?,
            None => fetch(url, reference, &folder.path().join("git"), &mut sink)?,
        };
        // Archives usually wrap their content in one folder.
        let entries: Vec<_> =
            root.read_dir()?.flatten().filter(|entry| entry.file_name() != "__MACOSX").collect();
        if let ([only], Some(_)) = (entries.as_slice(), archive)
            && only.file_type()?.is_dir()
            && !only.file_name().as_encoded_bytes().starts_with(b".")
        {
            root = only.path();
        }
        let dropped_links = drop_escaping_links(&root)?;
        Ok(Self { submodules, dropped_links, unpacked: Some(folder), ..Self::folder(root) })
    }
}

fn drop_escaping_links(root: &Path) -> io::Result<Vec<Finding>> {
    let bundle = Bundle::open(root, |_| false).map_err(io::Error::other)?;
    let findings: Vec<_> =
        bundle.entries.iter().filter_map(|(path, _)| check_link(&root.join(path), root)).collect();
    findings.iter().try_for_each(|finding| std::fs::remove_file(finding.file.path()))?;
    Ok(findings)
}
