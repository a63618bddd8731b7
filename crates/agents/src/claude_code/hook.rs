//! `skillcage hook`: answers one request of the Claude Code mod, in lines of JSON.
//!
//! Before its reply it may put questions, each of which the mod answers with a line.

use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use serde::Deserialize;
use serde_json::Value;
use skillcage_engine::base::agents::CLAUDE_CODE;
use skillcage_engine::base::{InputError, real_path};
use skillcage_engine::skill::{Plugin, discover_all, discover_nested};
use skillcage_engine::{
    Answer, Arguments, Engine, Error, Launcher, Overrides, Owner, Person, Places, Question, Skill,
    defuse_mentions, printable,
};

use super::approving::approve;
use super::bash::BashCall;
use super::gate::{
    Prefix, admit_plugin, can_be_confined, hooks_of, load_for_hooks, objection_to_hooks,
};
use super::prefix::{self, agents_with_hooks};
use super::reply::{Message, Reply, receive, send};
use crate::answer::{explained, render};
use crate::attribution::skills_read_by;
use crate::commands::{self, Client};
use crate::executable::PROTOCOL;
use crate::runtime::until_signalled;
use crate::session::{Activation, Conversation};
use crate::tools::{self, ToolRuling};

/// The client's own limit for a command in the background.
const BACKGROUND_SECONDS: f64 = 24.0 * 60.0 * 60.0;

/// The client's own limit for any other command.
const FOREGROUND_TIME: std::time::Duration = std::time::Duration::from_secs(120);

/// One request of the mod.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ModRequest {
    /// The mod of release 0.1 names none.
    #[serde(default)]
    protocol: u32,
    session: String,
    /// The session that this one was forked from.
    parent: Option<String>,
    /// The folder that the session is about, wherever its shell is.
    session_root: Option<PathBuf>,
    /// The folders of the plugins that the client has loaded.
    #[serde(default)]
    plugins: Vec<PathBuf>,
    #[serde(default)]
    is_subagent: bool,
    has_person: bool,
    prefix: Prefix,
    #[serde(flatten)]
    event: ModEvent,
}

#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case", rename_all_fields = "camelCase")]
enum ModEvent {
    Plugin {
        name: String,
        root: PathBuf,
        provides: Value,
    },
    /// Before the client registers a skill's hooks.
    Invoke {
        name: String,
    },
    /// Before the client registers a subagent's hooks.
    Agent {
        name: String,
    },
    Skill {
        path: String,
        arguments: String,
    },
    /// A session begins.
    Start,
    /// The user has said this.
    Message {
        text: String,
    },
    /// A run that nobody watches has ended, and whoever reads its output must learn this.
    Report {
        text: String,
    },
    /// The user wants to approve a plugin.
    Approve {
        name: String,
    },
    Tool {
        tool: String,
        input: Value,
        stage: ToolStage,
        /// Whether the client's mode lets the model edit files unasked.
        #[serde(default)]
        may_edit: bool,
    },
}

/// How far the client is with a tool call.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum ToolStage {
    /// The call's input can still be changed.
    Call,
    /// The client may yet refuse it.
    Check,
    /// The call runs as without skillcage: a command that has passed, or a call that the user has allowed despite a warning.
    Run,
}

/// The person behind the mod.
#[derive(Default)]
struct ThroughMod(Mutex<()>);

impl Person for ThroughMod {
    fn ask(&self, question: &Question) -> Answer {
        let _one_at_a_time = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        send(Reply::Question(question.clone()));
        receive().unwrap_or(Answer::No)
    }
}

/// Sends the mod its reply. Any error is a refusal.
pub async fn respond(launcher: Launcher, places: Places, request: ModRequest) {
    let refusal = |error| Reply::Deny { reason: defuse_mentions(&explained(&error)) }.into();
    send(message(launcher, places, request).await.unwrap_or_else(refusal));
}

fn timeout_of(event: &ModEvent) -> Option<f64> {
    match event {
        ModEvent::Tool { input, .. } if input["run_in_background"] == true => {
            Some(BACKGROUND_SECONDS)
        }
        ModEvent::Tool { tool, input, .. } if tool == "Bash" => input["timeout"]
            .as_f64()
            .filter(|ms| *ms > 0.0)
            .map(|ms| (ms / 1000.0).min(BACKGROUND_SECONDS)),
        _ => None,
    }
}

