//! Findings in a project's Claude Code settings, which apply to everyone who opens it.

use std::sync::Arc;

use serde_json::{Value, json};
use skillcage_engine::policy::weakenings;
use skillcage_engine::skill::SourceFile;

use super::frontmatter::check_grant;
use crate::finding::Finding;
use crate::rules;

pub(crate) fn check(settings: &Value, file: &Arc<SourceFile>) -> Vec<Finding> {
    let span_of = |text: &str| {
        file.text()
            .find(&json!(text).to_string())
            .map_or(file.line_span(1), |at| at + 1..at - 1 + json!(text).to_string().len())
    };
    let weakened = weakenings::find(settings);
    let weakened = weakened
        .iter()
        .map(|found| (found.pointer.rsplit('/').next().unwrap_or_default(), found.effect));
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
        .map(finding)
        .chain(allowed.filter_map(|rule| check_grant(rule, file, span_of(rule))))
        .collect()
}
