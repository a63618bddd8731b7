//! What Claude Code would start here by itself, and how.

use std::path::PathBuf;

use skillcage_engine::base::SourceFile;
use skillcage_engine::skill::{Part, PartKind, discover, discover_plugins};
use skillcage_engine::{Error, Owner, Planner, Skill};

use super::gate::{Admission, Prefix, can_be_confined, hooks_of};
use super::prefix::agents_with_hooks;

/// A plugin, skill or subagent that has hooks, servers, monitors or mods.
pub struct Starter {
    /// The name of the plugin, skill or subagent.
    pub name: String,
    /// What `skillcage approve` takes.
    pub path: PathBuf,
    /// The parts that a plain approval would start, confined.
    pub waiting: Vec<String>,
    /// The parts that need more than a plain approval.
    pub stopped: Vec<String>,
    /// The parts that are approved to run unconfined.
    pub unconfined: Vec<String>,
}

/// Every one of them.
pub fn starters(planner: &Planner) -> Result<Vec<Starter>, Error> {
    let places = &planner.places;
    let plugins = discover_plugins(places)?;
    let skills =
        discover(places)?.into_iter().filter_map(|candidate| Skill::load(&candidate, places).ok());
    let (skills, agents): (Vec<_>, _) = (skills.collect(), agents_with_hooks(places));
    let of_agent = |agent| {
        (
            Owner::Skill(agent),
            hooks_of(agent)
                .into_iter()
                .filter(|hook| !can_be_confined(hook, Prefix::Available))
                .collect(),
        )
    };
    let owners = plugins.iter().map(|plugin| (Owner::Plugin(plugin), plugin.parts()));
    let owners = owners
        .chain(skills.iter().map(|skill| (Owner::Skill(skill), hooks_of(skill))))
        .chain(agents.iter().map(of_agent));
    let describe = |(owner, parts): (Owner<'_>, Vec<Part>)| {
        let gate = Admission::of(planner, owner, Prefix::Available)?;
        let those = |is_meant: &dyn Fn(&Part) -> bool| {
            let mut names =
                Vec::from_iter(parts.iter().filter(|part| is_meant(part)).map(Part::to_string));
            names.dedup();
            names
        };
        Ok(Starter {
            name: owner.name(),
            path: owner.path().to_owned(),
            waiting: those(&|part| gate.lacking(part).is_some_and(|flags| flags.is_empty())),
            stopped: those(&|part| gate.lacking(part).is_some_and(|flags| !flags.is_empty())),
            unconfined: those(&|part| gate.runs_unconfined(part)),
        })
    };
    owners.filter(|(_, parts)| !parts.is_empty()).map(describe).collect()
}

/// The project's own hooks and servers, each with its file. They are no skill's, and run unconfined.
pub(super) fn projects_own(planner: &Planner) -> Vec<String> {
    let project = &planner.places.project;
    let of_file = |name: &str| {
        let path = Some(project.join(name))
            .filter(|path| *path != planner.places.claude_dir().join("settings.json"))?;
        let value: serde_json::Value = SourceFile::read(&path).ok()?.json().ok()?;
        let mut parts = Part::hooks_in(&value["hooks"]);
        parts.extend(Part::servers_in(PartKind::Server, &value["mcpServers"]));
        Some(
            parts
                .iter()
                .filter(|part| part.command().is_some())
                .map(|part| format!("the {part} of {name}"))
                .collect::<Vec<_>>(),
        )
    };
    [".claude/settings.json", ".claude/settings.local.json", ".mcp.json"]
        .into_iter()
        .filter_map(of_file)
        .flatten()
        .collect()
}
