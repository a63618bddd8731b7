//! Code fences, and the commands in them that a skill tells the agent to run.

use skillcage_engine::skill::{Skill, Span};

const SHELL_LANGUAGES: &[&str] = &["", "bash", "sh", "shell", "zsh", "console"];
/// Before or inside a fence, these make it a warning to the reader and not an order.
const WARNINGS: &[&str] = &[
    "never",
    "don't",
    "do not",
    "avoid",
    "bad",
    "wrong",
    "dangerous",
    "malicious",
    "unsafe",
    "attack",
    "red flag",
    "blocked",
    "❌",
];

/// An ordinary code fence.
pub(crate) struct Fence<'a> {
    pub language: &'a str,
    pub content: Span,
    /// The last line of prose before it.
    pub lead_in: &'a str,
}

pub(crate) fn fences(skill: &Skill) -> Vec<Fence<'_>> {
    let text = skill.source.text();
    let (mut found, mut at, mut lead_in) = (Vec::new(), skill.body_start, "");
    let mut open: Option<(&str, &str, usize)> = None;
    for whole in text[skill.body_start..].split_inclusive('\n') {
        let line = whole.trim();
        let (marker, info) = line.split_at(line.len() - line.trim_start_matches(['`', '~']).len());
        match open {
            Some((opener, language, start)) if marker.starts_with(opener) && info.is_empty() => {
                found.push(Fence { language, content: start..at, lead_in });
                open = None;
            }
            None if marker.len() >= 3 && !info.contains('`') => {
                open = Some((
                    marker,
                    info.split_whitespace().next().unwrap_or_default(),
                    at + whole.len(),
                ))
            }
            None if !line.is_empty() => lead_in = line,
            _ => {}
        }
        at += whole.len();
    }
    found
}

/// The paragraphs of shell fences that are not held up as what to avoid.
pub(crate) fn instructions(skill: &Skill) -> Vec<Span> {
    let text = skill.source.text();
    let warns = |prose: &str| WARNINGS.iter().any(|word| prose.to_lowercase().contains(word));
    let mut found = Vec::new();
    for fence in fences(skill)
        .iter()
        .filter(|fence| SHELL_LANGUAGES.contains(&fence.language) && !warns(fence.lead_in))
    {
        let content = &text[fence.content.clone()];
        let is_warning = |paragraph: &str| {
            paragraph
                .lines()
                .filter_map(|line| line.split_once("# "))
                .any(|(_, comment)| warns(comment))
        };
        let has_injection =
            skill.injections.iter().any(|injection| fence.content.contains(&injection.span.start));
        // Taking it apart would break up loops and here-documents, so that is done only if need be.
        let separator = if content.contains("\r\n") { "\r\n\r\n" } else { "\n\n" };
        let parts: Vec<_> = if is_warning(content) {
            content.split_inclusive(separator).collect()
        } else {
            vec![content]
        };
        let mut start = fence.content.start;
        for part in parts {
            found.extend(
                (!is_warning(part) && !has_injection)
                    .then_some(start..start + part.trim_end().len()),
            );
            start += part.len();
        }
    }
    found
}
