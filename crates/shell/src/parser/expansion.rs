//! What follows `$`, and backticks.

use super::braces::Atom;
use super::{Parsed, Parser, Quoting};
use crate::line::HOLE;
use crate::word::{Piece, name_length};

const VALUE_OPERATORS: &[&str] = &[":-", ":=", ":?", ":+", "-", "=", "?", "+"];
const PATTERN_OPERATORS: &[&str] = &["#", "%", "/", "^", ","];

impl<'a> Parser<'a> {
    /// Reads what follows a `$`. `quoting` is `Bare` or `Double`.
    pub(super) fn dollar(&mut self, quoting: Quoting, atoms: &mut Vec<Atom>) -> Parsed {
        let start = self.at - 1;
        let splits = quoting == Quoting::Bare;
        let atom = if self.eat("((") {
            self.nested(|parser| parser.arithmetic("))"))?;
            Atom::Expansion(Piece::Number)
        } else if self.eat("[") {
            self.nested(|parser| parser.arithmetic("]"))?;
            Atom::Expansion(Piece::Number)
        } else if self.eat("(") {
            self.substitution()?;
            Atom::Expansion(Piece::Unknown { variable: None, splits })
        } else if self.eat("{") {
            self.nested(|parser| parser.braced_parameter(start, quoting))?
        } else if splits && self.eat("'") {
            return self.ansi_c_quoted(atoms);
        } else if splits && self.eat("\"") {
            return self.quoted_text(Some('"'), atoms);
        } else if let Some(name) = self.parameter_name(1) {
            if self
                .rest()
                .strip_prefix("\\\n")
                .is_some_and(|after| !after.starts_with([' ', '\t', '\n', '"']))
            {
                return Err(self.unsupported(start, "a line continuation inside a variable's name"));
            }
            self.parameter(name, quoting)
        } else if self.sees("\\\n") || self.peek() == Some(HOLE) {
            return Err(
                self.unsupported(start, "a `$` before a line continuation or a placeholder")
            );
        } else if self.in_quoted_operand && self.rest().starts_with(['\\', '"', '\'']) {
            return Err(
                self.unsupported(start, "a `$` before a quote or backslash inside a quoted `${…}`")
            );
        } else if splits {
            Atom::Bare('$')
        } else {
            Atom::Quoted("$".into())
        };
        atoms.push(atom);
        Ok(())
    }

