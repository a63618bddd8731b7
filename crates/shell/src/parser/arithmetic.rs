//! Arithmetic. bash evaluates a variable's value as an expression, and a subscript in it can run
//! commands, so arithmetic is harmless only on what is known to be a number.

use super::braces::Atom;
use super::{Parsed, Parser, Quoting};
use crate::line::HOLE;
use crate::word::{Piece, is_integer, name_length};

pub(super) const NOT_A_NUMBER: &str = "arithmetic on text that is only known at run time";

impl Parser<'_> {
    /// Reads an expression and its `closer`.
    pub(super) fn arithmetic(&mut self, closer: &str) -> Parsed {
        let mut parentheses = 0_usize;
        while parentheses > 0 || !self.eat(closer) {
            let start = self.at;
            let name = &self.rest()[..name_length(self.rest())];
            if !name.is_empty() {
                self.at += name.len();
                self.arithmetic_variable(start, name);
                continue;
            }
            let mut atoms = Vec::new();
            match self.next().ok_or_else(|| self.expected(&format!("`{closer}`")))? {
                '0'..='9' => {
                    self.at += self
                        .rest()
                        .bytes()
                        .take_while(|byte| byte.is_ascii_alphanumeric() || b"#@_".contains(byte))
                        .count()
                }
                '(' => parentheses += 1,
                ')' if parentheses == 0 => {
                    return Err(self.unsupported(start, "`((` for two subshells (write `( (`)"));
                }
                ')' => parentheses -= 1,
                '[' => self.subscript()?,
                '$' => self.dollar(Quoting::Double, &mut atoms)?,
                '`' => atoms.push(self.backticks(Quoting::Braces)?),
                '"' => self.quoted_text(Some('"'), &mut atoms)?,
                HOLE => atoms.push(Atom::Quoted(self.value(Quoting::Double)?.text.clone())),
                c if " \t\n+-*/%<>=!~&|^?:,;".contains(c) => {}
                _ => return Err(self.unsupported(start, "this character in arithmetic")),
            }
            atoms.into_iter().try_for_each(|atom| match atom {
                Atom::Quoted(text) => self.evaluates(start, &Piece::Text(text)),
                Atom::Expansion(piece) => self.evaluates(start, &piece),
                Atom::Bare(_) | Atom::Break => Ok(()),
            })?;
        }
        Ok(())
    }

    /// An array subscript, after its `[`. For an associative array it is any text.
    pub(super) fn subscript(&mut self) -> Parsed {
        let key = self
            .rest()
            .strip_prefix('\'')
            .and_then(|rest| rest.split_once("']"))
            .map(|(key, _)| key);
        match key.filter(|key| name_length(key) == key.len()) {
            Some(key) => {
                let start = self.at;
                self.at += key.len() + "'']".len();
                self.hazard(start, NOT_A_NUMBER);
                Ok(())
            }
            None => self.nested(|parser| parser.arithmetic("]")),
        }
    }

    fn arithmetic_variable(&mut self, start: usize, name: &str) {
        // An expansion straight after the name would lengthen it.
        if self.rest().starts_with(['$', '"', HOLE]) {
            self.hazard(start, NOT_A_NUMBER);
        }
        self.found.evaluated.push((name.to_owned(), self.span_from(start)));
        let after = self.rest().trim_start();
        let operator = &after
            [..after.bytes().take_while(|byte| b"+-*/%<>=!&|^".contains(byte)).take(3).count()];
        let compares =
            ["==", "<=", ">=", "!="].iter().any(|comparison| operator.starts_with(comparison));
        if operator.contains('=') && !compares {
            self.assigns(start, name, Piece::Number);
        }
    }

    /// Notes that bash evaluates `piece`, which was read from `start` on.
    pub(super) fn evaluates(&mut self, start: usize, piece: &Piece) -> Parsed {
        match piece {
            Piece::Number => {}
            Piece::Text(text) if is_integer(text.trim()) => {}
            Piece::Text(_) if self.line.holds_argument(&self.span_from(start)) => {
                return Err(self.error(start, "an argument used in arithmetic must be an integer"));
            }
            Piece::Unknown { variable: Some(name), .. } => {
                self.found.evaluated.push((name.clone(), self.span_from(start)))
            }
            _ => self.hazard(start, NOT_A_NUMBER),
        }
        Ok(())
    }
}
