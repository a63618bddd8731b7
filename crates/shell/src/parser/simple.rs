//! Simple commands: assignments, words and redirections.

use super::word::Context;
use super::{Parsed, Parser};
use crate::builtins::declares_variables;
use crate::command::{Assignment, Command};
use crate::word::{Piece, Word, name_length};

impl Parser<'_> {
    pub(super) fn simple_command(&mut self) -> Parsed {
        let start = self.at;
        let mut end = start;
        let mut command = Command::default();
        // A placeholder may stand for no words, but bash has still passed the assignments.
        let mut takes_assignments = true;
        let mut declares = false;
        loop {
            self.skip_blanks();
            let word_start = self.at;
            if self.redirection(&mut command)? {
            } else if (takes_assignments || declares)
                && let Some(assignment) = self.assignment()?
            {
                match declares {
                    true => command
                        .words
                        .push(Word { span: self.span_from(word_start), ..assignment.as_word() }),
                    false => command.assignments.push(assignment),
                }
            } else if let Some(words) = self.words(Context::Command)? {
                // bash goes by the spelling: after `\export`, arguments are split like any others.
                declares |=
                    takes_assignments && declares_variables(&self.text[word_start..self.at]);
                takes_assignments = false;
                command.words.extend(words);
            } else {
                break;
            }
            end = self.at;
        }
        if end == start {
            return Err(self.expected("a command"));
        }
        command.span = self.position(start)..self.position(end);
        let name = command.words.first().and_then(Word::literal);
        command.calls_function =
            self.functions.iter().any(|function| Some(function.as_str()) == name);
        self.found.last_words = command.words.clone();
        self.found.commands.push(command);
        Ok(())
    }

    fn assignment(&mut self) -> Parsed<Option<Assignment>> {
        let start = self.at;
        let name = &self.rest()[..name_length(self.rest())];
        if name.is_empty() {
            return Ok(None);
        }
        self.at += name.len();
        if self.eat("[") {
            // bash reads on to the closing bracket, through spaces and operators.
            self.subscript()?;
            self.found.arrays.insert(name.to_owned());
            if !self.sees("=") && !self.sees("+=") {
                return Err(self.unsupported(start, "an unquoted `[` in a program's name"));
            }
        }
        let Some(operator) = self.eat_any(&["=", "+="]) else {
            self.at = start;
            return Ok(None);
        };
        let mut value =
            if self.eat("(") { self.array(name)? } else { self.unsplit_word(Context::Unsplit)? };
        if operator == "+=" && !value.is_integer() {
            value.pieces.insert(0, Piece::ONE_WORD);
        }
        Ok(Some(Assignment { name: name.to_owned(), value }))
    }

    fn array(&mut self, name: &str) -> Parsed<Word> {
        let start = self.at;
        self.found.arrays.insert(name.to_owned());
        let mut list = Vec::new();
        loop {
            self.skip_lines()?;
            let element_start = self.at;
            if self.eat(")") {
                break;
            } else if self.eat("[") {
                self.subscript()?;
                self.hazard(element_start, "an array element with a subscript");
                self.unsplit_word(Context::Unsplit)?;
            } else {
                let words = self.words(Context::Command)?;
                list.extend(words.ok_or_else(|| self.expected("`)`"))?);
            }
        }
        self.found.word_lists.push((self.position(start), list));
        if !super::ends_word(self.rest()) {
            return Err(self.unsupported(start, "text straight after an array"));
        }
        Ok(Word { pieces: vec![Piece::ONE_WORD], span: self.span_from(start) })
    }
}
