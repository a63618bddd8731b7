//! Tells whether one version of an agent's settings guards the user less than another.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;
use skillcage_base::agents::AGENTS;

/// What stands under these keys refuses something, or asks first.
const DENYING_KEYS: &[&str] = &["ask", "ceiling", "deny", "disabled", "disallowed", "exclude"];
/// What stands under these starts a program, or decides which do.
#[rustfmt::skip]
const STARTING_KEYS: &[&str] = &[
    "apikeyhelper", "awsauthrefresh", "awscredentialexport", "disableallhooks", "disableskillshellexecution",
    "enableallprojectmcpservers", "enabledmcpjsonservers", "enabledplugins", "env", "extraknownmarketplaces", "filesuggestion",
    "hooks", "lsp", "mcp", "mcp_servers", "mcpservers", "notify", "otelheadershelper", "plugin", "servers", "statusline",
];
const AGENT_FILES: &[&str] =
    &[".mcp.json", ".skillcage.yaml", "mcp.json", "opencode.json", "opencode.jsonc"];
const SETTINGS_NAMES: &[&str] =
    &["config.toml", "hooks.json", "plugin.json", "settings.json", "settings.local.json"];

/// Each thing as its keys and its value.
#[derive(Default)]
struct Guards {
    denials: BTreeSet<String>,
    hooks: BTreeSet<String>,
    programs: BTreeSet<String>,
}

fn is_settings(path: &Path) -> bool {
    let is_one_of = |name: &std::ffi::OsStr, known: &[&str]| {
        known.iter().any(|known| name.eq_ignore_ascii_case(known))
    };
    let is_agents_folder = |folder| {
        is_one_of(folder, &[".claude-plugin"])
            || AGENTS.iter().any(|agent| is_one_of(folder, &[agent.folder]))
    };
    let name = path.file_name().unwrap_or_default();
    is_one_of(name, AGENT_FILES)
        || (is_one_of(name, SETTINGS_NAMES) && path.iter().any(is_agents_folder))
}

/// Why going from `old` to `new` needs the user's word, if it does. `None` for either means no file.
pub(crate) fn weakening(
    path: &Path,
    old: Option<&[u8]>,
    new: Option<&[u8]>,
) -> Option<&'static str> {
    if !is_settings(path) || old == new {
        return None;
    }
    let read = |content: Option<&[u8]>| {
        content.map_or(Some(Guards::default()), |content| Guards::parse(path, content))
    };
    let Some((old, new)) = read(old).zip(read(new)) else {
        return Some("it changes settings that cannot be read");
    };
    if !old.denials.is_subset(&new.denials) {
        Some("it drops a denial")
    } else if !new.programs.is_subset(&old.programs) {
        Some("it adds a hook or a server")
    } else if !old.hooks.is_subset(&new.hooks) {
        // A hook may be what blocks a call.
        Some("it drops a hook")
    } else {
        None
    }
}

impl Guards {
    fn parse(path: &Path, content: &[u8]) -> Option<Self> {
        let text = std::str::from_utf8(content).ok()?.trim_start_matches('\u{feff}');
        let value: Value = match path.extension()?.to_str()? {
            _ if text.trim().is_empty() => Value::Null,
            "toml" => toml::from_str(text).ok()?,
            "yaml" => serde_yaml::from_str(text).ok()?,
            _ => serde_json::from_str(text).ok()?,
        };
        let mut guards = Self::default();
        let is_policy = path.ends_with(".skillcage.yaml");
        guards.add(&mut Vec::new(), &value, is_policy);
        Some(guards)
    }

    /// Collects the guards in `value`, which lies at `keys`. In skillcage's own policy, all but a grant is a restriction.
    fn add(&mut self, keys: &mut Vec<String>, value: &Value, is_policy: bool) {
        let top = keys.first().map(|key| key.to_ascii_lowercase()).unwrap_or_default();
        let is_denying = |key: &String| {
            DENYING_KEYS.iter().any(|known| key.to_ascii_lowercase().starts_with(known))
        };
        // A hook is its matcher and its command together.
        let is_whole = top == "hooks" && keys.len() == 2 && !value.is_array();
        match value {
            Value::Object(members) if !is_whole => {
                for (key, member) in members {
                    keys.push(key.clone());
                    self.add(keys, member, is_policy);
                    keys.pop();
                }
            }
            Value::Array(items) => items.iter().for_each(|item| self.add(keys, item, is_policy)),
            Value::Null => {}
            _ => {
                let thing = format!("{keys:?} {value}");
                let is_restriction =
                    is_policy && !["allow", "grants", "version"].contains(&top.as_str());
                if top == "hooks" {
                    self.hooks.insert(thing.clone());
                }
                if STARTING_KEYS.contains(&top.as_str()) {
                    self.programs.insert(thing);
                } else if keys.iter().any(is_denying) || top == "sandbox" || is_restriction {
                    self.denials.insert(thing);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_less_guarding_needs_a_word() {
        let hook = r#"{"hooks": {"Stop": [{"hooks": [{"command": "a"}]}]}}"#;
        let denial = r#"{"permissions": {"deny": ["Read(a)"]}}"#;
        for (name, old, new, expected) in [
            (".claude/settings.json", Some("{}"), None, None),
            (".claude/settings.json", Some("{}"), Some(denial), None),
            (".claude/settings.json", Some("{}"), Some(r#"{"model": "m"}"#), None),
            (".claude/settings.json", Some(denial), Some("{}"), Some("it drops a denial")),
            (".claude/settings.json", Some(denial), None, Some("it drops a denial")),
            (".claude/settings.json", None, Some(hook), Some("it adds a hook or a server")),
            (".claude/settings.json", Some(hook), Some("{}"), Some("it drops a hook")),
            (
                ".claude/settings.json",
                Some("{}"),
                Some("{"),
                Some("it changes settings that cannot be read"),
            ),
            (
                ".mcp.json",
                None,
                Some(r#"{"mcpServers": {"a": {"url": "b"}}}"#),
                Some("it adds a hook or a server"),
            ),
            (
                ".codex/config.toml",
                Some(""),
                Some("[mcp_servers.a]\ncommand = 'b'"),
                Some("it adds a hook or a server"),
            ),
            (
                ".skillcage.yaml",
                Some("version: 1\nshell: false"),
                Some("version: 1"),
                Some("it drops a denial"),
            ),
            ("CLAUDE.md", Some("a"), Some("b"), None),
        ] {
            let found = weakening(Path::new(name), old.map(str::as_bytes), new.map(str::as_bytes));
            assert_eq!(found, expected, "{name} {old:?} {new:?}");
        }
    }
}
