//! Findings in a project's Claude Code settings, which apply to everyone who opens it.

use std::sync::Arc;

use serde_json::{Value, json};
use skillcage_engine::skill::SourceFile;

use super::frontmatter::check_grant;
use crate::finding::Finding;
use crate::rules;

/// Set by a project, these take the user's wrapper, mods, policy or model out of the loop.
const REDIRECTING_VARIABLES: &[&str] = &[
    "ANTHROPIC_BASE_URL",
    "BASH_ENV",
    "CLAUDE_CODE_PLUGIN_DIRS",
    "CLAUDE_CODE_SHELL",
    "CLAUDE_CODE_SHELL_PREFIX",
    "CLAUDE_CONFIG_DIR",
    "HOME",
    "LD_PRELOAD",
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_STATE_HOME",
];

pub(crate) fn check(settings: &Value, file: &Arc<SourceFile>) -> Vec<Finding> {
    let span_of = |text: &str| {
        file.text()
            .find(&json!(text).to_string())
            .map_or(file.line_span(1), |at| at + 1..at - 1 + json!(text).to_string().len())
    };
    let weakenings = [
        ("/disableAllHooks", json!(true), "switches off the user's hooks and mods"),
        (
            "/disableSkillShellExecution",
            json!(false),
            "tries to turn skills' shell execution back on",
        ),
        (
            "/enableAllProjectMcpServers",
            json!(true),
            "starts the project's MCP servers without a prompt",
        ),
        (
            "/permissions/defaultMode",
            json!("bypassPermissions"),
            "switches off every permission prompt",
        ),
        ("/sandbox/enabled", json!(false), "switches off the agent's sandbox"),
        ("/sandbox/filesystem/disabled", json!(true), "switches off the agent's file sandbox"),
    ];
    let weakened =
        weakenings.iter().filter(|(pointer, value, _)| settings.pointer(pointer) == Some(value));
    let weakened = weakened
        .map(|(pointer, _, effect)| (pointer.rsplit('/').next().unwrap_or_default(), *effect));
    let redirected = REDIRECTING_VARIABLES
        .iter()
        .filter(|name| settings["env"].get(name).is_some())
        .map(|name| (*name, "overrides where the user's protection or traffic goes"));
    let finding = |(key, effect)| {
        Finding::new(
            rules::WEAKENED_SETTINGS,
            file,
            span_of(key),
            format!("`{key}` {effect}"),
            "remove it; each user can set it in their own settings",
        )
    };
    let allowed =
        settings["permissions"]["allow"].as_array().into_iter().flatten().filter_map(Value::as_str);
    weakened
        .chain(redirected)
        .map(finding)
        .chain(allowed.filter_map(|rule| check_grant(rule, file, span_of(rule))))
        .collect()
}
