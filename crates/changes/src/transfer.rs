//! Takes the real disk from one side of a change to the other. Applying and undoing are both this.
//!
//! Each path is reached without following a link, is checked against the state that it should have,
//! has its content saved, and is replaced in one step. A path that is on the far side already is left
//! alone, so a transfer that was killed can simply be made again, in either direction.

use std::collections::BTreeSet;
use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{
    AtFlags, Mode, RenameFlags, mkdirat, renameat, renameat_with, symlinkat, unlinkat,
};
use rustix::io::Errno;
use skillcage_base::{make_private_dir, path_key};
use skillcage_files::{Entry, State, link_or_copy, remove_tree};
use skillcage_grants::Kind;

use crate::change::{Change, PathEntry, Side};
use crate::error::{ChangeError, Result};

/// Hears how many of how many paths are done.
pub type Progress<'a> = &'a dyn Fn(usize, usize);

/// What to do about a path that is on neither side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conflicts {
    /// Change nothing at all.
    Refuse,
    /// Leave that path as it is.
    Spare,
}

pub(crate) struct Transfer<'a> {
    change: &'a Change,
    from: Side,
    to: Side,
}

impl<'a> Transfer<'a> {
    pub(crate) fn new(change: &'a Change, to: Side) -> Self {
        Self { change, from: if to == Side::New { Side::Old } else { Side::New }, to }
    }

    /// The paths that someone else has changed. Changes nothing.
    pub(crate) fn conflicts(&self) -> Result<BTreeSet<PathBuf>> {
        let mut found = BTreeSet::new();
        for entry in self.change.entries() {
            if !self.can_move(entry).map_err(ChangeError::at(entry.path()))? {
                found.insert(entry.path().to_owned());
            }
        }
        // Half of a commit is worse than none: refs, their logs and the index go together.
        let in_git = |entry: &&PathEntry| entry.kind == Kind::Git || entry.objection.is_some();
        if self
            .change
            .entries()
            .filter(in_git)
            .any(|entry| found.contains(entry.path()) && !entry.after.is_dir())
        {
            found.extend(self.change.entries().filter(in_git).map(|entry| entry.path().to_owned()));
        }
        Ok(found)
    }

    fn can_move(&self, entry: &PathEntry) -> io::Result<bool> {
        let (path, from, to) = (entry.path(), entry.state(self.from), entry.state(self.to));
        let is_listed = |path: &Path| self.change.entries.contains_key(path);
        if entry.is_git_object() {
            Ok(true)
        } else if entry.raced && self.to == Side::New {
            Ok(false)
        } else if !from.is_at(path)? {
            // Between the two steps of a change of type, nothing is there.
            Ok(to.is_at(path)? || (from.is_dir() != to.is_dir() && State::Absent.is_at(path)?))
        } else if from.is_dir() && !to.is_dir() {
            Ok(path
                .read_dir()
                .into_iter()
                .flatten()
                .flatten()
                .all(|inside| is_listed(&inside.path()) || is_draft(&inside.path())))
        } else {
            let parent = path.parent().unwrap_or(path);
            Ok(*to == State::Absent || is_listed(parent) || State::quickly_at(parent)?.is_dir())
        }
    }

    /// Moves every path but `spared`. Gives those that turned out to have changed too.
    pub(crate) fn run(
        &self,
        spared: &BTreeSet<PathBuf>,
        progress: Progress<'_>,
    ) -> Result<Vec<PathBuf>> {
        let wanted = || self.change.entries().filter(|entry| !spared.contains(entry.path()));
        let is_in_the_way = |entry: &&PathEntry| {
            let (from, to) = (entry.state(self.from), entry.state(self.to));
            *to == State::Absent || (*from != State::Absent && from.is_dir() != to.is_dir())
        };
        // git must never find a ref whose objects are missing.
        let is_pointer =
            |entry: &&PathEntry| takes_git_lock(entry) && !entry.state(self.to).is_dir();
        let (pointers, others): (Vec<_>, Vec<_>) =
            wanted().filter(|entry| *entry.state(self.to) != State::Absent).partition(is_pointer);
        // A later commit may have come to use an object, so none is ever taken away.
        let removals: Vec<_> =
            wanted().rev().filter(is_in_the_way).filter(|entry| !entry.is_git_object()).collect();
        let total = removals.len() + others.len() + pointers.len();

        wanted().try_for_each(|entry| set_dir_mode(entry.path(), entry.state(self.from), 0o700))?;
        let steps = (removals.into_iter().map(|entry| (entry, &State::Absent)))
            .chain(others.into_iter().chain(pointers).map(|entry| (entry, entry.state(self.to))));
        let mut late = Vec::new();
        for (done, (entry, goal)) in steps.enumerate() {
            if !self.step(entry, goal).map_err(ChangeError::at(entry.path()))? {
                late.push(entry.path().to_owned());
            }
            progress(done + 1, total);
        }
        progress(total, total);
        wanted().rev().try_for_each(|entry| set_dir_mode(entry.path(), entry.state(self.to), 0))?;
        Ok(late)
    }

