//! Puts the hook into an agent's configuration, and takes it out again.

use std::path::PathBuf;

// Unlike JSON's, this map keeps the order of the user's keys.
use serde_yaml::{Mapping, Value};
use skillcage_engine::base::agents::{CODEX, GEMINI, OPENCODE};
use skillcage_engine::base::{InputError, SourceFile};
use skillcage_engine::sandbox::Capability;
use skillcage_engine::{Places, replace_file};

use super::Agent;

const OPENCODE_PLUGIN: &str = include_str!("../../../../integrations/opencode/skillcage.js");
/// Gemini CLI lets a call through at any other status than this.
const FAIL_CLOSED: &str = " || exit 2";

/// The one file that connects an agent to skillcage.
pub struct Connection {
    agent: Agent,
    /// As it is now. Empty if there is none.
    pub file: SourceFile,
    shell: PathBuf,
    executable: PathBuf,
}

impl Connection {
    /// Reads it.
    pub fn find(agent: Agent, places: &Places) -> Result<Self, InputError> {
        let paths = match agent {
            Agent::Codex => CODEX,
            Agent::Gemini => GEMINI,
            Agent::OpenCode => OPENCODE,
        };
        let path =
            places.dir_of(&paths).join(paths.hook_settings.unwrap_or("plugins/skillcage.js"));
        let file = SourceFile::read_optional(&path)?.unwrap_or(SourceFile::new(path, ""));
        let executable =
            std::env::current_exe().map_err(|error| InputError::in_file("this program", error))?;
        Ok(Self { agent, file, shell: places.data_dir().join("opencode/bash"), executable })
    }

    fn hook_ending(&self) -> String {
        format!(" hook {}{FAIL_CLOSED}", self.agent.name())
    }

    /// The file's text with skillcage in it.
    pub fn connected(&self) -> Result<String, InputError> {
        let quoted = |path: &PathBuf| serde_json::json!(path.to_string_lossy()).to_string();
        if self.agent == Agent::OpenCode {
            return Ok(OPENCODE_PLUGIN
                .replace("\"@SKILLCAGE@\"", &quoted(&self.executable))
                .replace("\"@SHELL@\"", &quoted(&self.shell)));
        }
        let command = format!(
            "{}{}",
            shlex::try_quote(&self.executable.to_string_lossy()).unwrap_or_default(),
            self.hook_ending()
        );
        let group = serde_json::json!({"hooks": [{"type": "command", "command": command}]});
        self.with_group(serde_yaml::to_value(group).ok())
    }

    /// The same without. Empty if nothing else is in it.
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
        for event in if self.agent == Agent::Codex {
            ["PreToolUse", "UserPromptSubmit"]
        } else {
            ["BeforeTool", "BeforeAgent"]
        } {
            let groups = hooks
                .entry(event.into())
                .or_insert(Value::Sequence(Vec::new()))
                .as_sequence_mut()
                .ok_or_else(malformed)?;
            let is_own = |known: &Value| {
                known["hooks"][0]["command"]
                    .as_str()
                    .is_some_and(|command| command.ends_with(&self.hook_ending()))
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
        if self.agent == Agent::OpenCode {
            let _ = std::fs::remove_file(&self.shell);
            let link = || {
                std::fs::create_dir_all(self.shell.with_file_name(""))
                    .and_then(|()| std::os::unix::fs::symlink(&self.executable, &self.shell))
            };
            (!text.is_empty())
                .then(link)
                .transpose()
                .map_err(|error| InputError::in_file(&self.shell, error))?;
        }
        match text.is_empty() {
            true => std::fs::remove_file(self.file.path())
                .map_err(|error| InputError::in_file(self.file.path(), error)),
            false => replace_file(self.file.path(), &self.file.encode(text)),
        }
    }

    /// Whether the file is as [`Self::connected`] has it.
    pub fn is_current(&self) -> bool {
        self.connected().is_ok_and(|text| text == self.file.text())
            && (self.agent != Agent::OpenCode || self.shell.exists())
    }
}

/// For `doctor`. `None` if skillcage is not installed in that agent.
pub fn check(agent: Agent, places: &Places) -> Option<Capability> {
    let connection = Connection::find(agent, places).ok()?;
    let text = |path: PathBuf| {
        SourceFile::read(&path)
            .map(|file| file.text().replace([' ', '\n', '\t'], ""))
            .unwrap_or_default()
    };
    if connection.disconnected().is_ok_and(|without| without == connection.file.text()) {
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
        _ if !connection.is_current() => Some((
            "its hook is edited, or made for another skillcage",
            "run `skillcage install` for it again",
        )),
        Agent::Codex
            if !text(connection.file.path().with_file_name("config.toml"))
                .contains("trusted_hash") =>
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
    Some(Capability { name: agent.name(), found, remedy: fault.map(|(_, remedy)| remedy) })
}
