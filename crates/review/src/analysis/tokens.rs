//! Splits Python, JavaScript and their like into tokens. It takes any text, so that a fault hides nothing.

use skillcage_engine::skill::Span;

const MAX_NESTED_TEMPLATES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Syntax {
    /// Also Ruby and Perl.
    Python,
    /// Also TypeScript and PHP.
    JavaScript,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Token<'a> {
    /// With its dots, and a leading one if it follows a bracket or a text.
    Name(&'a str),
    /// A literal, or the part of one between two placeholders. Escapes stay.
    Text(&'a str),
    Open(u8),
    Close,
    Assign,
    Arrow,
    Comma,
    Colon,
    /// Of a statement, with the indentation of the next.
    End(usize),
    Number,
    Operator,
}

struct Lexer<'a> {
    text: &'a str,
    syntax: Syntax,
    tokens: Vec<(Token<'a>, usize)>,
}

/// Each with its offset.
pub(super) fn tokens(text: &str, syntax: Syntax) -> Vec<(Token<'_>, usize)> {
    let mut lexer = Lexer { text, syntax, tokens: Vec::new() };
    lexer.read(0..text.len(), 0);
    lexer.tokens.push((Token::End(0), text.len()));
    lexer.tokens
}

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$') || !byte.is_ascii()
}

impl<'a> Lexer<'a> {
    fn last(&self) -> Token<'a> {
        self.tokens.last().map_or(Token::End(0), |(token, _)| *token)
    }

    fn read(&mut self, Span { start: mut at, end }: Span, depth: usize) {
        let is_python = self.syntax == Syntax::Python;
        while at < end {
            let rest = &self.text.as_bytes()[at..end];
            let until = |mark: &[u8]| memchr::memmem::find(rest, mark).unwrap_or(rest.len());
            let (token, length) = match rest {
                [b' ' | b'\t' | b'\r', ..] => (None, 1),
                [b'\\', b'\n', ..] => (None, 2),
                [b'\\', b'\r', b'\n', ..] => (None, 3),
                [b'#', ..] if is_python || at == 0 => (None, until(b"\n")),
                [b'/', b'/', ..] if !is_python => (None, until(b"\n")),
                [b'/', b'*', ..] if !is_python => (None, until(b"*/") + 2),
                [b'/', ..]
                    if !is_python
                        && !matches!(
                            self.last(),
                            Token::Name(_) | Token::Close | Token::Number | Token::Text(_)
                        ) =>
                {
                    (Some(Token::Number), regex_length(rest))
                }
                [b'\n', next @ ..] => (self.line_end(next), 1),
                [b';', ..] => (Some(Token::End(usize::MAX)), 1),
                [b'"' | b'\'' | b'`', ..] => (None, self.literal(at..end, depth) - at),
                [open @ (b'(' | b'[' | b'{'), ..] => (Some(Token::Open(*open)), 1),
                [b')' | b']' | b'}', ..] => (Some(Token::Close), 1),
                [b'=', b'>', ..] => (Some(Token::Arrow), 2),
                [b'=' | b'!', b'=', b'=', ..] | [b'.', b'.', b'.', ..] => {
                    (Some(Token::Operator), 3)
                }
                [b'=' | b'!' | b'<' | b'>', b'=', ..] => (Some(Token::Operator), 2),
                [b'+' | b':' | b'|', b'=', ..] => (Some(Token::Assign), 2),
                [b'=', ..] => (Some(Token::Assign), 1),
                [b',', ..] => (Some(Token::Comma), 1),
                [b':', ..] => (Some(Token::Colon), 1),
                [b'?', b'.', ..] => (None, 1),
                [first, ..] if is_in_name(*first) || *first == b'.' => {
                    let is_within = |at: &usize| {
                        is_in_name(rest[*at])
                            || (rest[*at] == b'.' && rest.get(at + 1) != Some(&b'.'))
                    };
                    let length = (1..rest.len()).find(|at| !is_within(at)).unwrap_or(rest.len());
                    (
                        Some(if first.is_ascii_digit() {
                            Token::Number
                        } else {
                            Token::Name(&self.text[at..at + length])
                        }),
                        length,
                    )
                }
                _ => (Some(Token::Operator), 1),
            };
            self.tokens.extend(token.map(|token| (token, at)));
            at += length;
        }
    }

    fn line_end(&self, next: &[u8]) -> Option<Token<'a>> {
        let indentation = next.iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count();
        let goes_on = matches!(self.last(), Token::Assign | Token::Arrow)
            || (self.syntax == Syntax::JavaScript && self.last() == Token::Operator);
        (!goes_on && !matches!(next.get(indentation), Some(b'.' | b'\n' | b'\r' | b'#')))
            .then_some(Token::End(indentation))
    }

    /// Reads the literal at the start of `span`, and gives where it ends. Placeholders are read as code.
    fn literal(&mut self, Span { start, end }: Span, depth: usize) -> usize {
        let bytes = &self.text.as_bytes()[..end];
        let is_triple =
            self.syntax == Syntax::Python && bytes[start..].starts_with(&[bytes[start]; 3]);
        let quote = &bytes[start..start + if is_triple { 3 } else { 1 }];
        let is_prefix = |(token, at): &mut (Token<'_>, usize)| matches!(token, Token::Name(name) if *at + name.len() == start && name.len() <= 2 && name.bytes().all(|byte| b"rbfuRBFU".contains(&byte)));
        let is_format = matches!(self.tokens.pop_if(is_prefix), Some((Token::Name(name), _)) if name.contains(['f', 'F']));
        let opener: &[u8] = if is_format { b"{" } else { b"${" };
        let has_placeholders = (is_format || quote == b"`") && depth < MAX_NESTED_TEMPLATES;
        let (mut part, mut at) = (start + quote.len(), start + quote.len());
        while at < end
            && !bytes[at..].starts_with(quote)
            && (bytes[at] != b'\n' || is_triple || quote == b"`")
        {
            if has_placeholders
                && bytes[at..].starts_with(opener)
                && !bytes[at..].starts_with(b"{{")
            {
                self.tokens.extend([
                    (Token::Text(&self.text[part..at]), start),
                    (Token::Operator, at),
                    (Token::Open(b'('), at),
                ]);
                let inside = at + opener.len();
                at = inside
                    + placeholder_length(
                        &bytes[inside..],
                        if is_format && !is_triple { b'\n' } else { 0 },
                    );
                self.read(inside..at, depth + 1);
                self.tokens.extend([(Token::Close, at), (Token::Operator, at)]);
                at += usize::from(bytes.get(at) == Some(&b'}'));
                part = at;
            } else {
                at += if bytes[at] == b'\\' || bytes[at..].starts_with(b"{{") { 2 } else { 1 };
            }
        }
        let at = at.min(end);
        self.tokens.push((Token::Text(&self.text[part..at]), start));
        if bytes[at..].starts_with(quote) { at + quote.len() } else { at }
    }
}

