//! Puts the hook into an agent's configuration, and takes it out again.

use std::path::PathBuf;

// Unlike JSON's, this map keeps the order of the user's keys.
use serde_yaml::{Mapping, Value};
use skillcage_engine::base::agents::{CODEX, GEMINI, OPENCODE};
use skillcage_engine::base::{InputError, SourceFile};
use skillcage_engine::sandbox::Capability;
use skillcage_engine::{Places, replace_file};

use super::hook_command::{OPENCODE_PLUGIN, hook_command, hook_ending, hook_events};
use super::{Agent, managed};
use crate::executable;
use crate::protection::Protection;

/// The one file that connects an agent to skillcage.
pub struct AgentSettings {
    agent: Agent,
    /// The file as it is now. Empty if there is none.
    pub file: SourceFile,
    executable: PathBuf,
}

impl AgentSettings {
    /// Reads the agent's file.
    pub fn find(agent: Agent, places: &Places) -> Result<Self, InputError> {
        let paths = match agent {
            Agent::Codex => CODEX,
            Agent::Gemini => GEMINI,
            Agent::OpenCode => OPENCODE,
        };
        let path =
            places.dir_of(&paths).join(paths.hook_settings.unwrap_or("plugins/skillcage.js"));
        let file = SourceFile::read_optional(&path)?.unwrap_or(SourceFile::new(path, ""));
        Ok(Self { agent, file, executable: executable::current()? })
    }

    /// The file's text with skillcage in it.
    pub fn connected(&self) -> Result<String, InputError> {
        if self.agent == Agent::OpenCode {
            return Ok(executable::filled_in(OPENCODE_PLUGIN, &self.executable));
        }
        let command = hook_command(self.agent, &self.executable);
        let group = serde_json::json!({"hooks": [{"type": "command", "command": command}]});
        self.with_group(serde_yaml::to_value(group).ok())
    }

    /// The file's text without skillcage's hook. Empty if nothing else is in it.
    pub fn disconnected(&self) -> Result<String, InputError> {
        if self.agent == Agent::OpenCode { Ok(String::new()) } else { self.with_group(None) }
    }

    fn with_group(&self, group: Option<Value>) -> Result<String, InputError> {
        let before: Mapping =
            if self.file.text().trim().is_empty() { Mapping::new() } else { self.file.json()? };
        let (mut settings, malformed) =
            (before.clone(), || self.file.error(0, "`hooks` is not an object of lists"));
        let hooks = settings
            .entry("hooks".into())
            .or_insert(Mapping::new().into())
            .as_mapping_mut()
            .ok_or_else(malformed)?;
        for event in hook_events(self.agent) {
            let groups = hooks
                .entry(event.into())
                .or_insert(Value::Sequence(Vec::new()))
                .as_sequence_mut()
                .ok_or_else(malformed)?;
            let is_own = |known: &Value| {
                known["hooks"][0]["command"]
                    .as_str()
                    .is_some_and(|command| command.ends_with(&hook_ending(self.agent)))
            };
            groups.retain(|known| !is_own(known) || Some(known) == group.as_ref());
            groups.extend(group.clone().filter(|group| !groups.contains(group)));
            if groups.is_empty() {
                hooks.shift_remove(event);
            }
        }
        if hooks.is_empty() {
            settings.shift_remove("hooks");
        }
        match serde_json::to_string_pretty(&settings).map_err(|error| self.file.error(0, error))? {
            _ if settings == before => Ok(self.file.text().into()),
            _ if settings.is_empty() => Ok(String::new()),
            text => Ok(text + "\n"),
        }
    }

    /// Gives the file this text, which is one of the two above.
    pub fn write(&self, text: &str) -> Result<(), InputError> {
        match text.is_empty() {
            true => std::fs::remove_file(self.file.path())
                .map_err(|error| InputError::in_file(self.file.path(), error)),
            false => replace_file(self.file.path(), &self.file.encode(text)),
        }
    }

    /// Whether the file is as [`Self::connected`] has it.
    pub fn is_current(&self) -> bool {
        self.connected().is_ok_and(|text| text == self.file.text())
    }
}

/// Checks an agent's protection, for `doctor`. `None` if skillcage is not installed in that agent.
pub fn check(agent: Agent, places: &Places) -> Option<Protection> {
    let (connection, deployed) =
        (AgentSettings::find(agent, places).ok(), managed::is_working(agent, places));
    let text = |path: PathBuf| {
        SourceFile::read(&path)
            .map(|file| file.text().replace([' ', '\n', '\t'], ""))
            .unwrap_or_default()
    };
    let is_connected =
        |own: &AgentSettings| !own.disconnected().is_ok_and(|without| without == own.file.text());
    let connection = connection.filter(|own| deployed.is_none() && is_connected(own));
    if connection.is_none() && deployed.is_none() {
        return None;
    }
    let switches_hooks_off = |dir: &PathBuf| {
        let settings = SourceFile::read(&dir.join(".gemini/settings.json"))
            .and_then(|file| file.json::<serde_json::Value>())
            .unwrap_or_default();
        settings["hooksConfig"]["enabled"] == false
            || settings["hooksConfig"]["disabled"].to_string().contains(" hook gemini")
    };
    let fault = match agent {
        _ if deployed == Some(false) => {
            Some(("its managed files do not start this program", managed::REMEDY))
        }
        _ if connection.as_ref().is_some_and(|own| !own.is_current()) => Some((
            "its hook is edited, or made for another skillcage",
            "run `skillcage install` for it again",
        )),
        Agent::Codex
            if connection.is_some_and(|own| {
                !text(own.file.path().with_file_name("config.toml")).contains("trusted_hash")
            }) =>
        {
            Some((
                "Codex skips a hook until you have trusted it",
                "start Codex, and trust the two hooks under /hooks",
            ))
        }
        Agent::Gemini if [&places.home, &places.project].into_iter().any(switches_hooks_off) => {
            Some(("a settings file switches its hook off", "remove `hooksConfig` there"))
        }
        _ => None,
    };
    let found = fault
        .map_or("protected; skills' commands go through skillcage".into(), |(fault, _)| {
            format!("not protected: {fault}")
        });
    let check = Capability { name: agent.name(), found, remedy: fault.map(|(_, remedy)| remedy) };
    Some(Protection { is_managed: deployed.is_some(), checks: vec![check] })
}
