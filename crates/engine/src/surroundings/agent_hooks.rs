//! Finds the project's files that agents' hooks, servers and instructions name.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::Value;
use skillcage_base::agents::AGENTS;
use skillcage_base::{Places, SourceFile, expand_home, real_path};

/// In a project, besides the file of each agent that names its hooks.
const MORE_SETTINGS: &[&str] = &[".claude/settings.local.json", ".mcp.json"];
const INSTRUCTIONS: &[&str] =
    &["CLAUDE.md", "CLAUDE.local.md", ".claude/CLAUDE.md", "AGENTS.md", "GEMINI.md"];
const MAX_IMPORTS: usize = 1000;
const PROJECT_VARIABLES: &[&str] = &[
    "${CLAUDE_PROJECT_DIR}",
    "$CLAUDE_PROJECT_DIR",
    "${GEMINI_PROJECT_DIR}",
    "$GEMINI_PROJECT_DIR",
];

/// Without links. A script that is missing counts too, since whoever makes it is run.
pub(super) fn named_files(places: &Places) -> Vec<PathBuf> {
    let of_agents =
        AGENTS.iter().filter_map(|agent| Some(Path::new(agent.folder).join(agent.hook_settings?)));
    let settings = of_agents
        .chain(MORE_SETTINGS.iter().map(PathBuf::from))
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
    words.extend(imports(places).iter().map(|path| path.display().to_string()));
    let paths = words
        .iter()
        .map(|word| (word, real_path(&expand_home(word, &places.home, &places.project))));
    let is_file = |(word, path): &(&String, PathBuf)| {
        path.is_file() || (word.contains('/') && path.extension().is_some() && !path.exists())
    };
    paths.filter(is_file).map(|(_, path)| path).collect()
}

/// What the instructions take in with `@path`, and what those files take in.
fn imports(places: &Places) -> BTreeSet<PathBuf> {
    let folders = places.cwd.ancestors().take_while(|dir| dir.starts_with(&places.project));
    let mut pending: Vec<_> =
        folders.flat_map(|dir| INSTRUCTIONS.iter().map(|name| dir.join(name))).collect();
    let mut found = BTreeSet::new();
    while let Some(path) = pending.pop().filter(|_| found.len() < MAX_IMPORTS) {
        let Ok(file) = SourceFile::read(&path) else { continue };
        for word in file.text().split_whitespace().filter_map(|word| word.strip_prefix('@')) {
            // It is not documented whether the end of a sentence counts, so both readings do.
            for name in [word, word.trim_end_matches(['.', ',', ';', ':', ')', '!', '?'])] {
                let import = real_path(&expand_home(name, &places.home, &path.with_file_name("")));
                if found.insert(import.clone()) && import.starts_with(&places.project) {
                    pending.push(import);
                }
            }
        }
    }
    found
}
