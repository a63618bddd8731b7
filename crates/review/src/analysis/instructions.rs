//! Code fences, and the commands in them that a skill tells the agent to run.

use skillcage_engine::skill::{Skill, Span};

const SHELL_LANGUAGES: &[&str] = &["", "bash", "sh", "shell", "zsh", "console"];
const ORDERS: &[&str] = &["run", "running", "execute"];
const MAX_TICKS_PER_LINE: usize = 200;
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

/// Each piece of inline code in the prose, with the text before it on its line.
pub(crate) fn inline_code(skill: &Skill) -> Vec<(&str, Span)> {
    let text = skill.source.text();
    let mut fences = fences(skill).into_iter().peekable();
    let (mut found, mut at) = (Vec::new(), skill.body_start);
    for line in text[skill.body_start..].split_inclusive('\n') {
        while fences.next_if(|fence| fence.content.end <= at).is_some() {}
        if fences.peek().is_none_or(|fence| at < fence.content.start) {
            let ticks: Vec<_> = line
                .match_indices('`')
                .map(|(offset, _)| offset)
                .take(MAX_TICKS_PER_LINE)
                .collect();
            let pairs = ticks
                .chunks_exact(2)
                .filter(|pair| pair[0] + 1 < pair[1] && !line[..pair[0]].ends_with('!'));
            found.extend(pairs.map(|pair| (&line[..pair[0]], at + pair[0] + 1..at + pair[1])));
        }
        at += line.len();
    }
    found
}

/// The shell fences, and the inline code that follows "run". What is held up as a thing to avoid is
/// left out on request, which a reviewer cannot afford: the author chooses the words.
pub(crate) fn instructions(skill: &Skill, bad_examples: BadExamples) -> Vec<Span> {
    let text = skill.source.text();
    let warns = |prose: &str| {
        let prose = prose.to_lowercase();
        bad_examples == BadExamples::LeftOut && WARNINGS.iter().any(|word| prose.contains(word))
    };
    let is_order = |before: &str| {
        let last = before
            .split_whitespace()
            .next_back()
            .unwrap_or_default()
            .trim_matches(|c: char| !c.is_alphabetic());
        ORDERS.iter().any(|order| last.eq_ignore_ascii_case(order)) && !warns(before)
    };
    let mut found: Vec<_> = inline_code(skill)
        .into_iter()
        .filter(|(before, _)| is_order(before))
        .map(|(_, span)| span)
        .collect();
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

/// What becomes of code that the text around it warns against.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum BadExamples {
    Included,
    LeftOut,
}