async fn message(
    launcher: Launcher,
    mut places: Places,
    request: ModRequest,
) -> Result<Message, Error> {
    if request.protocol != PROTOCOL {
        let advice = "is from a release that this program cannot work with; run `skillcage install claude-code`, or have its managed files deployed again";
        return Err(InputError::in_file("the mod", advice).into());
    }
    places.env.insert("CLAUDE_SESSION_ID".into(), request.session.clone());
    if let Some(root) = &request.session_root {
        places = places.in_session_at(root)?;
    }
    Conversation::inherit(&places, &request.session, request.parent.as_slice())?;
    let overrides =
        Overrides { timeout_seconds: timeout_of(&request.event), ..Overrides::default() };
    let person = request.has_person.then(|| Arc::new(ThroughMod::default()) as Arc<dyn Person>);
    let engine = Engine::new(launcher, places, &overrides)?;
    let engine = engine
        .defusing_mentions()
        .advising_approvals()
        .asking(person)
        .with_clients_timeout(FOREGROUND_TIME);
    engine.set_agent(CLAUDE_CODE.name);
    engine.set_conversation(&request.session);
    let (reply, needs_prefix) = reply(&engine, &request).await?;
    let active = Conversation::read(&engine.places, &request.session)?.names();
    let prefix = needs_prefix.then(|| prefix::link(&engine.places)).transpose()?;
    Ok(Message { prefix, ..Message::new(reply, active, &engine.policy) })
}

/// The reply, and whether hooks or servers may start after it.
async fn reply(engine: &Engine, request: &ModRequest) -> Result<(Reply, bool), Error> {
    let (places, ModRequest { session, prefix, plugins, .. }) = (&engine.places, request);
    let reply = match &request.event {
        ModEvent::Plugin { name, root, provides } => {
            let root = real_path(root);
            let loaded = Plugin::loaded_from(&root, places)?;
            let plugin = loaded.unwrap_or(Plugin { name: name.clone(), root, installed_id: None });
            return admit_plugin(engine, &plugin, provides.clone(), *prefix);
        }
        ModEvent::Invoke { name } => return before_invoking(engine, name, *prefix),
        ModEvent::Agent { name } => {
            activate_plugin_of_agent(engine, request, name)?;
            return before_subagent(engine, name, *prefix);
        }
        ModEvent::Skill { path, arguments } => {
            let skill = engine.load(path)?;
            // The client applies the skill's rules whatever is answered, so it is active from here on.
            let is_forked = skill.frontmatter.text("context").is_some_and(|own| own == "fork");
            let route = if is_forked || request.is_subagent {
                Activation::InvokedInSubagent
            } else {
                Activation::Invoked
            };
            Conversation::activate(places, session, Owner::Skill(&skill), route)?;
            let arguments = Arguments::from_raw(arguments);
            Reply::Render {
                text: until_signalled(engine, render(engine, &skill, &arguments)).await.0?,
            }
        }
        ModEvent::Start => Reply::Pass,
        ModEvent::Message { text } => {
            Conversation::hear_message(places, session, text).map(|()| Reply::Pass)?
        }
        ModEvent::Report { text } => {
            write_to_clients_errors(text);
            Reply::Pass
        }
        ModEvent::Approve { name } => approve(engine, name, plugins)?,
        ModEvent::Tool { tool, input, stage, may_edit } => {
            let client = Client { plugin_roots: plugins, may_edit: *may_edit };
            reply_to_tool(engine, request, (tool, input), *stage, client).await?
        }
    };
    Ok((reply, false))
}