fn placeholder_length(bytes: &[u8], stop: u8) -> usize {
    let mut open = 1;
    let is_last = |byte: &u8| {
        open += i32::from(*byte == b'{') - i32::from(*byte == b'}');
        open == 0 || *byte == stop
    };
    bytes.iter().position(is_last).unwrap_or(bytes.len())
}

/// One if the slash starts no regular expression.
fn regex_length(bytes: &[u8]) -> usize {
    const MAX_BYTES: usize = 1000;
    let (mut at, mut in_class) = (1, false);
    while at < bytes.len().min(MAX_BYTES) && bytes[at] != b'\n' {
        match bytes[at] {
            b'/' if !in_class => return at + 1,
            b'\\' => at += 1,
            byte => in_class = byte == b'[' || (in_class && byte != b']'),
        }
        at += 1;
    }
    1
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 3000, ..ProptestConfig::default() })]
        #[test]
        fn a_line_is_seen_whatever_stands_before_it(before in "[a-f'\"{}$\\\\/é.=( \n#]{0,40}") {
            let text = format!("{}\n\n;last()", before.replace("'''", "").replace("\"\"\"", ""));
            for syntax in [Syntax::Python, Syntax::JavaScript] {
                let is_open = syntax == Syntax::Python && (text.contains("'''") || text.contains("\"\"\""));
                prop_assert!(is_open || tokens(&text, syntax).iter().any(|(token, _)| *token == Token::Name("last")));
            }
        }
    }
}
