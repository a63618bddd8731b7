//! The variables that commands see.

use std::collections::BTreeMap;

use skillcage_base::Places;

use crate::grants::Grants;

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
const FIXED: &[(&str, &str)] = &[
    // Otherwise `git status` tries to write the index.
    ("GIT_OPTIONAL_LOCKS", "0"),
    ("GIT_TERMINAL_PROMPT", "0"),
    // A skill can ship a bare repository whose configuration makes `git status` run a program.
    ("GIT_CONFIG_COUNT", "4"),
    ("GIT_CONFIG_KEY_0", "safe.bareRepository"),
    ("GIT_CONFIG_VALUE_0", "explicit"),
    ("GIT_CONFIG_KEY_1", "core.fsmonitor"),
    ("GIT_CONFIG_VALUE_1", "false"),
    // Repacking is the user's own affair, and would be dropped.
    ("GIT_CONFIG_KEY_2", "gc.auto"),
    ("GIT_CONFIG_VALUE_2", "0"),
    ("GIT_CONFIG_KEY_3", "maintenance.auto"),
    ("GIT_CONFIG_VALUE_3", "false"),
    ("PYTHONDONTWRITEBYTECODE", "1"),
    ("SHELL", "/bin/bash"),
    ("TERM", "dumb"),
];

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
