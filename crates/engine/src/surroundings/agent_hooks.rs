//! Finds the project's files that agents' hooks, servers and instructions name.

use std::path::PathBuf;

use serde_json::Value;
use skillcage_base::{Places, SourceFile, expand_home, real_path};

const SETTINGS: &[&str] = &[
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".mcp.json",
    ".codex/hooks.json",
    ".cursor/hooks.json",
    ".gemini/settings.json",
];
const INSTRUCTIONS: &[&str] = &["CLAUDE.md", "CLAUDE.local.md", ".claude/CLAUDE.md", "GEMINI.md"];
const PROJECT_VARIABLES: &[&str] = &[
    "${CLAUDE_PROJECT_DIR}",
    "$CLAUDE_PROJECT_DIR",
    "${GEMINI_PROJECT_DIR}",
    "$GEMINI_PROJECT_DIR",
];

/// Without links. A script that is missing counts too, since whoever makes it is run.
pub(super) fn named_files(places: &Places) -> Vec<PathBuf> {
    let settings = SETTINGS
        .iter()
        .map(|name| places.project.join(name))
        .chain([places.claude_dir().join("settings.json")]);
    let mut pending: Vec<Value> =
        settings.filter_map(|path| SourceFile::read(&path).ok()?.json().ok()).collect();
    let mut words = Vec::new();
    while let Some(value) = pending.pop() {
        match value {
            Value::Array(items) => pending.extend(items),
            Value::Object(members) => {
                let arguments = members.get("args").and_then(Value::as_array).into_iter().flatten();
                let commands =
                    ["command", "apiKeyHelper"].iter().filter_map(|key| members.get(*key));
                for text in commands.chain(arguments).filter_map(Value::as_str) {
                    let text = PROJECT_VARIABLES
                        .iter()
                        .fold(text.replace(['"', '\''], ""), |text, name| text.replace(name, "."));
                    words.extend(
                        text.split(|c: char| c.is_whitespace() || ";&|()`=".contains(c))
                            .map(str::to_owned),
                    );
                }
                pending.extend(members.into_values());
            }
            _ => {}
        }
    }
    for file in
        INSTRUCTIONS.iter().filter_map(|name| SourceFile::read(&places.project.join(name)).ok())
    {
        let imports = file.text().split_whitespace().filter_map(|word| word.strip_prefix('@'));
        words
            .extend(imports.map(|import| file.path().with_file_name(import).display().to_string()));
    }
    let paths = words
        .iter()
        .map(|word| (word, real_path(&expand_home(word, &places.home, &places.project))));
    let is_file = |(word, path): &(&String, PathBuf)| {
        path.is_file() || (word.contains('/') && path.extension().is_some() && !path.exists())
    };
    paths.filter(is_file).map(|(_, path)| path).collect()
}
