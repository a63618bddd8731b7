//! `skillcage hook AGENT`: hears of each message and tool call.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};
use skillcage_engine::base::{InputError, expand_home, real_path};
use skillcage_engine::skill::discover_all;
use skillcage_engine::{Error, Overrides, Owner, Places, Planner, Skill, read_policy};

use super::Agent;
use crate::active::Active;
use crate::answer::explained;
use crate::attribution::{Cause, skills_read_by};
use crate::commands::{Client, Ruling, judge};
use crate::executable;
use crate::session::{Activation, Conversation, DONE};
use crate::tools::{self, ToolRuling};

const SHELL_TOOLS: &[&str] = &["Bash", "bash", "run_shell_command"];
const SKILL_TOOLS: &[&str] = &["activate_skill", "skill"];

/// What all three send. It is a message if it has a `prompt`.
#[derive(Deserialize)]
pub struct HookEvent {
    session_id: String,
    /// The sessions of which this one may be a subagent or a fork.
    #[serde(default)]
    parents: Vec<String>,
    cwd: PathBuf,
    prompt: Option<String>,
    /// OpenCode's plugin has just been loaded, and wants the path of a shell.
    #[serde(default)]
    is_start: bool,
    /// The version of the protocol. Only OpenCode's plugin names one.
    protocol: Option<u32>,
    #[serde(default)]
    tool_name: String,
    #[serde(default)]
    tool_input: Value,
}

/// What becomes of a call.
enum HookDecision {
    Pass,
    /// The agent runs this command instead.
    Rewrite(String),
    /// The agent keeps its search out of these files.
    Exclude(Vec<String>),
    Refuse(String),
}

