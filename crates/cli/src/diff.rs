//! Shows a change as a diff, with protected paths first.

use std::io;

use serde_json::{Value, json};
use skillcage_engine::changes::{Change, GitChange, PathEntry, Verb};
use skillcage_engine::diffs::{hunks, not_shown, ordered};
use skillcage_engine::files::State;
use skillcage_engine::git_diffs::{patches, staged, stashed};
use skillcage_engine::grants::Kind;
use skillcage_engine::{Places, mask, printable, shown_path};

use crate::terminal;

fn mode_of(state: &State) -> Option<String> {
    state.mode().map(|mode| format!("{mode:o}"))
}

/// Each ref's path, what becomes of it, and its values and new commits as a diff.
fn ref_diffs(
    change: &Change,
    git: &GitChange,
) -> impl Iterator<Item = (std::path::PathBuf, Verb, String)> {
    git.refs.iter().map(|one| {
        let line = |(sign, value): (char, &Option<_>)| {
            Some(format!("{sign}{}", skillcage_engine::git::RefValue::content(value.as_ref()?)))
        };
        let values: String =
            [('-', &one.old), ('+', &one.new)].into_iter().filter_map(line).collect();
        let diff = values + &patches(change, git, one);
        (git.git_dir.join(&one.name), Verb::of(one.old.is_some(), one.new.is_some()), diff)
    })
}

fn diff_of(change: &Change, entry: &PathEntry) -> Option<String> {
    (entry.kind == Kind::Git)
        .then(|| staged(change, entry).or_else(|| stashed(change, entry)))
        .flatten()
        .or_else(|| hunks(change, entry))
}

fn word_for(value: impl serde::Serialize) -> String {
    json!(value).as_str().unwrap_or_default().to_owned()
}

/// `dropped` are the paths that the call wrote besides.
pub fn print(change: &Change, dropped: &[String], places: &Places) -> io::Result<()> {
    let has_colour = terminal::has_colour(&io::stdout());
    let paint = |colour: &str, line: &str| {
        let line = printable(line, &['\t']);
        if has_colour && !colour.is_empty() {
            format!("\x1b[{colour}m{line}\x1b[0m\n")
        } else {
            line + "\n"
        }
    };
    let colour = |line: &str| match line.bytes().next() {
        Some(b'+') => "32",
        Some(b'-') => "31",
        Some(b'@') => "36",
        _ if line.starts_with("  WARNING") => "1;31",
        _ => "",
    };
    let paint_hunks =
        |hunks: &str| hunks.lines().map(|line| paint(colour(line), line)).collect::<String>();
    for entry in ordered(change) {
        let (verb, kind) = (word_for(entry.verb()), word_for(entry.kind));
        let mode = mode_of(&entry.after)
            .filter(|mode| Some(mode) != mode_of(&entry.before).as_ref())
            .map(|mode| format!(", mode {mode}"));
        let mode =
            if matches!(entry.after, State::Link(_)) { Some(", a link".into()) } else { mode };
        let objection = entry.objection.as_ref().map(|text| format!(": {text}"));
        let title = format!(
            "{verb} {} ({kind}{}){}",
            shown_path(entry.path(), places),
            mode.unwrap_or_default(),
            objection.unwrap_or_default()
        );
        let mut text = paint(if entry.kind == Kind::Protected { "1;31" } else { "1" }, &title);
        let hunks = diff_of(change, entry).unwrap_or_else(|| {
            let sizes = format!("{} bytes, from {}", entry.after.size(), entry.before.size());
            let is_program = entry.kind == Kind::Protected
                || entry.after.mode().is_some_and(|mode| mode & 0o111 != 0);
            not_shown(entry.path(), is_program, &sizes)
        });
        text += &paint_hunks(&hunks);
        if let Some(first) = change.first_file(entry.path()) {
            text += &paint(
                "",
                &format!(
                    "  someone else changed it during the call; what was there before that is in {}",
                    first.display()
                ),
            );
        }
        terminal::print(&text)?;
    }
    for git in change.git() {
        if let Some(objection) = &git.objection {
            terminal::print(&paint(
                "1;31",
                &mask(&format!("changed {} (git): {objection}", shown_path(&git.git_dir, places))),
            ))?;
        }
        for (path, verb, diff) in ref_diffs(change, git) {
            terminal::print(
                &(paint("1", &format!("{} {} (git)", word_for(verb), shown_path(&path, places)))
                    + &paint_hunks(&diff)),
            )?;
        }
    }
    let line = |path: &String| {
        paint(
            "1;31",
            &format!("dropped {}, which the call wrote too", shown_path(path.as_ref(), places)),
        )
    };
    terminal::print(&dropped.iter().map(line).collect::<String>())
}

pub fn json(change: &Change) -> Vec<Value> {
    let describe = |entry: &PathEntry| {
        json!({
            "path": entry.path().display().to_string(), "change": entry.verb(), "kind": entry.kind,
            "mode": mode_of(&entry.after), "objection": entry.objection, "diff": diff_of(change, entry),
        })
    };
    let refs = change.git().iter().flat_map(|git| {
        ref_diffs(change, git).map(|(path, verb, diff)| {
            json!({"path": path.display().to_string(), "change": verb, "kind": Kind::Git, "mode": null, "objection": git.objection, "diff": diff})
        })
    });
    ordered(change).into_iter().map(describe).chain(refs).collect()
}
