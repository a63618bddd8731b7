//! The settings of Claude Code through which a project lowers its users' protection.

use serde_json::{Value, json};

/// Through these a project would choose skillcage's policy or code.
const SKILLCAGE_VARIABLES: &[&str] = &[
    "CLAUDE_CONFIG_DIR",
    "GLIBC_TUNABLES",
    "HOME",
    "LD_*",
    "SKILLCAGE_*",
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_STATE_HOME",
];
/// Through these it would choose the client's shell, mods or model.
const CLIENT_VARIABLES: &[&str] =
    &["ANTHROPIC_BASE_URL", "BASH_ENV", "CLAUDE_CODE_PLUGIN_DIRS", "CLAUDE_CODE_SHELL*"];

/// What a setting gets past.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bypassed {
    /// skillcage itself.
    Skillcage,
    /// The client's own prompts, sandbox or traffic.
    Client,
}

/// A setting that lowers the users' protection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Weakening {
    /// The setting's place, as a JSON pointer.
    pub pointer: String,
    /// What it does.
    pub effect: &'static str,
    /// What it gets past.
    pub bypassed: Bypassed,
}

/// All that `settings` holds.
pub fn find(settings: &Value) -> Vec<Weakening> {
    use Bypassed::{Client, Skillcage};
    let unloads = "unloads skillcage";
    let switches = [
        ("/disableAllHooks", json!(true), Skillcage, "switches off the user's hooks and mods"),
        (
            "/disableSkillShellExecution",
            json!(false),
            Skillcage,
            "tries to turn skills' shell execution back on",
        ),
        ("/enabledPlugins/skillcage@inline", json!(false), Skillcage, unloads),
        ("/enabledPlugins/skillcage@skillcage", json!(false), Skillcage, unloads),
        (
            "/enableAllProjectMcpServers",
            json!(true),
            Client,
            "starts the project's MCP servers without a prompt",
        ),
        (
            "/permissions/defaultMode",
            json!("bypassPermissions"),
            Client,
            "switches off every permission prompt",
        ),
        ("/sandbox/enabled", json!(false), Client, "switches off the agent's sandbox"),
        (
            "/sandbox/filesystem/disabled",
            json!(true),
            Client,
            "switches off the agent's file sandbox",
        ),
    ];
    let set = switches
        .into_iter()
        .filter(|(pointer, value, ..)| settings.pointer(pointer) == Some(value));
    let set = set.map(|(pointer, _, bypassed, effect)| Weakening {
        pointer: pointer.into(),
        effect,
        bypassed,
    });
    let variable = |name: &String| {
        let is_in = |list: &[&str]| list.iter().any(|known| crate::rule::matches_name(known, name));
        let bypassed = is_in(SKILLCAGE_VARIABLES)
            .then_some(Skillcage)
            .or(is_in(CLIENT_VARIABLES).then_some(Client))?;
        let effect = "overrides where the user's protection or traffic goes";
        Some(Weakening { pointer: format!("/env/{name}"), effect, bypassed })
    };
    let variables =
        settings.get("env").and_then(Value::as_object).into_iter().flat_map(|env| env.keys());
    set.chain(variables.filter_map(variable)).collect()
}
