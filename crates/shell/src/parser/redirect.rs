//! Parses redirections and here-documents, and notes whether a command writes a file. It works on the line's text alone.

use super::word::Context;
use super::{Parsed, Parser, Quoting, ends_word};
use crate::command::{Command, Redirection};
use crate::line::HOLE;
use crate::word::{Piece, Word, is_name};

const OPERATORS: &[&str] =
    &["<<<", "<<-", "<<", "<&", "<>", "<", ">>", ">&", ">|", ">", "&>>", "&>"];
const NOT_FILES: &[&str] = &["/dev/null", "/dev/stdout", "/dev/stderr"];

/// A here-document whose operator has been read, and whose body starts after the next line break.
pub(super) struct HereDocument {
    delimiter: String,
    strips_tabs: bool,
    expands: bool,
    /// How many functions were defined at the redirection, which is when the body expands.
    functions: usize,
}

impl Parser<'_> {
    /// Reads a redirection of `command`, if one starts here.
    pub(super) fn redirection(&mut self, command: &mut Command) -> Parsed<bool> {
        self.skip_blanks();
        let start = self.at;
        self.descriptor()?;
        let substitutes = self.sees("<(") || self.sees(">(");
        let Some(operator) = (!substitutes).then(|| self.eat_any(OPERATORS)).flatten() else {
            self.at = start;
            return Ok(false);
        };
        // Bash joins lines first, so the operator would take in what stands on the other line.
        let before =
            self.text[..start].strip_suffix("\\\n").map(|text| text.trim_end_matches("\\\n"));
        let after = self.rest().strip_prefix("\\\n").map(|text| text.trim_start_matches("\\\n"));
        if before.is_some_and(|text| !text.ends_with([' ', '\t', '\n']))
            || after.is_some_and(|text| !text.starts_with([' ', '\t']))
        {
            return Err(
                self.unsupported(start, "a line continuation in the middle of a redirection")
            );
        }
        let spelled = self.text[start..self.at].to_owned();
        command.redirections.push(Redirection { operator: spelled, target: Word::default() });
        if matches!(operator, "<<" | "<<-") {
            self.here_document(operator)?;
            return Ok(true);
        }
        self.skip_blanks();
        if matches!(operator, "<&" | ">&") && self.eat("-") {
            return Ok(true);
        }
        let target = self.required_word(Context::Unsplit)?;
        command.redirections.last_mut().into_iter().for_each(|last| last.target = target.clone());
        match operator {
            "<<<" | "<" => {}
            "<&" | ">&" if target.is_integer() => {}
            "<&" | ">&"
                if target.literal().is_none_or(|text| text.contains(['$', '`', '<', '>'])) =>
            {
                if self.line.holds_argument(&target.span) {
                    return Err(self
                        .unsupported(start, "an argument after `>&`, which bash expands twice,"));
                }
                self.hazard(start, "a target of `>&` that bash expands twice");
                command.writes_file = true;
            }
            _ => command.writes_file |= !NOT_FILES.iter().any(|device| target.is(device)),
        }
        Ok(true)
    }

    /// Skips the `2` or `{name}` that stands straight before an operator.
    fn descriptor(&mut self) -> Parsed {
        let start = self.at;
        let is_operator = |rest: &str| rest.starts_with(['<', '>']) && ends_word(rest);
        let digits = self.rest().bytes().take_while(u8::is_ascii_digit).count();
        if is_operator(&self.rest()[digits..]) && digits < 10 {
            self.at += digits;
        } else if self.sees("{") {
            let name = self.rest()[1..]
                .split(|c: char| !(c.is_ascii_alphanumeric() || c == '_'))
                .next()
                .unwrap_or_default();
            let after = &self.rest()[1 + name.len()..];
            if is_name(name) && after.starts_with('[') {
                self.hazard(start, "a descriptor variable with a subscript");
            } else if is_name(name) && after.strip_prefix('}').is_some_and(is_operator) {
                self.at += name.len() + 2;
                self.assigns(start, name, Piece::Number);
            }
        }
        Ok(())
    }

    fn here_document(&mut self, operator: &str) -> Parsed {
        let strips_tabs = operator == "<<-";
        self.skip_blanks();
        let start = self.at;
        let word = self.required_word(Context::Unsplit)?;
        let spelled = &self.text[start..self.at];
        self.after_here_document = self.in_substitution;
        match word.literal().filter(|_| !spelled.contains(['$', '`', '\n', HOLE])) {
            Some(delimiter) => self.here_documents.push(HereDocument {
                delimiter: delimiter.to_owned(),
                strips_tabs,
                functions: self.functions.len(),
                expands: !spelled.contains(['\'', '"', '\\']),
            }),
            None => {
                return Err(
                    self.unsupported(start, "a here-document delimiter that is not plain text")
                );
            }
        }
        Ok(())
    }

    pub(super) fn here_document_bodies(&mut self) -> Parsed {
        for document in std::mem::take(&mut self.here_documents) {
            let (body_end, after) = self.find_delimiter(&document)?;
            let whole = self.text;
            self.text = &whole[..body_end];
            let later_functions =
                self.functions.split_off(document.functions.min(self.functions.len()));
            let was_inside = self.in_here_document;
            self.in_here_document |= document.expands;
            let body = if document.expands {
                self.quoted_text(None, &mut Vec::new())
            } else {
                self.pasted_text(&document)
            };
            self.functions.extend(later_functions);
            (self.text, self.in_here_document) = (whole, was_inside);
            body?;
            self.at = after;
        }
        Ok(())
    }

    /// Where the body ends, and where the text after the delimiter's line starts.
    fn find_delimiter(&self, document: &HereDocument) -> Parsed<(usize, usize)> {
        let (mut start, mut end) = (self.at, self.at);
        let mut logical = String::new();
        for physical in self.rest().split_inclusive('\n') {
            end += physical.len();
            let text = physical.strip_suffix('\n').unwrap_or(physical);
            let backslashes = text.len() - text.trim_end_matches('\\').len();
            if document.expands && backslashes % 2 == 1 {
                logical.push_str(&text[..text.len() - 1]);
                continue;
            }
            logical.push_str(text);
            if document.ends_at(&logical) {
                return Ok((start, end));
            }
            // Within `$(…)`, some versions of bash also end the body at `EOF)`.
            if self.in_substitution
                && logical.trim_start().starts_with(&document.delimiter)
                && logical.contains(')')
            {
                return Err(self.unsupported(start, "a `)` on the line that ends a here-document"));
            }
            logical.clear();
            start = end;
        }
        Ok((end, end))
    }

    /// Reads the body of a quoted here-document.
    /// Only here is an argument's value pasted into the line, so it must not be able to end the body.
    fn pasted_text(&mut self, document: &HereDocument) -> Parsed {
        let start = self.at;
        let mut body = String::new();
        let mut has_values = false;
        while let Some(c) = self.next() {
            has_values |= c == HOLE;
            match c {
                HOLE => body.push_str(&self.value(Quoting::Pasted)?.text),
                _ => body.push(c),
            }
        }
        let could_end = |line: &str| {
            document.ends_at(line)
                || (self.in_substitution && line.trim_start().starts_with(&document.delimiter))
        };
        let is_special = |c: char| c == HOLE || c == '\u{7f}';
        if has_values
            && (self.positions.is_some()
                || self.in_here_document
                || body.contains(is_special)
                || body.split('\n').any(could_end))
        {
            return Err(self.error(start, "an argument could end this here-document early"));
        }
        Ok(())
    }
}

impl HereDocument {
    fn ends_at(&self, line: &str) -> bool {
        line == self.delimiter
            || (self.strips_tabs && line.trim_start_matches('\t') == self.delimiter)
    }
}
