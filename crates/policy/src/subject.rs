//! What is judged: who wants to do what.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use skillcage_shell::{CommandLine, Value};
use skillcage_skill::{Arguments, Placeholder, PlaceholderKind, Plugin, Skill, SourceFile, Span};

use crate::request::Request;
use crate::rule::Source;

/// The commands that a model writes itself while skills are active. They belong to the project.
#[derive(Clone, Debug, Default)]
pub struct Everyday {
    /// The project's main work tree.
    pub project: PathBuf,
    /// The name of the skill or plugin that became active last.
    pub name: String,
    /// The folders of all that are active, which may be read.
    pub bundles: Vec<PathBuf>,
    /// The skills whose `disallowed-tools` hold.
    pub restricting: Vec<Skill>,
    /// What is granted besides the project's stored grants.
    pub requests: Vec<(Source, Request)>,
    /// What the agent's file tools have made in `/tmp`.
    pub temp_files: Vec<PathBuf>,
}

/// Whose code it is. Approvals and stored state belong to the owner.
#[derive(Clone, Copy, Debug)]
pub enum Owner<'a> {
    /// A skill or command.
    Skill(&'a Skill),
    /// A plugin, outside any of its skills.
    Plugin(&'a Plugin),
    /// A file or folder that is neither, such as a lone WASM module.
    Path(&'a Path),
    /// The project, for a command that is no skill's own code.
    Everyday(&'a Everyday),
}

/// What the owner wants.
#[derive(Clone, Copy, Debug)]
pub enum Action<'a> {
    /// To load, with these arguments, which runs its `!` commands.
    Injections(&'a Arguments),
    /// To have a command run that its rules cover.
    ScriptCall(&'a ScriptCall),
    /// To have a command run inside a client that runs whatever is not confined, so every bundled script counts.
    ClientCall(&'a ScriptCall),
    /// To run any other command of an agent while it is active. The client has done the asking, so only denials count.
    AgentCall(&'a ScriptCall),
    /// To have the agent use a file or a URL. It runs nothing, and needs only the grants.
    FileTool,
    /// To run a hook. No `allowed-tools` line is about those, so only denials count.
    Hook(&'a ScriptCall),
    /// To start a server, under the same rules.
    Server(&'a ScriptCall),
    /// To be tried out, under the same rules, since the point is to see all that it would do.
    Trial(&'a ScriptCall),
}

/// An [`Action`] as logs and validators name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[expect(missing_docs, reason = "each is the action of the same name")]
pub enum CallKind {
    Injection,
    ScriptCall,
    FileTool,
    Hook,
    Server,
}

/// One thing to judge.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the types say it all")]
pub struct Subject<'a> {
    pub owner: Owner<'a>,
    pub action: Action<'a>,
}

/// What the agent wants to run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ScriptCall {
    /// A bash command line.
    Line(String),
    /// A program and its arguments, none of which is parsed as shell.
    Words(Vec<String>),
}

impl fmt::Display for ScriptCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(line) => f.write_str(line),
            Self::Words(words) => {
                f.write_str(&shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default())
            }
        }
    }
}

impl<'a> Owner<'a> {
    /// The skill, if the owner is one.
    pub fn skill(self) -> Option<&'a Skill> {
        if let Self::Skill(skill) = self { Some(skill) } else { None }
    }

    /// The everyday commands' context, if the owner is the project.
    pub fn everyday(self) -> Option<&'a Everyday> {
        if let Self::Everyday(everyday) = self { Some(everyday) } else { None }
    }

    /// The plugin that it is, or is part of.
    pub fn plugin(self) -> Option<&'a Plugin> {
        if let Self::Plugin(plugin) = self { Some(plugin) } else { self.skill()?.plugin.as_ref() }
    }

    /// The owner's name, for messages and the log.
    pub fn name(self) -> String {
        match self {
            Self::Skill(skill) => skill.name.clone(),
            Self::Plugin(plugin) => plugin.name.clone(),
            Self::Path(path) => path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            Self::Everyday(everyday) => everyday.name.clone(),
        }
    }

    /// What tells it from every other owner.
    pub fn path(self) -> &'a Path {
        self.skill().map_or(self.bundle_root(), |skill| skill.source.path())
    }

    /// Where its relative paths start.
    pub fn dir(self) -> &'a Path {
        match self {
            Self::Skill(skill) => &skill.dir,
            Self::Plugin(plugin) => &plugin.root,
            Self::Path(path) => path.parent().unwrap_or(path),
            Self::Everyday(everyday) => &everyday.project,
        }
    }

    /// All that travels with it.
    pub fn bundle_root(self) -> &'a Path {
        match self {
            Self::Skill(skill) => skill.bundle_root(),
            Self::Plugin(plugin) => &plugin.root,
            Self::Path(path) => path,
            Self::Everyday(everyday) => &everyday.project,
        }
    }
}

