//! Takes the real disk from one side of a change to the other. Applying and undoing are both this.
//!
//! First all that will be replaced is saved, and synced. Then each path is reached without following
//! a link, and replaced in one step if it is still the file that was saved. A path that is on the far
//! side already is left alone, so a transfer that was killed can be made again, in either direction.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{
    AtFlags, Mode, OFlags, RenameFlags, mkdirat, renameat, renameat_with, symlinkat, unlinkat,
};
use rustix::io::Errno;
use skillcage_base::{make_private_dir, path_key};
use skillcage_files::{
    Attribute, Entry, Stamp, State, Writers, copy_attributes, copy_content, copy_file,
    link_or_copy, mode_from, open_to_read, remove_tree, set_attribute, writers_of,
};
use skillcage_grants::Kind;
use skillcage_grants::system::STAGED_PREFIX;

use crate::change::{Change, PathEntry, Side};
use crate::conflicts::{Conflict, Conflicts, is_replaced_in_two_steps, source_of};
use crate::error::{ChangeError, Result};
use crate::git_transfer;

/// Hears how many of how many paths are done.
pub type Progress<'a> = &'a dyn Fn(usize, usize);

/// For more files than this, one sync of the whole file system is faster than one for each.
const MAX_SYNCED_ONE_BY_ONE: usize = 32;

pub(crate) struct Transfer<'a> {
    change: &'a Change,
    to: Side,
    /// What stays as it is. It grows by what changes in the last moment.
    spared: Conflicts,
    /// The version of each file that was saved.
    saved: HashMap<&'a Path, Stamp>,
}

impl<'a> Transfer<'a> {
    pub(crate) fn new(change: &'a Change, to: Side, spared: &Conflicts) -> Self {
        Self { change, to, spared: spared.clone(), saved: HashMap::new() }
    }

    /// Gives all that stays as it is.
    pub(crate) fn run(mut self, progress: Progress<'_>) -> Result<Conflicts> {
        let is_git_spared = self.change.writes().any(|(path, kind, _)| {
            kind == Kind::Git && self.spared.get(&path) == Some(&Conflict::Dependent)
        });
        if self.to == Side::New && !is_git_spared {
            git_transfer::import_objects(self.change)?;
        }
        let pending = self.save_all()?;
        self.sync_stored()?;
        let locked = unlock_folders(&pending, self.to);
        let replaced = self.replace_all(&pending, progress);
        for (dir, mode) in locked.into_iter().rev() {
            let _ = set_dir_mode(&dir, mode);
        }
        replaced?;
        for entry in self.change.entries().rev() {
            if let State::Dir { mode } = entry.state(self.to)
                && !self.spared.contains_key(entry.path())
            {
                set_dir_mode(entry.path(), *mode).map_err(ChangeError::at(entry.path()))?;
            }
        }
        self.sync_placed()?;
        Ok(self.spared)
    }

