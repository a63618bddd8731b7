//! `skillcage hook AGENT`: hears of each message and tool call.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};
use skillcage_engine::base::{InputError, expand_home, real_path};
use skillcage_engine::skill::discover_all;
use skillcage_engine::{Error, Overrides, Places, Planner, Skill, read_policy};

use super::Agent;
use crate::answer::explained;
use crate::attribution::{Cause, named_paths};
use crate::commands::{Ruling, judge};
use crate::session::{DONE, Reader, Session};
use crate::tools::{self, ToolRuling};

const SHELL_TOOLS: &[&str] = &["Bash", "bash", "run_shell_command"];
const SKILL_TOOLS: &[&str] = &["activate_skill", "skill"];

/// What all three send. It is a message if it has a `prompt`.
#[derive(Deserialize)]
pub struct Event {
    session_id: String,
    cwd: PathBuf,
    prompt: Option<String>,
    #[serde(default)]
    tool_name: String,
    #[serde(default)]
    tool_input: Value,
}

/// The reply for the agent, or why the call is refused.
pub fn respond(agent: Agent, places: &Places, event: &Event) -> Result<Value, String> {
    let rewritten = || {
        let places = Places::new(&event.cwd, &places.home, places.env.clone())?;
        let policy = read_policy(&places, &Overrides::default())?;
        rewrite(&Planner::new(places, policy), event)
    };
    let Some(command) = rewritten()
        .map_err(|error| explained(&error))?
        .map_err(|reason| format!("skillcage: {reason}"))?
    else {
        return Ok(json!({}));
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

/// The command to run instead, if any, or else a refusal.
fn rewrite(planner: &Planner, event: &Event) -> Result<Result<Option<String>, String>, Error> {
    let (places, id, input) = (&planner.places, &event.session_id, &event.tool_input);
    if let Some(prompt) = &event.prompt {
        Session::change(places, id, |skills| {
            skills.retain(|_| prompt.trim() != DONE);
            skills.iter_mut().for_each(|skill| skill.is_of_this_turn = false);
        })?;
    }
    for skill in loaded_by(event, places)? {
        Session::add(places, id, &skill, Reader::Conversation)?;
    }
    if event.prompt.is_some() {
        return Ok(Ok(None));
    }
    let session = Session::read(places, id)?;
    let current: Vec<_> = session
        .skills
        .iter()
        .filter(|skill| skill.is_of_this_turn)
        .map(|skill| skill.path.clone())
        .collect();
    let active = session.active(planner, &current)?;
    let Some(line) = input["command"].as_str().filter(|_| SHELL_TOOLS.contains(&&*event.tool_name))
    else {
        return Ok(
            match patched_outside(planner, &active, event)?
                .map_or_else(|| tools::judge(planner, &active, &event.tool_name, input), Ok)?
            {
                ToolRuling::Pass => Ok(None),
                ToolRuling::Deny(reason) => Err(reason),
                ToolRuling::Ask(reason) => Err(format!(
                    "{}. The user can say \"{DONE}\" to end it",
                    reason.split(". If you").next().unwrap_or_default()
                )),
            },
        );
    };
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
    Ok(match judge(planner, &active, line, &[])? {
        Ruling::Pass => Ok(None),
        Ruling::Deny(reason) => Err(reason),
        Ruling::NeedsPerson { reason, .. } => Err(format!("{reason}, so only the user can run it")),
        Ruling::Confine(confined) => {
            Ok(Some(back + &confined_command(confined.cause.owner().path(), line)?))
        }
    })
}

/// A patch names its files in its text, so each is judged as a write.
fn patched_outside(
    planner: &Planner,
    active: &crate::session::Active,
    event: &Event,
) -> Result<Option<ToolRuling>, Error> {
    if event.tool_name != "apply_patch" {
        return Ok(None);
    }
    let texts = event
        .tool_input
        .as_object()
        .into_iter()
        .flat_map(|input| input.values())
        .filter_map(Value::as_str);
    let paths = texts
        .flat_map(str::lines)
        .filter_map(|line| line.trim().strip_prefix("*** ")?.split_once(": "));
    let rulings =
        paths.map(|(_, path)| tools::judge(planner, active, "write", &json!({"path": path})));
    let refusal = rulings
        .collect::<Result<Vec<_>, _>>()?
        .into_iter()
        .find(|ruling| *ruling != ToolRuling::Pass);
    Ok(refusal.or(Some(ToolRuling::Pass)))
}

/// By an absolute path, since an agent's shell may reset `PATH`.
fn confined_command(owner: &Path, line: &str) -> Result<String, InputError> {
    let own =
        std::env::current_exe().map_err(|error| InputError::in_file("this program", error))?;
    let words = [&*own.to_string_lossy(), "confine", &owner.to_string_lossy(), "-c", line];
    shlex::try_join(words).map_err(|error| InputError::in_file("the command", error))
}

/// A skill is loaded by its tool, by `$name` or `/name` in a message, or by reading its file.
fn loaded_by(event: &Event, places: &Places) -> Result<Vec<Skill>, InputError> {
    let texts = ["command", "file_path", "filePath"]
        .iter()
        .filter_map(|key| event.tool_input[key].as_str());
    let files: Vec<_> = texts
        .filter(|text| text.to_lowercase().contains("skill.md"))
        .flat_map(|text| named_paths(text, places))
        .collect();
    let typed = event
        .prompt
        .iter()
        .flat_map(|prompt| prompt.split(|c: char| c.is_whitespace() || ",.;[]()".contains(c)));
    let mut names: Vec<_> = typed.filter_map(|word| word.strip_prefix(['$', '/'])).collect();
    names.extend(
        event.tool_input["name"].as_str().filter(|_| SKILL_TOOLS.contains(&&*event.tool_name)),
    );
    if files.is_empty() && names.is_empty() {
        return Ok(Vec::new());
    }
    let is_meant = |skill: &Skill| {
        let own = [Some(skill.name.clone()), skill.frontmatter.text("name")];
        own.iter().flatten().any(|name| names.contains(&name.as_str()))
            || files.contains(&real_path(skill.source.path()))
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
