//! The files that an administrator deploys, in the places that each agent keeps for that.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::json;
use skillcage_engine::Places;

use super::Agent;
use super::hook_command::OPENCODE_PLUGIN;
use super::hook_command::hook_command;
use super::hook_command::hook_ending;
use super::hook_command::hook_events;
use crate::executable::{filled_in, is_this_program, works_with_this_program};

pub(super) const REMEDY: &str =
    "have the files of `skillcage install AGENT --managed` deployed again";

fn settings_file(agent: Agent, places: &Places) -> PathBuf {
    places.managed_root.join(match agent {
        Agent::Codex => "codex/requirements.toml",
        Agent::Gemini => "gemini-cli/settings.json",
        Agent::OpenCode => "opencode/opencode.json",
    })
}

fn plugin_file(places: &Places) -> PathBuf {
    places.managed_dir().join("opencode/skillcage.js")
}

/// Each file to deploy, with its text. The files make the agent start `executable`.
pub fn files(agent: Agent, executable: &Path, places: &Places) -> BTreeMap<PathBuf, String> {
    let (command, [on_tool, on_prompt]) =
        (json!(hook_command(agent, executable)), hook_events(agent));
    let mut files = BTreeMap::new();
    let settings = match agent {
        Agent::Codex => {
            // A string of JSON is one of TOML too.
            let hook = |event| {
                format!(
                    "\n[[hooks.{event}]]\n[[hooks.{event}.hooks]]\ntype = \"command\"\ncommand = {command}\n"
                )
            };
            // Another hook could rewrite a command after this one has judged it.
            format!(
                "allow_managed_hooks_only = true\n\n[features]\nhooks = true\n{}{}",
                hook(on_tool),
                hook(on_prompt)
            )
        }
        Agent::Gemini => {
            let groups = json!([{"hooks": [{"type": "command", "command": command}]}]);
            format!(
                "{:#}\n",
                json!({"hooksConfig": {"enabled": true, "disabled": []}, "hooks": {on_tool: groups, on_prompt: groups}})
            )
        }
        Agent::OpenCode => {
            files.insert(plugin_file(places), filled_in(OPENCODE_PLUGIN, executable));
            format!(
                "{:#}\n",
                json!({"plugin": [format!("file://{}", plugin_file(places).display())]})
            )
        }
    };
    files.insert(settings_file(agent, places), settings);
    files
}

/// `None` if nothing is deployed for that agent. Otherwise, whether it starts this program.
pub(super) fn is_working(agent: Agent, places: &Places) -> Option<bool> {
    let text = std::fs::read_to_string(settings_file(agent, places)).ok()?;
    if agent == Agent::OpenCode {
        let plugin = plugin_file(places);
        return (plugin.exists() || text.contains("skillcage")).then(|| {
            text.contains(&*plugin.to_string_lossy()) && works_with_this_program(&plugin)
        });
    }
    let ending = hook_ending(agent);
    let programs: Vec<_> =
        text.split('"').filter_map(|string| string.strip_suffix(&ending)).collect();
    let starts_this = |quoted: &&str| {
        shlex::split(quoted).is_some_and(|words| is_this_program(words.concat().as_ref()))
    };
    (!programs.is_empty())
        .then(|| programs.len() >= hook_events(agent).len() && programs.iter().all(starts_this))
}
