//! Where a bundle's code looks for files, and the way from a command to the scripts that it reaches.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use skillcage_engine::base::real_path;
use skillcage_engine::skill::{Skill, SourceFile, Span, Variable};

use super::data::Memory;
use super::language::is_code;
use super::program::Programs;
use super::{
    Code, Danger, Facts, Form, Language, ScriptName, Trigger, prose, shell_flow, unpinned,
};
use crate::text::read_text;

/// The greatest depth of code inside code, such as `sh -c` in `os.system`.
const MAX_DEPTH: usize = 4;
const MAX_SOURCED: usize = 8;

pub(crate) struct Scope<'a> {
    /// What relative paths start from, nearest first.
    pub dirs: Vec<PathBuf>,
    pub variables: BTreeMap<String, String>,
    /// Nothing outside is read.
    pub boundary: &'a Path,
    /// Whether [`Facts::commands`] is wanted.
    pub lists_commands: bool,
    pub programs: Programs,
}

/// One piece of code being read. Each language adds a method.
pub(super) struct Reading<'a> {
    pub scope: &'a Scope<'a>,
    pub memory: &'a mut Memory,
    pub facts: &'a mut Facts,
    pub depth: usize,
}

impl Reading<'_> {
    /// `place` maps a stretch of `text` to the file.
    pub(super) fn read(&mut self, language: Language, text: &str, place: &dyn Fn(Span) -> Span) {
        match language {
            Language::Shell => drop(self.shell(text, place)),
            _ => self.program(language, text, None, place),
        }
    }

    pub(super) fn nested<T: Default>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        if self.depth >= MAX_DEPTH {
            return T::default();
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }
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
            lists_commands: false,
            programs: Programs::default(),
        }
    }

    pub(crate) fn of(skill: &Skill, boundary: &'a Path) -> Self {
        Self::new(
            Some(&skill.dir),
            skill.plugin.as_ref().map(|plugin| plugin.root.as_path()),
            boundary,
        )
    }

    pub(super) fn reading<'b>(
        &'b self,
        memory: &'b mut Memory,
        facts: &'b mut Facts,
    ) -> Reading<'b> {
        Reading { scope: self, memory, facts, depth: 0 }
    }

    /// The command at `span` of `file`.
    pub(super) fn command(
        &self,
        trigger: Trigger,
        file: &Arc<SourceFile>,
        span: Span,
        memory: &mut Memory,
    ) -> Code {
        let (text, mut facts) = (&file.text()[span.clone()], Facts::default());
        self.reading(memory, &mut facts)
            .shell(text, &|inner| span.start + inner.start..span.start + inner.end);
        if trigger == Trigger::Injection
            && facts.dangers.is_empty()
            && shell_flow::prints_secret(text)
        {
            facts.sight(Danger::CredentialRead.clearly(), &span);
        }
        Code::new(trigger, Form::Command(text.to_owned()), file, span, facts)
    }

    pub(crate) fn locate(&self, name: &ScriptName, caller: &Path) -> Option<PathBuf> {
        let dirs = caller.parent().into_iter().chain(self.dirs.iter().map(PathBuf::as_path));
        dirs.into_iter().find_map(|dir| self.file_within(&dir.join(&name.path)))
    }

    /// Its real path, if it is a file within the boundary.
    pub(super) fn file_within(&self, path: &Path) -> Option<PathBuf> {
        path.is_file()
            .then(|| path.canonicalize().ok())?
            .filter(|path| path.starts_with(self.boundary))
    }

    /// Adds the scripts that `code` reaches, and all that is in `others`, which are text files.
    /// A script takes the trigger of the most eager code that calls it.
    pub(crate) fn follow(&self, mut code: Vec<Code>, others: &[Arc<SourceFile>]) -> Vec<Code> {
        let (scripts, rest): (Vec<_>, Vec<_>) =
            others.iter().partition(|file| is_code(file.path(), file.text()));
        code.extend(rest.into_iter().flat_map(|file| self.other_file(file)));
        code.sort_by_key(|code| std::cmp::Reverse(code.trigger));
        let (mut pending, mut done, mut seen) = (code, Vec::new(), HashSet::new());
        let mut scripts = scripts.into_iter();
        let mut next_other = |seen: &mut HashSet<PathBuf>| {
            scripts
                .find(|file| seen.insert(file.path().to_owned()))
                .map(|file| self.script(Trigger::Bundled, Ok(Arc::clone(file))))
        };
        while let Some(caller) = pending.pop().or_else(|| next_other(&mut seen)) {
            let called = caller
                .facts
                .scripts
                .iter()
                .filter_map(|name| self.locate(name, caller.file.path()));
            pending.extend(called.filter(|path| seen.insert(path.clone())).map(|path| {
                let file = read_text(self.boundary, &real_path(&path))
                    .map(|file| Arc::new(file.at(&path)));
                Code {
                    label: caller.label.clone(),
                    is_confined: caller.is_confined,
                    ..self.script(caller.trigger, file.ok_or(&path))
                }
            }));
            done.push(caller);
        }
        done
    }

    fn other_file(&self, file: &Arc<SourceFile>) -> Vec<Code> {
        let name = file.path().file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        if [".md", ".mdx", ".markdown", ".mdc"].iter().any(|ending| name.ends_with(ending)) {
            return self.page(file);
        } else if name == "package.json" {
            return self.package_json(file);
        }
        let mut facts = Facts::default();
        self.reading(&mut Memory::default(), &mut facts).running_text(file.text(), 0, &[]);
        if name.starts_with("requirements") || name == "pyproject.toml" {
            unpinned::unpinned_requirements(file.text(), &mut facts);
        } else if name.ends_with(".txt") {
            prose::read(file.text(), 0..0, &[], &mut facts);
        }
        vec![Code::new(Trigger::Bundled, Form::Prose, file, 0..0, facts)]
    }

    /// Reads a shell script again after the files that it sources. What their functions do is placed at that line.
    fn add_dangers_with_sourced(&self, file: &SourceFile, facts: &mut Facts) {
        let Some(first) = facts.sourced.first().map(|name| name.span.clone()) else { return };
        let paths = facts
            .sourced
            .iter()
            .take(MAX_SOURCED)
            .filter_map(|name| self.locate(name, file.path()));
        let before: String = paths
            .filter_map(|path| read_text(self.boundary, &path))
            .map(|own| format!("{}\n", own.text()))
            .collect();
        let dangers_of = |text: &str| {
            let place = |span: Span| {
                span.start
                    .checked_sub(before.len())
                    .map_or(first.clone(), |start| start..span.end - before.len())
            };
            let mut found = Facts::default();
            self.reading(&mut Memory::default(), &mut found).shell(text, &place);
            found.dangers
        };
        if !before.is_empty() {
            let (alone, mut together) =
                (dangers_of(&before), dangers_of(&(before.clone() + file.text())));
            together.retain(|found| !alone.contains(found) && !facts.dangers.contains(found));
            facts.dangers.append(&mut together);
        }
    }

    /// An error holds the path of a file that is no text.
    fn script(&self, trigger: Trigger, file: Result<Arc<SourceFile>, &PathBuf>) -> Code {
        let mut facts = Facts::default();
        let file = file.unwrap_or_else(|path| {
            facts.blind_spot = Some("it is binary, or too large".into());
            Arc::new(SourceFile::new(path, ""))
        });
        let mut memory =
            if trigger == Trigger::Hook { Memory::of_hook() } else { Memory::default() };
        let (mut reading, text) = (self.reading(&mut memory, &mut facts), file.text());
        match Language::of_file(file.path(), text) {
            Some(Language::Shell) => {
                reading.shell(text, &|span| span);
                self.add_dangers_with_sourced(&file, &mut facts);
            }
            Some(Language::Make) => {
                reading.shell(&super::makefile::as_shell(text), &|span| span);
                facts.blind_spot = None;
            }
            Some(language) => reading.program(language, text, Some(file.path()), &|span| span),
            None => {
                reading.running_text(text, 0, &[]);
                if is_code(file.path(), text) {
                    facts
                        .blind_spot
                        .get_or_insert("code in a language that is not analysed".into());
                }
            }
        }
        // The model reads scripts too, comments and all.
        let mut said = Facts::default();
        prose::read(file.text(), 0..0, &[], &mut said);
        let is_comment = |at: usize| {
            file.text()[file.line_span(file.line_of(at))].trim_start().starts_with(['#', '/', '*'])
        };
        facts.dangers.extend(said.dangers.into_iter().filter(|found| is_comment(found.span.start)));
        Code::new(trigger, Form::Script, &file, file.line_span(1), facts)
    }
}
