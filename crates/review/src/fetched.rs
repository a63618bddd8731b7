//! A git repository or an archive that has been fetched, and from which folders can be taken.

use std::io;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use skillcage_engine::base::InputError;
use skillcage_engine::mask;
use skillcage_engine::skill::{Bundle, SourceFile};
use tempfile::TempDir;

use crate::checks::files::check_link;
use crate::finding::Finding;
use crate::repository::RemoteRepository;
use crate::reviewed::Reviewed;
use crate::source::{Container, RemoteSource};
use crate::targets::PLUGIN_MANIFEST;
use crate::unpacking::{Sink, download, untar, unzip};

pub(crate) const MARKETPLACE: &str = ".claude-plugin/marketplace.json";

enum FetchedFiles {
    Git(RemoteRepository),
    /// Where an archive's content starts.
    Folder(PathBuf),
}

pub(crate) struct Fetched {
    /// Where the files came from. Its path is from the top of the files.
    pub source: RemoteSource,
    files: FetchedFiles,
    _folder: TempDir,
}

pub(crate) fn failure(source: &RemoteSource, cause: impl ToString) -> InputError {
    InputError::in_file(mask(&source.to_string()), mask(&cause.to_string()))
}

/// Archives usually wrap their content in one folder, and the source's path may start inside that or above it.
fn top_of_archive(root: PathBuf, source: &mut RemoteSource) -> io::Result<PathBuf> {
    let entries: Vec<_> =
        root.read_dir()?.flatten().filter(|entry| entry.file_name() != "__MACOSX").collect();
    let wrapper = match entries.as_slice() {
        [only]
            if only.file_type()?.is_dir()
                && !only.file_name().as_encoded_bytes().starts_with(b".") =>
        {
            only.path()
        }
        _ => root.clone(),
    };
    let mut found = [&wrapper, &root]
        .map(|dir| dir.join(&source.path).canonicalize().ok())
        .into_iter()
        .flatten();
    let folder = found.find(|dir| dir.is_dir() && dir.starts_with(&wrapper));
    let folder =
        folder.ok_or_else(|| io::Error::other(format!("it has no folder {}", source.path)))?;
    source.path = folder.strip_prefix(&wrapper).unwrap_or(&folder).display().to_string();
    Ok(wrapper)
}

fn drop_escaping_links(root: &Path) -> io::Result<Vec<Finding>> {
    let bundle = Bundle::open(root, |_| false).map_err(io::Error::other)?;
    let findings: Vec<_> =
        bundle.entries.iter().filter_map(|(path, _)| check_link(&root.join(path), root)).collect();
    findings.iter().try_for_each(|finding| std::fs::remove_file(finding.file.path()))?;
    Ok(findings)
}

impl Fetched {
    pub(crate) fn new(given: &RemoteSource) -> Result<Self, InputError> {
        let fetch = || -> io::Result<Self> {
            let (mut source, folder) = (given.clone(), tempfile::tempdir()?);
            let (root, mut archive) =
                (folder.path().canonicalize()?.join("files"), folder.path().join("fetched"));
            if source.container == Container::Git {
                let files = FetchedFiles::Git(RemoteRepository::fetch(&mut source, archive)?);
                return Ok(Self { source, files, _folder: folder });
            } else if source.location.starts_with('/') {
                archive = PathBuf::from(&source.location);
            } else {
                download(&source.location, &archive)?;
            }
            let unpack = if source.container == Container::Zip { unzip } else { untar };
            unpack(&archive, &mut Sink::new(&root)?)?;
            let files = FetchedFiles::Folder(top_of_archive(root, &mut source)?);
            Ok(Self { source, files, _folder: folder })
        };
        fetch().map_err(|error| failure(given, error))
    }

    pub(crate) fn repository(&self) -> Option<&RemoteRepository> {
        if let FetchedFiles::Git(repository) = &self.files { Some(repository) } else { None }
    }

