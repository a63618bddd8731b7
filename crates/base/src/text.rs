//! Makes untrusted text safe to show.

/// `text` with what could move a cursor or reorder a line written as an escape.
/// Characters in `kept`, such as a line feed, stay.
pub fn printable(text: &str, kept: &[char]) -> String {
    let is_special = |c: char| {
        c.is_control()
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{e0000}'..='\u{e007f}')
    };
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_special(c) && !kept.contains(&c) {
            escaped.extend(c.escape_default())
        } else {
            escaped.push(c)
        }
    }
    escaped
}
