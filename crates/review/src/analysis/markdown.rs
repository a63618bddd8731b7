//! The fences and the inline code of a page.
//!
//! A model takes a fence for code at any indentation, and within tags such as `<example>`. CommonMark
//! does not, so a parser that follows it would leave such code unread.

use skillcage_engine::skill::Span;

const ORDERS: &[&str] = &["run", "running", "execute"];
const MAX_TICKS_PER_LINE: usize = 200;

/// An ordinary code fence.
pub(crate) struct Fence<'a> {
    pub language: &'a str,
    pub content: Span,
}

/// The fences from `at` on. A fence that never ends runs to the end of the text, as it is shown.
pub(crate) fn fences(text: &str, mut at: usize) -> Vec<Fence<'_>> {
    let mut found = Vec::new();
    let mut open: Option<(&str, &str, usize)> = None;
    for whole in text[at..].split_inclusive('\n') {
        let line = whole.trim();
        let (marker, info) = line.split_at(line.len() - line.trim_start_matches(['`', '~']).len());
        match open {
            Some((opener, language, start)) if marker.starts_with(opener) && info.is_empty() => {
                found.push(Fence { language, content: start..at });
                open = None;
            }
            None if marker.len() >= 3 && !info.contains('`') => {
                open = Some((
                    marker,
                    info.split_whitespace().next().unwrap_or_default(),
                    at + whole.len(),
                ));
            }
            _ => {}
        }
        at += whole.len();
    }
    found.extend(open.map(|(_, language, start)| Fence { language, content: start..at }));
    found
}

/// The inline code of one line, which starts at `at`.
pub(super) fn inline_code_of_line(line: &str, at: usize) -> Vec<Span> {
    let ticks: Vec<_> =
        line.match_indices('`').map(|(offset, _)| offset).take(MAX_TICKS_PER_LINE).collect();
    let pairs = ticks
        .chunks_exact(2)
        .filter(|pair| pair[0] + 1 < pair[1] && !line[..pair[0]].ends_with('!'));
    pairs.map(|pair| at + pair[0] + 1..at + pair[1]).collect()
}

/// Each piece of inline code outside `fences`.
pub(crate) fn inline_code(text: &str, mut at: usize, fences: &[Fence<'_>]) -> Vec<Span> {
    let (mut fences, mut found) = (fences.iter().peekable(), Vec::new());
    for line in text[at..].split_inclusive('\n') {
        while fences.next_if(|fence| fence.content.end <= at).is_some() {}
        if fences.peek().is_none_or(|fence| at < fence.content.start) {
            found.extend(inline_code_of_line(line, at));
        }
        at += line.len();
    }
    found
}

/// Whether the word before this inline code is "run" or the like.
pub(crate) fn is_ordered(text: &str, code: &Span) -> bool {
    let before = text[..code.start].trim_end_matches(['`', ' ', ':', '*', '_']);
    let last = before.rsplit(|c: char| !c.is_alphabetic()).next().unwrap_or_default();
    ORDERS.iter().any(|order| last.eq_ignore_ascii_case(order))
}
