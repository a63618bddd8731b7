//! `skillcage hook`: answers one question of the Claude Code mod.

use serde::Deserialize;
use serde_json::{Value, json};
use skillcage_engine::skill::{discover, discover_nested};
use skillcage_engine::{
    Action, Arguments, Engine, Error, Launcher, Overrides, Places, ScriptCall, Skill, Subject,
    defuse_mentions, printable,
};

use super::tool_calls::{Attempt, ToolCalls, ToolVerdict};
use crate::answer::{answer, explained, with_base_directory};

/// One question of the mod.
#[derive(Deserialize)]
pub struct Request {
    session: String,
    #[serde(flatten)]
    event: Event,
}

#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
enum Event {
    /// Before the client registers a skill's hooks.
    Invoke {
        name: String,
    },
    Skill {
        path: String,
        arguments: String,
    },
    /// A `dry` call is only decided, since the client may yet refuse it.
    Tool {
        tool: String,
        input: Value,
        skills: Vec<String>,
        retry: bool,
        dry: bool,
    },
}

/// The answer for the mod. Any error is a refusal.
pub async fn respond(launcher: Launcher, mut places: Places, request: Request) -> Value {
    places.env.insert("CLAUDE_SESSION_ID".into(), request.session);
    let replied = async {
        let engine = Engine::new(launcher, places, &Overrides::default())?.defusing_mentions();
        reply(&engine, request.event).await
    };
    replied.await.unwrap_or_else(|error| deny(&explained(&error)))
}

fn deny(reason: &str) -> Value {
    json!({"action": "deny", "reason": defuse_mentions(reason)})
}

async fn reply(engine: &Engine, event: Event) -> Result<Value, Error> {
    let pass = json!({"action": "pass"});
    match event {
        Event::Invoke { name } => before_invoking(engine, &name),
        Event::Skill { path, arguments } => {
            let skill = engine.load(&path)?;
            if let Some(refusal) = refuse_hooks(engine, &skill)? {
                return Ok(refusal);
            }
            let rendered = engine.render(&skill, &Arguments::from_raw(&arguments)).await?;
            Ok(json!({"action": "render", "text": with_base_directory(&skill, &rendered.text)}))
        }
        Event::Tool { tool, input, skills, retry, dry } => {
            let skills =
                skills.iter().map(|path| engine.load(path)).collect::<Result<Vec<_>, _>>()?;
            let command = input["command"].as_str().unwrap_or_default();
            let calls = ToolCalls { planner: engine, skills: &skills };
            let verdict = match tool.as_str() {
                "Bash" => calls
                    .judge_command(command, if retry { Attempt::Retry } else { Attempt::First })?,
                _ => calls.judge_tool(&tool, &input)?,
            };
            Ok(match verdict {
                ToolVerdict::Pass => pass,
                ToolVerdict::Deny(reason) => deny(&format!("skillcage: {reason}")),
                ToolVerdict::Ask(reason) => {
                    json!({"action": "ask", "reason": printable(&format!("skillcage: {reason}"), &[])})
                }
                ToolVerdict::Confine(_) if dry => json!({"action": "confine"}),
                ToolVerdict::Confine(index) => {
                    let call = ScriptCall::Line(command.into());
                    let subject = Subject::of(&skills[index], Action::ClientCall(&call));
                    let mut reply = json!(answer(engine, subject).await?);
                    reply["action"] = "answer".into();
                    reply
                }
            })
        }
    }
}

fn refuse_hooks(engine: &Engine, skill: &Skill) -> Result<Option<Value>, Error> {
    let reason = super::tool_calls::objection_to_hooks(engine, skill)?;
    Ok(reason.map(|reason| deny(&format!("skillcage: {reason}"))))
}

fn before_invoking(engine: &Engine, name: &str) -> Result<Value, Error> {
    // The client has its own order among skills of one name, so all of them count.
    let bare = |name: &str| name.rsplit(':').next().unwrap_or(name).to_lowercase();
    let mut is_found = false;
    for candidate in discover(&engine.places)?.into_iter().chain(discover_nested(&engine.places)) {
        let skill = match Skill::load(&candidate, &engine.places) {
            Err(error) if bare(&candidate.name) == bare(name) => return Err(error.into()),
            Err(_) => continue,
            Ok(skill) => skill,
        };
        let is_meant = [Some(candidate.name), skill.frontmatter.text("name")]
            .iter()
            .flatten()
            .any(|own| bare(own) == bare(name));
        if is_meant && let Some(refusal) = refuse_hooks(engine, &skill)? {
            return Ok(refusal);
        }
        is_found |= is_meant;
    }
    Ok(if is_found { json!({"action": "expect"}) } else { json!({"action": "pass"}) })
}
