//! `skillcage hook`: answers one question of the Claude Code mod.

use serde::Deserialize;
use serde_json::{Value, json};
use skillcage_engine::skill::{discover, discover_nested};
use skillcage_engine::{
    Arguments, Engine, Error, Launcher, Overrides, Places, Skill, ToolRuling, defuse_mentions,
};

use crate::commands::block_on;
use crate::status::{FINE, Failure};
use crate::terminal;

#[derive(Deserialize)]
struct Request {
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

pub fn run(launcher: Launcher) -> Result<u8, Failure> {
    let request: Request =
        serde_json::from_reader(std::io::stdin().lock()).map_err(std::io::Error::from)?;
    let mut places = Places::current()?;
    places.env.insert("CLAUDE_SESSION_ID".into(), request.session);
    let reply = block_on(async {
        let engine = Engine::new(launcher, places, &Overrides::default())?.for_client();
        reply(&engine, request.event).await
    })?;
    terminal::print_json(&reply.unwrap_or_else(|error| deny(&super::explained(&error))))?;
    Ok(FINE)
}

fn deny(reason: &str) -> Value {
    json!({"action": "deny", "reason": defuse_mentions(reason)})
}

async fn reply(engine: &Engine, event: Event) -> Result<Value, Error> {
    let pass = json!({"action": "pass"});
    let refuse_hooks = |skill: &Skill| {
        Ok::<_, Error>(
            engine.objection_to_hooks(skill)?.map(|reason| deny(&format!("skillcage: {reason}"))),
        )
    };
    match event {
        Event::Invoke { name } => {
            // The client has its own order among skills of one name, so all of them count.
            let bare = |name: &str| name.rsplit(':').next().unwrap_or(name).to_lowercase();
            let mut is_found = false;
            for candidate in
                discover(&engine.places)?.into_iter().chain(discover_nested(&engine.places))
            {
                let skill = match Skill::load(&candidate, &engine.places) {
                    Err(error) if bare(&candidate.name) == bare(&name) => return Err(error.into()),
                    Err(_) => continue,
                    Ok(skill) => skill,
                };
                let is_meant = [Some(candidate.name), skill.frontmatter.text("name")]
                    .iter()
                    .flatten()
                    .any(|own| bare(own) == bare(&name));
                if is_meant && let Some(refusal) = refuse_hooks(&skill)? {
                    return Ok(refusal);
                }
                is_found |= is_meant;
            }
            Ok(if is_found { json!({"action": "expect"}) } else { pass })
        }
        Event::Skill { path, arguments } => {
            let skill = engine.load(&path)?;
            if let Some(refusal) = refuse_hooks(&skill)? {
                return Ok(refusal);
            }
            let rendered = engine.render(&skill, &Arguments::from_raw(&arguments)).await?;
            Ok(
                json!({"action": "render", "text": super::with_base_directory(&skill, &rendered.text)}),
            )
        }
        Event::Tool { tool, input, skills, retry, dry } => {
            let skills =
                skills.iter().map(|path| engine.load(path)).collect::<Result<Vec<_>, _>>()?;
            let command = input["command"].as_str().unwrap_or_default();
            let ruling = match tool.as_str() {
                "Bash" => engine.rule_on_command(&skills, command, retry)?,
                _ => engine.rule_on_tool(&skills, &tool, &input)?,
            };
            Ok(match ruling {
                ToolRuling::Pass => pass,
                ToolRuling::Deny(reason) => deny(&format!("skillcage: {reason}")),
                ToolRuling::Ask(reason) => {
                    json!({"action": "ask", "reason": terminal::line(&format!("skillcage: {reason}"))})
                }
                ToolRuling::Confine(_) if dry => json!({"action": "confine"}),
                ToolRuling::Confine(index) => {
                    let mut reply = json!(super::answer(engine, &skills[index], command).await?);
                    reply["action"] = "answer".into();
                    reply
                }
            })
        }
    }
}
