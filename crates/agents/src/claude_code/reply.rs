//! The messages to the mod that every part of the hook needs.

use std::io::Write;

use serde_json::{Value, json};
use skillcage_engine::defuse_mentions;

/// A mod that has gone needs no message.
pub fn send(message: &Value) {
    let _ = writeln!(std::io::stdout().lock(), "{message}");
}

pub(super) fn deny(reason: &str) -> Value {
    json!({"action": "deny", "reason": defuse_mentions(&format!("skillcage: {reason}"))})
}

pub(super) fn pass() -> Value {
    json!({"action": "pass"})
}
