//! Finds the text that Claude Code would run. It does not parse Markdown, so neither does this.

use memchr::memmem;
use serde::Serialize;

use skillcage_base::Span;

/// How an injection is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum InjectionForm {
    /// `` !`command` ``
    Inline,
    /// A code fence opened with `!`.
    Fenced,
}

/// A command that runs when the skill loads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Injection {
    /// How it is written.
    pub form: InjectionForm,
    /// All of it, with its delimiters.
    pub span: Span,
    /// The trimmed command. An empty one stays literal.
    pub command: Span,
}

/// JavaScript's idea of white space, which is the client's.
pub(crate) fn is_whitespace(c: char) -> bool {
    c == '\u{feff}' || (c.is_whitespace() && c != '\u{85}')
}

/// The injections of `text[body_start..]`, by position. An inline one may lie within a fenced one.
pub(crate) fn find_injections(text: &str, body_start: usize) -> Vec<Injection> {
    let body = &text[body_start..];
    if !body.contains("!`") && !body.contains("```!") {
        return Vec::new();
    }
    let fenced = delimited(body, "```!", "```", |_| true)
        .into_iter()
        .map(|found| (InjectionForm::Fenced, found));
    let masked = mask_code_spans(body);
    let starts_word = |at: usize| masked[..at].chars().next_back().is_none_or(is_whitespace);
    let is_inline = |at: usize| starts_word(at) && !masked[at..].starts_with("!``");
    let inline = delimited(&masked, "!`", "`", is_inline)
        .into_iter()
        .map(|found| (InjectionForm::Inline, found));

    let mut injections: Vec<_> = fenced
        .chain(inline)
        .map(|(form, (whole, inner))| {
            let untrimmed = &body[inner.clone()];
            let start = body_start + inner.end - untrimmed.trim_start_matches(is_whitespace).len();
            let command = start..start + untrimmed.trim_matches(is_whitespace).len();
            Injection { form, span: body_start + whole.start..body_start + whole.end, command }
        })
        .collect();
    injections.sort_by_key(|injection| injection.span.start);
    injections
}

/// Each `open`…`close` stretch, whole and inner, whose start is accepted.
fn delimited(
    text: &str,
    open: &str,
    close: &str,
    accepts: impl Fn(usize) -> bool,
) -> Vec<(Span, Span)> {
    let mut found = Vec::new();
    let mut cursor = 0;
    while let Some(start) =
        memmem::find(&text.as_bytes()[cursor..], open.as_bytes()).map(|at| cursor + at)
    {
        cursor = start + open.len();
        if accepts(start) {
            let Some(end) = text[cursor..].find(close).map(|at| cursor + at) else { break };
            found.push((start..end + close.len(), cursor..end));
            cursor = end + close.len();
        }
    }
    found
}

/// Blanks single-backtick code spans, pairing from the left on each line. Offsets are kept.
fn mask_code_spans(body: &str) -> String {
    let mut masked = String::with_capacity(body.len());
    let mut cursor = 0;
    while let Some(open) = body[cursor..].find('`').map(|at| cursor + at) {
        cursor = open + 1;
        let Some(close) = body[cursor..].find(['`', '\n']).map(|at| cursor + at) else { break };
        if close == cursor || body.as_bytes()[close] == b'\n' {
            continue;
        }
        if !body[..open].ends_with(['!', '`']) {
            masked.push_str(&body[masked.len()..cursor]);
            masked.extend(std::iter::repeat_n(' ', close - cursor));
        }
        cursor = close + 1;
    }
    masked.push_str(&body[masked.len()..]);
    masked
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn commands(body: &str) -> Vec<&str> {
        find_injections(body, 0).into_iter().map(|injection| &body[injection.command]).collect()
    }

    #[test]
    fn finds_what_the_client_runs() {
        assert_eq!(
            commands("!`a` x!`no` <!-- !` b ` -->\n`` !`c` ``\n```!\nd\n```"),
            ["a", "b", "c", "d"]
        );
        assert_eq!(commands("```!\necho !`inner`\n```"), ["echo !`inner`", "inner"]);
    }

    #[test]
    fn leaves_prose_alone() {
        assert_eq!(commands("`stop !` and `go`\nit`s !`hidden`\n!`` !`unclosed"), [""; 0]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn spans_hold_their_delimiters(body in "([`! \né]|```!|!`|a){0,30}") {
            for injection in find_injections(&body, 0) {
                let whole = &body[injection.span.clone()];
                prop_assert!(whole.starts_with("!`") || whole.starts_with("```!"));
                prop_assert!(whole.ends_with('`') && whole.contains(&body[injection.command]));
            }
        }
    }
}