    /// Gives the entries that have yet to move.
    fn save_all(&mut self) -> Result<Vec<&'a PathEntry>> {
        let (mut pending, to) = (Vec::new(), self.to);
        for entry in self.change.entries() {
            let at_path = ChangeError::at(entry.path());
            if !self.spared.contains_key(entry.path())
                && !entry.state(self.to).is_at(entry.path()).map_err(at_path)?
            {
                pending.push(entry);
            }
        }
        // A moved file's content must be in hand before its new name goes.
        for entry in pending.iter().filter(|entry| entry.state(to).is_file()) {
            self.keep_source(entry).map_err(ChangeError::at(&self.change.file(entry, self.to)))?;
        }
        for entry in pending.iter().filter(|entry| entry.state(to.other()).is_file()) {
            let stored = self.change.file(entry, self.to.other());
            self.save(entry, &stored).map_err(ChangeError::at(&stored))?;
        }
        pending.retain(|entry| !self.spared.contains_key(entry.path()));
        Ok(pending)
    }

    fn keep_source(&mut self, entry: &PathEntry) -> io::Result<()> {
        let stored = self.change.file(entry, self.to);
        if stored.exists() || self.changes_only_mode(entry) {
            return Ok(());
        }
        let Some(source) = source_of(self.change, entry, self.to)? else {
            self.spared.insert(entry.path().to_owned(), Conflict::NoContent);
            return Ok(());
        };
        make_private_dir(&self.to.folder(&self.change.dir))?;
        // A link would tie the restored file to one that stays.
        let goes = self.change.entries.get(&source).is_some_and(|other| {
            other != entry && !self.spared.contains_key(&source) && !self.changes_only_mode(other)
        });
        let keep = if goes { link_or_copy } else { copy_file };
        keep(&Entry::at(&source)?, &Entry::at(&stored)?)
    }

    /// A file with other names is replaced all the same, since they would get the new mode too.
    fn changes_only_mode(&self, entry: &PathEntry) -> bool {
        entry.before.has_same_content(&entry.after)
            && Entry::at(entry.path()).is_ok_and(|place| !place.is_hard_linked())
    }

    fn save(&mut self, entry: &'a PathEntry, stored: &Path) -> io::Result<()> {
        let path = entry.path();
        let seen = Stamp::at(path);
        if !entry.state(self.to.other()).is_at(path)? || seen != Stamp::at(path) {
            if seen.is_some() || !is_replaced_in_two_steps(entry) {
                self.spared.insert(path.to_owned(), Conflict::Changed);
            }
            return Ok(());
        }
        if !self.changes_only_mode(entry) {
            // What a killed transfer has saved may be cut short, and the file itself is still here.
            remove_tree(stored)?;
            make_private_dir(&self.to.other().folder(&self.change.dir))?;
            link_or_copy(&Entry::at(path)?, &Entry::at(stored)?)?;
        }
        self.saved.extend(seen.map(|stamp| (path, stamp)));
        Ok(())
    }

    /// Both versions are then safe from a power cut, whatever becomes of the file between them.
    fn sync_stored(&self) -> Result<()> {
        let dir = &self.change.dir;
        let files = self
            .saved
            .keys()
            .flat_map(|path| [Side::Old, Side::New].map(|side| side.file(dir, path)));
        let own = [Side::Old.folder(dir), Side::New.folder(dir), dir.clone()];
        let lists = crate::change::paths_in(dir).filter(|path| path.is_file());
        if self.saved.is_empty() {
            return Ok(());
        } else if self.saved.len() > MAX_SYNCED_ONE_BY_ONE {
            return sync_file_system(dir).map_err(ChangeError::at(dir));
        }
        for path in files.chain(lists).chain(own) {
            if let Ok(file) = File::open(&path) {
                file.sync_all().map_err(ChangeError::at(&path))?;
            }
        }
        Ok(())
    }

    /// The stored files are removed next, so those that took their place must be on the disk.
    fn sync_placed(&self) -> Result<()> {
        if self.saved.len() <= MAX_SYNCED_ONE_BY_ONE {
            return Ok(());
        }
        let folders: BTreeSet<_> = self.saved.keys().filter_map(|path| path.parent()).collect();
        let by_device: BTreeMap<_, _> =
            folders.into_iter().filter_map(|dir| Some((dir.metadata().ok()?.dev(), dir))).collect();
        by_device
            .into_values()
            .try_for_each(|dir| sync_file_system(dir).map_err(ChangeError::at(dir)))
    }

    fn replace_all(&mut self, pending: &[&'a PathEntry], progress: Progress<'_>) -> Result<()> {
        let to = self.to;
        let is_removed_first = |entry: &&PathEntry| {
            *entry.state(to) == State::Absent
                || (*entry.state(to.other()) != State::Absent && is_replaced_in_two_steps(entry))
        };
        // New folders may need the place of a removed file, but no other file goes before the new ones are there.
        let (early, late): (Vec<_>, Vec<_>) =
            pending.iter().copied().rev().filter(is_removed_first).partition(|entry| {
                let mut above =
                    entry.path().ancestors().filter_map(|dir| self.change.entries.get(dir));
                above.any(|entry| entry.state(to) != &State::Absent && is_removed_first(&entry))
                    || entry.path().ends_with("logs/refs/stash")
            });
        let made = pending.iter().copied().filter(|entry| *entry.state(to) != State::Absent);
        let (in_git, others): (Vec<_>, Vec<_>) =
            made.partition(|entry| entry.kind == Kind::Git && entry.state(to).is_file());
        let total = early.len() + others.len() + in_git.len() + late.len();
        let mut done = 0;
        let mut each = |transfer: &mut Self, entries: Vec<&'a PathEntry>, step: Step<'a>| {
            entries.into_iter().try_for_each(|entry| {
                if let Some(conflict) =
                    step(transfer, entry).map_err(ChangeError::at(entry.path()))?
                {
                    transfer.spared.insert(entry.path().to_owned(), conflict);
                }
                done += 1;
                progress(done, total);
                Ok(())
            })
        };
        each(self, early, Self::remove)?;
        each(self, others, Self::make)?;
        git_transfer::move_refs(self.change, to, &self.spared)?;
        each(self, in_git, Self::make)?;
        each(self, late, Self::remove)
    }

    /// Why what is at `place` now may not be taken away.
    fn late_conflict(&self, entry: &PathEntry, place: &Entry<'_>) -> io::Result<Option<Conflict>> {
        let (path, start) = (entry.path(), entry.state(self.to.other()));
        if !start.is_file() {
            return Ok((!start.is_at(path)?).then_some(Conflict::Changed));
        }
        // Saving a file by a link moves its change time, so only its inode and its writers tell more than its content.
        let is_same = self.saved.get(path).zip(Stamp::at(path)).is_some_and(|(saved, now)| {
            *saved == now || (saved.is_same_file(&now) && start.is_at(place.path).unwrap_or(false))
        });
        Ok(if !is_same {
            Some(Conflict::Changed)
        } else {
            let is_open = !self.changes_only_mode(entry) && writers_of(path) == Writers::Some;
            is_open.then_some(Conflict::Open)
        })
    }

    fn remove(&self, entry: &PathEntry) -> io::Result<Option<Conflict>> {
        let Some(place) = reach(entry.path())?.filter(|place| place.status.is_some()) else {
            return Ok(None);
        };
        if let Some(conflict) = self.late_conflict(entry, &place)? {
            return Ok(Some(conflict));
        }
        let is_dir = entry.state(self.to.other()).is_dir();
        match unlinkat(
            &place.dir,
            place.name,
            if is_dir { AtFlags::REMOVEDIR } else { AtFlags::empty() },
        ) {
            Err(Errno::NOTEMPTY | Errno::EXIST) => Ok(Some(Conflict::Changed)),
            removed => Ok(removed.map(|()| None)?),
        }
    }

    fn make(&self, entry: &PathEntry) -> io::Result<Option<Conflict>> {
        let (path, goal) = (entry.path(), entry.state(self.to));
        if self.spared.contains_key(path) {
            return Ok(None);
        } else if path.ends_with("logs/refs/stash") {
            std::fs::create_dir_all(path.parent().unwrap_or(path))?;
        }
        let Some(place) = reach(path)? else { return Ok(Some(Conflict::Dependent)) };
        let may_be_vacant =
            *entry.state(self.to.other()) == State::Absent || is_replaced_in_two_steps(entry);
        if place.status.is_none() && !may_be_vacant {
            return Ok(Some(Conflict::Changed));
        } else if goal.is_dir() {
            return match mkdirat(&place.dir, place.name, Mode::RWXU) {
                Err(Errno::EXIST) => Ok((!goal.is_at(path)?).then_some(Conflict::Changed)),
                made => Ok(made.map(|()| None)?),
            };
        } else if let Some(mode) =
            goal.mode().filter(|_| self.changes_only_mode(entry) && place.status.is_some())
        {
            return Ok(set_attribute(&place, Attribute::Mode(mode)).map(|()| None)?);
        }
        let staged_path = self.staged_path(entry);
        let staged = self.vacate_staged(entry, &staged_path)?;
        let placed =
            self.stage(entry, &place, &staged).and_then(|()| self.place(entry, &place, &staged));
        if !matches!(placed, Ok(None))
            && !placed.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::AlreadyExists)
        {
            let _ = unlinkat(&staged.dir, staged.name, AtFlags::empty());
        }
        placed
    }

    /// git's own files are replaced under git's lock.
    fn staged_path(&self, entry: &PathEntry) -> PathBuf {
        if entry.kind == Kind::Git {
            return entry.path().with_added_extension("lock");
        }
        let name = path_key(&self.change.file(entry, Side::New));
        entry.path().with_file_name(format!("{STAGED_PREFIX}{name}"))
    }

    /// A kill may have left a staged file. git's own lock is told from ours by a link that is made first.
    fn vacate_staged<'p>(&self, entry: &PathEntry, staged_path: &'p Path) -> io::Result<Entry<'p>> {
        let staged = Entry::at(staged_path)?;
        let own_lock = self.change.dir.join("lock");
        if staged.status.is_some() {
            if entry.kind == Kind::Git && !own_lock.read_link().is_ok_and(|own| own == staged_path)
            {
                return Err(io::Error::other("git has locked it; try again when git has finished"));
            }
            unlinkat(&staged.dir, staged.name, AtFlags::empty())?;
        }
        if entry.kind == Kind::Git {
            remove_tree(&own_lock)
                .and_then(|()| std::os::unix::fs::symlink(staged_path, &own_lock))?;
        }
        Ok(staged)
    }

    fn stage(&self, entry: &PathEntry, place: &Entry<'_>, staged: &Entry<'_>) -> io::Result<()> {
        let goal = entry.state(self.to);
        if let State::Link(target) = goal {
            return Ok(symlinkat(&**target, &staged.dir, staged.name)?);
        }
        let (stored, mode) = (self.change.file(entry, self.to), goal.mode().unwrap_or_default());
        let mut source = open_to_read(&stored, OFlags::RDONLY)?;
        let file = if self.to == Side::Old {
            // The user's own file comes back with all that it had, its other names too.
            link_or_copy(&Entry::at(&stored)?, staged)?;
            open_to_read(staged.path, OFlags::RDONLY)?
        } else {
            // Made in its folder, a new file gets that folder's group, default ACL and label.
            let mut file =
                staged.open(OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, mode_from(mode))?;
            copy_content(&mut source, &mut file)?;
            if let Ok(replaced) = place.open_existing(OFlags::RDONLY) {
                copy_attributes(&replaced, &file, mode)?;
            }
            file
        };
        if file.metadata()?.mode() & 0o7777 != mode {
            file.set_permissions(Permissions::from_mode(mode))?;
        }
        // `make` must see that it has changed. git goes by the time of its index to tell what that remembers truly.
        let keeps_time = goal.is_known_by_time() || entry.kind == Kind::Git;
        file.set_modified(if keeps_time {
            source.metadata()?.modified()?
        } else {
            SystemTime::now()
        })?;
        if place.status.is_some() && self.saved.len() <= MAX_SYNCED_ONE_BY_ONE {
            file.sync_all()?;
        }
        Ok(())
    }

    fn place(
        &self,
        entry: &PathEntry,
        place: &Entry<'_>,
        staged: &Entry<'_>,
    ) -> io::Result<Option<Conflict>> {
        let replace = || renameat(&staged.dir, staged.name, &place.dir, place.name);
        let moved = if place.status.is_some() {
            if let Some(conflict) = self.late_conflict(entry, place)? {
                return Ok(Some(conflict));
            }
            replace()
        } else {
            match renameat_with(
                &staged.dir,
                staged.name,
                &place.dir,
                place.name,
                RenameFlags::NOREPLACE,
            ) {
                // NFS knows no flags.
                Err(Errno::INVAL) => replace(),
                moved => moved,
            }
        };
        if entry.kind == Kind::Git {
            remove_tree(&self.change.dir.join("lock"))?;
        }
        match moved {
            Err(Errno::NOTEMPTY | Errno::EXIST | Errno::ISDIR) => Ok(Some(Conflict::Changed)),
            moved => Ok(moved.map(|()| None)?),
        }
    }
}