async fn reply_to_tool(
    engine: &Engine,
    ModRequest { session, is_subagent, .. }: &ModRequest,
    (tool, input): (&str, &Value),
    stage: ToolStage,
    client: Client<'_>,
) -> Result<Reply, Error> {
    let places = &engine.places;
    if tool == "Bash" && stage == ToolStage::Run {
        return engine
            .record_passed(tool, input["command"].as_str().unwrap_or_default())
            .map(|()| Reply::Pass);
    } else if ["Bash", "Grep", "Read"].contains(&tool) {
        for skill in skills_read_by(input, engine) {
            Conversation::activate(places, session, Owner::Skill(&skill), Activation::Read)?;
        }
    }
    let stored = Conversation::read(places, session)?;
    let stored = if *is_subagent { stored } else { stored.outside_subagents() };
    let (names, active) = (stored.names(), stored.active(engine)?);
    Ok(match stage {
        _ if tool == "Bash" => {
            let line = input["command"].as_str().unwrap_or_default();
            let is_in_background = input["run_in_background"] == true;
            let call = BashCall { engine, line, is_in_background, active: names };
            call.reply(commands::judge(engine, &active, line, client)?).await?
        }
        ToolStage::Call => {
            Reply::Exclude { globs: tools::search_exclusions(engine, &active, input)? }
        }
        ToolStage::Check => match tools::judge(engine, &active, tool, input, client.may_edit)? {
            ToolRuling::Pass => Reply::Pass,
            ToolRuling::MakesTempFile(file) => {
                Conversation::add_temp_file(places, session, &file).map(|()| Reply::Pass)?
            }
            ToolRuling::Allow => Reply::Allow,
            ToolRuling::Deny(reason) => Reply::deny(&reason),
            ToolRuling::Ask(fact) => {
                let reason = format!("skillcage: {fact}. If you allow it, it runs unconfined");
                Reply::Ask { reason: printable(&reason, &[]) }
            }
        },
        ToolStage::Run => {
            let (skill, command) = (&names.join(", "), &input.to_string());
            engine.record([skillcage_engine::Event::Unconfined { skill, tool, command }])?;
            Reply::Pass
        }
    })
}

/// Under `claude -p` nothing that a mod says is printed. The mod also puts it into the run's events.
fn write_to_clients_errors(text: &str) {
    let opened = skillcage_engine::sandbox::parents_error_output();
    let _ = opened.and_then(|mut errors| writeln!(errors, "{}", printable(text, &['\n'])));
}

/// A plugin's agent is named `PLUGIN:AGENT`, and its instructions are the plugin's words.
fn activate_plugin_of_agent(
    engine: &Engine,
    request: &ModRequest,
    agent: &str,
) -> Result<(), Error> {
    let places = &engine.places;
    let Some((name, _)) = agent.split_once(':') else { return Ok(()) };
    let load = |root: &PathBuf| Plugin::loaded_from(&real_path(root), places).ok()?;
    let plugin = request.plugins.iter().filter_map(load).rfind(|plugin| plugin.name == name);
    // One that cannot be found has put its words there all the same.
    let unknown = places.claude_dir().join("plugins").join(name.replace('/', "-"));
    let owner = plugin.as_ref().map_or(Owner::Path(&unknown), Owner::Plugin);
    Ok(Conversation::activate(places, &request.session, owner, Activation::Read)?)
}

fn before_invoking(engine: &Engine, name: &str, prefix: Prefix) -> Result<(Reply, bool), Error> {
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
                return Ok((Reply::deny(&objection), false));
            }
            (is_found, needs_prefix) = (true, needs_prefix || !hooks_of(&skill).is_empty());
        }
    }
    Ok((if is_found { Reply::Expect } else { Reply::Pass }, needs_prefix))
}

/// An agent's hooks that can be confined need no approval.
fn before_subagent(engine: &Engine, name: &str, prefix: Prefix) -> Result<(Reply, bool), Error> {
    let mut agents = agents_with_hooks(&engine.places);
    agents.retain(|agent| {
        agent.name == name || agent.frontmatter.text("name").is_none_or(|own| own == name)
    });
    for agent in agents
        .iter()
        .filter(|agent| !hooks_of(agent).iter().all(|hook| can_be_confined(hook, prefix)))
    {
        if let Some(objection) = objection_to_hooks(engine, agent, prefix)? {
            return Ok((Reply::deny(&objection), false));
        }
    }
    Ok((Reply::Pass, !agents.is_empty()))
}
