//! What each agent is told to start, whether a user or an administrator installs it.

use std::path::Path;

use super::Agent;

pub(super) const OPENCODE_PLUGIN: &str =
    include_str!("../../../../integrations/opencode/skillcage.js");

/// Gemini CLI lets a call through at any other status than this.
const FAIL_CLOSED: &str = " || exit 2";

pub(super) fn hook_ending(agent: Agent) -> String {
    format!(" hook {}{FAIL_CLOSED}", agent.name())
}

pub(super) fn hook_command(agent: Agent, executable: &Path) -> String {
    format!(
        "{}{}",
        shlex::try_quote(&executable.to_string_lossy()).unwrap_or_default(),
        hook_ending(agent)
    )
}

/// The agent's names for two events: the one before a tool call, and the one before a prompt.
pub(super) fn hook_events(agent: Agent) -> [&'static str; 2] {
    if agent == Agent::Codex {
        ["PreToolUse", "UserPromptSubmit"]
    } else {
        ["BeforeTool", "BeforeAgent"]
    }
}
