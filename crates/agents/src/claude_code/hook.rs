//! `skillcage hook`: answers one request of the Claude Code mod, in lines of JSON.
//!
//! Before its reply it may put questions, each of which the mod answers with a line.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use serde::Deserialize;
use serde_json::{Value, json};
use skillcage_engine::base::real_path;
use skillcage_engine::skill::{Plugin, discover_all, discover_nested};
use skillcage_engine::{
    Answer, Arguments, Engine, Error, Launcher, Overrides, Person, Places, Question, Skill,
    defuse_mentions, printable,
};

use super::bash::{BashCall, Stage};
use super::gate::{
    Prefix, admit_plugin, can_be_confined, hooks_of, load_for_hooks, objection_to_hooks,
};
use super::prefix::agents_with_hooks;
use super::reply::{deny, pass, send};
use crate::answer::{explained, render};
use crate::runtime::until_signalled;
use crate::session::{Reader, Session};
use crate::tools::{self, ToolRuling};

/// The client's own limit for a command in the background.
const BACKGROUND_SECONDS: f64 = 24.0 * 60.0 * 60.0;

/// One request of the mod.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    session: String,
    has_person: bool,
    prefix: Prefix,
    #[serde(flatten)]
    event: Event,
}

#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
enum Event {
    Plugin {
        name: String,
        root: PathBuf,
        provides: Value,
    },
    /// Before the client registers a skill's hooks.
    Invoke {
        name: String,
    },
    /// The same for a subagent's.
    Agent {
        name: String,
    },
    Skill {
        path: String,
        arguments: String,
        reader: Reader,
    },
    /// The user has ended every skill.
    Done,
    /// `skills` are those of this turn, and `plugins` the roots of those that the client has loaded.
    Tool {
        tool: String,
        input: Value,
        skills: Vec<PathBuf>,
        plugins: Vec<PathBuf>,
        stage: Stage,
    },
}

/// The person behind the mod.
#[derive(Default)]
struct ThroughMod(Mutex<()>);

impl Person for ThroughMod {
    fn ask(&self, question: &Question) -> Answer {
        let _one_at_a_time = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        send(
            &json!({"action": "question", "text": question.text, "offersAlways": question.offers_always}),
        );
        let line = std::io::stdin().lines().next().and_then(Result::ok);
        line.and_then(|line| serde_json::from_str(&line).ok()).unwrap_or(Answer::No)
    }
}

/// The reply for the mod. Any error is a refusal.
pub async fn respond(launcher: Launcher, mut places: Places, request: Request) -> Value {
    places.env.insert("CLAUDE_SESSION_ID".into(), request.session.clone());
    let timeout_seconds = match &request.event {
        Event::Tool { input, .. } if input["run_in_background"] == true => Some(BACKGROUND_SECONDS),
        Event::Tool { tool, input, .. } if tool == "Bash" => input["timeout"]
            .as_f64()
            .filter(|ms| *ms > 0.0)
            .map(|ms| (ms / 1000.0).min(BACKGROUND_SECONDS)),
        _ => None,
    };
    let replied = async {
        let engine =
            Engine::new(launcher, places, &Overrides { timeout_seconds, ..Overrides::default() })?;
        let person = request.has_person.then(|| Arc::new(ThroughMod::default()) as Arc<dyn Person>);
        let engine = engine.defusing_mentions().advising_approvals().asking(person);
        let mut reply = until_signalled(&engine, reply(&engine, request)).await.0?;
        if reply["needsPrefix"] == true {
            reply["prefix"] = json!(super::prefix::link(&engine.places)?);
        }
        Ok::<_, Error>(reply)
    };
    replied.await.unwrap_or_else(
        |error| json!({"action": "deny", "reason": defuse_mentions(&explained(&error))}),
    )
}

