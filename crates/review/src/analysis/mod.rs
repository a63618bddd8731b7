//! Finds the code in a skill or plugin, follows it into the scripts that it calls, and notes what
//! each piece touches. It reads text only, so its lists are lower bounds.

mod configured;
mod dangers;
mod instructions;
mod needs;
mod other_languages;
mod shell;
mod statement;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::text::read_text;
pub(crate) use configured::{configured_code, plugin_files};
pub(crate) use instructions::{BadExamples, fences, inline_code, instructions};
use serde::{Deserialize, Serialize};
use skillcage_engine::base::real_path;
use skillcage_engine::skill::{Skill, SourceFile, Span, Variable};

const SCRIPT_EXTENSIONS: &[&str] =
    &["sh", "bash", "zsh", "py", "js", "mjs", "cjs", "ts", "mts", "rb", "pl", "php", "ps1"];

/// What makes a piece of code run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Trigger {
    /// An event in the agent.
    Hook,
    /// The agent starts it as an MCP or language server.
    Server,
    /// The skill loads.
    Injection,
    /// The skill's text tells the agent to run it.
    Instruction,
    /// It is in the bundle, and nothing that was found calls it.
    Bundled,
}

impl Trigger {
    /// Whether nobody decides to run it.
    pub fn runs_by_itself(self) -> bool {
        self <= Self::Injection
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Danger {
    DownloadAndRun,
    DecodeAndRun,
    CredentialRead,
}

/// Something that the sandbox gives only with a grant.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Need {
    /// A host, if the text names one.
    Network(Option<String>),
    Read(String),
    Write(String),
    Env(String),
    GitWrite,
}

/// A word that names a script. `is_anchored` is false if the start of its path is not known.
#[derive(Clone, Debug)]
pub(crate) struct ScriptName {
    pub path: String,
    pub is_anchored: bool,
    pub span: Span,
}

/// What a piece of code shows.
#[derive(Clone, Debug, Default)]
pub(crate) struct Facts {
    pub programs: BTreeSet<String>,
    pub needs: BTreeMap<Need, Span>,
    pub dangers: Vec<(Danger, Span)>,
    pub scripts: Vec<ScriptName>,
    pub unpinned: Vec<(String, Span)>,
    /// Why some of it could not be looked into.
    pub blind_spot: Option<String>,
}

impl Facts {
    pub(crate) fn hosts(&self) -> impl Iterator<Item = String> {
        self.needs
            .keys()
            .filter_map(|need| if let Need::Network(host) = need { host.clone() } else { None })
    }

    /// Keeps the first place at which each need shows.
    fn need(&mut self, need: Need, span: &Span) {
        self.needs.entry(need).or_insert(span.clone());
    }
}

/// A command line, or a whole script.
#[derive(Clone, Debug)]
pub(crate) struct Code {
    pub trigger: Trigger,
    pub file: Arc<SourceFile>,
    pub span: Span,
    /// `None` for a script.
    pub command: Option<String>,
    /// A hook's event, or a server's name.
    pub label: String,
    pub facts: Facts,
}

/// Where a bundle's code looks for files.
pub(crate) struct Scope<'a> {
    /// What relative paths start from, nearest first.
    pub dirs: Vec<PathBuf>,
    pub variables: BTreeMap<String, String>,
    /// Nothing outside is read.
    pub boundary: &'a Path,
}

pub(crate) fn is_script_name(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| SCRIPT_EXTENSIONS.iter().any(|known| extension == *known))
}

impl<'a> Scope<'a> {
    pub(crate) fn new(
        skill_dir: Option<&Path>,
        plugin_root: Option<&Path>,
        boundary: &'a Path,
    ) -> Self {
        let named = [
            (Variable::SkillDir, skill_dir),
            (Variable::PluginRoot, plugin_root),
            (Variable::ProjectDir, Some(boundary)),
        ];
        Self {
            dirs: named.iter().filter_map(|(_, dir)| dir.map(Path::to_owned)).collect(),
            variables: named
                .iter()
                .filter_map(|(variable, dir)| {
                    Some((variable.name().to_owned(), (*dir)?.display().to_string()))
                })
                .collect(),
            boundary,
        }
    }

