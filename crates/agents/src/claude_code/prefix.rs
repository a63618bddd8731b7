//! `CLAUDE_CODE_SHELL_PREFIX`: the client hands over each hook and MCP server that it starts by a shell.

use std::io::Read;
use std::path::PathBuf;

use serde_json::Value;
use skillcage_engine::base::agents::CLAUDE_CODE;
use skillcage_engine::base::{InputError, real_path};
use skillcage_engine::policy::{Mode, Request};
use skillcage_engine::skill::{Candidate, Part, PartKind, discover_in_plugin};
use skillcage_engine::{
    Action, Error, Places, Plan, Planner, ScriptCall, Skill, Subject, stored_glob,
};

use super::gate::{hooks_of, load_for_hooks, variables_in};
use super::hook_answers::HookInput;
use crate::active::is_approved;
use crate::attribution::Cause;
use crate::session::{Activation, Conversation};

/// The client starts a server's prefix as one program, so this program has a second name for it.
const PROGRAM_NAME: &str = "skillcage-shell-prefix";

/// A command that is to run confined.
pub struct Started {
    /// Whose it is.
    pub cause: Cause,
    /// How it runs.
    pub plan: Plan,
    /// What the client has sent a hook. A server has none, since its input streams.
    pub input: Option<Vec<u8>>,
    parsed_input: HookInput,
}

impl Started {
    /// What the client gets of a hook's output. Words for the model make their author active.
    pub fn answer(&self, places: &Places, output: Vec<u8>, status: u8) -> Result<Vec<u8>, Error> {
        let input = &self.parsed_input;
        let answer =
            if self.plan.unconfined().is_some() { output } else { input.without_decisions(output) };
        if input.gives_words(&answer, status) {
            Conversation::activate(
                places,
                &input.session_id,
                self.cause.owner(),
                Activation::Read,
            )?;
        }
        Ok(answer)
    }
}

/// Whether this process was started under the name that [`link`] gives.
pub fn is_this_process() -> bool {
    std::env::args_os()
        .next()
        .is_some_and(|name| std::path::Path::new(&name).ends_with(PROGRAM_NAME))
}

/// The value of the prefix: a link to this program, made or mended if need be.
pub(super) fn link(places: &Places) -> Result<PathBuf, InputError> {
    crate::executable::link_at(places.state_dir().join(PROGRAM_NAME))
}

/// Whether it is one of the model's Bash calls, which the mod has judged already.
pub fn is_bash_call(command: &str, places: &Places) -> bool {
    !places.env.contains_key("CLAUDE_PLUGIN_ROOT")
        && command.contains("eval ")
        && command.contains("&& pwd -P >| ")
}