    fn parameter_name(&mut self, max_digits: usize) -> Option<&'a str> {
        let rest = self.rest();
        let digits = rest.bytes().take(max_digits).take_while(u8::is_ascii_digit).count();
        let special = usize::from(rest.starts_with(['@', '*', '#', '?', '-', '$', '!']));
        let length = name_length(rest).max(digits).max(special);
        self.at += length;
        (length > 0).then(|| &rest[..length])
    }

    fn parameter(&self, name: &str, quoting: Quoting) -> Atom {
        let splits = quoting == Quoting::Bare;
        let is_one_word = |value: &&String| {
            !splits || !(value.is_empty() || value.contains([' ', '\t', '\n', '*', '?', '[']))
        };
        match (name, self.known.get(name).filter(is_one_word)) {
            (_, Some(value)) => Atom::Quoted(value.clone()),
            ("HOME", _) => Atom::Expansion(Piece::Home),
            ("#" | "?" | "$" | "!", _) => Atom::Expansion(Piece::Number),
            ("@", _) => Atom::Expansion(Piece::ANY_WORDS),
            _ => Atom::Expansion(Piece::Unknown { variable: Some(name.to_owned()), splits }),
        }
    }

    fn braced_parameter(&mut self, start: usize, quoting: Quoting) -> Parsed<Atom> {
        let splits = quoting == Quoting::Bare;
        let prefix = if self.rest().get(1..).is_some_and(|after| after.starts_with('}')) {
            None
        } else {
            self.eat_any(&["#", "!"])
        };
        // bash 5.3 runs `${ command; }`, so anything else is refused.
        let name =
            self.parameter_name(usize::MAX).ok_or_else(|| self.expected("a variable name"))?;
        if name == "$" && !self.sees("}") {
            return Err(self.unsupported(start, "an operator on `$$`"));
        }
        let is_whole_array = self.eat_any(&["[@]", "[*]"]).is_some();
        let has_subscript = !is_whole_array && self.eat("[");
        if has_subscript {
            self.found.arrays.insert(name.to_owned());
            self.subscript()?;
        }
        let unknown = Atom::Expansion(Piece::Unknown {
            variable: None,
            splits: splits || is_whole_array || name == "@",
        });
        let is_plain = prefix.is_none() && !is_whole_array && !has_subscript;
        let lists_keys = is_whole_array && self.sees("}");

        let atom = if self.eat("}") {
            match prefix {
                Some("#") => Atom::Expansion(Piece::Number),
                _ if is_plain => self.parameter(name, quoting),
                _ => unknown,
            }
        } else if let Some(operator) = self.eat_any(VALUE_OPERATORS) {
            self.operand(quoting)?;
            if operator.ends_with('=') {
                self.assigns(start, name, Piece::ONE_WORD);
            }
            let is_set = self.known.get(name).is_some_and(|value| !value.is_empty());
            match operator {
                ":-" | "-" | ":?" | "?" if is_plain && is_set => self.parameter(name, quoting),
                // Even in quotes, `${x:-$@}` is any number of words.
                _ if self.text[start..self.at].contains('@') => Atom::Expansion(Piece::ANY_WORDS),
                _ => unknown,
            }
        } else if self.eat_any(PATTERN_OPERATORS).is_some() {
            self.operand(quoting)?;
            unknown
        } else if self.eat(":") {
            self.arithmetic("}")?;
            unknown
        } else if self
            .eat_any(&["@Q}", "@E}", "@U}", "@u}", "@L}", "@A}", "@a}", "@K}", "@k}"])
            .is_some()
        {
            unknown
        } else if self.eat_any(&["@P}", "@}", "*}"]).is_some() {
            self.hazard(start, "an expansion that evaluates a variable's value");
            Atom::Expansion(Piece::ANY_WORDS)
        } else {
            return Err(self.expected("`}` or an operator"));
        };
        if prefix == Some("!") && !lists_keys {
            self.hazard(start, "an indirect expansion");
        }
        Ok(atom)
    }

    /// The word of `${name:-word}` and the like, with its closing brace.
    fn operand(&mut self, quoting: Quoting) -> Parsed {
        let is_bare = quoting == Quoting::Bare;
        let was_inside = self.in_quoted_operand;
        self.in_quoted_operand |= !is_bare;
        self.operand_text(quoting)?;
        self.in_quoted_operand = was_inside;
        Ok(())
    }

    fn operand_text(&mut self, quoting: Quoting) -> Parsed {
        let is_bare = quoting == Quoting::Bare;
        let ignored = &mut Vec::new();
        loop {
            let start = self.at;
            match self.next().ok_or_else(|| self.expected("`}`"))? {
                '}' => return Ok(()),
                '\\' => drop(self.escaped()?),
                '"' => self.quoted_text(Some('"'), ignored)?,
                '\'' => {
                    self.single_quoted(ignored)?;
                    // Within double quotes, whether these quotes quote depends on the operator.
                    if !is_bare && self.text[start..self.at].contains(['$', '`', '"', '}', HOLE]) {
                        return Err(self
                            .unsupported(start, "this single-quoted text inside a quoted `${…}`"));
                    }
                    if !is_bare && self.text[..self.at].ends_with("\\'") {
                        return Err(self.unsupported(start, "a backslash before this quote"));
                    }
                }
                '$' if !is_bare && self.sees("'") => {
                    self.at += 1;
                    self.ansi_c_quoted(ignored)?;
                    let spelled = self.text[start + 2..self.at - 1]
                        .replace("\\n", "")
                        .replace("\\t", "")
                        .replace("\\r", "");
                    if spelled.contains(['$', '`', '"', '}', '\\', HOLE]) {
                        return Err(self.unsupported(start, "this `$'…'` inside a quoted `${…}`"));
                    }
                }
                '$' => {
                    self.dollar(if is_bare { Quoting::Bare } else { Quoting::Double }, ignored)?
                }
                '`' => drop(self.backticks(Quoting::Braces)?),
                '<' | '>' if self.sees("(") || self.sees("\\\n") => {
                    return Err(self.unsupported(start, "a process substitution inside `${…}`"));
                }
                HOLE => drop(self.value(Quoting::Braces)?),
                _ => {}
            }
        }
    }

    /// The commands of `$(…)`, `<(…)` or `>(…)`, after the opening parenthesis.
    pub(super) fn substitution(&mut self) -> Parsed {
        let start = self.at;
        self.after_parenthesis()?;
        if self.sees("(") {
            return Err(self.unsupported(start, "`((` at the start of a process substitution"));
        }
        let waiting = std::mem::take(&mut self.here_documents);
        let was_inside = std::mem::replace(&mut self.in_substitution, true);
        let was_in_operand = std::mem::take(&mut self.in_quoted_operand);
        let was_after = std::mem::take(&mut self.after_here_document);
        self.nested(Self::optional_list)?;
        (self.in_quoted_operand, self.after_here_document) = (was_in_operand, was_after);
        self.expect(")")?;
        let spans_lines = self.text[start..self.at].contains('\n');
        if !self.here_documents.is_empty() || (spans_lines && !waiting.is_empty()) {
            return Err(
                self.unsupported(start, "a here-document that crosses the edge of a substitution")
            );
        }
        (self.here_documents, self.in_substitution) = (waiting, was_inside);
        Ok(())
    }

    /// The commands between backticks, which bash unescapes and then parses afresh.
    pub(super) fn backticks(&mut self, quoting: Quoting) -> Parsed<Atom> {
        let start = self.at - 1;
        let (mut text, mut positions) = (String::new(), Vec::new());
        loop {
            let position = self.position(self.at);
            let c = match self
                .next()
                .ok_or_else(|| self.error(start, "not valid bash: this backtick is never closed"))?
            {
                '`' => {
                    positions.push(position);
                    break;
                }
                '\\' if self.eat("\n") => continue,
                '\\' if self.in_quoted_operand
                    || (self.sees("\"") && quoting == Quoting::Braces) =>
                {
                    return Err(self.unsupported(start, "this backslash between backticks"));
                }
                '\\' if self.rest().starts_with(['$', '`', '\\'])
                    || (self.sees("\"") && quoting == Quoting::Double) =>
                {
                    self.next().unwrap_or('\\')
                }
                c => c,
            };
            text.push(c);
            positions.resize(text.len(), position);
        }
        let mut inner = Parser::new(&text, Some(&positions), self.line, self.known, self.found);
        inner.depth = self.depth;
        inner.functions = std::mem::take(&mut self.functions);
        inner.nested(Parser::program)?;
        self.functions = inner.functions;
        Ok(Atom::Expansion(Piece::Unknown { variable: None, splits: quoting == Quoting::Bare }))
    }
}