    pub(crate) fn of(skill: &Skill, boundary: &'a Path) -> Self {
        Self::new(
            Some(&skill.dir),
            skill.plugin.as_ref().map(|plugin| plugin.root.as_path()),
            boundary,
        )
    }

    /// The command at `span` of `file`.
    pub(crate) fn command(&self, trigger: Trigger, file: &Arc<SourceFile>, span: Span) -> Code {
        let text = &file.text()[span.clone()];
        let mut facts = Facts::default();
        shell::read(
            text,
            &|inner| span.start + inner.start..span.start + inner.end,
            self,
            &mut facts,
        );
        facts.dangers.extend(
            dangers::printed_secret(text, &facts)
                .filter(|_| trigger == Trigger::Injection)
                .map(|_| (Danger::CredentialRead, span.clone())),
        );
        Code {
            trigger,
            file: Arc::clone(file),
            command: Some(text.to_owned()),
            label: String::new(),
            span,
            facts,
        }
    }

    pub(crate) fn locate(&self, name: &ScriptName, caller: &Path) -> Option<PathBuf> {
        let dirs = caller.parent().into_iter().chain(self.dirs.iter().map(PathBuf::as_path));
        let found = dirs.filter_map(|dir| dir.join(&name.path).canonicalize().ok());
        found.into_iter().find(|path| path.starts_with(self.boundary) && path.is_file())
    }

    /// Adds the scripts that `code` reaches, then those of `others` that nothing reaches.
    /// Each takes the trigger of the most eager code that calls it.
    pub(crate) fn follow(
        &self,
        mut code: Vec<Code>,
        others: impl IntoIterator<Item = PathBuf>,
    ) -> Vec<Code> {
        code.sort_by_key(|code| std::cmp::Reverse(code.trigger));
        let (mut pending, mut done, mut seen) = (code, Vec::new(), HashSet::new());
        let mut others = others.into_iter();
        let mut next_other = |seen: &mut HashSet<PathBuf>| {
            others
                .find(|path| seen.insert(path.clone()))
                .map(|path| self.script(Trigger::Bundled, &path))
        };
        while let Some(caller) = pending.pop().or_else(|| next_other(&mut seen)) {
            let called = caller
                .facts
                .scripts
                .iter()
                .filter_map(|name| self.locate(name, caller.file.path()));
            pending.extend(called.filter(|path| seen.insert(path.clone())).map(|path| Code {
                label: caller.label.clone(),
                ..self.script(caller.trigger, &path)
            }));
            done.push(caller);
        }
        done
    }

    fn script(&self, trigger: Trigger, path: &Path) -> Code {
        let mut facts = Facts::default();
        let real = real_path(path);
        let folder = if real.starts_with(self.boundary) {
            self.boundary
        } else {
            path.parent().unwrap_or(path)
        };
        let file = read_text(folder, &real).map(|file| file.at(path)).unwrap_or_else(|| {
            facts.blind_spot = Some("it is binary, or too large".into());
            SourceFile::new(path, "")
        });
        let shebang = file.text().lines().next().filter(|line| line.starts_with("#!"));
        let is_shell = shebang.map_or(
            path.extension().is_none_or(|extension| {
                ["sh", "bash", "zsh"].iter().any(|known| extension == *known)
            }),
            |line| {
                line.split_whitespace().any(|word| word.ends_with("sh") && !word.ends_with("pwsh"))
            },
        );
        if is_shell {
            shell::read(file.text(), &|span| span, self, &mut facts)
        } else {
            other_languages::read(file.text(), self, &mut facts)
        }
        Code {
            trigger,
            span: file.line_span(1),
            file: Arc::new(file),
            command: None,
            label: String::new(),
            facts,
        }
    }
}
