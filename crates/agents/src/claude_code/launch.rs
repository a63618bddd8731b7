//! `skillcage claude`: settings given on the command line outrank a project's, so none can unload the mod.

use std::ffi::OsString;
use std::process::Command;

use serde_json::json;
use skillcage_engine::Places;
use skillcage_engine::base::{InputError, SourceFile};

use super::mod_files::mod_dir;
use super::settings::{self, PLUGIN_DIRS, SHELL_OFF};

/// Through these a project would choose skillcage's policy or code, or the client's shell.
const EMPTIED: &[&str] = &[
    "BASH_ENV",
    "CLAUDE_CODE_SHELL",
    "CLAUDE_CODE_SHELL_PREFIX",
    "GLIBC_TUNABLES",
    "LD_AUDIT",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
];
const DIRECTORIES: &[(&str, &str)] = &[
    ("HOME", ""),
    ("XDG_CACHE_HOME", ".cache"),
    ("XDG_CONFIG_HOME", ".config"),
    ("XDG_DATA_HOME", ".local/share"),
    ("XDG_STATE_HOME", ".local/state"),
];

/// The client, with the user's own `arguments`.
pub fn command(places: &Places, arguments: &[OsString]) -> Result<Command, InputError> {
    let path = places.claude_dir().join("settings.json");
    let own =
        settings::parse(&SourceFile::read_optional(&path)?.unwrap_or(SourceFile::new(&path, "")))?;
    let dirs = settings::plugin_dirs(&own);
    if !dirs.iter().any(|dir| mod_dir(&places.data_dir()) == std::path::Path::new(dir))
        && !mod_dir(&places.managed_dir()).exists()
    {
        return Err(InputError::in_file(
            path,
            "does not load skillcage; run `skillcage install claude-code` first",
        ));
    } else if arguments.iter().any(|word| word.to_string_lossy().starts_with("--settings")) {
        return Err(InputError::in_file(
            "--settings",
            "is how skillcage keeps its mod loaded; put yours in a settings file",
        ));
    }
    let mut env = json!({PLUGIN_DIRS: dirs.join(":")});
    for name in EMPTIED {
        let users = own.get("env").and_then(|env| env.get(name)?.as_str());
        env[name] = users.or(places.env.get(*name).map(String::as_str)).unwrap_or_default().into();
    }
    for (name, usual) in DIRECTORIES {
        env[name] = json!(places.directory(name, usual));
    }
    let pinned = json!({SHELL_OFF: true, "disableAllHooks": false, "enabledPlugins": {"skillcage@inline": true}, "env": env});
    let mut client = Command::new("claude");
    client.arg("--settings").arg(pinned.to_string()).args(arguments);
    Ok(client)
}
