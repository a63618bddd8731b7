//! Parses words and quotes.

use super::braces::Atom;
use super::{Parsed, Parser, Quoting, braces, ends_word};
use crate::Span;
use crate::line::HOLE;
use crate::word::{Piece, Word, name_length};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Context {
    /// Subject to brace expansion, splitting and globbing.
    Command,
    /// Always one word, as the value of an assignment is.
    Unsplit,
    /// Right of a comparison in `[[ ]]`, where parentheses and `|` belong to the word.
    Pattern,
}

impl Parser<'_> {
    /// The words that the next word of the text turns into, if there is one.
    pub(super) fn words(&mut self, context: Context) -> Parsed<Option<Vec<Word>>> {
        self.skip_blanks();
        let start = self.at;
        let atoms = self.atoms(context)?;
        if self.at == start {
            return Ok(None);
        }
        let span = self.span_from(start);
        if context != Context::Command {
            return Ok(Some(vec![to_word(&atoms, span, context)]));
        }
        if braces::can_assemble_expansion(&atoms) {
            self.hazard(
                start,
                "a brace expansion that can put together a `$` or backtick expansion",
            );
        }
        let expanded = braces::expand(atoms, &mut self.found.expanded_words);
        let parts = expanded.iter().flat_map(|atoms| atoms.split(|atom| *atom == Atom::Break));
        Ok(Some(
            parts
                .filter(|atoms| !atoms.is_empty())
                .map(|atoms| to_word(atoms, span.clone(), context))
                .collect(),
        ))
    }

    pub(super) fn required_word(&mut self, context: Context) -> Parsed<Word> {
        self.words(context)?
            .and_then(|mut words| words.pop())
            .ok_or_else(|| self.expected("a word"))
    }

    /// The word that starts right here, which may be empty.
    pub(super) fn unsplit_word(&mut self, context: Context) -> Parsed<Word> {
        let start = self.at;
        let atoms = self.atoms(context)?;
        Ok(to_word(&atoms, self.span_from(start), context))
    }

    fn atoms(&mut self, context: Context) -> Parsed<Vec<Atom>> {
        let mut atoms = Vec::new();
        let mut parentheses = 0_usize;
        loop {
            let start = self.at;
            let in_pattern = context == Context::Pattern
                && (parentheses > 0 || self.rest().starts_with(['(', '|']));
            if ends_word(self.rest()) && !in_pattern {
                return Ok(atoms);
            }
            match self.next().ok_or_else(|| self.expected("`)`"))? {
                '\\' if self.eat("\n") => {
                    // Elsewhere it could join the halves of a keyword, a name or an operator.
                    if !self.rest().starts_with([' ', '\t', '\n', '"', '\''])
                        && self.peek().is_some()
                    {
                        return Err(self.unsupported(start, "a line continuation inside a word"));
                    }
                }
                '\\' => atoms.push(Atom::Quoted(self.escaped()?.unwrap_or('\\').into())),
                '\'' => self.single_quoted(&mut atoms)?,
                '"' => self.quoted_text(Some('"'), &mut atoms)?,
                '$' => self.dollar(Quoting::Bare, &mut atoms)?,
                '`' => atoms.push(self.backticks(Quoting::Bare)?),
                '<' | '>' if self.eat("(") => {
                    self.substitution()?;
                    atoms.push(Atom::Expansion(Piece::Path));
                }
                HOLE => {
                    for (index, word) in self.value(Quoting::Bare)?.words.iter().enumerate() {
                        if index > 0 {
                            atoms.push(Atom::Break);
                        }
                        atoms.push(Atom::Quoted(word.clone()));
                    }
                }
                c => {
                    parentheses =
                        (parentheses + usize::from(c == '(')).saturating_sub(usize::from(c == ')'));
                    atoms.push(Atom::Bare(c));
                }
            }
        }
    }

    /// The character after a backslash.
    pub(super) fn escaped(&mut self) -> Parsed<Option<char>> {
        match self.next() {
            Some(HOLE) => Err(self.unsupported(self.at - 2, "a backslash before a placeholder")),
            other => Ok(other),
        }
    }

    pub(super) fn single_quoted(&mut self, atoms: &mut Vec<Atom>) -> Parsed {
        let start = self.at - 1;
        let mut text = String::new();
        loop {
            match self
                .next()
                .ok_or_else(|| self.error(start, "not valid bash: this `'` is never closed"))?
            {
                '\'' => break,
                HOLE => text.push_str(&self.value(Quoting::Single)?.text),
                c => text.push(c),
            }
        }
        atoms.push(Atom::Quoted(text));
        Ok(())
    }

    /// Reads up to `closer`, or to the end for the body of a here-document.
    pub(super) fn quoted_text(&mut self, closer: Option<char>, atoms: &mut Vec<Atom>) -> Parsed {
        let start = self.at.saturating_sub(1);
        atoms.push(Atom::Quoted(String::new()));
        loop {
            let from = self.at;
            let text = match self.next() {
                c if c == closer => return Ok(()),
                None => return Err(self.error(start, "not valid bash: this `\"` is never closed")),
                Some('\\') => match self.escaped()? {
                    Some('\n') => continue,
                    Some(c) if "$`\\".contains(c) || Some(c) == closer => c.to_string(),
                    other => ['\\'].into_iter().chain(other).collect(),
                },
                Some(opener @ ('$' | '`')) => {
                    match (opener, closer) {
                        ('$', _) => self.dollar(Quoting::Double, atoms)?,
                        (_, Some(_)) => atoms.push(self.backticks(Quoting::Double)?),
                        (_, None) => atoms.push(self.backticks(Quoting::Braces)?),
                    }
                    // Bash joins a body's lines, and may strip their tabs, before it sees any quote.
                    let expansion = &self.text[from..self.at];
                    if closer.is_none()
                        && (expansion.contains("\\\n") || expansion.contains("\n\t"))
                    {
                        let what = "in a here-document, an expansion with a continued or tab-indented line";
                        return Err(self.unsupported(from, what));
                    }
                    continue;
                }
                Some(HOLE) => self.value(Quoting::Double)?.text.clone(),
                Some(c) => c.to_string(),
            };
            match atoms.last_mut() {
                Some(Atom::Quoted(earlier)) => earlier.push_str(&text),
                _ => atoms.push(Atom::Quoted(text)),
            }
        }
    }

    /// `$'…'`, after its opening quote. An escape beyond the common ones leaves the text unknown.
    pub(super) fn ansi_c_quoted(&mut self, atoms: &mut Vec<Atom>) -> Parsed {
        let start = self.at - 2;
        let mut text = String::new();
        let mut is_known = true;
        loop {
            match self
                .next()
                .ok_or_else(|| self.error(start, "not valid bash: this `$'` is never closed"))?
            {
                '\'' => break,
                HOLE => text.push_str(&self.value(Quoting::AnsiC)?.text),
                '\\' => match self.escaped()? {
                    Some('n') => text.push('\n'),
                    Some('t') => text.push('\t'),
                    Some('r') => text.push('\r'),
                    Some(c @ ('\\' | '\'' | '"')) => text.push(c),
                    _ => is_known = false,
                },
                c => text.push(c),
            }
        }
        atoms.push(if is_known { Atom::Quoted(text) } else { Atom::Expansion(Piece::ONE_WORD) });
        Ok(())
    }
}