    /// Gives whether the path is now at `goal`, or past it.
    fn step(&self, entry: &PathEntry, goal: &State) -> io::Result<bool> {
        let path = entry.path();
        let place = match Entry::at(path) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Ok(*goal == State::Absent),
            place => place?,
        };
        let draft_path = draft_path(entry);
        let draft = self.clear_own_draft(entry, &draft_path);
        if entry.state(self.to).is_at(path)? || (entry.is_git_object() && place.status.is_some()) {
            return Ok(true);
        }
        // What kept a path from moving must not keep the others from going back.
        let draft = draft?;
        match goal {
            State::File { .. } => {
                link_or_copy(&Entry::at(&self.change.file(entry, self.to))?, &draft)?
            }
            State::Link(target) => symlinkat(&target.0, &draft.dir, draft.name)?,
            State::Absent | State::Dir { .. } | State::Special => {}
        }
        let replaced = self.replace(entry, goal, &place, &draft);
        if matches!(goal, State::File { .. } | State::Link(_)) && !matches!(replaced, Ok(true)) {
            let _ = unlinkat(&draft.dir, draft.name, AtFlags::empty());
        }
        replaced
    }

    /// A kill may have left one. git's own lock is told from ours by a note that is made first.
    fn clear_own_draft<'p>(
        &self,
        entry: &PathEntry,
        draft_path: &'p Path,
    ) -> io::Result<Entry<'p>> {
        let draft = Entry::at(draft_path)?;
        let note = self.change.dir.join("lock");
        if draft.status.is_some() {
            if takes_git_lock(entry) && !note.read_link().is_ok_and(|noted| noted == draft_path) {
                return Err(io::Error::other("git has locked it; try again when git has finished"));
            }
            unlinkat(&draft.dir, draft.name, AtFlags::empty())?;
        }
        if takes_git_lock(entry) && !entry.state(self.to).is_at(entry.path())? {
            remove_tree(&note).and_then(|()| std::os::unix::fs::symlink(draft_path, &note))?;
        }
        Ok(draft)
    }

    fn replace(
        &self,
        entry: &PathEntry,
        goal: &State,
        place: &Entry<'_>,
        draft: &Entry<'_>,
    ) -> io::Result<bool> {
        let from = entry.state(self.from);
        if let (State::File { .. }, Some(rustix::fs::FileType::RegularFile)) =
            (from, place.file_type())
        {
            if !from.is_at(place.path)? {
                return Ok(false);
            }
            let saved = self.change.file(entry, self.from);
            // What a killed transfer has saved may be cut short, and the file itself is still here.
            remove_tree(&saved)
                .and_then(|()| make_private_dir(saved.parent().unwrap_or(&saved)))?;
            link_or_copy(&Entry::at(place.path)?, &Entry::at(&saved)?)?;
            keep_owner(place, draft);
        }
        let is_vacant = place.status.is_none();
        let may_be_vacant =
            *from == State::Absent || from.is_dir() != entry.state(self.to).is_dir();
        if !(if is_vacant { may_be_vacant } else { from.is_at(place.path)? }) {
            return Ok(false);
        }
        let moved = match goal {
            State::Absent | State::Special if is_vacant => Ok(()),
            State::Absent | State::Special => unlinkat(
                &place.dir,
                place.name,
                if from.is_dir() { AtFlags::REMOVEDIR } else { AtFlags::empty() },
            ),
            State::Dir { .. } => mkdirat(&place.dir, place.name, Mode::RWXU),
            _ if is_vacant => match renameat_with(
                &draft.dir,
                draft.name,
                &place.dir,
                place.name,
                RenameFlags::NOREPLACE,
            ) {
                // NFS knows no flags.
                Err(Errno::INVAL) => renameat(&draft.dir, draft.name, &place.dir, place.name),
                moved => moved,
            },
            _ => renameat(&draft.dir, draft.name, &place.dir, place.name),
        };
        match moved {
            Err(Errno::NOTEMPTY | Errno::EXIST | Errno::ISDIR) => Ok(false),
            moved => Ok(moved.map(|()| true)?),
        }
    }
}

/// Refs and the index are replaced as git does it, so that each moves by compare-and-swap.
fn takes_git_lock(entry: &PathEntry) -> bool {
    (entry.kind == Kind::Git || entry.objection.is_some()) && !entry.is_git_object()
}

const DRAFT_PREFIX: &str = ".skillcage-draft-";

fn is_draft(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(DRAFT_PREFIX.as_bytes()))
}

fn draft_path(entry: &PathEntry) -> PathBuf {
    match takes_git_lock(entry) {
        true => entry.path().with_added_extension("lock"),
        false => entry.path().with_file_name(format!("{DRAFT_PREFIX}{}", path_key(entry.path()))),
    }
}

/// A file that root replaces stays its owner's.
fn keep_owner(place: &Entry<'_>, draft: &Entry<'_>) {
    if let Some(old) = place.status {
        let (user, group) =
            (rustix::fs::Uid::from_raw(old.st_uid), rustix::fs::Gid::from_raw(old.st_gid));
        let _ = rustix::fs::chownat(
            &draft.dir,
            draft.name,
            Some(user),
            Some(group),
            AtFlags::SYMLINK_NOFOLLOW,
        );
    }
}

/// Gives a directory the mode of `state`, with the `extra` bits.
fn set_dir_mode(path: &Path, state: &State, extra: u32) -> Result<()> {
    let State::Dir { mode } = state else { return Ok(()) };
    match State::quickly_at(path).map_err(ChangeError::at(path))? {
        State::Dir { mode: found }
            if found != mode | extra && (extra == 0 || found & extra != extra) =>
        {
            std::fs::set_permissions(path, Permissions::from_mode(mode | extra))
                .map_err(ChangeError::at(path))
        }
        _ => Ok(()),
    }
}
