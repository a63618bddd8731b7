//! Whether Claude Code, started here, would really go through skillcage.

use std::path::PathBuf;

use serde_json::Value;
use skillcage_engine::Engine;
use skillcage_engine::policy::Switch;
use skillcage_engine::sandbox::Capability;
use skillcage_engine::skill::SourceFile;

use super::install::{MOD_ID, mod_dir, mod_files};
use super::managed;
use super::settings::{PLUGIN_DIRS, SHELL_OFF};

/// Through these a project would choose skillcage's policy or code.
const STEERING_VARIABLES: &[&str] = &[
    "HOME",
    "XDG_CONFIG_HOME",
    "XDG_STATE_HOME",
    "XDG_CACHE_HOME",
    "XDG_DATA_HOME",
    "CLAUDE_CONFIG_DIR",
    "LD_PRELOAD",
    "LD_LIBRARY_PATH",
    "LD_AUDIT",
];

/// `None` if skillcage is not installed in Claude Code.
pub fn checks(engine: &Engine) -> Option<Vec<Capability>> {
    let places = &engine.places;
    // The policy has read them from the weakest to the strongest.
    let files = engine
        .policy
        .files
        .iter()
        .filter(|path| path.extension().is_some_and(|extension| extension == "json"));
    let files: Vec<(&PathBuf, Value)> =
        files.filter_map(|path| Some((path, SourceFile::read(path).ok()?.json().ok()?))).collect();
    let is_managed = |path: &PathBuf| path.starts_with(places.managed_claude_dir());
    let is_operators =
        |path: &PathBuf| is_managed(path) || *path == places.claude_dir().join("settings.json");
    let strongest = |pointer: &str| {
        files
            .iter()
            .rev()
            .find_map(|(path, settings)| Some((path.display(), settings.pointer(pointer)?)))
    };

    let is_deployed = files.iter().any(|(path, settings)| {
        is_managed(path) && settings["enabledPlugins"][managed::MOD_ID] == true
    });
    let listed = files
        .iter()
        .rev()
        .filter(|(path, _)| is_operators(path))
        .find_map(|(_, settings)| settings["env"][PLUGIN_DIRS].as_str());
    let [managed_dir, user_dir] =
        [places.managed_dir(), places.data_dir()].map(|above| mod_dir(&above));
    let is_listed = std::env::split_paths(listed.unwrap_or_default()).any(|dir| dir == user_dir);
    if !(is_deployed || is_listed || managed_dir.exists() || user_dir.exists()) {
        return None;
    }
    let (dir, id, expected, reinstall) = match is_deployed {
        true => (&managed_dir, managed::MOD_ID, managed::marketplace(places), managed::REMEDY),
        false => (&user_dir, MOD_ID, mod_files(&user_dir), "run `skillcage install claude-code`"),
    };

    let mut faults = Vec::new();
    let is_current = |(path, text): &(PathBuf, String)| {
        std::fs::read_to_string(path).is_ok_and(|found| found == *text)
    };
    if !is_deployed && managed::settings_file(engine).is_some() {
        faults.push((managed::SHUTS_OUT_USER_MODS.to_owned(), managed::REMEDY));
    } else if !is_deployed && !is_listed {
        faults
            .push((format!("no user setting lists {} in {PLUGIN_DIRS}", dir.display()), reinstall));
    } else if !expected.is_ok_and(|files| files.iter().all(is_current)) {
        faults.push((
            format!("{} is missing, edited, or made for another skillcage", dir.display()),
            reinstall,
        ));
    }
    if strongest(&format!("/{SHELL_OFF}")).is_none() {
        faults.push((format!("{SHELL_OFF} is not set"), reinstall));
    }
    let undo = "remove that setting, or deploy `skillcage install claude-code --managed`";
    let wanted = [
        (SHELL_OFF.to_owned(), true),
        ("disableAllHooks".into(), false),
        (format!("enabledPlugins/{id}"), true),
    ];
    for (key, wanted) in wanted {
        if let Some((path, value)) =
            strongest(&format!("/{key}")).filter(|(_, value)| **value != wanted)
        {
            faults.push((format!("{path} sets {key} to {value}"), undo));
        }
    }
    for (path, settings) in files.iter().filter(|(path, _)| !is_operators(path)) {
        let set = STEERING_VARIABLES.iter().filter(|name| settings["env"].get(name).is_some());
        faults.extend(set.map(|name| {
            (format!("{} sets the variable {name}", path.display()), "remove that setting")
        }));
    }
    let found = match engine.policy.switched_off(Switch::Shell) {
        Some(setting) => format!("protected; no skill runs any command, because of {setting}"),
        None => "protected; skills go through skillcage in this project".into(),
    };
    let check = |found, remedy| Capability { name: "claude code", found, remedy };
    Some(match faults.is_empty() {
        true => vec![check(found, None)],
        false => faults
            .into_iter()
            .map(|(fault, remedy)| check(format!("not protected: {fault}"), Some(remedy)))
            .collect(),
    })
}
