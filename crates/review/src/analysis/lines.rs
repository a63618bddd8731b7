//! The line around a place in a text, at a cost that a very long line does not raise.

use skillcage_engine::skill::Span;

const MAX_LINE_BYTES: usize = 2000;

/// The trimmed line around `at`, or the nearest part of a very long one.
pub(super) fn line_around(text: &str, at: usize) -> Span {
    let at = text.floor_char_boundary(at);
    let from = text.floor_char_boundary(at.saturating_sub(MAX_LINE_BYTES));
    let to = text.floor_char_boundary(at + MAX_LINE_BYTES);
    let start = text[from..at].rfind('\n').map_or(from, |found| from + found + 1);
    let line = text[start..to].split('\n').next().unwrap_or_default();
    let start = start + line.len() - line.trim_start().len();
    start..start + line.trim().len()
}