impl<'a> Subject<'a> {
    /// Something that a skill wants.
    pub fn of(skill: &'a Skill, action: Action<'a>) -> Self {
        Self { owner: Owner::Skill(skill), action }
    }

    pub(crate) fn has_nobody_to_ask(self) -> bool {
        !matches!(self.action, Action::AgentCall(_))
    }

    pub(crate) fn kind(self) -> CallKind {
        match self.action {
            Action::Injections(_) => CallKind::Injection,
            Action::ScriptCall(_)
            | Action::ClientCall(_)
            | Action::AgentCall(_)
            | Action::Trial(_) => CallKind::ScriptCall,
            Action::FileTool => CallKind::FileTool,
            Action::Hook(_) => CallKind::Hook,
            Action::Server(_) => CallKind::Server,
        }
    }

    /// The text that it is written in, and each of its lines with its place there.
    pub(crate) fn lines(
        self,
        variables: &BTreeMap<String, String>,
    ) -> (SourceFile, Vec<(Span, CommandLine)>) {
        match (self.action, self.owner.skill()) {
            (Action::Injections(arguments), Some(skill)) => {
                let injections = skill.injections.iter().filter(|one| !one.command.is_empty());
                let line = |span| {
                    command_line(
                        skill.source.text(),
                        span,
                        &skill.placeholders,
                        arguments,
                        variables,
                    )
                };
                (
                    skill.source.clone(),
                    injections.map(|one| (one.span.clone(), line(&one.command))).collect(),
                )
            }
            (Action::Injections(_) | Action::FileTool, _) => {
                (SourceFile::new(self.owner.path(), ""), Vec::new())
            }
            (
                Action::ScriptCall(call)
                | Action::ClientCall(call)
                | Action::AgentCall(call)
                | Action::Hook(call)
                | Action::Server(call)
                | Action::Trial(call),
                _,
            ) => {
                let text = SourceFile::new("<command>", &call.to_string());
                let line = (0..text.text().len(), call_line(call, text.text(), variables));
                (text, vec![line])
            }
        }
    }
}

fn call_line(
    call: &ScriptCall,
    spelled: &str,
    variables: &BTreeMap<String, String>,
) -> CommandLine {
    let whole = 0..spelled.len();
    let ScriptCall::Words(words) = call else {
        return command_line(
            spelled,
            &whole,
            &Placeholder::variables_in(spelled),
            &Arguments::default(),
            variables,
        );
    };
    let fill = |word: &String| {
        variables
            .iter()
            .fold(word.clone(), |word, (name, value)| word.replace(&format!("${{{name}}}"), value))
    };
    let words: Vec<_> = words.iter().map(fill).collect();
    let mut line = CommandLine::default();
    line.push_value(
        Value { text: ScriptCall::Words(words.clone()).to_string(), words, is_argument: true },
        whole,
    );
    line
}

/// What a placeholder turns into. `None` leaves it as it is written.
pub fn placeholder_value(
    kind: PlaceholderKind,
    arguments: &Arguments,
    variables: &BTreeMap<String, String>,
) -> Option<Value> {
    let argument = |word: Option<&String>| Value {
        words: word.cloned().into_iter().collect(),
        text: word.cloned().unwrap_or_default(),
        is_argument: true,
    };
    match kind {
        PlaceholderKind::AllArguments => Some(Value {
            words: arguments.words.clone(),
            text: arguments.raw.clone(),
            is_argument: true,
        }),
        PlaceholderKind::Indexed(index) => {
            arguments.words.get(index).map(|word| argument(Some(word)))
        }
        PlaceholderKind::Named(index) => Some(argument(arguments.words.get(index))),
        PlaceholderKind::Variable(variable) => variables.get(variable.name()).map(Value::fixed),
        PlaceholderKind::Escape => Some(Value::fixed("")),
    }
}

fn command_line(
    text: &str,
    span: &Span,
    placeholders: &[Placeholder],
    arguments: &Arguments,
    variables: &BTreeMap<String, String>,
) -> CommandLine {
    let first = placeholders.partition_point(|placeholder| placeholder.span.start < span.start);
    let mut line = CommandLine::default();
    let mut cursor = span.start;
    for placeholder in
        placeholders[first..].iter().take_while(|placeholder| placeholder.span.end <= span.end)
    {
        let Some(value) = placeholder_value(placeholder.kind, arguments, variables) else {
            continue;
        };
        line.push_text(&text[cursor..placeholder.span.start], cursor);
        if placeholder.kind != PlaceholderKind::Escape {
            line.push_value(value, placeholder.span.clone());
        }
        cursor = placeholder.span.end;
    }
    line.push_text(&text[cursor..span.end], cursor);
    line
}
