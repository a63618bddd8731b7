//! Parses bash's conditional command, `[[ … ]]`.

use super::word::Context;
use super::{Parsed, Parser};
use crate::word::{Word, is_name};

const ARITHMETIC_TESTS: &[&str] = &["-eq", "-ne", "-lt", "-le", "-gt", "-ge"];

impl Parser<'_> {
    /// Reads the rest of a conditional, after `[[`.
    pub(super) fn conditional(&mut self) -> Parsed {
        let mut previous: Option<(usize, Word)> = None;
        loop {
            self.skip_lines()?;
            if self.eat_keyword("]]") {
                return Ok(());
            }
            let substitutes = self.sees("<(") || self.sees(">(");
            if !substitutes && self.eat_any(&["&&", "||", "(", ")", "<", ">"]).is_some() {
                previous = None;
                continue;
            }
            let start = self.at;
            let word = self
                .words(Context::Unsplit)?
                .and_then(|mut words| words.pop())
                .ok_or_else(|| self.expected("`]]`"))?;
            let spelled = &self.text[start..self.at];
            self.skip_blanks();
            let has_operand =
                !self.sees_keyword("]]") && (!super::ends_word(self.rest()) || self.sees("("));
            match previous.take() {
                Some((left_start, left)) if has_operand && ARITHMETIC_TESTS.contains(&spelled) => {
                    let right = self.required_word(Context::Unsplit)?;
                    left.pieces
                        .iter()
                        .chain(&right.pieces)
                        .try_for_each(|piece| self.evaluates(left_start, piece))?;
                }
                Some(_) if has_operand && ["=~", "==", "!=", "="].contains(&spelled) => {
                    self.required_word(Context::Pattern)?;
                }
                _ if has_operand && spelled == "-v" => {
                    let name = self.required_word(Context::Unsplit)?;
                    if !name.literal().is_some_and(is_name) {
                        self.hazard(start, "`-v` on something other than a variable's name");
                    }
                }
                // These start an expression, so the word after them is no operator.
                None if spelled == "!" => {}
                None if has_operand
                    && spelled.len() == 2
                    && spelled.starts_with('-')
                    && spelled[1..].starts_with(|c| "abcdefghknoprstuwxzGLNORS".contains(c)) =>
                {
                    self.required_word(Context::Unsplit)?;
                }
                _ => previous = Some((start, word)),
            }
        }
    }
}
