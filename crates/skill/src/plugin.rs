//! Plugins: the ones that Claude Code has installed, and the one around a skill.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use skillcage_base::{InputError, Places, SourceFile, real_path};

pub(crate) const MANIFEST: &str = ".claude-plugin/plugin.json";

/// A folder of skills and commands that share scripts and data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plugin {
    /// The prefix of its skills' names.
    pub name: String,
    /// Its folder, without links.
    pub root: PathBuf,
    /// `name@marketplace`, if Claude Code installed it.
    pub installed_id: Option<String>,
}

#[derive(Deserialize)]
struct Registry {
    #[serde(default)]
    plugins: BTreeMap<String, Installations>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Installations {
    Many(Vec<InstalledCopy>),
    One(InstalledCopy),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct InstalledCopy {
    install_path: PathBuf,
    project_path: Option<PathBuf>,
}

#[derive(Deserialize)]
struct Manifest {
    name: Option<String>,
    #[serde(default)]
    skills: Value,
    #[serde(default)]
    commands: Value,
}

impl Plugin {
    /// The plugins installed for the user or for this project.
    pub fn installed(places: &Places) -> Result<Vec<Self>, InputError> {
        let Some(source) =
            SourceFile::read_optional(&places.claude_dir().join("plugins/installed_plugins.json"))?
                .filter(|file| !file.text().trim().is_empty())
        else {
            return Ok(Vec::new());
        };
        let plugin = |(id, installations): (String, Installations)| {
            let installations = match installations {
                Installations::Many(many) => many,
                Installations::One(one) => vec![one],
            };
            let applies = |one: &&InstalledCopy| {
                one.project_path.as_ref().is_none_or(|path| places.cwd.starts_with(path))
            };
            let copy = &installations.iter().find(applies)?.install_path;
            let root =
                in_local_marketplace(&id, places).as_ref().unwrap_or(copy).canonicalize().ok()?;
            Some(Self { name: id.split('@').next()?.to_owned(), root, installed_id: Some(id) })
        };
        Ok(source.json::<Registry>()?.plugins.into_iter().filter_map(plugin).collect())
    }

    /// By the client's records: the repositories of its marketplace and of itself, each with the commit that was installed.
    pub fn repositories(&self, places: &Places) -> Vec<(String, Option<String>)> {
        let Some((id, (name, marketplace))) =
            self.installed_id.as_ref().and_then(|id| Some((id, id.split_once('@')?)))
        else {
            return Vec::new();
        };
        let records = |name: &str| {
            read_json(places.claude_dir().join("plugins").join(name)).unwrap_or_default()
        };
        let (known, installed) =
            (records("known_marketplaces.json"), records("installed_plugins.json"));
        let installations = &installed["plugins"][id];
        let installations =
            installations.as_array().map_or(std::slice::from_ref(installations), Vec::as_slice);
        let is_this = |one: &&Value| {
            one["installPath"].as_str().is_some_and(|path| real_path(path.as_ref()) == self.root)
        };
        let commit =
            installations.iter().find(is_this).and_then(|one| one["gitCommitSha"].as_str());
        let own = known[marketplace]["installLocation"]
            .as_str()
            .and_then(|dir| listed_source(dir.as_ref(), name));
        let address = |source: &Value| match source["repo"].as_str() {
            Some(repository) => Some(format!("https://github.com/{repository}")),
            None => source["url"].as_str().map(str::to_owned),
        };
        let addresses = own.iter().chain([&known[marketplace]["source"]]).filter_map(address);
        addresses.map(|address| (address, commit.map(str::to_owned))).collect()
    }

    /// The further places for skills, then for commands, that its manifest names within it.
    pub(crate) fn declared_paths(&self) -> (Vec<PathBuf>, Vec<PathBuf>) {
        let manifest =
            SourceFile::read(&self.root.join(MANIFEST)).and_then(|file| file.json::<Manifest>());
        let paths = |value: &Value| {
            let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            let real =
                items.iter().filter_map(|item| self.root.join(item.as_str()?).canonicalize().ok());
            real.filter(|path| path.starts_with(&self.root)).collect()
        };
        manifest
            .map(|manifest| (paths(&manifest.skills), paths(&manifest.commands)))
            .unwrap_or_default()
    }

    /// The plugin that `file` belongs to.
    pub(crate) fn around(file: &Path, places: &Places) -> Result<Option<Self>, InputError> {
        if let Some(plugin) =
            Self::installed(places)?.into_iter().find(|plugin| file.starts_with(&plugin.root))
        {
            return Ok(Some(plugin));
        }
        // A repository that is a plugin may also keep skills of its own under `.claude`.
        let mut ancestors = file
            .ancestors()
            .skip(1)
            .take_while(|dir| !dir.ends_with(".claude") && !dir.ends_with(".agents"));
        ancestors.find_map(|dir| Self::at(dir).transpose()).transpose()
    }

    /// The plugin that a client has loaded from `root`, which need not have a manifest.
    pub fn loaded_from(root: &Path, places: &Places) -> Result<Option<Self>, InputError> {
        let installed = Self::installed(places)?.into_iter().find(|plugin| plugin.root == root);
        installed.map_or_else(|| Self::at(root), |plugin| Ok(Some(plugin)))
    }

    /// The plugin whose manifest is in `root`, if there is one.
    pub fn at(root: &Path) -> Result<Option<Self>, InputError> {
        let Some(manifest) = SourceFile::read_optional(&root.join(MANIFEST))? else {
            return Ok(None);
        };
        let name = manifest.json::<Manifest>()?.name;
        let name = name
            .unwrap_or_else(|| root.file_name().unwrap_or_default().to_string_lossy().into_owned());
        Ok(Some(Self { name, root: root.to_owned(), installed_id: None }))
    }
}

fn read_json(path: PathBuf) -> Option<Value> {
    SourceFile::read(&path).ok()?.json().ok()
}

/// Where the marketplace in `dir` says that its plugin `name` is.
fn listed_source(dir: &Path, name: &str) -> Option<Value> {
    let listing = read_json(dir.join(".claude-plugin/marketplace.json"))?;
    Some(
        listing["plugins"].as_array()?.iter().find(|entry| entry["name"] == name)?["source"]
            .clone(),
    )
}

/// The client loads the plugins of a marketplace that is a folder from there, and not from its copy.
fn in_local_marketplace(id: &str, places: &Places) -> Option<PathBuf> {
    let (name, marketplace) = id.split_once('@')?;
    let known = read_json(places.claude_dir().join("plugins/known_marketplaces.json"))?;
    let source =
        Some(&known[marketplace]["source"]).filter(|source| source["source"] == "directory")?;
    let dir = Path::new(source["path"].as_str()?);
    Some(dir.join(listed_source(dir, name)?.as_str()?))
}
