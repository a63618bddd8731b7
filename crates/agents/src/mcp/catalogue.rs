//! The skills that an MCP client may list, load, read and run.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use serde::Serialize;
use skillcage_engine::grants::PathPattern;
use skillcage_engine::policy::Visibility;
use skillcage_engine::skill::{SkillKind, SourceFile, discover};
use skillcage_engine::{
    Action, Arguments, Engine, Error, Event, Planner, ReadDecision, ScriptCall, Skill, Subject,
    mask,
};

use crate::answer::{CallResult, explained, render, run_call};
use crate::invoker::Invoker;

/// The files of the skills that the user or the model has loaded.
pub type LoadedSkills = Mutex<BTreeSet<PathBuf>>;

/// Why a call gave no result, for the model.
pub struct ToolFailure(pub String);

impl<E: Into<Error>> From<E> for ToolFailure {
    fn from(error: E) -> Self {
        Self(explained(&error.into()))
    }
}

#[derive(Serialize)]
pub struct Instructions {
    pub text: String,
    context: Option<String>,
    agent: Option<String>,
}

pub struct Catalogue<'a> {
    pub engine: &'a Engine,
    pub loaded: &'a LoadedSkills,
}

impl Catalogue<'_> {
    /// Lists the skills' names and descriptions. The model sees a skill with `paths` only for a matching `path`.
    pub fn list(
        &self,
        invoker: Invoker,
        path: Option<&str>,
    ) -> Result<Vec<(String, String)>, ToolFailure> {
        let Planner { places, policy, .. } = &**self.engine;
        let applies = |skill: &Skill| {
            let globs = skill.frontmatter.paths();
            let matches = |glob: &String| {
                let glob = if glob.contains('/') {
                    glob.trim_start_matches('/').to_owned()
                } else {
                    format!("**/{glob}")
                };
                path.zip(PathPattern::new(&places.project, &glob).ok())
                    .is_some_and(|(path, pattern)| pattern.matches(&places.cwd.join(path)))
            };
            invoker == Invoker::User || globs.is_empty() || globs.iter().any(matches)
        };
        let entry = |skill: Skill| {
            let is_name_only = invoker == Invoker::Model
                && matches!(policy.visibility(&skill), Some((Visibility::NameOnly, _)));
            (skill.name.clone(), if is_name_only { String::new() } else { skill.description() })
        };
        let skills = discover(places)?
            .into_iter()
            .filter_map(|candidate| Skill::load(&candidate, places).ok());
        Ok(skills
            .filter(|skill| invoker.may_invoke(self.engine, skill) && applies(skill))
            .map(entry)
            .collect())
    }

    pub async fn load(
        &self,
        invoker: Invoker,
        name: &str,
        arguments: &str,
    ) -> Result<Instructions, ToolFailure> {
        let skill = self.find(name)?;
        if !invoker.may_invoke(self.engine, &skill) {
            return Err(ToolFailure(format!(
                "the {} may not invoke the skill {name}",
                invoker.name()
            )));
        }
        let text = render(self.engine, &skill, &Arguments::from_raw(arguments)).await?;
        self.loaded
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(skill.source.path().to_owned());
        let [context, agent] = ["context", "agent"].map(|key| skill.frontmatter.text(key));
        Ok(Instructions { text, context, agent })
    }

    pub fn read(&self, name: &str, relative: &str) -> Result<String, ToolFailure> {
        let skill = self.find_loaded(name)?;
        let access =
            self.engine.file_access(&self.engine.plan(Subject::of(&skill, Action::FileTool))?)?;
        let is_bundled = |path: &PathBuf| {
            (skill.kind == SkillKind::Skill || skill.plugin.is_some())
                && path.starts_with(skill.bundle_root())
                && access.may_read(path).is_ok()
        };
        let path = skill.dir.join(relative).canonicalize().ok().filter(is_bundled);
        let decision = if path.is_some() { ReadDecision::Allowed } else { ReadDecision::Refused };
        self.engine.record([Event::Read { skill: name, path: relative, decision }])?;
        let path = path.ok_or_else(|| {
            ToolFailure(format!("the skill {name} has no readable file {relative}"))
        })?;
        Ok(mask(SourceFile::read_within(skill.bundle_root(), &path)?.text()))
    }

    pub(crate) async fn run(&self, name: &str, command: &str) -> Result<CallResult, ToolFailure> {
        let (skill, call) = (self.find_loaded(name)?, ScriptCall::Line(command.into()));
        Ok(run_call(
            self.engine,
            Subject::of(&skill, Action::ScriptCall(&call)),
            &Default::default(),
        )
        .await?)
    }

    /// Loads a skill by its name only: a path would let the model write itself a skill.
    fn find(&self, name: &str) -> Result<Skill, ToolFailure> {
        let candidates = discover(&self.engine.places)?;
        let candidate = candidates.iter().find(|candidate| candidate.name == name);
        Ok(Skill::load(
            candidate
                .ok_or_else(|| ToolFailure(format!("there is no skill {name}; see list_skills")))?,
            &self.engine.places,
        )?)
    }

    fn find_loaded(&self, name: &str) -> Result<Skill, ToolFailure> {
        let skill = self.find(name)?;
        let is_loaded = self
            .loaded
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .contains(skill.source.path());
        if is_loaded { Ok(skill) } else { Err(ToolFailure(format!("load the skill {name} first"))) }
    }
}