fn to_word(atoms: &[Atom], span: Span, context: Context) -> Word {
    let mut word = Word { pieces: Vec::new(), span };
    let globs = context == Context::Command;
    let last_bracket = atoms.iter().rposition(|atom| *atom == Atom::Bare(']')).filter(|_| globs);
    let mut index = 0;
    while let Some(atom) = atoms.get(index) {
        index += 1;
        match atom {
            Atom::Bare('~') if index == 1 || follows_assignment(&word) => {
                let user = atoms[index..]
                    .iter()
                    .take_while(|atom| matches!(atom, Atom::Bare(c) if !"/*?[".contains(*c)))
                    .count();
                let is_own = matches!(atoms.get(index), None | Some(Atom::Bare('/'))) && index == 1;
                word.pieces.push(if is_own { Piece::Home } else { Piece::Path });
                index += user;
            }
            Atom::Bare('*' | '?') if globs => word.pieces.push(Piece::Glob),
            Atom::Bare('[') if last_bracket.is_some_and(|end| end > index) => {
                let end = last_bracket.unwrap_or(index) + 1;
                let splits = |atom: &Atom| {
                    matches!(atom, Atom::Expansion(Piece::Unknown { splits: true, .. }))
                };
                word.pieces.push(if atoms[index..end].iter().any(splits) {
                    Piece::ANY_WORDS
                } else {
                    Piece::Glob
                });
                index = end;
            }
            Atom::Bare(c) => word.push_text(c.encode_utf8(&mut [0; 4])),
            Atom::Quoted(text) => word.push_text(text),
            Atom::Expansion(Piece::Unknown { variable, .. }) if !globs => {
                word.pieces.push(Piece::Unknown { variable: variable.clone(), splits: false })
            }
            Atom::Expansion(piece) => word.pieces.push(piece.clone()),
            Atom::Break => word.push_text(" "),
        }
    }
    word
}

/// bash also expands `~` in an argument that looks like `NAME=~`, `NAME+=~` or `NAME=a:~`.
fn follows_assignment(word: &Word) -> bool {
    let prefix = word.known_prefix();
    let name = name_length(prefix);
    let at_separator =
        matches!(word.pieces.last(), Some(Piece::Text(text)) if text.ends_with(['=', ':']));
    name > 0 && prefix[name..].starts_with(['=', '+', '[']) && at_separator
}
