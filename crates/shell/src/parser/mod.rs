//! A recursive-descent parser for bash that keeps only what a policy needs. This file holds the
//! cursor and the findings; its siblings each read one part of the grammar.

mod arithmetic;
mod braces;
mod compound;
mod conditional;
mod expansion;
mod list;
mod redirect;
mod simple;
mod word;

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::Span;
use crate::command::{Assignment, Command, Hazard, SyntaxError};
use crate::line::{CommandLine, Value};
use crate::word::{Piece, Word};

const MAX_NESTING: usize = 64;

type Parsed<T = ()> = Result<T, SyntaxError>;

/// The quotes around a value, which decide how the running text refers to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Quoting {
    Bare,
    Double,
    Single,
    AnsiC,
    /// Within `${…}`.
    Braces,
    /// In a quoted here-document, where bash expands nothing.
    Pasted,
}

#[derive(Default)]
pub(crate) struct Collected {
    pub commands: Vec<Command>,
    pub hazards: Vec<Hazard>,
    pub last_words: Vec<Word>,
    pub quotings: HashMap<usize, Quoting>,
    /// Variables whose value bash evaluates as arithmetic.
    pub evaluated: Vec<(String, Span)>,
    pub arrays: HashSet<String>,
    pub functions: Vec<(String, Span)>,
    pub word_lists: Vec<(usize, Vec<Word>)>,
    /// Words added by brace expansion, which is bounded for the line as a whole.
    expanded_words: usize,
}

pub(crate) fn parse(line: &CommandLine, known: &BTreeMap<String, String>) -> Parsed<Collected> {
    let mut found = Collected::default();
    Parser::new(&line.text, None, line, known, &mut found).program()?;
    Ok(found)
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    /// Where each byte of `text` is in the line, when `text` was taken out of backticks.
    positions: Option<&'a [usize]>,
    line: &'a CommandLine,
    known: &'a BTreeMap<String, String>,
    found: &'a mut Collected,
    depth: usize,
    in_substitution: bool,
    /// Whether the substitution that is being read has had a here-document.
    after_here_document: bool,
    in_here_document: bool,
    /// Within `"${x:-…}"`, where bash drops quotes and backslashes first and only then expands.
    in_quoted_operand: bool,
    /// The functions that are sure to be defined at this point.
    functions: Vec<String>,
    here_documents: Vec<redirect::HereDocument>,
}

impl<'a> Parser<'a> {
    fn new(
        text: &'a str,
        positions: Option<&'a [usize]>,
        line: &'a CommandLine,
        known: &'a BTreeMap<String, String>,
        found: &'a mut Collected,
    ) -> Self {
        Self {
            text,
            at: 0,
            positions,
            line,
            known,
            found,
            depth: 0,
            in_substitution: false,
            after_here_document: false,
            in_here_document: false,
            in_quoted_operand: false,
            functions: Vec::new(),
            here_documents: Vec::new(),
        }
    }

    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn peek(&self) -> Option<char> {
        self.rest().chars().next()
    }

    fn next(&mut self) -> Option<char> {
        let c = self.peek()?;
        self.at += c.len_utf8();
        Some(c)
    }

    fn sees(&self, token: &str) -> bool {
        // Most tokens differ at once, and a call to compare them costs more than this.
        let rest = self.rest();
        rest.as_bytes().first() == token.as_bytes().first() && rest.starts_with(token)
    }

    fn eat(&mut self, token: &str) -> bool {
        let seen = self.sees(token);
        self.at += if seen { token.len() } else { 0 };
        seen
    }

    fn eat_any(&mut self, tokens: &[&'static str]) -> Option<&'static str> {
        tokens.iter().copied().find(|token| self.eat(token))
    }

    fn sees_keyword(&self, keyword: &str) -> bool {
        self.rest()
            .strip_prefix(keyword)
            .is_some_and(|after| ends_word(after.trim_start_matches("\\\n")))
    }

    fn eat_keyword(&mut self, keyword: &str) -> bool {
        self.skip_blanks();
        self.sees_keyword(keyword) && self.eat(keyword)
    }

    fn expect_keyword(&mut self, keyword: &str) -> Parsed {
        if self.eat_keyword(keyword) { Ok(()) } else { Err(self.expected(&format!("`{keyword}`"))) }
    }

    fn expect(&mut self, token: &str) -> Parsed {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    /// Skips spaces, line continuations and a comment.
    fn skip_blanks(&mut self) {
        while self.eat_any(&[" ", "\t", "\\\n"]).is_some() {}
        if self.sees("#") {
            self.at += self.rest().find('\n').unwrap_or(self.rest().len());
        }
    }

    fn skip_lines(&mut self) -> Parsed {
        self.skip_blanks();
        while self.eat("\n") {
            self.here_document_bodies()?;
            self.skip_blanks();
        }
        Ok(())
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth >= MAX_NESTING {
            return Err(self.error(
                self.at,
                &format!("the command nests deeper than the limit of {MAX_NESTING}"),
            ));
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    fn position(&self, at: usize) -> usize {
        self.positions.map_or(at, |positions| positions[at])
    }

    fn span_from(&self, start: usize) -> Span {
        self.position(start)..self.position(self.at.max(start))
    }

    fn error(&self, start: usize, message: &str) -> SyntaxError {
        SyntaxError { span: self.span_from(start), message: message.to_owned() }
    }

    fn expected(&self, what: &str) -> SyntaxError {
        let found = match self.rest().split_whitespace().next() {
            None => "the end of the command".to_owned(),
            Some(_) if self.sees("\n") => "the end of the line".to_owned(),
            Some(token) => format!(
                "`{}`",
                token.chars().take(20).collect::<String>().replace(crate::line::HOLE, "$…")
            ),
        };
        self.error(self.at, &format!("not valid bash: expected {what}, found {found}"))
    }

    fn unsupported(&self, start: usize, what: &str) -> SyntaxError {
        self.error(start, &format!("{what} is not supported"))
    }

    fn hazard(&mut self, start: usize, reason: &'static str) {
        self.found.hazards.push(Hazard { span: self.span_from(start), reason });
    }

    /// Records a variable that a loop or an expansion sets.
    fn assigns(&mut self, start: usize, name: &str, piece: Piece) {
        let span = self.span_from(start);
        let value = Word { pieces: vec![piece], span: span.clone() };
        let assignments = vec![Assignment { name: name.to_owned(), value }];
        self.found.commands.push(Command { span, assignments, ..Command::default() });
    }

    /// The value whose hole was just read.
    fn value(&mut self, quoting: Quoting) -> Parsed<&'a Value> {
        let position = self.position(self.at - 1);
        self.found.quotings.insert(position, quoting);
        let index = self.line.values.binary_search_by_key(&position, |(at, _)| *at);
        index
            .map(|index| &self.line.values[index].1)
            .map_err(|_| self.unsupported(self.at - 1, "a placeholder here"))
    }
}

fn ends_word(rest: &str) -> bool {
    let substitutes = rest.starts_with("<(") || rest.starts_with(">(");
    !substitutes && rest.chars().next().is_none_or(|c| " \t\n|&;()<>".contains(c))
}
