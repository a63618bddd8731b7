//! Says in a few lines what a change does.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use skillcage_base::{Places, printable};
use skillcage_changes::{Change, Conflict, PathEntry, Verb};
use skillcage_grants::Kind;

use crate::git_diffs::{Commits, commits_of, counted};
use crate::output::mask;

const MAX_LINES: usize = 8;
const MAX_PATH_CHARACTERS: usize = 300;

/// A path as the user would give it to a flag, and safe to print.
pub fn shown_path(path: &Path, places: &Places) -> String {
    let under = |dir: &Path| {
        path.strip_prefix(dir)
            .ok()
            .filter(|rest| !rest.as_os_str().is_empty() && dir.parent().is_some())
    };
    let in_cwd = under(&places.cwd)
        .map(|rest| rest.display().to_string())
        .filter(|rest| !rest.starts_with(['-', '~']));
    let shown = in_cwd.or_else(|| under(&places.home).map(|rest| format!("~/{}", rest.display())));
    let mut shown = shown.unwrap_or_else(|| path.display().to_string());
    // The end of a path says what it is.
    let starts: Vec<_> = shown.char_indices().map(|(at, _)| at).collect();
    if starts.len() > MAX_PATH_CHARACTERS {
        let half = MAX_PATH_CHARACTERS / 2;
        shown.replace_range(starts[half]..starts[starts.len() - half], "…");
    }
    printable(&mask(&shown), &[])
}

/// Such as `created out.html`, with protected paths first.
pub fn summarise(change: &Change, places: &Places) -> Vec<String> {
    let is_git = |entry: &&PathEntry| entry.kind == Kind::Git;
    let (git, mut others): (Vec<_>, Vec<_>) =
        change.entries().filter(|entry| !entry.follows).partition(is_git);
    others.sort_by_key(|entry| entry.kind != Kind::Protected);
    let line = |entry: &&PathEntry| {
        let verb = word_for(entry.verb());
        format!(
            "{verb} {}{}",
            shown_path(entry.path(), places),
            if entry.kind == Kind::Protected { ", a protected path" } else { "" }
        )
    };
    let (protected, others) =
        others.split_at(others.partition_point(|entry| entry.kind == Kind::Protected));
    let mut lines: Vec<_> = protected.iter().map(line).collect();
    if protected.len() + others.len() <= MAX_LINES {
        lines.extend(others.iter().map(line));
    } else {
        let room = MAX_LINES.saturating_sub(protected.len()).max(MAX_LINES / 2);
        lines.extend(by_folder(others, places, room, line));
    }
    if !git.is_empty() || !change.git().is_empty() {
        lines.extend(on_git(change));
    }
    let objections: BTreeSet<_> = change.objections().collect();
    lines.extend(
        objections
            .into_iter()
            .map(|text| format!("needs your word: {}", printable(&mask(text), &[]))),
    );
    lines
}

/// Names the branches that move, their newest commits, and each branch that loses some.
fn on_git(change: &Change) -> Vec<String> {
    let (mut branches, mut lines) = (Vec::new(), Vec::new());
    for part in change.git() {
        for one in &part.refs {
            let Some(branch) = one.name.strip_prefix("refs/heads/") else { continue };
            branches.push(branch);
            if branches.len() > MAX_LINES / 2 && one.old.is_none() {
                continue;
            }
            let Commits { gained, dropped } = commits_of(change, part, one);
            if let Some((id, subject)) = gained.first().filter(|_| branches.len() <= MAX_LINES / 2)
            {
                let subject = String::from_iter(subject.chars().take(MAX_PATH_CHARACTERS / 4));
                lines.push(format!(
                    "{branch} gains {}, up to {} {subject}",
                    counted(gained.len()),
                    &id[..8]
                ));
            }
            if dropped > 0 {
                lines.push(format!("{branch} LOSES {}", counted(dropped)));
            } else if one.new.is_none() {
                lines.push(format!("the branch {branch} is removed"));
            }
        }
    }
    branches.truncate(MAX_LINES / 2);
    let on =
        if branches.is_empty() { String::new() } else { format!(" ({})", branches.join(", ")) };
    lines.insert(0, format!("changed git's data{on}"));
    lines.iter().map(|line| printable(&mask(line), &[])).collect()
}

/// Words a conflict so that it can follow a path.
pub fn conflict_in_words(conflict: Conflict) -> &'static str {
    match conflict {
        Conflict::Changed => "has changed meanwhile",
        Conflict::Open => "is open for writing in a running program",
        Conflict::NoContent => "has no stored version to get",
        Conflict::ObjectsGone => "would point to objects that git no longer has",
        Conflict::Dependent => "goes only together with a path that is in conflict",
    }
}

fn by_folder(
    entries: &[&PathEntry],
    places: &Places,
    max_lines: usize,
    line: impl Fn(&&PathEntry) -> String,
) -> Vec<String> {
    let mut groups: BTreeMap<&Path, Vec<&PathEntry>> = BTreeMap::new();
    for entry in entries {
        let mut folders = entry.path().ancestors();
        let top = folders.find(|dir| {
            dir.parent().is_some_and(|above| {
                above == places.project || above == places.home || above == Path::new("/")
            })
        });
        groups.entry(top.unwrap_or(entry.path())).or_default().push(entry);
    }
    // What is lost matters more than what is added.
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, entries)| entries.iter().all(|entry| entry.verb() == Verb::Created));
    let rest = groups.split_off(groups.len().min(max_lines - 1));
    let rest: Vec<_> = rest.into_iter().flat_map(|(_, entries)| entries).collect();
    let describe = |(top, entries): &(&Path, Vec<&PathEntry>)| match entries.as_slice() {
        [only] => line(only),
        _ => format!("{} in {}/", counts(entries), shown_path(top, places)),
    };
    let more = (!rest.is_empty()).then(|| format!("and {} more", counts(&rest)));
    groups.iter().map(describe).chain(more).collect()
}

/// Counts the entries by verb, such as `created 3, removed 1`.
fn counts(entries: &[&PathEntry]) -> String {
    let count = |verb| {
        let count = entries.iter().filter(|entry| entry.verb() == verb).count();
        (count > 0).then(|| format!("{} {count}", word_for(verb)))
    };
    [Verb::Created, Verb::Changed, Verb::Removed]
        .into_iter()
        .filter_map(count)
        .collect::<Vec<_>>()
        .join(", ")
}

fn word_for(verb: Verb) -> &'static str {
    match verb {
        Verb::Created => "created",
        Verb::Changed => "changed",
        Verb::Removed => "removed",
    }
}
