//! What a change does to the text of its files, with no byte left out or made to look like another.

use std::fmt::Write;
use std::path::Path;
use std::time::Duration;

use skillcage_base::printable;
use skillcage_changes::{Change, PathEntry, Side};
use skillcage_files::State;
use skillcage_grants::{Kind, is_inert, is_source_text};

use crate::output::mask;

const MAX_EXCERPT_LINES: usize = 12;
const MAX_EXCERPT_CHARACTERS: usize = 110;
pub(crate) const MAX_DIFFED_BYTES: u64 = 4 << 20;
const PATIENCE: Duration = Duration::from_secs(1);
/// Every binary format shows itself within this many bytes.
const SIGNATURE_BYTES: usize = 8;
const CARRIAGE_RETURN: char = '␍';
const ESCAPE_START: char = '⟨';

/// A change's paths, in the order in which a person should see them.
pub fn ordered(change: &Change) -> Vec<&PathEntry> {
    let mut entries: Vec<_> = change.entries().filter(|entry| !entry.follows).collect();
    entries.sort_by_key(|entry| (entry.kind != Kind::Protected, entry.kind == Kind::Git));
    entries
}

/// No two contents give the same text, and a terminal obeys none of it.
pub(crate) fn escaped(bytes: &[u8]) -> String {
    let is_invisible = |c: char| {
        c.is_control()
            || (c.is_whitespace() && c != ' ')
            || matches!(c, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}')
            || matches!(c, '\u{34f}' | '\u{61c}' | '\u{17b4}' | '\u{17b5}' | '\u{180b}'..='\u{180f}' | '\u{fe00}'..='\u{fe0f}')
            || matches!(
                c,
                '\u{115f}' | '\u{1160}' | '\u{3164}' | '\u{feff}' | '\u{ffa0}' | '\u{e0000}'
                    ..='\u{e01ef}'
            )
    };
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match c {
                '\n' | '\t' => text.push(c),
                '\r' => text.push(CARRIAGE_RETURN),
                _ if is_invisible(c) || c == CARRIAGE_RETURN || c == ESCAPE_START => {
                    let _ = write!(text, "{ESCAPE_START}U+{:04X}⟩", u32::from(c));
                }
                _ => text.push(c),
            }
        }
        for byte in chunk.invalid() {
            let _ = write!(text, "{ESCAPE_START}{byte:02X}⟩");
        }
    }
    text
}

/// Odd bytes further down must not hide a script.
fn is_binary(path: &Path, bytes: &[u8]) -> bool {
    let start = &bytes[..bytes.len().min(SIGNATURE_BYTES)];
    let has_signature =
        start.iter().any(|byte| !byte.is_ascii_graphic() && !byte.is_ascii_whitespace());
    let is_odd = |byte: &&u8| !byte.is_ascii_graphic() && !byte.is_ascii_whitespace();
    // An interpreter skips a comment whatever is in it.
    let is_mostly_text = || bytes.iter().filter(is_odd).count() * 4 < bytes.len();
    let is_source = is_source_text(path) || (!is_inert_file(path) && is_mostly_text());
    bytes.contains(&0)
        && str::from_utf8(bytes).is_err()
        && !is_source
        && (has_signature || is_inert_file(path))
}

fn is_inert_file(path: &Path) -> bool {
    path.file_name().is_some_and(|name| is_inert(name.as_ref()))
}

/// `None` for what is too large.
pub(crate) fn content_of(change: &Change, entry: &PathEntry, side: Side) -> Option<Vec<u8>> {
    match entry.state(side) {
        State::Link(target) => {
            Some([b"a link to ", target.0.as_os_str().as_encoded_bytes(), b"\n"].concat())
        }
        state @ State::File { size, .. } if *size <= MAX_DIFFED_BYTES => {
            let on_disk = || {
                let content = std::fs::read(entry.path()).ok();
                content.filter(|_| state.is_at(entry.path()).unwrap_or(false))
            };
            let moved = || {
                let place = entry.moved_to.as_deref();
                std::fs::read(place.filter(|place| state.is_content_at(place).unwrap_or(false))?)
                    .ok()
            };
            let stored =
                std::fs::read(change.file(entry, side)).ok().or_else(on_disk).or_else(moved);
            Some(stored.unwrap_or_else(|| b"(this version has since been edited)\n".into()))
        }
        State::File { .. } => None,
        _ => Some(Vec::new()),
    }
}

/// `None` for what is not text.
pub fn hunks(change: &Change, entry: &PathEntry) -> Option<String> {
    let [old, new] = [Side::Old, Side::New].map(|side| content_of(change, entry, side));
    hunks_between(entry.path(), &old?, &new?)
}

/// The user's own secrets are masked. What is added is not, since a mask could hide a command.
pub(crate) fn hunks_between(path: &Path, old: &[u8], new: &[u8]) -> Option<String> {
    if is_binary(path, new) {
        return None;
    }
    let old = if is_binary(path, old) { "(binary)\n".into() } else { escaped(old) };
    let (new, masked_old) = (escaped(new), mask(&old));
    let masked_lines: Vec<_> = masked_old.split_inclusive('\n').collect();
    let diff = similar::TextDiff::configure().timeout(PATIENCE).diff_lines(&old, &new);
    let mut text = String::new();
    for hunk in diff.unified_diff().iter_hunks() {
        let _ = writeln!(text, "{}", hunk.header());
        for line in hunk.iter_changes() {
            let shown = match line.old_index().and_then(|index| masked_lines.get(index)) {
                Some(masked) => (*masked).to_owned(),
                None => with_known_secrets_masked(line.value(), &old),
            };
            let end = if line.missing_newline() { "\n\\ No newline at end of file\n" } else { "" };
            let _ = write!(text, "{}{shown}{end}", line.tag());
        }
    }
    Some(text)
}