/// One of the two things that happen to a path. It gives what has stopped it, if anything has.
type Step<'a> = fn(&Transfer<'a>, &PathEntry) -> io::Result<Option<Conflict>>;

/// `None` if the folder of `path` is missing, or is no folder.
fn reach(path: &Path) -> io::Result<Option<Entry<'_>>> {
    match Entry::at(path) {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
        place => Ok(Some(place?)),
    }
}

/// A file in a read-only folder can be edited, but not replaced. Gives each folder's earlier mode.
fn unlock_folders(entries: &[&PathEntry], to: Side) -> Vec<(PathBuf, u32)> {
    let is_replaced =
        |entry: &&&PathEntry| !(entry.state(to).is_dir() && entry.state(to.other()).is_dir());
    let folders: BTreeSet<_> =
        entries.iter().filter(is_replaced).filter_map(|entry| entry.path().parent()).collect();
    let unlock = |dir: &Path| {
        let State::Dir { mode } = State::quickly_at(dir).ok()? else { return None };
        (mode & 0o700 != 0o700 && set_dir_mode(dir, mode | 0o700).is_ok())
            .then(|| (dir.to_owned(), mode))
    };
    folders.into_iter().filter_map(unlock).collect()
}

fn set_dir_mode(path: &Path, mode: u32) -> io::Result<()> {
    match State::quickly_at(path)? {
        // A new folder keeps the bit that hands its parent's group down.
        State::Dir { mode: found } if found != mode && found != mode | 0o2000 => {
            Ok(set_attribute(&Entry::at(path)?, Attribute::Mode(mode | (found & 0o2000)))?)
        }
        _ => Ok(()),
    }
}

#[cfg(target_os = "linux")]
fn sync_file_system(dir: &Path) -> io::Result<()> {
    Ok(rustix::fs::syncfs(File::open(dir)?)?)
}

#[cfg(not(target_os = "linux"))]
fn sync_file_system(_: &Path) -> io::Result<()> {
    rustix::fs::sync();
    Ok(())
}
