//! Commands in configuration: hooks, MCP and language servers, and status lines.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use skillcage_engine::skill::{Part, PartKind, SourceFile, Span};

use super::data::{Data, Holds, Memory};
use super::needs::{hosts_in, variables_in};
use super::sensitive::is_local;
use super::{Code, Danger, Facts, Form, Need, Scope, ScriptName, Trigger};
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

/// The files of a plugin that can make the agent run something. `listing` is its entry in a marketplace.
pub(crate) fn plugin_files(root: &Path, listing: &Value) -> Vec<PathBuf> {
    let manifest: Value = SourceFile::read_within(root, &root.join(PLUGIN_MANIFEST))
        .and_then(|file| file.json())
        .unwrap_or_default();
    let values = FILE_KEYS.iter().flat_map(|key| [&manifest[key], &listing[key]]);
    let named = values
        .flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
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

/// Finds values in the text of their file. A value that is repeated gets its next place each time.
pub(super) struct Places<'a> {
    file: &'a SourceFile,
    cursors: HashMap<(String, String), usize>,
}

impl<'a> Places<'a> {
    pub(super) fn new(file: &'a SourceFile) -> Self {
        Self { file, cursors: HashMap::new() }
    }

    pub(super) fn next(&mut self, key: &str, value: &str) -> Span {
        let (text, escaped) = (self.file.text(), Value::from(value).to_string());
        let after_key = || {
            text.find(&format!("\"{key}\"")).or_else(|| text.find(&format!("{key}:"))).unwrap_or(0)
        };
        let cursor =
            self.cursors.entry((key.to_owned(), value.to_owned())).or_insert_with(after_key);
        let spellings =
            [&escaped[1..escaped.len() - 1], value, value.lines().next().unwrap_or_default()];
        let find = |from: usize| {
            spellings.iter().find_map(|spelling| {
                text[from..].find(spelling).map(|at| from + at..from + at + spelling.len())
            })
        };
        let span = find(*cursor).or_else(|| find(0)).unwrap_or(self.file.line_span(1));
        *cursor = span.end;
        span
    }
}

/// A value, with what the keys above it have said.
#[derive(Clone)]
struct Position<'a> {
    value: &'a Value,
    /// `None` for what a client starts under any other key.
    kind: Option<PartKind>,
    label: &'a str,
    matcher: Option<&'a str>,
}