async fn reply(
    engine: &Engine,
    Request { session, prefix, event, .. }: Request,
) -> Result<Value, Error> {
    let places = &engine.places;
    match event {
        Event::Plugin { name, root, provides } => {
            let root = real_path(&root);
            let plugin = Plugin::loaded_from(&root, places)?.unwrap_or(Plugin {
                name,
                root,
                installed_id: None,
            });
            admit_plugin(engine, &plugin, provides, prefix)
        }
        Event::Invoke { name } => before_invoking(engine, &name, prefix),
        Event::Agent { name } => before_subagent(engine, &name, prefix),
        Event::Skill { path, arguments, reader } => {
            let skill = engine.load(&path)?;
            let text = render(engine, &skill, &Arguments::from_raw(&arguments)).await?;
            Session::add(places, &session, &skill, reader)?;
            Ok(json!({"action": "render", "text": text}))
        }
        Event::Done => Ok(Session::change(places, &session, Vec::clear).map(|()| pass())?),
        Event::Tool { tool, input, skills, plugins, stage } => {
            let active = Session::read(places, &session)?.active(engine, &skills)?;
            let names: Vec<_> = active.all().map(|skill| printable(&skill.name, &[])).collect();
            let mut reply = match (tool.as_str(), stage) {
                ("Bash", _) => {
                    BashCall { engine, session: &session, input: &input, plugins: &plugins }
                        .reply(active, stage)
                        .await?
                }
                (_, Stage::Call) => {
                    json!({"action": "exclude", "globs": tools::search_exclusions(engine, &active, &input)?})
                }
                (_, Stage::Check) => match tools::judge(engine, &active, &tool, &input)? {
                    ToolRuling::Pass => pass(),
                    ToolRuling::Deny(reason) => deny(&reason),
                    ToolRuling::Ask(reason) => {
                        json!({"action": "ask", "reason": printable(&format!("skillcage: {reason}"), &[])})
                    }
                },
                (_, Stage::Run) => {
                    let event = skillcage_engine::Event::Unconfined {
                        skill: &names.join(", "),
                        tool: &tool,
                        command: &input.to_string(),
                    };
                    engine.record([event]).map(|()| pass())?
                }
            };
            reply["active"] = names.into();
            Ok(reply)
        }
    }
}

fn before_invoking(engine: &Engine, name: &str, prefix: Prefix) -> Result<Value, Error> {
    // The client has its own order among skills of one name, so all of them count.
    let bare = |name: &str| name.rsplit(':').next().unwrap_or(name).to_lowercase();
    let (mut is_found, mut needs_prefix) = (false, false);
    let mut candidates = discover_all(&engine.places)?;
    candidates.extend(discover_nested(&engine.places));
    let mut seen = std::collections::HashSet::new();
    for candidate in candidates.into_iter().filter(|candidate| seen.insert(candidate.file.clone()))
    {
        let skill = match Skill::load(&candidate, &engine.places) {
            Err(error) if bare(&candidate.name) == bare(name) => return Err(error.into()),
            Err(error) => match load_for_hooks(&candidate, &engine.places)
                .ok()
                .and_then(|skill| skill.frontmatter.text("name"))
            {
                Some(alias) if bare(&alias) == bare(name) => return Err(error.into()),
                _ => continue,
            },
            Ok(skill) => skill,
        };
        if [Some(candidate.name), skill.frontmatter.text("name")]
            .iter()
            .flatten()
            .any(|own| bare(own) == bare(name))
        {
            if let Some(objection) = objection_to_hooks(engine, &skill, prefix)? {
                return Ok(deny(&objection));
            }
            (is_found, needs_prefix) = (true, needs_prefix || !hooks_of(&skill).is_empty());
        }
    }
    Ok(if is_found { json!({"action": "expect", "needsPrefix": needs_prefix}) } else { pass() })
}

/// An agent's hooks that can be confined need no approval.
fn before_subagent(engine: &Engine, name: &str, prefix: Prefix) -> Result<Value, Error> {
    let mut agents = agents_with_hooks(&engine.places);
    agents.retain(|agent| {
        agent.name == name || agent.frontmatter.text("name").is_none_or(|own| own == name)
    });
    for agent in agents
        .iter()
        .filter(|agent| !hooks_of(agent).iter().all(|hook| can_be_confined(hook, prefix)))
    {
        if let Some(objection) = objection_to_hooks(engine, agent, prefix)? {
            return Ok(deny(&objection));
        }
    }
    Ok(json!({"action": "pass", "needsPrefix": !agents.is_empty()}))
}
