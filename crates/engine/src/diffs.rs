//! What a change does to the text of its files.

use std::time::Duration;

use skillcage_base::printable;
use skillcage_changes::{Change, PathEntry, Side};
use skillcage_files::State;
use skillcage_grants::Kind;

use crate::output::mask;

const MAX_EXCERPT_LINES: usize = 12;
const MAX_EXCERPT_CHARACTERS: usize = 110;
const MAX_DIFFED_BYTES: u64 = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(1);

/// Its paths in the order in which a person should see them.
pub fn ordered(change: &Change) -> Vec<&PathEntry> {
    let mut entries: Vec<_> = change.entries().filter(|entry| !entry.follows).collect();
    entries.sort_by_key(|entry| (entry.kind != Kind::Protected, entry.kind == Kind::Git));
    entries
}

/// `None` for what is not text.
fn text_of(change: &Change, entry: &PathEntry, side: Side) -> Option<String> {
    match entry.state(side) {
        State::Link(target) => Some(format!("a link to {}\n", target.0.display())),
        state @ State::File { size, .. } if *size <= MAX_DIFFED_BYTES => {
            let on_disk = || {
                std::fs::read(entry.path())
                    .ok()
                    .filter(|_| state.is_at(entry.path()).unwrap_or(false))
            };
            let moved = || {
                let place = entry
                    .moved_to
                    .as_deref()
                    .filter(|place| state.is_content_at(place).unwrap_or(false));
                std::fs::read(place?).ok()
            };
            let stored =
                std::fs::read(change.file(entry, side)).ok().or_else(on_disk).or_else(moved);
            let bytes = stored.unwrap_or_else(|| b"(this version has since been edited)\n".into());
            // A stray byte must not hide a script from the reader.
            (bytes.iter().filter(|&&byte| byte == 0).count() * 100 <= bytes.len())
                .then(|| String::from_utf8_lossy(&bytes).into_owned())
        }
        State::File { .. } => None,
        _ => Some(String::new()),
    }
}

/// Masked. `None` for what is not text.
pub fn hunks(change: &Change, entry: &PathEntry) -> Option<String> {
    let (old, new) = (text_of(change, entry, Side::Old)?, text_of(change, entry, Side::New)?);
    Some(mask(
        &similar::TextDiff::configure()
            .timeout(PATIENCE)
            .diff_lines(&old, &new)
            .unified_diff()
            .to_string(),
    ))
}

/// The first changed lines, for a question. It says so if there are more.
pub fn excerpt(change: &Change) -> String {
    let mut lines = Vec::new();
    let mut entries = ordered(change).into_iter().filter(|entry| entry.kind != Kind::Git);
    for entry in entries.by_ref().take(MAX_EXCERPT_LINES) {
        let hunks = hunks(change, entry).unwrap_or_default();
        let mut changed = hunks.lines().filter(|line| line.starts_with(['+', '-'])).peekable();
        if changed.peek().is_some() {
            lines.push(format!("{}:", entry.path().file_name().unwrap_or_default().display()));
        }
        lines.extend(changed.take(MAX_EXCERPT_LINES).map(str::to_owned));
    }
    if lines.len() > MAX_EXCERPT_LINES || entries.next().is_some() {
        lines.truncate(MAX_EXCERPT_LINES);
        lines.push("… and more".into());
    }
    let shown = |line: &String| {
        let start = String::from_iter(line.chars().take(MAX_EXCERPT_CHARACTERS));
        let more = if start.len() < line.len() { "…" } else { "" };
        format!("    {}{more}\n", printable(&start, &[]))
    };
    lines.iter().map(shown).collect()
}
