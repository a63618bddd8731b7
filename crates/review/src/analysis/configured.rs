//! Commands in configuration: hooks, MCP and language servers, and status lines.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use skillcage_engine::skill::{SourceFile, Span};

use super::needs::hosts_in;
use super::{Code, Facts, Need, Scope, ScriptName, Trigger, shell};
use crate::targets::PLUGIN_MANIFEST;

const PLUGIN_FILES: &[&str] = &[
    PLUGIN_MANIFEST,
    "hooks/hooks.json",
    ".mcp.json",
    ".lsp.json",
    "monitors/monitors.json",
    "settings.json",
];
/// In a manifest, these may name further files.
const FILE_KEYS: &[&str] = &["hooks", "mcpServers", "lspServers", "monitors"];
/// In settings, the value of these is a command line.
const COMMAND_KEYS: &[&str] = &[
    "apiKeyHelper",
    "awsAuthRefresh",
    "awsCredentialExport",
    "headersHelper",
    "otelHeadersHelper",
];

/// The files of a plugin that can make the agent run something.
pub(crate) fn plugin_files(root: &Path) -> Vec<PathBuf> {
    let manifest: Value = SourceFile::read_within(root, &root.join(PLUGIN_MANIFEST))
        .and_then(|file| file.json())
        .unwrap_or_default();
    let named = FILE_KEYS.iter().flat_map(|key| {
        manifest[key].as_array().map_or(std::slice::from_ref(&manifest[key]), Vec::as_slice)
    });
    let paths = PLUGIN_FILES
        .iter()
        .copied()
        .chain(named.filter_map(Value::as_str))
        .filter_map(|path| root.join(path).canonicalize().ok());
    let mut files: Vec<_> = paths.filter(|path| path.starts_with(root)).collect();
    files.sort();
    files.dedup();
    files
}

/// All that `value`, which was read from `file`, makes the agent run or call.
pub(crate) fn configured_code(
    value: &Value,
    file: &Arc<SourceFile>,
    scope: &Scope<'_>,
) -> Vec<Code> {
    let is_server_file = file.path().ends_with(".mcp.json") || file.path().ends_with(".lsp.json");
    let mut found = Vec::new();
    let mut pending =
        vec![(value, if is_server_file { Trigger::Server } else { Trigger::Hook }, "")];
    while let Some((value, trigger, label)) = pending.pop() {
        let code = |needle: &str, command: String, facts_of: &dyn Fn(&Span, &mut Facts)| {
            let (span, mut facts) = (place_of(needle, file), Facts::default());
            facts_of(&span, &mut facts);
            Code {
                trigger,
                file: Arc::clone(file),
                span,
                command: Some(command),
                label: label.to_owned(),
                facts,
            }
        };
        let command_line = |needle: &str, line: String| {
            code(needle, line.clone(), &|span, facts| {
                shell::read(&line, &|_| span.clone(), scope, facts)
            })
        };
        pending.extend(
            value.as_array().into_iter().flatten().rev().map(|item| (item, trigger, label)),
        );
        for (key, inner) in value.as_object().into_iter().flatten().rev() {
            match (key.as_str(), inner) {
                ("command", Value::String(program)) => {
                    let arguments = value["args"]
                        .as_array()
                        .into_iter()
                        .flatten()
                        .filter_map(Value::as_str)
                        .map(quoted);
                    let program_word =
                        if value["args"].is_array() { quoted(program) } else { program.clone() };
                    let mut entry = command_line(
                        program,
                        [program_word].into_iter().chain(arguments).collect::<Vec<_>>().join(" "),
                    );
                    let passed =
                        value["env"].as_object().into_iter().flatten().filter(|(_, value)| {
                            value.as_str().is_some_and(|text| text.contains("${"))
                        });
                    entry.facts.needs.extend(
                        passed.map(|(name, _)| (Need::Env(name.clone()), entry.span.clone())),
                    );
                    found.push(entry);
                }
                (key, Value::String(line)) if COMMAND_KEYS.contains(&key) => {
                    found.push(command_line(line, line.clone()))
                }
                ("url", Value::String(url))
                    if value.get("type").is_some() || trigger == Trigger::Server =>
                {
                    found.push(code(url, format!("request to {url}"), &|span, facts| {
                        facts.needs.extend(
                            hosts_in(url).map(|host| (Need::Network(Some(host)), span.clone())),
                        )
                    }));
                }
                ("modules", Value::Array(modules)) => {
                    found.extend(modules.iter().filter_map(Value::as_str).map(|module| {
                        let script = |span: &Span| ScriptName {
                            path: module.to_owned(),
                            is_anchored: true,
                            span: span.clone(),
                        };
                        code(
                            module,
                            format!("module {module}, inside the agent"),
                            &|span, facts| facts.scripts.push(script(span)),
                        )
                    }))
                }
                ("mcpServers" | "lspServers", _) => pending.push((inner, Trigger::Server, "")),
                ("hooks" | "monitors", _) => pending.push((inner, trigger, label)),
                ("env" | "permissions" | "extraKnownMarketplaces" | "repository" | "author", _) => {
                }
                _ => pending.push((inner, trigger, if label.is_empty() { key } else { label })),
            }
        }
    }
    found
}

/// One word, in which the agent's `${…}` variables still count.
fn quoted(word: &str) -> String {
    match word.is_empty()
        || word.contains(|c: char| !(c.is_ascii_alphanumeric() || "@%+=:,./-_".contains(c)))
    {
        true => format!(
            "\"{}\"",
            word.replace('\\', "\\\\")
                .replace('"', "\\\"")
                .replace("$(", "\\$(")
                .replace('`', "\\`")
        ),
        false => word.to_owned(),
    }
}

fn place_of(value: &str, file: &SourceFile) -> Span {
    let escaped = Value::from(value).to_string();
    let spellings =
        [&escaped[1..escaped.len() - 1], value, value.lines().next().unwrap_or_default()];
    spellings
        .into_iter()
        .find_map(|text| file.text().find(text).map(|at| at..at + text.len()))
        .unwrap_or(file.line_span(1))
}
