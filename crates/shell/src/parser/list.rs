//! Parses lists and pipelines.

use super::{Parsed, Parser};

const LIST_ENDS: &[&str] = &["then", "elif", "else", "fi", "do", "done", "esac", "}"];

impl Parser<'_> {
    pub(super) fn program(&mut self) -> Parsed {
        self.optional_list()?;
        if self.peek().is_some() { Err(self.expected("a command")) } else { Ok(()) }
    }

    pub(super) fn list(&mut self) -> Parsed {
        self.skip_lines()?;
        if self.at_list_end() { Err(self.expected("a command")) } else { self.optional_list() }
    }

    pub(super) fn optional_list(&mut self) -> Parsed {
        let outer_functions = self.functions.len();
        self.skip_lines()?;
        // An error drops the rest of its line, so what is defined after a command may not last.
        let mut lasting_functions = None;
        while !self.at_list_end() {
            let defined = self.nested(Self::and_or)?;
            self.skip_blanks();
            if defined.is_none() {
                lasting_functions.get_or_insert(self.functions.len());
            }
            let separator = self.at;
            if self.eat("&") {
                self.found.last_words.clear();
            } else if self.at_list_end() || self.sees("\n") || self.eat(";") {
                self.functions.extend(defined);
                // Bash 5.2 prints a substitution and parses it again. That can lose this `;`.
                if self.after_here_document && self.at > separator {
                    self.hazard(separator, "a `;` after a here-document in a substitution");
                }
            } else {
                return Err(self.expected("`;` or a new line"));
            }
            self.skip_blanks();
            if self.sees("\n")
                && let Some(lasting) = lasting_functions.take()
            {
                self.functions.truncate(lasting);
            }
            self.skip_lines()?;
        }
        // What a branch or subshell defines may not exist after it.
        self.functions.truncate(outer_functions);
        Ok(())
    }

    fn at_list_end(&self) -> bool {
        self.peek().is_none()
            || [")", ";;", ";&"].iter().any(|token| self.sees(token))
            || LIST_ENDS.iter().any(|keyword| self.sees_keyword(keyword))
    }

    /// Gives the function's name if all of it is one function definition.
    fn and_or(&mut self) -> Parsed<Option<String>> {
        let mut defined = self.pipeline()?;
        while self.eat_any(&["&&", "||"]).is_some() {
            self.skip_lines()?;
            self.pipeline()?;
            defined = None;
        }
        Ok(defined)
    }

    fn pipeline(&mut self) -> Parsed<Option<String>> {
        let mut negated = false;
        loop {
            if self.eat_keyword("!") {
                negated = true;
            } else if self.eat_keyword("time") {
                self.eat_keyword("-p");
                self.eat_keyword("--");
            } else {
                break;
            }
        }
        let mut defined = self.command()?;
        self.skip_blanks();
        while !self.sees("||") && self.eat_any(&["|&", "|"]).is_some() {
            self.skip_lines()?;
            self.command()?;
            self.skip_blanks();
            defined = None;
        }
        if negated {
            self.found.last_words.clear();
        }
        Ok(defined)
    }

    fn command(&mut self) -> Parsed<Option<String>> {
        self.skip_blanks();
        if self.at_list_end() || ["in", "]]", "!"].iter().any(|keyword| self.sees_keyword(keyword))
        {
            return Err(self.expected("a command"));
        }
        if self.sees_keyword("coproc") {
            return Err(self.unsupported(self.at, "`coproc`"));
        }
        let defined = self.function_definition()?;
        if defined.is_none() && !self.compound_command()? {
            self.simple_command()?;
        }
        Ok(defined)
    }
}
