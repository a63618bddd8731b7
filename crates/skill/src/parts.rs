//! The parts of a plugin or skill that a client starts by itself: hooks, servers, monitors and mods.

use std::path::{Path, PathBuf};

use serde_json::Value;
use skillcage_base::SourceFile;

use crate::plugin::{MANIFEST, Plugin};
use crate::skill::Skill;

/// A server's variables reach the shell and skillcage before they reach the sandbox.
const STEERING_VARIABLES: &[&str] = &[
    "ALL_PROXY",
    "BASH",
    "CLAUDE",
    "CURL_",
    "ENV",
    "GCONV",
    "GH_",
    "GIT",
    "GLIBC",
    "HOME",
    "HOSTALIASES",
    "HTTP",
    "IFS",
    "LD_",
    "LOCPATH",
    "MALLOC",
    "NLSPATH",
    "NODE_EXTRA",
    "NPM_CONFIG",
    "PATH",
    "PIP_",
    "PS4",
    "REQUESTS_",
    "RES",
    "RUST",
    "SHELL",
    "SKILLCAGE",
    "SSL_",
    "TMPDIR",
    "XDG_",
    "ZDOTDIR",
];
const SERVER_KEYS: &[&str] = &[
    "args",
    "command",
    "description",
    "env",
    "headers",
    "network",
    "oauth",
    "timeout",
    "type",
    "url",
];

/// What kind of thing a client starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum PartKind {
    Hook,
    Server,
    LanguageServer,
    Monitor,
    Mod,
}

/// One hook, server, monitor or mod.
#[derive(Clone, Debug)]
pub struct Part {
    /// Its kind.
    pub kind: PartKind,
    /// A hook's event, a mod's path, or else its key.
    pub name: String,
    /// The part's definition, as it is declared.
    pub definition: Value,
}

impl std::fmt::Display for Part {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let kind = match self.kind {
            PartKind::Hook => "hook",
            PartKind::Server => "MCP server",
            PartKind::LanguageServer => "language server",
            PartKind::Monitor => "monitor",
            PartKind::Mod => "mod",
        };
        write!(f, "{kind} {}", self.name)
    }
}

impl Part {
    /// Whether it starts no program, or only one that a client hands to skillcage.
    pub fn can_be_confined(&self) -> bool {
        let Part { kind, definition, .. } = self;
        match kind {
            PartKind::Hook if definition["type"] == "prompt" => true,
            PartKind::Hook => {
                definition["type"] == "command"
                    && definition.get("args").is_none()
// It would pass for one of the model's own calls, which end in this.
&& !self.command().is_some_and(|command| command.contains("pwd -P >|"))
                    && definition.get("shell").is_none_or(|shell| shell == "bash")
            }
            PartKind::Server => {
                let mut names =
                    definition["env"].as_object().into_iter().flat_map(|env| env.keys());
                let steers = |name: &String| {
                    STEERING_VARIABLES.iter().any(|start| name.to_uppercase().starts_with(start))
                        && !name.ends_with("_TOKEN")
                };
                let has_known_keys = definition
                    .as_object()
                    .is_some_and(|keys| keys.keys().all(|key| SERVER_KEYS.contains(&key.as_str())));
                has_known_keys && !names.any(steers)
            }
            PartKind::LanguageServer | PartKind::Monitor | PartKind::Mod => false,
        }
    }

    /// The program or line that it runs.
    pub fn command(&self) -> Option<&str> {
        self.definition.get("command")?.as_str()
    }

    /// The hooks under the events of `value`, which is a hooks file or what its `hooks` key holds.
    pub fn hooks_in(value: &Value) -> Vec<Self> {
        let events = value.get("hooks").unwrap_or(value).as_object().into_iter().flatten();
        let of_event = |(event, groups): (&String, &Value)| {
            let hooks = items(groups).iter().flat_map(|group| items(&group["hooks"]));
            hooks
                .map(|hook| Self {
                    kind: PartKind::Hook,
                    name: event.clone(),
                    definition: hook.clone(),
                })
                .collect::<Vec<_>>()
        };
        events.flat_map(of_event).collect()
    }

    /// The entries of a file of servers.
    pub fn servers_in(kind: PartKind, value: &Value) -> Vec<Self> {
        let entries = value.get("mcpServers").unwrap_or(value).as_object().into_iter().flatten();
        entries
            .map(|(name, definition)| Self {
                kind,
                name: name.clone(),
                definition: definition.clone(),
            })
            .collect()
    }
}

/// A list, or one value that stands for a list of it.
fn items(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::Null => &[],
        one => std::slice::from_ref(one),
    }
}

impl Plugin {
    /// All that its files declare and that can be read.
    pub fn parts(&self) -> Vec<Part> {
        let read = |relative: &str| {
            let path: PathBuf = self.root.join(relative).components().collect();
            SourceFile::read_within(&self.root, Path::new(&path))
                .and_then(|file| file.json::<Value>())
                .ok()
        };
        let manifest = read(MANIFEST).unwrap_or_default();
        // Each key of the manifest holds definitions, or the paths of files with them.
        let declared = |key: &str, usual: &str| -> Vec<Value> {
            let named = items(&manifest[key]).iter().filter(|item| {
                item.as_str().is_none_or(|path| path.trim_start_matches("./") != usual)
            });
            named
                .filter_map(|item| item.as_str().map_or(Some(item.clone()), read))
                .chain(read(usual))
                .collect()
        };
        let mut parts = Vec::new();
        for file in declared("hooks", "hooks/hooks.json") {
            parts.extend(Part::hooks_in(&file));
            let module = |path: &Value| Part {
                kind: PartKind::Mod,
                name: path.as_str().unwrap_or_default().into(),
                definition: path.clone(),
            };
            parts.extend(items(&file["modules"]).iter().map(module));
        }
        for (kind, key, usual) in [
            (PartKind::Server, "mcpServers", ".mcp.json"),
            (PartKind::LanguageServer, "lspServers", ".lsp.json"),
        ] {
            parts.extend(declared(key, usual).iter().flat_map(|file| Part::servers_in(kind, file)));
        }
        let monitor = |one: &Value| Part {
            kind: PartKind::Monitor,
            name: one["name"].as_str().unwrap_or_default().into(),
            definition: one.clone(),
        };
        parts.extend(
            declared("monitors", "monitors/monitors.json").iter().flat_map(items).map(monitor),
        );
        parts
    }
}

impl Skill {
    /// The hooks of the skill's frontmatter.
    pub fn hooks(&self) -> Vec<Part> {
        let declared =
            self.frontmatter.fields.get("hooks").and_then(|hooks| serde_json::to_value(hooks).ok());
        Part::hooks_in(&serde_json::json!({"hooks": declared}))
    }
}