/// The reply for the agent, or why the call is refused.
pub fn respond(agent: Agent, places: &Places, event: &HookEvent) -> Result<Value, String> {
    if event.protocol.is_some_and(|protocol| protocol != executable::PROTOCOL) {
        return Err("skillcage: the plugin is from a release that this program cannot work with; see `skillcage doctor`".into());
    } else if event.is_start {
        let shell = executable::link_at(places.data_dir().join("opencode/bash"));
        return Ok(json!({"shell": shell.map_err(|error| error.to_string())?}));
    }
    let verdict = || {
        let places = Places::new(&event.cwd, &places.home, places.env.clone())?;
        let policy = read_policy(&places, &Overrides::default())?;
        let planner = Planner::new(places, policy);
        planner.set_agent(agent.name());
        planner.set_conversation(&event.session_id);
        decide(&planner, agent, event)
    };
    let command = match verdict().map_err(|error| explained(&error))? {
        HookDecision::Exclude(files) if agent == Agent::OpenCode => {
            return Ok(json!({"hidden": files}));
        }
        HookDecision::Pass | HookDecision::Exclude(_) => return Ok(json!({})),
        HookDecision::Refuse(reason) => return Err(format!("skillcage: {reason}")),
        HookDecision::Rewrite(command) => command,
    };
    let input = json!({"command": command});
    Ok(match agent {
        Agent::Codex => {
            json!({"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "allow", "updatedInput": input}})
        }
        Agent::Gemini => {
            json!({"hookSpecificOutput": {"hookEventName": "BeforeTool", "tool_input": input}})
        }
        Agent::OpenCode => input,
    })
}

fn decide(planner: &Planner, agent: Agent, event: &HookEvent) -> Result<HookDecision, Error> {
    let (places, id, input) = (&planner.places, &event.session_id, &event.tool_input);
    Conversation::inherit(places, id, &event.parents)?;
    if let Some(prompt) = &event.prompt {
        Conversation::hear_message(places, id, prompt)?;
    }
    for skill in invoked_by(event, places)?.into_iter().chain(skills_read_by(input, planner)) {
        Conversation::activate(places, id, Owner::Skill(&skill), Activation::Invoked)?;
    }
    if event.prompt.is_some() {
        return Ok(HookDecision::Pass);
    }
    let active = Conversation::read(places, id)?.active(planner)?;
    match input["command"].as_str().filter(|_| SHELL_TOOLS.contains(&&*event.tool_name)) {
        Some(line) => decide_on_command(planner, &active, (agent, event), line),
        None => decide_on_tool(planner, &active, event),
    }
}

fn decide_on_tool(
    planner: &Planner,
    active: &Active,
    event: &HookEvent,
) -> Result<HookDecision, Error> {
    let (tool, input) = (event.tool_name.as_str(), &event.tool_input);
    let calls = match tool {
        "apply_patch" => {
            patched_files(input).map(|path| ("write", json!({"path": path}))).collect()
        }
        _ => vec![(tool, input.clone())],
    };
    for (tool, input) in calls {
        match tools::judge(planner, active, tool, &input, false)? {
            ToolRuling::Pass | ToolRuling::Allow => {}
            ToolRuling::MakesTempFile(file) => {
                Conversation::add_temp_file(&planner.places, &event.session_id, &file)?;
            }
            ToolRuling::Deny(reason) => return Ok(HookDecision::Refuse(reason)),
            ToolRuling::Ask(fact) => {
                return Ok(HookDecision::Refuse(format!(
                    "{fact}. The user can grant more with `skillcage allow`, or say \"{DONE}\""
                )));
            }
        }
    }
    Ok(match tool {
        "grep" => HookDecision::Exclude(
            tools::secrets_in_search(planner, active, input)?
                .iter()
                .map(|path| path.display().to_string())
                .collect(),
        ),
        _ => HookDecision::Pass,
    })
}

fn decide_on_command(
    planner: &Planner,
    active: &Active,
    (agent, event): (Agent, &HookEvent),
    line: &str,
) -> Result<HookDecision, Error> {
    let (places, input) = (&planner.places, &event.tool_input);
    // The model chooses this folder, so it must not become the project.
    let dir = ["workdir", "dir_path"]
        .iter()
        .find_map(|key| input[key].as_str())
        .map(|dir| expand_home(dir, &places.home, &places.cwd));
    let dir = dir.filter(|dir| real_path(dir) != places.cwd);
    let quoted =
        |dir: &Path| shlex::try_quote(&dir.to_string_lossy()).unwrap_or_default().into_owned();
    let line =
        &dir.as_ref().map_or(line.to_owned(), |dir| format!("cd {} || exit\n{line}", quoted(dir)));
    let back = dir.map(|_| format!("cd {} && ", quoted(&places.cwd))).unwrap_or_default();
    Ok(match judge(planner, active, line, Client::default())? {
        Ruling::Pass => {
            planner.record_passed(&event.tool_name, line).map(|()| HookDecision::Pass)?
        }
        Ruling::Deny(reason) => HookDecision::Refuse(reason),
        Ruling::NeedsPerson { reason, .. } => {
            HookDecision::Refuse(format!("{reason}, so only the user can run it"))
        }
        Ruling::Confine(_) => {
            HookDecision::Rewrite(back + &confined_command(agent, &event.session_id, line)?)
        }
    })
}

/// Whose the command of `skillcage confine` is. It is judged again, since a model can write that line too.
pub fn command_owner(planner: &Planner, session: &str, line: &str) -> Result<Cause, Error> {
    let active = Conversation::read(&planner.places, session)?.active(planner)?;
    let reason = match judge(planner, &active, line, Client::default())? {
        Ruling::Confine(confined) => return Ok(confined.cause),
        Ruling::Pass => "no skill is active in this session any more".to_owned(),
        Ruling::Deny(reason) => reason,
        Ruling::NeedsPerson { reason, .. } => reason.to_owned(),
    };
    Err(InputError::in_file("the command", reason).into())
}

/// A patch names its files in its text.
fn patched_files(input: &Value) -> impl Iterator<Item = &str> {
    let texts = input.as_object().into_iter().flat_map(|input| input.values());
    let lines = texts.filter_map(Value::as_str).flat_map(str::lines);
    lines.filter_map(|line| Some(line.trim().strip_prefix("*** ")?.split_once(": ")?.1))
}

/// The command that runs `line` confined. It names skillcage by an absolute path, since an agent's shell may reset `PATH`.
fn confined_command(agent: Agent, session: &str, line: &str) -> Result<String, InputError> {
    let own = executable::current()?;
    let words = [&*own.to_string_lossy(), "confine", session, "--agent", agent.name(), "-c", line];
    shlex::try_join(words).map_err(|error| InputError::in_file("the command", error))
}

/// A skill is invoked by its tool, or by `$name` or `/name` in a message.
fn invoked_by(event: &HookEvent, places: &Places) -> Result<Vec<Skill>, InputError> {
    let typed = event
        .prompt
        .iter()
        .flat_map(|prompt| prompt.split(|c: char| c.is_whitespace() || ",.;[]()".contains(c)));
    let mut names: Vec<_> = typed.filter_map(|word| word.strip_prefix(['$', '/'])).collect();
    names.extend(
        event.tool_input["name"].as_str().filter(|_| SKILL_TOOLS.contains(&&*event.tool_name)),
    );
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let is_meant = |skill: &Skill| {
        let own = [Some(skill.name.clone()), skill.frontmatter.text("name")];
        own.iter().flatten().any(|name| names.contains(&name.as_str()))
    };
    Ok(discover_all(places)?
        .iter()
        .filter_map(|candidate| Skill::load(candidate, places).ok())
        .filter(is_meant)
        .collect())
}

/// Whose `!` command OpenCode is running. Arguments are filled in by then, so only the start must match.
pub fn injection_owner(planner: &Planner, line: &str) -> Result<Cause, InputError> {
    let places = &planner.places;
    let has_it = |skill: &Skill| {
        let commands = skill
            .injections
            .iter()
            .map(|injection| skill.source.text()[injection.command.clone()].trim());
        commands
            .filter_map(|command| command.split('$').next())
            .any(|start| !start.is_empty() && line.trim().starts_with(start))
    };
    let skills: Vec<_> = discover_all(places)?
        .iter()
        .filter_map(|candidate| Skill::load(candidate, places).ok())
        .filter(has_it)
        .collect();
    // Any skill can copy another's command, so one that is in doubt gets nobody's grants.
    Ok(match <[Skill; 1]>::try_from(skills) {
        Ok([skill]) => Cause::Skill(Box::new(skill)),
        Err(_) => Cause::Folder(places.data_dir().join("opencode")),
    })
}
