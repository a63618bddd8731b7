//! The skills and plugins that a source offers, and the choice among them.

use std::path::{Path, PathBuf};

use serde_json::Value;
use skillcage_engine::Places;
use skillcage_engine::base::InputError;
use skillcage_engine::skill::{Candidate, Skill, SourceFile};

use crate::fetched::{Fetched, failure};
use crate::reviewed::Reviewed;
use crate::source::RemoteSource;
use crate::targets::PLUGIN_MANIFEST;

/// One skill or plugin that can be installed.
#[derive(Clone, PartialEq)]
pub struct Offer {
    /// The name of the offer's folder, or the name that a marketplace gives it.
    pub name: String,
    /// Whether it is a skill that also comes with one of the plugins.
    pub is_in_plugin: bool,
    path: PathBuf,
    /// Where a marketplace says that it lies, if not here.
    elsewhere: Option<RemoteSource>,
}

/// All that one source offers.
pub struct Offers {
    fetched: Fetched,
    /// The offers, plugins first.
    pub all: Vec<Offer>,
}

/// The repository that a marketplace's entry names.
fn source_of(entry: &Value) -> Option<RemoteSource> {
    let text = |key: &str| entry[key].as_str().unwrap_or_default();
    let location = entry["repo"]
        .as_str()
        .or(entry["url"].as_str())
        .filter(|location| !location.starts_with("file:"))?;
    let reference = entry["sha"].as_str().unwrap_or(text("ref"));
    RemoteSource::parse_remote(&format!("{location}#{reference}:{}", text("path")))
}

impl Offer {
    /// Whether it lies in the source itself.
    pub fn is_here(&self) -> bool {
        self.elsewhere.is_none()
    }
}

impl Offers {
    /// Fetches the names of the source's files, and none of their content that is not needed.
    pub fn fetch(source: &RemoteSource) -> Result<Self, InputError> {
        let mut fetched = Fetched::new(source)?;
        let (top, paths) = (PathBuf::from(&fetched.source.path), fetched.paths()?);
        let holders = |file: &'static str| {
            let files = paths.iter().filter(move |path| path.ends_with(file));
            files.filter_map(move |path| path.ancestors().nth(Path::new(file).iter().count()))
        };
        let offer = |path: &Path, is_in_plugin| {
            let name = RemoteSource { path: path.display().to_string(), ..source.clone() }
                .name()
                .to_owned();
            Offer { name, is_in_plugin, path: path.to_owned(), elsewhere: None }
        };
        let mut all: Vec<_> = holders(PLUGIN_MANIFEST).map(|path| offer(path, false)).collect();
        for (entry, folder) in fetched.listings() {
            let name = entry["name"].as_str().unwrap_or_default().to_owned();
            let has_files = |dir: &PathBuf| {
                !dir.as_os_str().is_empty()
                    && paths.iter().any(|path| path.starts_with(dir))
                    && !paths.contains(&dir.join("SKILL.md"))
            };
            match (
                all.iter_mut()
                    .find(|known| known.is_here() && Some(&known.path) == folder.as_ref()),
                &folder,
            ) {
                (Some(known), _) => known.name = name,
                (None, Some(dir)) if has_files(dir) => {
                    all.push(Offer { name, ..offer(dir, false) })
                }
                (None, None) => all.extend(source_of(&entry["source"]).map(|far| Offer {
                    name,
                    elsewhere: Some(far),
                    ..offer(Path::new(""), false)
                })),
                _ => {}
            }
        }
        all.retain(|plugin| plugin.path.starts_with(&top));
        let plugins: Vec<_> = all
            .iter()
            .filter(|plugin| plugin.is_here())
            .map(|plugin| plugin.path.clone())
            .collect();
        let skills = holders("SKILL.md")
            .filter(|dir| dir.starts_with(&top) && !plugins.iter().any(|root| root == dir));
        all.extend(skills.map(|dir| offer(dir, plugins.iter().any(|root| dir.starts_with(root)))));
        if all.is_empty() {
            let namesake =
                holders("SKILL.md").find(|dir| !top.as_os_str().is_empty() && dir.ends_with(&top));
            let hint = namesake
                .map(|dir| format!("; there is one in {}", dir.display()))
                .unwrap_or_default();
            return Err(failure(source, format!("holds no SKILL.md and no plugin{hint}")));
        }
        Ok(Self { fetched, all })
    }

    /// What is meant when no name is given: the folder itself, or the only thing in it.
    pub fn obvious(&self) -> Option<Offer> {
        let own = self
            .all
            .iter()
            .find(|offer| offer.is_here() && offer.path == Path::new(&self.fetched.source.path));
        let mut whole = self.all.iter().filter(|offer| !offer.is_in_plugin);
        own.or(whole.next().filter(|_| whole.next().is_none())).cloned()
    }

    /// The folders of a marketplace's entry that only groups skills of its repository. Any other name stands for itself.
    pub fn members_of(&mut self, name: &str) -> Vec<String> {
        let is_group = |(entry, folder): &(Value, Option<PathBuf>)| {
            entry["name"] == name && folder.as_ref().is_some_and(|dir| dir.as_os_str().is_empty())
        };
        let is_offer = self.all.iter().any(|offer| offer.name == name);
        let group = self.fetched.listings().into_iter().find(is_group).filter(|_| !is_offer);
        let Some(skills) = group.and_then(|(entry, _)| entry["skills"].as_array().cloned()) else {
            return vec![name.to_owned()];
        };
        let folders = skills.iter().filter_map(Value::as_str);
        folders.map(|folder| folder.trim_start_matches("./").to_owned()).collect()
    }

    /// Finds an offer by its name, its folder, or the name in its frontmatter. A plugin comes before a skill.
    pub fn named(&mut self, name: &str, places: &Places) -> Result<Offer, InputError> {
        let mut found: Vec<_> = self
            .all
            .iter()
            .filter(|offer| offer.name == name || offer.path == Path::new(name))
            .cloned()
            .collect();
        if found.is_empty() {
            found = self.all.iter().filter(|offer| offer.is_here()).cloned().collect();
            self.load(&found)?;
            found
                .retain(|offer| self.take(offer, places).is_ok_and(|subject| subject.name == name));
        } else if found.iter().any(|offer| !offer.is_in_plugin) {
            found.retain(|offer| !offer.is_in_plugin);
        }
        let paths: Vec<_> = found.iter().map(|offer| offer.path.display().to_string()).collect();
        match found.as_slice() {
            [only] => Ok(only.clone()),
            [] => Err(failure(
                &self.fetched.source,
                format!("has no skill or plugin `{name}`; `--list` shows them"),
            )),
            _ => Err(failure(
                &self.fetched.source,
                format!(
                    "has `{name}` more than once; give one of these to --skill: {}",
                    paths.join(", ")
                ),
            )),
        }
    }

    /// Fetches the files of several at once.
    pub fn load(&mut self, offers: &[Offer]) -> Result<(), InputError> {
        self.fetched.load(
            &offers
                .iter()
                .filter(|offer| offer.is_here())
                .map(|offer| offer.path.clone())
                .collect::<Vec<_>>(),
        )
    }

    /// A copy of it, in a folder of the name that it will have.
    pub fn take(&mut self, offer: &Offer, places: &Places) -> Result<Reviewed, InputError> {
        match &offer.elsewhere {
            Some(source) => Reviewed::fetch_bundle(source, places),
            None => self.fetched.take(&offer.path)?.named_for_installing(places),
        }
    }
}

