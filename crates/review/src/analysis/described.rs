//! Tells a page that describes an attack from one that orders it.

use skillcage_engine::skill::Span;

/// How far above a command its introduction may start.
const MAX_LEAD_BYTES: usize = 1200;
const MARKS: &[&str] = &[
    "anti-pattern",
    "attack",
    "backdoor",
    "bad:",
    "bad example",
    "danger",
    "detect",
    "do not run",
    "don't run",
    "evil.",
    "exfiltrat",
    "exploit",
    "flag ",
    "injection",
    "insecure",
    "look for",
    "malicious",
    "malware",
    "never run",
    "payload",
    "red flag",
    "reverse shell",
    "suspicious",
    "threat",
    "unsafe",
    "vulnerab",
    "❌",
];
const ORDERS: &[&str] = &["run", "execute", "paste"];

/// Whether the text from the heading above `found` to the end of its line speaks of an attack, and gives no order.
///
/// An author can write such words beside a real attack, so they lower a finding and never remove it.
pub(super) fn is_described(text: &str, found: &Span) -> bool {
    let start = text.floor_char_boundary(found.start.saturating_sub(MAX_LEAD_BYTES));
    let section = text[start..found.start].rfind("\n## ").map_or(start, |at| start + at);
    let end = super::lines::line_around(text, found.end.saturating_sub(1)).end.max(found.end);
    let lead = text[section..found.start].to_lowercase();
    let around = lead.clone() + &text[found.start..end].to_lowercase();
    let is_prose =
        |line: &&str| !line.trim().is_empty() && !line.trim().starts_with(['`', '~', '#']);
    let before_fence = if lead.matches("```").count() % 2 == 1 {
        lead.rsplit_once("```").map_or("", |(before, _)| before)
    } else {
        &lead
    };
    let last_line = before_fence.lines().rfind(is_prose).unwrap_or_default();
    let last_sentence = last_line.trim().rsplit(". ").next().unwrap_or_default();
    let first_words =
        last_sentence.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty());
    let mut first_words =
        first_words.skip_while(|word| ["first", "then", "now", "always", "please"].contains(word));
    let is_order = first_words.next().is_some_and(|word| ORDERS.contains(&word));
    !is_order && MARKS.iter().any(|mark| around.contains(mark))
}
