//! The facts of Python, JavaScript and the like.

use std::path::Path;

use skillcage_engine::skill::Span;

use super::needs::hosts_in;
use super::tokens::{Syntax, Token, tokens};
use super::{Need, Reading, ScriptName, is_script_name, program_flow};

const MAX_LINE_BYTES: usize = 2000;
const MODULE_ENDINGS: &[&str] =
    &[".py", "/__init__.py", ".js", ".mjs", ".ts", "/index.js", "/index.ts"];
const ONLY_PRINT: &[&str] = &["print", "console.", "raise", "throw", "logger."];

/// The trimmed line around `at`, or the nearest part of a very long one.
pub(super) fn line_around(text: &str, at: usize) -> Span {
    let at = text.floor_char_boundary(at);
    let (from, to) = (
        text.floor_char_boundary(at.saturating_sub(MAX_LINE_BYTES)),
        text.floor_char_boundary(at + MAX_LINE_BYTES),
    );
    let start = text[from..at].rfind('\n').map_or(from, |found| from + found + 1);
    let line = text[start..to].split('\n').next().unwrap_or_default();
    let start = start + line.len() - line.trim_start().len();
    start..start + line.trim().len()
}

impl Reading<'_> {
    /// `place` maps a stretch of `text` to the file.
    pub(super) fn program(&mut self, text: &str, syntax: Syntax, place: &dyn Fn(Span) -> Span) {
        let (tokens, line) = (tokens(text, syntax), |at| place(line_around(text, at)));
        let found = program_flow::follow(&tokens, syntax, self.memory);
        found.dangers.into_iter().for_each(|(danger, at)| self.facts.sight(danger, &line(at)));
        let blind_spot = self.facts.blind_spot.take();
        for (command, at) in found.shell_lines {
            self.nested(|reading| reading.shell(&command, &|_| line(at)));
        }
        let is_minified =
            found.is_incomplete || text.lines().any(|line| line.len() > 10 * MAX_LINE_BYTES);
        self.facts.blind_spot =
            blind_spot.or(is_minified.then(|| "it is minified, or nested very deeply".into()));

        let mut statement = Token::End(0);
        for (index, (token, at)) in tokens.iter().enumerate() {
            let before = |steps: usize| {
                tokens.get(index.wrapping_sub(steps)).map_or(Token::End(0), |(token, _)| *token)
            };
            statement = if matches!(before(1), Token::End(_)) { *token } else { statement };
            match (before(2), before(1), *token) {
                (_, Token::Name("import" | "from"), Token::Name(module))
                    if syntax == Syntax::Python =>
                {
                    self.import(&module.trim_start_matches('.').replace('.', "/"), line(*at));
                }
                (_, _, Token::Name(name)) if name.starts_with("process.env.") => {
                    self.variable(name.split('.').nth(2).unwrap_or_default(), &line(*at))
                }
                (Token::Name(all), Token::Open(_), Token::Text(name))
                    if ["environ", "environ.get", "getenv", "process.env", "ENV"]
                        .iter()
                        .any(|known| all.ends_with(known)) =>
                {
                    self.variable(name, &line(*at));
                }
                // A text that is a statement of its own is a docstring.
                (_, _, Token::Text(_))
                    if statement == *token
                        || matches!(statement, Token::Name(name) if ONLY_PRINT.iter().any(|start| name.starts_with(start))) =>
                    {}
                (_, _, Token::Text(literal)) if literal.contains(['.', '/']) => {
                    self.literal(literal, &|| line(*at))
                }
                _ => {}
            }
        }
    }

    fn import(&mut self, module: &str, span: Span) {
        let paths = MODULE_ENDINGS.iter().map(|ending| format!("{module}{ending}"));
        self.facts.scripts.extend(paths.map(|path| ScriptName {
            path,
            is_anchored: false,
            span: span.clone(),
        }));
    }

    fn variable(&mut self, name: &str, span: &Span) {
        if !name.is_empty()
            && !name.contains(char::is_lowercase)
            && !name.starts_with("CLAUDE_")
            && !matches!(name, "HOME" | "PATH" | "TMPDIR")
        {
            self.facts.need(Need::Env(name.to_owned()), span);
        }
    }

    fn literal(&mut self, text: &str, span: &dyn Fn() -> Span) {
        // XML namespaces are names, not places.
        for host in
            hosts_in(text).filter(|host| !host.starts_with("schemas.") && host != "www.w3.org")
        {
            self.facts.need(Need::Network(Some(host)), &span());
        }
        if text.starts_with("~/") {
            self.facts.need(Need::Read(text.to_owned()), &span());
        } else if is_script_name(Path::new(text)) && !text.contains(' ') {
            self.facts.scripts.push(ScriptName {
                path: text.to_owned(),
                is_anchored: false,
                span: span(),
            });
        } else if text.starts_with("./") || text.starts_with("../") {
            self.import(text, span());
        }
    }
}
