//! Finds what stands in the way of applying or undoing a change. Nothing here changes a file.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use skillcage_files::{State, Writers, writers_of};
use skillcage_grants::Kind;
use skillcage_grants::system::is_staged;

use crate::change::{Change, PathEntry, Side, paths_in};
use crate::error::{ChangeError, Result};

/// Why a path or a ref must stay as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Conflict {
    /// Someone else has changed it.
    Changed,
    /// A running program has it open for writing, and would go on writing to a file without a name.
    Open,
    /// The content that it should get was never saved, or is not as it was stored.
    NoContent,
    /// git no longer has the objects that it should point to.
    ObjectsGone,
    /// The path's change makes sense only together with another that is in conflict.
    Dependent,
}

/// The conflict at each path. A ref has the path that it would have if it were loose.
pub type Conflicts = BTreeMap<PathBuf, Conflict>;

impl Change {
    /// The conflicts that matter, which leaves out each path that only goes with others.
    pub fn weighty(&self, conflicts: &Conflicts) -> Conflicts {
        let is_weighty = |path: &Path| self.entries.get(path).is_none_or(|entry| !entry.follows);
        conflicts
            .iter()
            .filter(|(path, _)| is_weighty(path))
            .map(|(path, conflict)| (path.clone(), *conflict))
            .collect()
    }
}

/// Adds the conflicts of the paths to those that are `found` in git's data.
pub(crate) fn with_paths(mut found: Conflicts, change: &Change, to: Side) -> Result<Conflicts> {
    for entry in change.entries() {
        if let Some(conflict) = of_path(change, entry, to).map_err(ChangeError::at(entry.path()))? {
            found.insert(entry.path().to_owned(), conflict);
        }
    }
    // Half of a commit is worse than none: refs and the index go together.
    let in_git: Vec<_> = change.writes().filter(|(_, kind, _)| *kind == Kind::Git).collect();
    let follows = |path: &Path| change.entries.get(path).is_some_and(|entry| entry.follows);
    if in_git.iter().any(|(path, ..)| found.contains_key(path) && !follows(path)) {
        for (path, ..) in in_git {
            found.entry(path).or_insert(Conflict::Dependent);
        }
    }
    // What stays may be the target of another move.
    let mut known = 0;
    while found.len() > known {
        known = found.len();
        spare_sources_of_moves(change, to, &mut found);
    }
    Ok(found)
}

/// A file is not removed or replaced if its content was to arrive at a path that stays as it is.
fn spare_sources_of_moves(change: &Change, to: Side, found: &mut Conflicts) {
    fn content(state: &State) -> Option<&str> {
        if let State::File { content, size: 1.., .. } = state { Some(content) } else { None }
    }
    let stays = |entry: &&PathEntry| {
        entry.path().ancestors().any(|above| is_blocked(change, above, to, found))
    };
    let lost: HashSet<_> =
        change.entries().filter(stays).filter_map(|entry| content(entry.state(to))).collect();
    let moved_back = change.entries().filter(stays).filter_map(|entry| entry.moved_to.as_deref());
    let edited_sources: HashSet<_> = moved_back.filter(|_| to == Side::Old).collect();
    for entry in change.entries().filter(|entry| !entry.before.has_same_content(&entry.after)) {
        let is_source =
            content(entry.state(to.other())).is_some_and(|content| lost.contains(content));
        if is_source || edited_sources.contains(entry.path()) {
            found.entry(entry.path().to_owned()).or_insert(Conflict::Dependent);
        }
    }
}

/// Whether nothing arrives at this path, nor below it.
fn is_blocked(change: &Change, path: &Path, to: Side, found: &Conflicts) -> bool {
    found.contains_key(path)
        && change.entries.get(path).is_some_and(|entry| *entry.state(to) != State::Absent)
}

fn of_path(change: &Change, entry: &PathEntry, to: Side) -> io::Result<Option<Conflict>> {
    let (path, start, goal) = (entry.path(), entry.state(to.other()), entry.state(to));
    let is_listed = |path: &Path| change.entries.contains_key(path);
    if entry.raced || !start.is_at(path)? {
        // A transfer that was killed may have removed one thing, and not yet made the other.
        let is_halfway =
            !entry.raced && is_replaced_in_two_steps(entry) && State::Absent.is_at(path)?;
        if goal.is_at(path)? {
            return Ok(None);
        } else if !is_halfway {
            return Ok(Some(Conflict::Changed));
        }
    }
    let parent = path.parent().unwrap_or(path);
    let has_foreign_entries =
        || paths_in(path).any(|inside| !is_listed(&inside) && !is_staged(&inside));
    let has_lost_its_folder =
        *goal != State::Absent && !is_listed(parent) && !State::quickly_at(parent)?.is_dir();
    Ok(if has_lost_its_folder || (start.is_dir() && !goal.is_dir() && has_foreign_entries()) {
        Some(Conflict::Changed)
    } else if start.is_file() && !start.has_same_content(goal) && writers_of(path) == Writers::Some
    {
        Some(Conflict::Open)
    } else if goal.is_file() && source_of(change, entry, to)?.is_none() {
        Some(Conflict::NoContent)
    } else {
        None
    })
}

/// Whether the old thing must be gone for a while before the new one comes.
pub(crate) fn is_replaced_in_two_steps(entry: &PathEntry) -> bool {
    // git would add a line of its own to the stash's log, and so list a stash twice.
    entry.before.is_dir() != entry.after.is_dir() || entry.path().ends_with("logs/refs/stash")
}

/// A file that has the content which `entry` should get, checked against its digest.
pub(crate) fn source_of(
    change: &Change,
    entry: &PathEntry,
    to: Side,
) -> io::Result<Option<PathBuf>> {
    let moved = entry.moved_to.as_deref().filter(|_| to == Side::Old);
    // A transfer that was killed may have saved the moved file already.
    let saved_moved = moved.map(|path| Side::New.file(&change.dir, path));
    let itself = entry.before.has_same_content(&entry.after).then(|| entry.path().to_owned());
    let candidates = [Some(change.file(entry, to)), moved.map(Path::to_owned), saved_moved, itself];
    for file in candidates.into_iter().flatten() {
        if entry.state(to).is_content_at(&file)? {
            return Ok(Some(file));
        }
    }
    Ok(None)
}