/// The definitions of subagents that have hooks.
pub(super) fn agents_with_hooks(places: &Places) -> Vec<Skill> {
    let projects = places
        .cwd
        .ancestors()
        .take_while(|dir| dir.starts_with(&places.project))
        .map(|dir| dir.join(".claude"));
    let mut paths: Vec<PathBuf> =
        projects.chain([places.claude_dir()]).map(|dir| dir.join("agents")).collect();
    let (mut index, mut seen) = (0, std::collections::HashSet::new());
    while let Some(path) = paths.get(index).cloned() {
        if path.is_dir() && seen.insert(real_path(&path)) {
            paths.extend(path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
        }
        index += 1;
    }
    paths.retain(|path| path.is_file());
    let agents =
        paths.iter().filter_map(|path| load_for_hooks(&Candidate::at(path).ok()?, places).ok());
    agents.filter(|agent| !hooks_of(agent).is_empty()).collect()
}

/// The client may have filled in the `${…}` of its text.
fn has_hook(parts: &[Part], command: &str) -> bool {
    let is_filled_in = |declared: &str| {
        let mut pieces = declared.split("${");
        let rest = command.trim().strip_prefix(pieces.next().unwrap_or_default());
        let mut literals =
            pieces.map(|piece| piece.split_once('}').map_or(piece, |(_, after)| after));
        let rest = rest.and_then(|rest| {
            literals.try_fold(rest, |rest, literal| Some(rest.split_once(literal)?.1))
        });
        rest.is_some_and(|rest| rest.is_empty() || declared.contains("${"))
    };
    parts.iter().any(|part| {
        part.kind == PartKind::Hook && part.command().map(str::trim).is_some_and(is_filled_in)
    })
}

/// `None` for the user's own hooks and servers, which skillcage leaves alone.
pub fn start(planner: &Planner, command: &str) -> Result<Option<Started>, Error> {
    planner.set_agent(CLAUDE_CODE.name);
    let places = &planner.places;
    let root = places.env.get("CLAUDE_PLUGIN_ROOT").map(|root| real_path(root.as_ref()));
    let mut cause = match &root {
        Some(root) => Cause::at(root, planner),
        None => match agents_with_hooks(places)
            .into_iter()
            .find(|agent| has_hook(&agent.hooks(), command))
        {
            Some(agent) => Cause::Skill(Box::new(agent)),
            None => return planner.record_passed("hook", command).map(|()| None),
        },
    };
    let parts = cause.owner().plugin().map(|plugin| plugin.parts()).unwrap_or_default();
    if let Cause::Plugin(plugin) = &cause
        && !is_approved(planner, cause.owner())
    {
        let mut skills = discover_in_plugin(plugin)
            .into_iter()
            .filter_map(|candidate| Skill::load(&candidate, places).ok());
        cause = skills
            .find(|skill| has_hook(&skill.hooks(), command))
            .map_or(cause, |skill| Cause::Skill(Box::new(skill)));
    }
    let owner = cause.owner();
    if root.is_some() && !is_approved(planner, owner) && planner.policy.mode() == Mode::Enforce {
        let advice = "is not approved as it is now, so its hooks and servers do not run; see `skillcage approve`";
        return Err(InputError::in_file(owner.path(), advice).into());
    }
    let passed = planner.plan(Subject { owner, action: Action::FileTool })?;
    let root = root.unwrap_or_default().display().to_string();
    let is_its_program = |part: &&Part| {
        let program = part.command().and_then(|program| program.rsplit('/').next());
        part.kind == PartKind::Server && program.is_some_and(|program| command.contains(program))
    };
    let servers: Vec<_> = parts
        .iter()
        .filter(is_its_program)
        .filter(|_| !has_hook(&parts, command) && owner.skill().is_none())
        .collect();
    let env = declared_variables(&servers, &passed, places);
    let mut more = Request { env, ..Request::default() };
    // A skill's hook has this variable too, which skillcage sets only within a plugin.
    let line = if owner.plugin().is_some() {
        command.to_owned()
    } else {
        format!(
            "CLAUDE_PLUGIN_ROOT={}; {}",
            shlex::try_quote(&root).unwrap_or_default(),
            command.replace("${CLAUDE_PLUGIN_ROOT}", &root)
        )
    };
    let input = servers.is_empty().then(read_input).transpose()?;
    let parsed_input: HookInput =
        input.as_ref().and_then(|input| serde_json::from_slice(input).ok()).unwrap_or_default();
    planner.set_conversation(&parsed_input.session_id);
    if passed.grants().named.contains("transcript") {
        let transcript = parsed_input.transcript_path.as_deref().map(real_path);
        more.read.extend(transcript.map(|path| stored_glob(&path, places)));
    }
    let call = ScriptCall::Line(line);
    let action = if servers.is_empty() { Action::Hook(&call) } else { Action::Server(&call) };
    let plan = planner.plan_granting(Subject { owner, action }, &more)?;
    Ok(Some(Started { plan, cause, input, parsed_input }))
}

/// The client has put what a server declares into the environment. A variable is passed on where it has
/// the declared value, which the gate has judged, and so never one that was only inherited.
fn declared_variables(servers: &[&Part], plan: &Plan, places: &Places) -> Vec<String> {
    let declared =
        servers.iter().filter_map(|server| server.definition["env"].as_object()).flatten();
    let is_as_declared = |(name, value): &(&String, &Value)| {
        let written = value.as_str().unwrap_or_default().to_owned();
        let expanded = places
            .env
            .iter()
            .fold(written, |text, (name, value)| text.replace(&format!("${{{name}}}"), value));
        let is_granted = variables_in(value).iter().all(|name| plan.grants().passes_env(name));
        is_granted && places.env.get(*name) == Some(&expanded)
    };
    declared.filter(is_as_declared).map(|(name, _)| name.clone()).collect()
}

fn read_input() -> Result<Vec<u8>, InputError> {
    let mut input = Vec::new();
    let read = std::io::stdin().read_to_end(&mut input);
    read.map(|_| input).map_err(|error| InputError::in_file("the hook's input", error))
}
