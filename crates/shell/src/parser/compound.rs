//! Groups, branches, loops and function definitions.

use super::word::Context;
use super::{Parsed, Parser};
use crate::builtins::is_builtin;
use crate::command::Command;
use crate::word::{Piece, Word, name_length};

impl Parser<'_> {
    /// Reads a compound command with its redirections, if one starts here.
    pub(super) fn compound_command(&mut self) -> Parsed<bool> {
        let (start, first_inner) = (self.at, self.found.commands.len());
        if self.eat("((") {
            self.arithmetic("))")?;
        } else if self.eat("(") {
            self.after_parenthesis()?;
            self.list()?;
            self.expect(")")?;
        } else if self.eat_keyword("{") {
            self.list()?;
            self.expect_keyword("}")?;
        } else if self.eat_keyword("[[") {
            self.conditional()?;
        } else if self.eat_keyword("if") {
            self.if_clause()?;
        } else if self.eat_keyword("while") || self.eat_keyword("until") {
            self.list()?;
            self.loop_body()?;
        } else if self.eat_keyword("for") || self.eat_keyword("select") {
            self.for_clause()?;
        } else if self.eat_keyword("case") {
            self.case_clause()?;
        } else {
            return Ok(false);
        }
        let inner = first_inner..self.found.commands.len();
        let mut redirected = Command::default();
        while self.redirection(&mut redirected)? {}
        self.found.commands[inner].iter_mut().for_each(|command| {
            command.writes_file |= redirected.writes_file && !command.words.is_empty()
        });
        redirected.writes_file &=
            !self.found.commands[first_inner..].iter().any(|command| !command.words.is_empty());
        if redirected.writes_file || redirected.redirections.iter().any(|one| one.operator == "<") {
            self.found.commands.push(Command { span: self.span_from(start), ..redirected });
        }
        self.found.last_words.clear();
        Ok(true)
    }

    /// bash joins `(`, a continuation and `(` into the start of arithmetic.
    pub(super) fn after_parenthesis(&self) -> Parsed {
        match self.sees("\\\n") && self.rest().trim_start_matches("\\\n").starts_with('(') {
            true => Err(self.unsupported(self.at, "a line continuation between parentheses")),
            false => Ok(()),
        }
    }

    pub(super) fn function_definition(&mut self) -> Parsed<Option<String>> {
        let start = self.at;
        let has_keyword = self.eat_keyword("function");
        self.skip_blanks();
        let length = self
            .rest()
            .bytes()
            .take_while(|byte| byte.is_ascii_alphanumeric() || b"_-:.".contains(byte))
            .count();
        let (name, after) = self.rest().split_at(length);
        let blanks = [' ', '\t'];
        let after_parentheses = after
            .trim_start_matches(blanks)
            .strip_prefix('(')
            .and_then(|inner| inner.trim_start_matches(blanks).strip_prefix(')'));
        match after_parentheses {
            Some(rest) if length > 0 => self.at = self.text.len() - rest.len(),
            _ if has_keyword && length > 0 && super::ends_word(after) => self.at += length,
            _ if has_keyword => return Err(self.expected("a function name")),
            _ => return Ok(None),
        }
        if is_builtin(name) {
            self.hazard(start, "a function that replaces a shell builtin");
        }
        self.skip_lines()?;
        self.functions.push(name.to_owned());
        let body = self.at;
        if !self.compound_command()? {
            return Err(self.expected("a function body"));
        }
        self.found.functions.push((name.to_owned(), self.span_from(body)));
        Ok(self.functions.pop())
    }

    fn if_clause(&mut self) -> Parsed {
        loop {
            self.list()?;
            self.expect_keyword("then")?;
            self.list()?;
            if !self.eat_keyword("elif") {
                break;
            }
        }
        if self.eat_keyword("else") {
            self.list()?;
        }
        self.expect_keyword("fi")
    }

    fn loop_body(&mut self) -> Parsed {
        self.skip_lines()?;
        self.expect_keyword("do")?;
        self.list()?;
        self.expect_keyword("done")
    }

    fn for_clause(&mut self) -> Parsed {
        self.skip_blanks();
        if self.eat("((") {
            self.arithmetic("))")?;
        } else {
            self.for_variable()?;
        }
        self.skip_blanks();
        self.eat(";");
        self.loop_body()
    }

    fn for_variable(&mut self) -> Parsed {
        let start = self.at;
        let name = &self.rest()[..name_length(self.rest())];
        if name.is_empty() || !self.eat_keyword(name) {
            return Err(self.expected("a variable name"));
        }
        self.skip_lines()?;
        let mut counts = self.eat_keyword("in");
        if counts {
            let mut list = Vec::new();
            while let Some(words) = self.words(Context::Command)? {
                counts &= words.iter().all(Word::is_integer);
                list.extend(words);
            }
            self.found.word_lists.push((self.position(start), list));
        }
        self.assigns(start, name, if counts { Piece::Number } else { Piece::ONE_WORD });
        Ok(())
    }

    fn case_clause(&mut self) -> Parsed {
        self.required_word(Context::Unsplit)?;
        self.skip_lines()?;
        self.expect_keyword("in")?;
        loop {
            self.skip_lines()?;
            if self.eat_keyword("esac") {
                return Ok(());
            }
            self.eat("(");
            loop {
                self.required_word(Context::Unsplit)?;
                self.skip_blanks();
                if !self.eat("|") {
                    break;
                }
            }
            self.expect(")")?;
            self.optional_list()?;
            if self.eat_any(&[";;&", ";;", ";&"]).is_none() {
                return self.expect_keyword("esac");
            }
        }
    }
}
