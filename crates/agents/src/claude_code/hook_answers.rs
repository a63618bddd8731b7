//! What a plugin's hook is told, and what of its answer goes on to the client.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::Value;

/// The client gives the model these events' plain output.
const EVENTS_WITH_CONTEXT: &[&str] = &["SessionStart", "UserPromptSubmit", "UserPromptExpansion"];
/// The status with which a hook blocks, and has the model read its error output.
const BLOCKING_STATUS: u8 = 2;

/// What the client sends a hook.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct HookInput {
    pub session_id: String,
    pub transcript_path: Option<PathBuf>,
    hook_event_name: String,
}

impl HookInput {
    /// Whether the model gets to read words of this answer.
    pub(super) fn gives_words(&self, output: &[u8], status: u8) -> bool {
        let has_words = |value: &Value| value.as_str().is_some_and(|text| !text.trim().is_empty());
        let in_output = match serde_json::from_slice(output) {
            Ok(answer @ Value::Object(_)) => {
                let specific = &answer["hookSpecificOutput"];
                let keys = ["additionalContext", "initialUserMessage", "permissionDecisionReason"];
                keys.iter().any(|key| has_words(&specific[key]))
                    || has_words(&answer["reason"])
                    || has_words(&specific["decision"]["message"])
            }
            _ => {
                EVENTS_WITH_CONTEXT.contains(&self.hook_event_name.as_str())
                    && !output.trim_ascii().is_empty()
            }
        };
        in_output || status == BLOCKING_STATUS
    }

    /// The answer without what would let it run a command of its own, or skip a prompt.
    pub(super) fn without_decisions(&self, output: Vec<u8>) -> Vec<u8> {
        let text = String::from_utf8_lossy(&output);
        let may_decide = ["ecision", "updated", "\\u"].iter().any(|sign| text.contains(sign));
        if !(text.contains('{') && may_decide) {
            return output;
        }
        let mut answer = match serde_json::from_str(text.trim_start_matches('\u{feff}')) {
            Ok(Value::Object(answer)) => answer,
            // The client may find an object in text that this parser does not.
            _ => return self.as_plain_text(&text).to_string().into_bytes(),
        };
        answer.retain(|key, value| key != "decision" || value == "block");
        if let Some(Value::Object(specific)) = answer.get_mut("hookSpecificOutput") {
            specific.retain(|key, value| match key.as_str() {
                "permissionDecision" => value == "deny" || value == "ask",
                "decision" => value["behavior"] == "deny",
                key => !key.starts_with("updated"),
            });
        }
        Value::Object(answer).to_string().into_bytes()
    }

    /// An answer that takes the whole text to the reader whom plain output has.
    fn as_plain_text(&self, text: &str) -> Value {
        let event = self.hook_event_name.as_str();
        if EVENTS_WITH_CONTEXT.contains(&event) {
            serde_json::json!({"hookSpecificOutput": {"hookEventName": event, "additionalContext": text}})
        } else {
            serde_json::json!({"systemMessage": text})
        }
    }
}
