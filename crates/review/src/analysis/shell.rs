//! The facts of shell text, from the same parser that the policy uses.

use std::borrow::Cow;
use std::path::Path;
use std::sync::LazyLock;

use super::language::MAKEFILE;
use regex::Regex;
use skillcage_shell::programs::runs_any_code;

use skillcage_engine::skill::Span;
use skillcage_shell::programs::{Launch, launches, script_operand};
use skillcage_shell::{Command, CommandLine, Environment, Piece, Script, Word, is_builtin};

use super::{
    Language, Reading, ScriptName, is_script_name, needs, shell_flow, shell_roles, unpinned,
};
use crate::analysis::data::Data;

const MAX_FORMS: usize = 32;

/// A page writes `<input.pdf>` for a word of the reader's, which bash would take for redirections.
fn without_placeholders(text: &str) -> Cow<'_, str> {
    static PLACEHOLDER: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r"(?-u)[ =/]<[A-Za-z][\w.|/:-]*( [A-Za-z][\w.|/-]*){0,4}>").ok()
    });
    let same_length = |found: &regex::Captures<'_>| {
        format!("{}{}", &found[0][..1], "_".repeat(found[0].len() - 1))
    };
    match PLACEHOLDER.as_ref().filter(|_| text.contains('<') && text.contains('>')) {
        Some(placeholder) => placeholder.replace_all(text, same_length),
        None => text.into(),
    }
}

impl Reading<'_> {
    /// `place` maps a stretch of `text` to the file. Gives the output of the last command.
    pub(super) fn shell(&mut self, text: &str, place: &dyn Fn(Span) -> Span) -> Data {
        let environment =
            Environment { fixed: self.scope.variables.clone(), ..Environment::default() };
        let text = &*without_placeholders(text);
        let error = match Script::parse(CommandLine::new(text), &environment) {
            Ok(script) => return self.script(&script, &|span| place(script.line.origin(&span))),
            Err(error) => error,
        };
        self.facts
            .blind_spot
            .get_or_insert(format!("only its single lines could be read: {error}"));
        // One construct that cannot be parsed must not hide all the others.
        let mut start = 0;
        let ends = text
            .match_indices('\n')
            .filter(|(at, _)| !text[..*at].trim_end_matches('\r').ends_with(['\\', '|']));
        for (end, _) in ends.chain([(text.len(), "")]) {
            let line = text[start..end].trim_end().trim_end_matches("then").trim_end_matches(" do");
            let bare =
                ["if ", "elif ", "while ", "$ "].iter().fold(line.trim_start(), |line, keyword| {
                    line.strip_prefix(keyword).unwrap_or(line)
                });
            let offset = start + line.len() - bare.len();
            if bare.len() < text.len()
                && let Ok(script) = Script::parse(CommandLine::new(bare), &environment)
            {
                let in_text = |span: Span| offset + span.start..offset + span.end;
                self.script(&script, &|span| place(in_text(script.line.origin(&span))));
            }
            start = text.len().min(end + 1);
        }
        Data::default()
    }

    fn script(&mut self, script: &Script, place: &dyn Fn(Span) -> Span) -> Data {
        self.facts.assigned.extend(script.assigned.iter().cloned());
        let mut commands = Vec::new();
        for command in &script.commands {
            let span = place(command.span.clone());
            needs::of_command(command, script, &span, self.scope, self.facts);
            if self.scope.lists_commands
                && command.words.first().is_some_and(|program| program.literal().is_some())
            {
                self.facts.commands.push((command.words.clone(), span.clone()));
            }
            // A transcript has the prompt before each command.
            let mut pending = vec![
                command.words
                    [usize::from(command.words.first().is_some_and(|word| word.is("$")))..]
                    .to_vec(),
            ];
            let mut forms = Vec::new();
            while let Some(words) =
                pending.pop().filter(|words| !words.is_empty() && forms.len() < MAX_FORMS)
            {
                for launch in launches(&words) {
                    match launch {
                        Launch::Wrapped(inner) | Launch::Action(inner) => pending.push(inner),
                        Launch::Other(inner) if script_operand(&words).is_none() => {
                            pending.push(inner)
                        }
                        Launch::Code(code) => {
                            self.nested(|reading| reading.shell(&code, &|_| span.clone()));
                        }
                        _ => {}
                    }
                }
                if !command.calls_function {
                    self.words(&words, &span);
                    self.given_code(&words, command, script, &span);
                }
                forms.push(words);
            }
            commands.push((command, forms));
        }
        shell_flow::follow(script, commands, place, self.memory, self.facts)
    }

    fn words(&mut self, words: &[Word], span: &Span) {
        let facts = &mut *self.facts;
        facts.programs.extend(
            words[0]
                .literal()
                .filter(|name| !name.contains('/') && !is_builtin(name))
                .map(str::to_owned),
        );
        needs::of_words(words, span, self.scope, facts);
        facts
            .unpinned
            .extend(unpinned::unpinned_package(words).map(|package| (package, span.clone())));

        if words[0].is("make") {
            facts.scripts.push(ScriptName {
                path: MAKEFILE.into(),
                is_anchored: false,
                span: span.clone(),
            });
        }
        let earlier = facts.scripts.len();
        // Any program may be the one that runs a file of code, as in `go run main.go`.
        let is_code = |word: &&Word| {
            is_script_name(Path::new(&word.to_string())) && !word.known_prefix().contains("://")
        };
        let runs_it =
            runs_any_code(shell_roles::name(words)) || shell_roles::has_any(words, &["run"]);
        let by_path = [&words[0]].into_iter().filter(|word| word.to_string().contains('/'));
        let by_path = by_path.chain(
            words[1..]
                .iter()
                .filter(is_code)
                .take(usize::from(runs_it && script_operand(words).is_none())),
        );
        facts.scripts.extend(
            script_operand(words).map(|index| &words[index]).into_iter().chain(by_path).filter_map(
                |word| {
                    let (path, is_anchored) = match word.pieces.as_slice() {
                        [Piece::Text(path)] => (path.as_str(), true),
                        [.., Piece::Text(tail)] => (tail.trim_start_matches('/'), false),
                        _ => return None,
                    };
                    (path.contains('/') || is_script_name(Path::new(path))).then(|| ScriptName {
                        path: path.to_owned(),
                        is_anchored,
                        span: span.clone(),
                    })
                },
            ),
        );
        if words[0].is("source") || words[0].is(".") {
            facts.sourced.extend_from_slice(&facts.scripts[earlier..]);
        }
    }

    /// `python3 -c '…'`, and a here-document that an interpreter runs.
    fn given_code(&mut self, words: &[Word], command: &Command, script: &Script, span: &Span) {
        let Some(language) = Language::of_program(shell_roles::name(words)) else { return };
        let inline = shell_roles::inline_code(words)
            .filter(|_| language != Language::Shell)
            .map(Word::to_string);
        let is_given = || {
            shell_roles::reads_code_from_stdin(words)
                && command
                    .redirections
                    .iter()
                    .any(|one| matches!(one.operator.as_str(), "<<" | "<<-"))
        };
        let document = || script.here_document(&command.span).filter(|_| is_given());
        if let Some(code) = inline.or_else(|| is_given().then(document)?) {
            let (blind_spot, scripts) = (self.facts.blind_spot.take(), self.facts.scripts.len());
            self.nested(|reading| reading.read(language, &code, &|_| span.clone()));
            self.facts.blind_spot = blind_spot;
            self.facts.scripts.truncate(if language == Language::Shell {
                usize::MAX
            } else {
                scripts
            });
        }
    }
}