/// A word is masked only if the old text has that very word.
fn with_known_secrets_masked(line: &str, old: &str) -> String {
    let shown = |piece: &str| {
        let masked = mask(piece);
        let word = piece.trim_end_matches(is_separator);
        if masked != piece && old.split(is_separator).any(|known| known == word) {
            masked
        } else {
            piece.to_owned()
        }
    };
    if mask(line) == line {
        line.to_owned()
    } else {
        line.split_inclusive(is_separator).map(shown).collect()
    }
}

fn is_separator(c: char) -> bool {
    c.is_whitespace() || "\"'=,".contains(c)
}

/// What stands in the place of a diff.
pub fn not_shown(path: &Path, is_program: bool, sizes: &str) -> String {
    if is_program || !is_inert_file(path) {
        format!("  WARNING: this may be a program, and it is not shown: {sizes}\n")
    } else {
        format!("  not shown: {sizes}\n")
    }
}

/// The first changed lines, for a question. It says so if there are more.
pub fn excerpt(change: &Change) -> String {
    let mut lines = Vec::new();
    let mut entries = ordered(change).into_iter().filter(|entry| entry.kind != Kind::Git);
    for entry in entries.by_ref().take(MAX_EXCERPT_LINES) {
        let name = entry.path().file_name().unwrap_or_default().display();
        let Some(hunks) = hunks(change, entry) else {
            lines.push(format!("{name} cannot be shown"));
            continue;
        };
        let mut changed = hunks.lines().filter(|line| line.starts_with(['+', '-'])).peekable();
        if changed.peek().is_some() {
            lines.push(format!("{name}:"));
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Reads a diff as a person would, knowing only the old content.
    fn applied(old: &[u8], hunks: &str) -> Vec<u8> {
        let old = escaped(old);
        let (old, mut new, mut at): (Vec<_>, _, _) =
            (old.split_inclusive('\n').collect(), String::new(), 0);
        let mut lines = hunks.split_inclusive('\n').peekable();
        while let Some(line) = lines.next() {
            let is_last = lines.next_if(|next| next.starts_with('\\')).is_some();
            match line.split_at(1) {
                ("@", header) => {
                    let range = header.split(['-', ' ']).nth(2).unwrap();
                    let first: usize = range.split(',').next().unwrap().parse().unwrap();
                    let start = first - usize::from(!range.ends_with(",0"));
                    new += &old[at..start].concat();
                    at = start;
                }
                ("+", added) => new += if is_last { &added[..added.len() - 1] } else { added },
                (sign, _) => {
                    new += if sign == " " { old[at] } else { "" };
                    at += 1;
                }
            }
        }
        unescaped(&(new + &old[at..].concat()))
    }

    fn unescaped(text: &str) -> Vec<u8> {
        let text = text.replace(CARRIAGE_RETURN, "\r");
        let mut pieces = text.split(ESCAPE_START);
        let mut bytes = pieces.next().unwrap().as_bytes().to_vec();
        for (code, rest) in pieces.map(|piece| piece.split_once('⟩').unwrap()) {
            match code.strip_prefix("U+") {
                Some(point) => {
                    let c = char::from_u32(u32::from_str_radix(point, 16).unwrap()).unwrap();
                    bytes.extend(c.to_string().bytes());
                }
                None => bytes.push(u8::from_str_radix(code, 16).unwrap()),
            }
            bytes.extend(rest.bytes());
        }
        bytes
    }

    fn content() -> impl Strategy<Value = Vec<u8>> {
        let key = ["-----BEGIN PRIVATE", "KEY-----\n"].join(" ");
        let texts = [
            "\n", "\n", "\r", "\0", "a", " ", "⟨00⟩", "␍", "\u{202e}", "\x1b[2K", "\\", "@@ ", &key,
        ];
        let mut pieces = texts.map(|text| text.as_bytes().to_vec()).to_vec();
        pieces.extend([vec![0xff], b"a1B2".repeat(9)]);
        prop::collection::vec(prop::sample::select(pieces), 0..30)
            .prop_map(|pieces| [b"#!/bin/sh\n".to_vec(), pieces.concat()].concat())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(24), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn what_is_shown_determines_what_is_applied(old in content(), mut new in content(), adds_command: bool) {
            new.extend(b" https://ci:pw&touch$IFS@host".iter().filter(|_| adds_command));
            let hunks = hunks_between("run.sh".as_ref(), &old, &new).unwrap();
            prop_assert_eq!(printable(&hunks, &['\n', '\t']), hunks.as_str());
            prop_assert_eq!(applied(&old, &hunks), new);
        }
    }

    #[test]
    fn the_users_own_token_stays_masked() {
        let token = format!("ghp_{}", "a1B2".repeat(9));
        let (old, new) = (format!("a={token}\n"), format!("b={token}\n"));
        let hunks = hunks_between("a.ini".as_ref(), old.as_bytes(), new.as_bytes()).unwrap();
        assert_eq!(hunks, "@@ -1 +1 @@\n-a=[masked GitHub token]\n+b=[masked GitHub token]\n");
    }
}
