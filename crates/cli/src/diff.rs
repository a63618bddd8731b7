//! Shows a change as a diff, with protected paths first.

use std::io;
use std::time::Duration;

use serde_json::{Value, json};
use skillcage_engine::changes::{Change, PathEntry, Side};
use skillcage_engine::files::State;
use skillcage_engine::grants::Kind;
use skillcage_engine::{Places, mask, printable, shown_path};

use crate::terminal;

const MAX_DIFFED_BYTES: u64 = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(1);

fn ordered(change: &Change) -> Vec<&PathEntry> {
    let mut entries: Vec<_> =
        change.entries().filter(|entry| !entry.follows && !entry.is_git_object()).collect();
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
            let stored = std::fs::read(change.file(entry, side)).ok().or_else(on_disk);
            let bytes = stored.unwrap_or_else(|| b"(this version has since been edited)\n".into());
            // A stray byte must not hide a script from the reader.
            (bytes.iter().filter(|&&byte| byte == 0).count() * 100 <= bytes.len())
                .then(|| String::from_utf8_lossy(&bytes).into_owned())
        }
        State::File { .. } => None,
        _ => Some(String::new()),
    }
}

fn hunks(change: &Change, entry: &PathEntry) -> Option<String> {
    let (old, new) = (text_of(change, entry, Side::Old)?, text_of(change, entry, Side::New)?);
    Some(mask(
        &similar::TextDiff::configure()
            .timeout(PATIENCE)
            .diff_lines(&old, &new)
            .unified_diff()
            .to_string(),
    ))
}

fn mode_of(state: &State) -> Option<String> {
    if let State::File { mode, .. } | State::Dir { mode } = state {
        Some(format!("{mode:o}"))
    } else {
        None
    }
}

pub fn print(change: &Change, places: &Places) -> io::Result<()> {
    let has_colour = terminal::has_colour(&io::stdout());
    let paint = |colour: &str, line: &str| {
        let line = printable(line, &['\t']);
        if has_colour && !colour.is_empty() {
            format!("\x1b[{colour}m{line}\x1b[0m\n")
        } else {
            line + "\n"
        }
    };
    for entry in ordered(change) {
        let [verb, kind] = [json!(entry.verb()), json!(entry.kind)]
            .map(|word| word.as_str().unwrap_or_default().to_owned());
        let mode = mode_of(&entry.after)
            .filter(|mode| Some(mode) != mode_of(&entry.before).as_ref())
            .map(|mode| format!(", mode {mode}"));
        let objection = entry.objection.as_ref().map(|text| format!(": {text}"));
        let title = format!(
            "{verb} {} ({kind}{}){}",
            shown_path(entry.path(), places),
            mode.unwrap_or_default(),
            objection.unwrap_or_default()
        );
        let mut text = paint(if entry.kind == Kind::Protected { "1;31" } else { "1" }, &title);
        let hunks = hunks(change, entry).unwrap_or_else(|| {
            format!("  not shown: {} bytes, from {}\n", entry.after.size(), entry.before.size())
        });
        for line in hunks.lines() {
            text += &paint(
                match line.bytes().next() {
                    Some(b'+') => "32",
                    Some(b'-') => "31",
                    Some(b'@') => "36",
                    _ => "",
                },
                line,
            );
        }
        terminal::print(&text)?;
    }
    Ok(())
}

pub fn json(change: &Change) -> Vec<Value> {
    let describe = |entry: &PathEntry| {
        json!({
            "path": entry.path().display().to_string(), "change": entry.verb(), "kind": entry.kind,
            "mode": mode_of(&entry.after), "objection": entry.objection, "diff": hunks(change, entry),
        })
    };
    ordered(change).into_iter().map(describe).collect()
}
