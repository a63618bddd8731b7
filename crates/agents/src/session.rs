//! The skills that one conversation has loaded. It is stored, so that it outlasts a restart.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use skillcage_engine::base::{InputError, SourceFile, make_private_dir, path_key};
use skillcage_engine::skill::Candidate;
use skillcage_engine::{ApprovalStatus, Error, Owner, Places, Planner, Skill, Versioned};

/// Longer than a client keeps a conversation.
const KEPT_FOR: Duration = Duration::from_secs(90 * 24 * 60 * 60);
/// The user ends every skill by saying this.
pub(crate) const DONE: &str = "skillcage done";

#[derive(Serialize, Deserialize)]
pub(crate) struct Session {
    version: u32,
    pub skills: Vec<LoadedSkill>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct LoadedSkill {
    pub path: PathBuf,
    /// Its rules as they were, since editing the file must not change them.
    frontmatter: String,
    /// Whether its text is in the main conversation.
    lingers: bool,
    /// Whether the user has been asked if it is done.
    pub was_asked_about: bool,
    /// Whether the user has sent no message since. Claude Code's mod keeps that itself.
    pub is_of_this_turn: bool,
}

/// Where a skill's text has gone.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Reader {
    Conversation,
    Subagent,
}

/// The skills that count for a tool call.
#[derive(Default)]
pub(crate) struct Active {
    /// Loaded since the user's last message, in that order.
    pub current: Vec<Skill>,
    /// Unapproved and loaded earlier. Their own rules have ended.
    pub lingering: Vec<Skill>,
}

impl Active {
    pub(crate) fn all(&self) -> impl DoubleEndedIterator<Item = &Skill> {
        self.lingering.iter().chain(&self.current)
    }
}

impl Versioned for Session {
    const VERSION: u32 = 1;
}

fn path(places: &Places, id: &str) -> PathBuf {
    places.state_dir().join("sessions").join(path_key(Path::new(id)) + ".json")
}

pub(crate) fn is_approved(planner: &Planner, owner: Owner<'_>) -> bool {
    planner
        .approval_of(owner)
        .is_ok_and(|approval| matches!(approval.status, ApprovalStatus::Approved { .. }))
}

impl Session {
    pub(crate) fn read(places: &Places, id: &str) -> Result<Self, InputError> {
        let file = SourceFile::read_optional(&path(places, id))?;
        file.as_ref()
            .map_or(Ok(Self { version: Self::VERSION, skills: Vec::new() }), Self::from_file)
    }

    /// Stores nothing for a conversation that has no skill.
    pub(crate) fn change(
        places: &Places,
        id: &str,
        change: impl FnOnce(&mut Vec<LoadedSkill>),
    ) -> Result<(), InputError> {
        match path(places, id) {
            path if path.exists() => Self::update(
                &path,
                || Self::read(places, id),
                |session| change(&mut session.skills),
            ),
            _ => Ok(()),
        }
    }

    pub(crate) fn add(
        places: &Places,
        id: &str,
        skill: &Skill,
        reader: Reader,
    ) -> Result<(), InputError> {
        let path = path(places, id);
        if let Some(dir) = path.parent().filter(|_| !path.exists()) {
            make_private_dir(dir).map_err(|error| InputError::in_file(dir, error))?;
            let is_old = |entry: &std::fs::DirEntry| {
                entry
                    .metadata()
                    .and_then(|file| file.modified())
                    .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > KEPT_FOR))
            };
            dir.read_dir()
                .into_iter()
                .flatten()
                .flatten()
                .filter(is_old)
                .for_each(|entry| drop(std::fs::remove_file(entry.path())));
        }
        Self::update(
            &path,
            || Self::read(places, id),
            |Self { skills, .. }| {
                let earlier =
                    skills.extract_if(.., |known| known.path == skill.source.path()).last();
                skills.push(LoadedSkill {
                    path: skill.source.path().to_owned(),
                    frontmatter: skill.source.text()[..skill.body_start].to_owned(),
                    lingers: reader == Reader::Conversation
                        || earlier.is_some_and(|known| known.lingers),
                    was_asked_about: false,
                    is_of_this_turn: true,
                });
            },
        )
    }

    /// `current` are the files of this turn's skills.
    pub(crate) fn active(&self, planner: &Planner, current: &[PathBuf]) -> Result<Active, Error> {
        let mut active = Active::default();
        for path in current {
            let now = planner.load(&path.display().to_string());
            let real = now.as_ref().map_or(path.as_path(), |skill| skill.source.path());
            let then = self.skills.iter().find(|known| known.path == real);
            active.current.push(match (now, then) {
                (Ok(now), Some(then))
                    if now.source.text()[..now.body_start] == then.frontmatter =>
                {
                    now
                }
                (now, Some(then)) => with_text(now.ok(), &then.path, &then.frontmatter)?,
                (now, None) => now?,
            });
        }
        for known in self.skills.iter().filter(|known| known.lingers) {
            let now = planner.load(&known.path.display().to_string()).ok();
            let is_current = active.current.iter().any(|skill| skill.source.path() == known.path);
            if !is_current
                && !now.as_ref().is_some_and(|skill| is_approved(planner, Owner::Skill(skill)))
            {
                active.lingering.push(with_text(now, &known.path, "")?);
            }
        }
        Ok(active)
    }
}

/// The skill at `path`, which may be gone, with another text.
fn with_text(now: Option<Skill>, path: &Path, text: &str) -> Result<Skill, InputError> {
    let (candidate, plugin) = match now {
        Some(skill) => (
            Candidate { name: skill.name, origin: skill.origin, file: path.to_owned() },
            skill.plugin,
        ),
        None => (Candidate::at(path)?, None),
    };
    Skill::parse(SourceFile::new(path, text), &candidate, plugin)
}
