//! Follows data through Python, JavaScript, TypeScript, PowerShell, Ruby and Go, and across the files that they import.
//!
//! tree-sitter parses a text, [`lowering`] turns that into one common tree, and [`evaluation`] walks it.

mod arguments;
mod calls;
mod definition;
mod evaluation;
mod functions;
mod languages;
mod library;
mod lowering;
mod modules;
mod outgoing;
mod syntax;
mod value;

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use skillcage_engine::skill::Span;

use self::definition::{Definition, Habit};
use self::evaluation::Evaluation;
use self::syntax::Program;
use super::facts::{CodeNeed, ScriptName};
use super::language::{Language, is_script_name};
use super::lines::line_around;
use super::mentions::hosts_in;
use super::scope::{Reading, Scope};
use crate::text::read_text;

/// Only a minifier writes a longer line.
const MAX_LINE_BYTES: usize = 20_000;

/// The files of one bundle that have been parsed, since many may import the same one.
#[derive(Default)]
pub(crate) struct Programs(RefCell<HashMap<PathBuf, Option<Rc<Program>>>>);

impl Programs {
    /// `None` if the file is no text, or is minified.
    fn of_file(
        &self,
        path: &Path,
        scope: &Scope<'_>,
        definition: &'static Definition,
    ) -> Option<Rc<Program>> {
        let parse = || {
            let file = read_text(scope.boundary, path).filter(|file| !is_minified(file.text()))?;
            Some(Rc::new(lowering::parse(file.text(), definition)))
        };
        self.0.borrow_mut().entry(path.to_owned()).or_insert_with(parse).clone()
    }
}

fn is_minified(text: &str) -> bool {
    text.len() > MAX_LINE_BYTES
        && text
            .lines()
            .any(|line| line.len() > MAX_LINE_BYTES && line.matches([';', '(']).count() > 200)
}

fn definition_of(language: Language) -> Option<&'static Definition> {
    match language {
        Language::Python => Some(&languages::PYTHON),
        Language::JavaScript => Some(&languages::JAVASCRIPT),
        Language::PowerShell => Some(&languages::POWERSHELL),
        Language::Ruby => Some(&languages::RUBY),
        Language::Go => Some(&languages::GO),
        Language::Shell | Language::Make => None,
    }
}

impl Reading<'_> {
    /// `place` maps a stretch of `text` to the file. With `path`, the text is all of that file.
    pub(super) fn program(
        &mut self,
        language: Language,
        text: &str,
        path: Option<&Path>,
        place: &dyn Fn(Span) -> Span,
    ) {
        let Some(definition) = definition_of(language) else { return };
        if is_minified(text) {
            self.facts.blind_spot = Some("it is minified".into());
            return;
        }
        let known = path.and_then(|path| self.scope.programs.0.borrow().get(path).cloned()?);
        let program = known.unwrap_or_else(|| Rc::new(lowering::parse(text, definition)));
        let (line_at, earlier) = (|at| place(line_around(text, at)), self.facts.dangers.len());
        for (literal, at) in &program.texts {
            self.literal(literal, &|| line_at(*at));
        }
        let mut evaluation = Evaluation::new(self, definition, &line_at);
        if let Some(path) = path {
            let folder = path.with_file_name("");
            evaluation.folders.push(folder.clone());
            if definition.modules.shares_folder {
                evaluation.run_folder(&folder, evaluation.frame.scope, Some(path));
            }
        }
        evaluation.run_file(&program);
        evaluation.call_unused_functions();
        if evaluation.is_incomplete || program.is_incomplete {
            self.facts.blind_spot = Some("parts of it could not be parsed or followed".into());
        }
        for found in self.facts.dangers.iter_mut().skip(earlier) {
            found.suspicion.is_installer &= definition.has(Habit::HasInstallerLines);
        }
    }

    fn literal(&mut self, text: &str, span: &dyn Fn() -> Span) {
        // XML namespaces are names, not places.
        for host in
            hosts_in(text).filter(|host| !host.starts_with("schemas.") && host != "www.w3.org")
        {
            self.facts.need(CodeNeed::Network(Some(host)), &span());
        }
        if text.starts_with("~/") {
            self.facts.need(CodeNeed::Read(text.to_owned()), &span());
        } else if is_script_name(Path::new(text)) && !text.contains(' ') {
            self.facts.scripts.push(ScriptName {
                path: text.to_owned(),
                is_anchored: false,
                span: span(),
            });
        }
    }
}
