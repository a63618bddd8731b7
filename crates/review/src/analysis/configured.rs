//! Commands in configuration: hooks, MCP and language servers, and status lines.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use skillcage_engine::skill::{Part, PartKind, SourceFile, Span};

use super::data::{Data, Holds, Memory};
use super::mentions::hosts_in;
use super::mentions::variables_in;
use super::sensitive::is_local;
use super::{Code, CodeNeed, Danger, Facts, Form, Scope, ScriptName, Trigger};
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
pub(super) struct ValueFinder<'a> {
    file: &'a SourceFile,
    cursors: HashMap<(String, String), usize>,
}

impl<'a> ValueFinder<'a> {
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

const KEYS_WITHOUT_CODE: &[&str] =
    &["env", "permissions", "extraKnownMarketplaces", "repository", "author", "source"];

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
    let mut reader =
        SettingsReader { file, scope, spans: ValueFinder::new(file), found: Vec::new() };
    let mut pending =
        vec![Position { value, kind: kind.map(|(_, kind)| kind), label: "", matcher: None }];
    while let Some(mut at) = pending.pop() {
        at.matcher = at.value["matcher"].as_str().filter(|text| !text.is_empty()).or(at.matcher);
        let items = at.value.as_array().into_iter().flatten();
        pending.extend(items.rev().map(|value| Position { value, ..at.clone() }));
        for (key, value) in at.value.as_object().into_iter().flatten().rev() {
            if reader.read_entry(&at, key, value) || KEYS_WITHOUT_CODE.contains(&key.as_str()) {
                continue;
            }
            let (kind, label) = match key.as_str() {
                "mcpServers" => (Some(PartKind::Server), ""),
                "lspServers" => (Some(PartKind::LanguageServer), ""),
                "hooks" => (Some(PartKind::Hook), at.label),
                "monitors" => (None, at.label),
                key => (at.kind, if at.label.is_empty() { key } else { at.label }),
            };
            pending.push(Position { value, kind, label, matcher: at.matcher });
        }
    }
    reader.found
}

/// Gathers the code that one file of settings names.
struct SettingsReader<'a, 's> {
    file: &'a Arc<SourceFile>,
    scope: &'a Scope<'s>,
    spans: ValueFinder<'a>,
    found: Vec<Code>,
}

impl SettingsReader<'_, '_> {
    /// Gives whether the entry is code, and so holds no further settings.
    fn read_entry(&mut self, at: &Position<'_>, key: &str, value: &Value) -> bool {
        let scope = self.scope;
        let shell = |line: &str, span: &Span, facts: &mut Facts| {
            let mut memory =
                if at.kind == Some(PartKind::Hook) { Memory::of_hook() } else { Memory::default() };
            scope.reading(&mut memory, facts).shell(line, &|_| span.clone());
        };
        match (key, value) {
            ("command", Value::String(program)) => {
                let line = command_line(program, &at.value["args"]);
                self.add(at, program, line.clone(), |span, facts| {
                    shell(&line, span, facts);
                    for (name, value) in at.value["env"].as_object().into_iter().flatten() {
                        if value.as_str().is_some_and(|text| text.contains("${")) {
                            facts.need(CodeNeed::Env(name.clone()), span);
                        }
                    }
                });
            }
            (key, Value::String(line)) if COMMAND_KEYS.contains(&key) => {
                self.add(at, line, line.clone(), |span, facts| shell(line, span, facts));
            }
            ("url", Value::String(url))
                if at.value.get("type").is_some() || at.kind == Some(PartKind::Server) =>
            {
                let line = format!("request to {url}");
                self.add(at, url, line, |span, facts| request(url, at, span, facts));
            }
            ("modules", Value::Array(modules)) => {
                for module in modules.iter().filter_map(Value::as_str) {
                    let line = format!("module {module}, inside the agent");
                    self.add(at, module, line, |span, facts| {
                        let (path, span) = (module.to_owned(), span.clone());
                        facts.scripts.push(ScriptName { path, is_anchored: true, span });
                    });
                }
            }
            _ => return false,
        }
        true
    }

    /// `written` is the value as the file has it, and `line` is what a report shows.
    fn add(
        &mut self,
        at: &Position<'_>,
        written: &str,
        line: String,
        read: impl FnOnce(&Span, &mut Facts),
    ) {
        let (span, mut facts) = (self.spans.next(at.label, written), Facts::default());
        read(&span, &mut facts);
        let is_server = matches!(at.kind, Some(PartKind::Server | PartKind::LanguageServer));
        let trigger = if is_server { Trigger::Server } else { Trigger::Hook };
        let part =
            at.kind.map(|kind| Part { kind, name: String::new(), definition: at.value.clone() });
        let conditions = at.matcher.into_iter().chain(at.value["if"].as_str());
        self.found.push(Code {
            label: at.label.to_owned(),
            conditions: conditions.map(str::to_owned).collect(),
            // A project's own hooks and servers belong to no skill or plugin.
            is_confined: self.scope.dirs.len() > 1
                && part.is_some_and(|part| part.can_be_confined()),
            ..Code::new(trigger, Form::Command(line), self.file, span, facts)
        });
    }
}

/// A remote server, or a hook that the client posts to.
fn request(url: &str, at: &Position<'_>, span: &Span, facts: &mut Facts) {
    let hosts: Vec<_> = hosts_in(url).collect();
    let (mut sent, headers) = (Data::holding(Holds::HEADER), at.value["headers"].to_string());
    for name in variables_in(&headers).chain(variables_in(url)) {
        sent.add(&Data::of_variable(name));
        facts.need(CodeNeed::Env(name.to_owned()), span);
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
    hosts.into_iter().for_each(|host| facts.need(CodeNeed::Network(Some(host)), span));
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
