//! The variables that a skill's placeholders and commands see.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;

use skillcage_policy::Grants;
use skillcage_skill::{Places, Plugin, Skill, Variable};

use crate::Engine;

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
const DEFAULT_EFFORT: &str = "medium";
const FIXED: &[(&str, &str)] = &[
    // Otherwise `git status` tries to write the index.
    ("GIT_OPTIONAL_LOCKS", "0"),
    ("GIT_TERMINAL_PROMPT", "0"),
    // A skill can ship a bare repository whose configuration makes `git status` run a program.
    ("GIT_CONFIG_COUNT", "2"),
    ("GIT_CONFIG_KEY_0", "safe.bareRepository"),
    ("GIT_CONFIG_VALUE_0", "explicit"),
    ("GIT_CONFIG_KEY_1", "core.fsmonitor"),
    ("GIT_CONFIG_VALUE_1", "false"),
    ("PYTHONDONTWRITEBYTECODE", "1"),
    ("SHELL", "/bin/bash"),
    ("TERM", "dumb"),
];

/// The agent's session, or else a new one.
pub(crate) fn session_id(places: &Places) -> String {
    let given = ["CLAUDE_SESSION_ID", "CLAUDE_CODE_SESSION_ID"]
        .iter()
        .find_map(|name| identifier(places, name));
    given.unwrap_or_else(random_id)
}

pub(crate) fn random_id() -> String {
    let hex =
        format!("{:016x}{:016x}", RandomState::new().hash_one(0), RandomState::new().hash_one(1));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

fn identifier(places: &Places, name: &str) -> Option<String> {
    places.env.get(name).filter(|value| !value.is_empty() && file_safe(value) == **value).cloned()
}

fn file_safe(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '-', "-")
}

/// The values of `${CLAUDE_…}`. The plugin's two exist only for a skill in a plugin.
pub(crate) fn variables(engine: &Engine, skill: &Skill) -> BTreeMap<String, String> {
    let places = &engine.places;
    let text = |path: &Path| path.display().to_string();
    let value = |variable| match variable {
        Variable::SkillDir => Some(text(&skill.dir)),
        Variable::ProjectDir => Some(text(&places.cwd)),
        Variable::SessionId => Some(engine.session_id.clone()),
        Variable::Effort => Some(
            skill
                .frontmatter
                .text("effort")
                .map(|effort| file_safe(&effort))
                .or_else(|| identifier(places, variable.name()))
                .unwrap_or(DEFAULT_EFFORT.into()),
        ),
        Variable::PluginRoot => skill.plugin.as_ref().map(|plugin| text(&plugin.root)),
        Variable::PluginData => skill.plugin.as_ref().map(|plugin| text(&data_dir(places, plugin))),
    };
    Variable::ALL
        .into_iter()
        .filter_map(|variable| Some((variable.name().to_owned(), value(variable)?)))
        .collect()
}

/// Any folder can claim a plugin's name, so only an installed one gets Claude Code's directory.
fn data_dir(places: &Places, plugin: &Plugin) -> std::path::PathBuf {
    match &plugin.installed_id {
        Some(id) => places.claude_dir().join("plugins/data").join(file_safe(id)),
        None => places.data_dir().join("plugins").join(super::key(&plugin.root)),
    }
}

pub(crate) fn environment(
    places: &Places,
    grants: &Grants,
    variables: &BTreeMap<String, String>,
) -> BTreeMap<String, String> {
    let mut env: BTreeMap<_, _> =
        FIXED.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    env.extend(
        places
            .env
            .iter()
            .filter(|(name, _)| grants.passes_env(name))
            .map(|(name, value)| (name.clone(), value.clone())),
    );
    env.extend(grants.set_env.clone());
    env.extend(
        grants
            .credentials
            .iter()
            .map(|credential| (credential.variable.clone(), credential.placeholder())),
    );
    env.extend(variables.clone());
    // A relative entry would let a file in the project stand in for an approved program.
    let path = env
        .get("PATH")
        .map_or(DEFAULT_PATH, String::as_str)
        .split(':')
        .filter(|dir| dir.starts_with('/'))
        .collect::<Vec<_>>()
        .join(":");
    env.insert("PATH".into(), if path.is_empty() { DEFAULT_PATH.into() } else { path });
    env
}
