//! The facts of shell text, from the same parser that the policy uses.

use std::path::Path;

use skillcage_engine::skill::Span;
use skillcage_shell::programs::{Launch, launches, script_operand};
use skillcage_shell::{CommandLine, Environment, Piece, Script, Word, is_builtin};

use super::dangers::Form;
use super::{Facts, Scope, ScriptName, dangers, is_script_name, needs, statement};

const MAX_DEPTH: usize = 4;
const MAX_FORMS: usize = 32;
const PACKAGE_RUNNERS: &[&[&str]] = &[
    &["npx"],
    &["bunx"],
    &["pnpx"],
    &["uvx"],
    &["pnpm", "dlx"],
    &["yarn", "dlx"],
    &["pipx", "run"],
];

/// `place` maps a stretch of `text` to the file.
pub(super) fn read(text: &str, place: &dyn Fn(Span) -> Span, scope: &Scope<'_>, facts: &mut Facts) {
    read_nested(text, place, scope, facts, 0);
}

fn read_nested(
    text: &str,
    place: &dyn Fn(Span) -> Span,
    scope: &Scope<'_>,
    facts: &mut Facts,
    depth: usize,
) {
    let environment = Environment { fixed: scope.variables.clone(), ..Environment::default() };
    let error = match Script::parse(CommandLine::new(text), &environment) {
        Ok(script) => {
            return read_script(
                &script,
                &|span| place(script.line.origin(&span)),
                scope,
                facts,
                depth,
            );
        }
        Err(error) => error,
    };
    facts.blind_spot.get_or_insert(format!("only its single lines could be read: {error}"));
    // One construct that cannot be parsed must not hide all the others.
    let mut start = 0;
    for (end, _) in text
        .match_indices('\n')
        .filter(|(at, _)| !text[..*at].trim_end_matches('\r').ends_with(['\\', '|']))
        .chain([(text.len(), "")])
    {
        let line = text[start..end].trim_end().trim_end_matches("then").trim_end_matches(" do");
        let bare = ["if ", "elif ", "while ", "$ "]
            .iter()
            .fold(line.trim_start(), |line, keyword| line.strip_prefix(keyword).unwrap_or(line));
        let offset = start + line.len() - bare.len();
        if let Ok(script) = Script::parse(CommandLine::new(bare), &environment) {
            let in_text = |span: Span| offset + span.start..offset + span.end;
            read_script(
                &script,
                &|span| place(in_text(script.line.origin(&span))),
                scope,
                facts,
                depth,
            );
        }
        start = text.len().min(end + 1);
    }
}

fn read_script(
    script: &Script,
    place: &dyn Fn(Span) -> Span,
    scope: &Scope<'_>,
    facts: &mut Facts,
    depth: usize,
) {
    let mut forms = Vec::new();
    for command in &script.commands {
        let span = place(command.span.clone());
        needs::of_command(command, script, &span, scope, facts);
        let mut pending = vec![command.words.clone()];
        for _ in 0..MAX_FORMS {
            let Some(words) = pending.pop().filter(|words| !words.is_empty()) else { break };
            for launch in launches(&words) {
                match launch {
                    Launch::Wrapped(inner) | Launch::Action(inner) => pending.push(inner),
                    Launch::Other(inner) if script_operand(&words).is_none() => pending.push(inner),
                    Launch::Code(code) if depth < MAX_DEPTH => {
                        read_nested(&code, &|_| span.clone(), scope, facts, depth + 1)
                    }
                    _ => {}
                }
            }
            if !command.calls_function {
                read_words(&words, &span, scope, facts);
            }
            forms.push(Form { words, span: command.span.clone() });
        }
    }
    facts.dangers.extend(
        dangers::in_script(script, &forms).into_iter().map(|(danger, span)| (danger, place(span))),
    );
}

fn read_words(words: &[Word], span: &Span, scope: &Scope<'_>, facts: &mut Facts) {
    facts.programs.extend(
        words[0]
            .literal()
            .filter(|name| !name.contains('/') && !is_builtin(name))
            .map(str::to_owned),
    );
    needs::of_words(words, span, scope, facts);
    facts.unpinned.extend(unpinned_package(words).map(|package| (package, span.clone())));

    let called = script_operand(words)
        .map(|index| &words[index])
        .into_iter()
        .chain([&words[0]].into_iter().filter(|word| word.to_string().contains('/')));
    facts.scripts.extend(called.filter_map(|word| {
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
    }));

    // `python3 -c '…'` and the like.
    if dangers::is_interpreter(&words[0])
        && let Some(pair) = words.windows(2).find(|pair| pair[0].is("-c") || pair[0].is("-e"))
    {
        let mut inner = Facts::default();
        statement::read_line(&pair[1].to_string(), span, &mut Default::default(), &mut inner);
        facts.dangers.extend(inner.dangers);
        facts.needs.extend(inner.needs);
    }
}

/// A package that is fetched afresh: one marked `@latest`, or taken unasked with no version.
fn unpinned_package(words: &[Word]) -> Option<String> {
    let runner = PACKAGE_RUNNERS.iter().find(|runner| {
        runner.len() <= words.len() && runner.iter().zip(words).all(|(name, word)| word.is(name))
    })?;
    let rest = &words[runner.len()..];
    let position = rest.iter().position(|word| !word.known_prefix().starts_with('-'))?;
    let package = rest[position].literal()?;
    let is_unasked = rest[..position].iter().any(|flag| flag.is("-y") || flag.is("--yes"));
    let has_version = package.rfind('@').is_some_and(|at| at > 0);
    (package.ends_with("@latest") || package.ends_with("@next") || (is_unasked && !has_version))
        .then(|| package.to_owned())
}