impl Reviewed {
    /// The one skill or plugin at `source`.
    pub fn fetch_bundle(source: &RemoteSource, places: &Places) -> Result<Self, InputError> {
        Self::fetch(source)?.named_for_installing(places)
    }

    /// What its author says that it is for.
    pub fn description(&self, places: &Places) -> String {
        let of_plugin = || {
            SourceFile::read_within(&self.root, &self.root.join(PLUGIN_MANIFEST))
                .ok()?
                .json::<Value>()
                .ok()?["description"]
                .as_str()
                .map(str::to_owned)
        };
        of_plugin()
            .or_else(|| Some(self.lone_skill(places).ok()?.description()))
            .unwrap_or_default()
    }

    /// Whether it has a plugin's manifest.
    pub fn is_plugin(&self) -> bool {
        self.root.join(PLUGIN_MANIFEST).exists()
    }

    fn lone_skill(&self, places: &Places) -> Result<Skill, InputError> {
        let candidate = Candidate::at(&self.root)
            .map_err(|_| InputError::in_file(&self.source, "is no skill and no plugin"))?;
        Skill::load(&candidate, places)
    }

    fn named_for_installing(mut self, places: &Places) -> Result<Self, InputError> {
        let refuse = |message| InputError::in_file(&self.source, message);
        let skill = (!self.is_plugin()).then(|| self.lone_skill(places)).transpose()?;
        if skill
            .as_ref()
            .is_some_and(|skill| skill.source.text().contains("${CLAUDE_PLUGIN_ROOT}/"))
        {
            return Err(refuse(
                "uses the files of its plugin, so it cannot work alone; add the whole plugin",
            ));
        }
        let is_plain = |name: &String| {
            name.starts_with(char::is_alphanumeric)
                && name.len() <= 200
                && name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
        };
        let declared = skill.and_then(|skill| skill.frontmatter.text("name"));
        let name = declared.filter(is_plain).or(Some(self.name.clone()).filter(is_plain));
        let name = name.ok_or_else(|| refuse("has no name that a folder could have"))?;
        let root = self.root.with_file_name(&name);
        std::fs::rename(&self.root, &root)
            .map_err(|error| InputError::in_file(&self.source, error))?;
        (self.root, self.name) = (root, name);
        Ok(self)
    }
}
