//! The skills and plugins whose words one conversation has taken in. It outlasts a restart.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use skillcage_engine::base::{InputError, SourceFile, make_private_dir, path_key};
use skillcage_engine::skill::Candidate;
use skillcage_engine::{Error, Owner, Places, Planner, Skill, Versioned};

use crate::active::{Active, ActiveOwner};
use crate::attribution::Cause;

/// Longer than a client keeps a conversation.
const KEPT_FOR: Duration = Duration::from_secs(90 * 24 * 60 * 60);
const MAX_TEMP_FILES: usize = 200;
/// The user ends every skill by saying this, or one by adding its name.
pub(crate) const DONE: &str = "skillcage done";

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Conversation {
    version: u32,
    /// The loaded skills and plugins, the oldest first.
    skills: Vec<LoadedOwner>,
    /// What the agent's file tools have made in `/tmp`.
    #[serde(default)]
    temp_files: Vec<PathBuf>,
    /// The sessions whose skills it has taken over.
    #[serde(default)]
    parents: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
struct LoadedOwner {
    /// A skill's file, or a plugin's folder.
    path: PathBuf,
    #[serde(default)]
    name: String,
    #[serde(default)]
    is_plugin: bool,
    /// A skill's rules as they were, since editing the file must not change them.
    frontmatter: String,
    /// Whether the user has sent no message since, so that those rules hold.
    is_of_this_turn: bool,
    /// Whether those rules hold only in subagents.
    #[serde(default)]
    is_of_subagent: bool,
}

/// How a skill's words have reached the model.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Activation {
    /// The client has loaded it, and applies its rules.
    Invoked,
    /// The client has loaded it in a subagent, whose answer then reaches the conversation.
    InvokedInSubagent,
    /// The model has read it as plain text.
    Read,
}

impl Versioned for Conversation {
    const VERSION: u32 = 1;
}

fn path(places: &Places, id: &str) -> PathBuf {
    places.state_dir().join("sessions").join(path_key(Path::new(id)) + ".json")
}

fn remove_old_sessions(dir: &Path) {
    for entry in dir.read_dir().into_iter().flatten().flatten() {
        let changed = entry.metadata().and_then(|file| file.modified());
        if changed.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > KEPT_FOR)) {
            let _ = skillcage_engine::files::remove_tree(&entry.path());
        }
    }
}

impl Conversation {
    pub(crate) fn read(places: &Places, id: &str) -> Result<Self, InputError> {
        match SourceFile::read_optional(&path(places, id))? {
            Some(file) => Self::from_file(&file),
            None => Ok(Self { version: Self::VERSION, ..Self::default() }),
        }
    }

    fn change(places: &Places, id: &str, change: impl FnOnce(&mut Self)) -> Result<(), InputError> {
        let path = path(places, id);
        if let Some(dir) = path.parent().filter(|_| !path.exists()) {
            make_private_dir(dir).map_err(|error| InputError::in_file(dir, error))?;
            remove_old_sessions(dir);
        }
        Self::update(&path, || Self::read(places, id), change)
    }

    pub(crate) fn activate(
        places: &Places,
        id: &str,
        owner: Owner<'_>,
        route: Activation,
    ) -> Result<(), InputError> {
        let frontmatter = owner.skill().map(|skill| &skill.source.text()[..skill.body_start]);
        let loaded = LoadedOwner {
            path: owner.path().to_owned(),
            name: owner.name(),
            is_plugin: frontmatter.is_none(),
            frontmatter: frontmatter.unwrap_or_default().to_owned(),
            is_of_this_turn: route != Activation::Read,
            is_of_subagent: route == Activation::InvokedInSubagent,
        };
        Self::change(places, id, |Self { skills, .. }| {
            let is_same = |known: &LoadedOwner| known.path == loaded.path;
            if route != Activation::Read || !skills.iter().any(is_same) {
                skills.retain(|known| !is_same(known));
                skills.push(loaded);
            }
        })
    }

    /// A fork or a subagent starts with what its parents have taken in. It does so once.
    pub(crate) fn inherit(places: &Places, id: &str, parents: &[String]) -> Result<(), InputError> {
        for parent in parents.iter().filter(|parent| path(places, parent).exists()) {
            let inherited = Self::read(places, parent)?;
            Self::change(places, id, |own| {
                if !own.parents.contains(parent) {
                    own.parents.push(parent.clone());
                    own.skills.splice(..0, inherited.skills);
                    own.temp_files.extend(inherited.temp_files);
                }
            })?;
        }
        Ok(())
    }

    /// A message of the user's ends the skills' own rules, and [`DONE`] ends the skills.
    pub(crate) fn hear_message(places: &Places, id: &str, text: &str) -> Result<(), InputError> {
        if !path(places, id).exists() {
            return Ok(());
        }
        let named = text.trim().strip_prefix(DONE);
        let is_ended = |known: &LoadedOwner| {
            named.is_some_and(|rest| rest.is_empty() || rest.strip_prefix(' ') == Some(&known.name))
        };
        Self::change(places, id, |Self { skills, .. }| {
            skills.retain(|known| !is_ended(known));
            skills.iter_mut().for_each(|known| known.is_of_this_turn = false);
        })
    }

    pub(crate) fn add_temp_file(places: &Places, id: &str, file: &Path) -> Result<(), InputError> {
        Self::change(places, id, |Self { temp_files, .. }| {
            temp_files.retain(|known| known != file);
            temp_files.push(file.to_owned());
            temp_files.drain(..temp_files.len().saturating_sub(MAX_TEMP_FILES));
        })
    }

    /// This record as the main conversation sees it, where a subagent's rules do not hold.
    pub(crate) fn outside_subagents(mut self) -> Self {
        self.skills.iter_mut().for_each(|known| known.is_of_this_turn &= !known.is_of_subagent);
        self
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.skills.iter().map(|known| skillcage_engine::printable(&known.name, &[])).collect()
    }

    pub(crate) fn active(self, planner: &Planner) -> Result<Active, Error> {
        let owners = self.skills.iter().map(|known| known.as_it_was(planner));
        Ok(Active { owners: owners.collect::<Result<_, _>>()?, temp_files: self.temp_files })
    }
}

impl LoadedOwner {
    /// The skill may have changed or gone since.
    fn as_it_was(&self, planner: &Planner) -> Result<ActiveOwner, InputError> {
        let is_of_this_turn = self.is_of_this_turn;
        if self.is_plugin {
            return Ok(ActiveOwner { cause: Cause::at(&self.path, planner), is_of_this_turn });
        }
        let then = SourceFile::new(&self.path, &self.frontmatter);
        let skill = match planner.load(&self.path.display().to_string()) {
            Ok(now) if now.source.text()[..now.body_start] == self.frontmatter => now,
            Ok(Skill { name, origin, plugin, .. }) => {
                Skill::parse(then, &Candidate { name, origin, file: self.path.clone() }, plugin)?
            }
            Err(_) => Skill::parse(then, &Candidate::at(&self.path)?, None)?,
        };
        Ok(ActiveOwner { cause: Cause::Skill(Box::new(skill)), is_of_this_turn })
    }
}