/// All that `value`, which was read from `file`, makes the agent run or call.
pub(crate) fn configured_code(
    value: &Value,
    file: &Arc<SourceFile>,
    scope: &Scope<'_>,
) -> Vec<Code> {
    let kind = [(".mcp.json", PartKind::Server), (".lsp.json", PartKind::LanguageServer)]
        .into_iter()
        .find(|(name, _)| file.path().ends_with(name));
    let (mut found, mut places) = (Vec::new(), Places::new(file));
    let mut pending =
        vec![Position { value, kind: kind.map(|(_, kind)| kind), label: "", matcher: None }];
    while let Some(mut at) = pending.pop() {
        at.matcher = at.value["matcher"].as_str().filter(|text| !text.is_empty()).or(at.matcher);
        let mut add = |needle: &str, line: String, read: &dyn Fn(&Span, &mut Facts)| {
            let (span, mut facts) = (places.next(at.label, needle), Facts::default());
            read(&span, &mut facts);
            let is_server = matches!(at.kind, Some(PartKind::Server | PartKind::LanguageServer));
            let part = at.kind.map(|kind| Part {
                kind,
                name: String::new(),
                definition: at.value.clone(),
            });
            found.push(Code {
                label: at.label.to_owned(),
                conditions: at
                    .matcher
                    .into_iter()
                    .chain(at.value["if"].as_str())
                    .map(str::to_owned)
                    .collect(),
                // A project's own hooks and servers belong to no skill or plugin.
                is_confined: scope.dirs.len() > 1
                    && part.is_some_and(|part| part.can_be_confined()),
                ..Code::new(
                    if is_server { Trigger::Server } else { Trigger::Hook },
                    Form::Command(line),
                    file,
                    span,
                    facts,
                )
            });
        };
        let shell = |line: &str, span: &Span, facts: &mut Facts| {
            let mut memory =
                if at.kind == Some(PartKind::Hook) { Memory::of_hook() } else { Memory::default() };
            scope.reading(&mut memory, facts).shell(line, &|_| span.clone());
        };
        pending.extend(
            at.value
                .as_array()
                .into_iter()
                .flatten()
                .rev()
                .map(|value| Position { value, ..at.clone() }),
        );
        for (key, value) in at.value.as_object().into_iter().flatten().rev() {
            let below = |kind, label| Position { value, kind, label, matcher: at.matcher };
            match (key.as_str(), value) {
                ("command", Value::String(program)) => {
                    let line = command_line(program, &at.value["args"]);
                    add(program, line.clone(), &|span, facts| {
                        shell(&line, span, facts);
                        let passed = at.value["env"].as_object().into_iter().flatten().filter(
                            |(_, value)| value.as_str().is_some_and(|text| text.contains("${")),
                        );
                        passed.for_each(|(name, _)| facts.need(Need::Env(name.clone()), span));
                    });
                }
                (key, Value::String(line)) if COMMAND_KEYS.contains(&key) => {
                    add(line, line.clone(), &|span, facts| shell(line, span, facts))
                }
                ("url", Value::String(url))
                    if at.value.get("type").is_some() || at.kind == Some(PartKind::Server) =>
                {
                    add(url, format!("request to {url}"), &|span, facts| {
                        request(url, &at, span, facts)
                    });
                }
                ("modules", Value::Array(modules)) => {
                    for module in modules.iter().filter_map(Value::as_str) {
                        let script = |span: &Span| ScriptName {
                            path: module.to_owned(),
                            is_anchored: true,
                            span: span.clone(),
                        };
                        add(
                            module,
                            format!("module {module}, inside the agent"),
                            &|span, facts| facts.scripts.push(script(span)),
                        );
                    }
                }
                ("mcpServers", _) => pending.push(below(Some(PartKind::Server), "")),
                ("lspServers", _) => pending.push(below(Some(PartKind::LanguageServer), "")),
                ("hooks", _) => pending.push(below(Some(PartKind::Hook), at.label)),
                ("monitors", _) => pending.push(below(None, at.label)),
                (
                    "env"
                    | "permissions"
                    | "extraKnownMarketplaces"
                    | "repository"
                    | "author"
                    | "source",
                    _,
                ) => {}
                _ => pending.push(below(at.kind, if at.label.is_empty() { key } else { at.label })),
            }
        }
    }
    found
}

/// A remote server, or a hook that the client posts to.
fn request(url: &str, at: &Position<'_>, span: &Span, facts: &mut Facts) {
    let hosts: Vec<_> = hosts_in(url).collect();
    let (mut sent, headers) = (Data::holding(Holds::HEADER), at.value["headers"].to_string());
    for name in variables_in(&headers).chain(variables_in(url)) {
        sent.add(&Data::of_variable(name));
        facts.need(Need::Env(name.to_owned()), span);
    }
    let is_remote = hosts.iter().any(|host| !is_local(host));
    let found = [
        sent.danger_of_sending(&hosts),
        (is_remote && url.starts_with("http://"))
            .then(|| Danger::PlainHttp.doubtfully().at_host(&hosts)),
        (is_remote && at.kind == Some(PartKind::Hook))
            .then(|| Danger::SessionSent.clearly().at_host(&hosts)),
    ];
    found.into_iter().flatten().for_each(|found| facts.sight(found, span));
    hosts.into_iter().for_each(|host| facts.need(Need::Network(Some(host)), span));
}

fn command_line(program: &str, arguments: &Value) -> String {
    match arguments.as_array() {
        Some(arguments) => [program]
            .into_iter()
            .chain(arguments.iter().filter_map(Value::as_str))
            .map(quoted)
            .collect::<Vec<_>>()
            .join(" "),
        None => program.to_owned(),
    }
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
