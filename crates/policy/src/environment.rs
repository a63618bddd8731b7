//! The variables that commands see.

use std::collections::BTreeMap;
use std::path::Path;

use skillcage_base::Places;

use crate::grants::Grants;

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
const FIXED: &[(&str, &str)] = &[
    // Otherwise .NET writes into its own installation, and starts a server that ends with the call.
    ("DOTNET_SKIP_WORKLOAD_INTEGRITY_CHECK", "1"),
    ("UseSharedCompilation", "false"),
    // Otherwise `git status` tries to write the index.
    ("GIT_OPTIONAL_LOCKS", "0"),
    ("GIT_TERMINAL_PROMPT", "0"),
    // Each would ask a registry for more than was meant.
    ("npm_config_audit", "false"),
    ("npm_config_update_notifier", "false"),
    ("PIP_DISABLE_PIP_VERSION_CHECK", "1"),
    ("PYTHONDONTWRITEBYTECODE", "1"),
    ("SHELL", "/bin/bash"),
    ("TERM", "dumb"),
    // No file of the project can be a hard link to one in a cache.
    ("UV_LINK_MODE", "copy"),
    // A daemon would end with the call.
    ("GRADLE_OPTS", "-Dorg.gradle.daemon=false"),
];

const GIT_SETTINGS: &[(&str, &str)] = &[
    // A skill can ship a bare repository whose configuration makes `git status` run a program.
    ("safe.bareRepository", "explicit"),
    ("core.fsmonitor", "false"),
    // Repacking is the user's own affair, and would be dropped.
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
];
/// With `git-sign`, skillcage stands in for each of these.
const SIGNING_PROGRAMS: &[&str] = &["gpg.program", "gpg.openpgp.program", "gpg.ssh.program"];

fn git_variables(grants: &Grants, executable: Option<&Path>) -> Vec<(String, String)> {
    let fixed = GIT_SETTINGS.iter().map(|(key, value)| (key.to_string(), value.to_string()));
    let signer = executable.filter(|_| grants.signs_commits).map(|path| path.display().to_string());
    let signers =
        SIGNING_PROGRAMS.iter().filter_map(|key| Some((key.to_string(), signer.clone()?)));
    let settings: Vec<_> =
        fixed.chain(signers).chain(crate::github::git_settings(grants)).collect();
    let count = ("GIT_CONFIG_COUNT".to_owned(), settings.len().to_string());
    let numbered = settings.into_iter().enumerate().flat_map(|(index, (key, value))| {
        [(format!("GIT_CONFIG_KEY_{index}"), key), (format!("GIT_CONFIG_VALUE_{index}"), value)]
    });
    numbered.chain([count]).collect()
}

pub(crate) fn environment(
    places: &Places,
    grants: &Grants,
    variables: &BTreeMap<String, String>,
    executable: Option<&Path>,
) -> BTreeMap<String, String> {
    let mut env: BTreeMap<_, _> =
        FIXED.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    env.extend(git_variables(grants, executable));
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