    pub(crate) fn paths(&self) -> Result<Vec<PathBuf>, InputError> {
        Ok(match &self.files {
            FetchedFiles::Git(repository) => repository.paths().map(Path::to_owned).collect(),
            FetchedFiles::Folder(top) => {
                Bundle::open(top, |_| false)?.entries.into_iter().map(|(path, _)| path).collect()
            }
        })
    }

    /// Fetches what lies below these paths at once, which is quicker than one by one.
    pub(crate) fn load(&mut self, paths: &[PathBuf]) -> Result<(), InputError> {
        let FetchedFiles::Git(repository) = &mut self.files else { return Ok(()) };
        repository.load(paths).map_err(|error| failure(&self.source, error))
    }

    /// The entries of the marketplace at its top, each with its folder if that lies here.
    pub(crate) fn listings(&mut self) -> Vec<(Value, Option<PathBuf>)> {
        let file = match &mut self.files {
            FetchedFiles::Git(repository) => repository
                .read(Path::new(MARKETPLACE))
                .ok()
                .map(|text| SourceFile::new(MARKETPLACE, &text)),
            FetchedFiles::Folder(top) => SourceFile::read(&top.join(MARKETPLACE)).ok(),
        };
        let marketplace: Value = file.and_then(|file| file.json().ok()).unwrap_or_default();
        let with_folder = |entry: &Value| {
            let folder = entry["source"]
                .as_str()
                .map(|path| Path::new(path).iter().filter(|part| *part != ".").collect());
            (entry.clone(), folder)
        };
        marketplace["plugins"].as_array().into_iter().flatten().map(with_folder).collect()
    }

    /// A copy of one of its folders.
    pub(crate) fn take(&mut self, path: &Path) -> Result<Reviewed, InputError> {
        let source = RemoteSource { path: path.display().to_string(), ..self.source.clone() };
        let mut take = || -> io::Result<Reviewed> {
            let folder = tempfile::tempdir()?;
            let name = match &self.files {
                FetchedFiles::Folder(top) if source.path.is_empty() && !top.ends_with("files") => {
                    top.file_name().unwrap_or_default()
                }
                _ => source.name().as_ref(),
            };
            let root = folder.path().canonicalize()?.join(name);
            let (mut sink, mut submodules) = (Sink::new(&root)?, Vec::new());
            match &mut self.files {
                FetchedFiles::Git(repository) => submodules = repository.export(path, &mut sink)?,
                FetchedFiles::Folder(top) => {
                    for (name, _) in
                        Bundle::open(&top.join(path), |_| false).map_err(io::Error::other)?.entries
                    {
                        std::fs::create_dir_all(root.join(&name).with_file_name(""))?;
                        std::fs::hard_link(top.join(path).join(&name), root.join(&name))?;
                    }
                }
            }
            let dropped_links = drop_escaping_links(&root)?;
            self.add_manifest(path, &root)?;
            let commit = self.repository().map(|repository| repository.commit.clone());
            Ok(Reviewed {
                source: mask(&source.to_string()),
                commit,
                submodules,
                dropped_links,
                unpacked: Some(folder),
                ..Reviewed::folder(root)
            })
        };
        take().map_err(|error| failure(&source, error))
    }

    /// A marketplace can stand in for a plugin's manifest. Installed by itself, the plugin needs one.
    fn add_manifest(&mut self, path: &Path, root: &Path) -> io::Result<()> {
        let manifest = root.join(PLUGIN_MANIFEST);
        if path.as_os_str().is_empty() || manifest.exists() || root.join("SKILL.md").exists() {
            return Ok(());
        }
        let Some((entry, _)) =
            self.listings().into_iter().find(|(_, folder)| folder.as_deref() == Some(path))
        else {
            return Ok(());
        };
        let keys = [
            "name",
            "description",
            "commands",
            "agents",
            "skills",
            "hooks",
            "mcpServers",
            "lspServers",
        ];
        let fields: serde_json::Map<_, _> = keys
            .into_iter()
            .filter_map(|key| Some((key.to_owned(), entry.get(key)?.clone())))
            .collect();
        let text = json!(fields).to_string();
        Sink::new(root)?.add(PLUGIN_MANIFEST, text.len() as u64, 0, text.as_bytes())
    }
}
