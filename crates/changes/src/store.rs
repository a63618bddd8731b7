//! One project's held and applied changes.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use skillcage_base::{Places, make_private_dir, path_key, real_path, timestamp};
use skillcage_files::{State, remove_tree};

use crate::change::{Change, Header, Side, Status};
use crate::error::{ChangeError, Result};
use crate::transfer::{Conflicts, Progress, Transfer};

pub(crate) const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 60 * 60);
const MAX_CHANGES: usize = 200;
/// The oldest changes go first, and the newest stays whatever its size.
const MAX_BYTES: u64 = 4 << 30;
/// A link to the change that is being applied or undone.
const IN_TRANSFER: &str = "in-transfer";

/// Locked against every other skillcage process, until it is dropped.
pub struct Store {
    pub(crate) dir: PathBuf,
    /// What a killed process had begun to apply or undo, and this one has finished.
    pub finished: Option<Header>,
    _lock: File,
}

impl Store {
    pub(crate) fn dir_of(places: &Places) -> PathBuf {
        real_path(&places.state_dir()).join("changes").join(path_key(&places.project))
    }

    /// Waits for the lock, and finishes what was interrupted.
    pub fn open(places: &Places) -> Result<Self> {
        Self::at(Self::dir_of(places))
    }

    pub(crate) fn at(dir: PathBuf) -> Result<Self> {
        let lock = make_private_dir(&dir)
            .and_then(|()| File::open(&dir))
            .and_then(|lock| lock.lock().map(|()| lock));
        let mut store = Self { _lock: lock.map_err(ChangeError::at(&dir))?, dir, finished: None };
        let interrupted = store.dir.join(IN_TRANSFER).read_link().ok();
        if let Some(mut header) =
            interrupted.and_then(|id| Header::read(&store.dir.join(id)).ok().flatten())
        {
            let to = if header.status == Status::Undoing { Side::Old } else { Side::New };
            if matches!(header.status, Status::Applying | Status::Undoing) {
                let finished = store.change(&header).and_then(|change| {
                    let spared = Transfer::new(&change, to).conflicts()?;
                    store.transfer(&mut header, &change, to, &spared, &|_, _| {})
                });
                // Said once, so that one change cannot lock the user out of all others.
                let marker = store.dir.join(IN_TRANSFER);
                remove_tree(&marker).map_err(ChangeError::at(&marker)).and(finished)?;
                store.finished = Some(header);
            }
        }
        Ok(store)
    }

    /// The newest first. One that cannot be read is left out, and its error is given.
    pub fn list(&self) -> (Vec<Header>, Vec<ChangeError>) {
        let (mut headers, mut errors) = (Vec::new(), Vec::new());
        for found in self
            .dir
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .filter(|found| found.file_name() != IN_TRANSFER)
        {
            match Header::read(&found.path()) {
                Ok(header) => headers.extend(header),
                Err(error) => errors.push(error),
            }
        }
        headers.sort_by(|a, b| b.time.cmp(&a.time));
        (headers, errors)
    }

    /// The paths of a change.
    pub fn change(&self, header: &Header) -> Result<Change> {
        Change::open(self.dir.join(&header.id))
    }

    /// The paths that applying must leave as they are. It is an error if that would be all of them.
    pub fn to_spare(&self, change: &Change, conflicts: Conflicts) -> Result<BTreeSet<PathBuf>> {
        let spared = Transfer::new(change, Side::New).conflicts()?;
        let is_any_left =
            || change.entries().any(|entry| !entry.follows && !spared.contains(entry.path()));
        if spared.is_empty() || (conflicts == Conflicts::Spare && is_any_left()) {
            Ok(spared)
        } else {
            Err(ChangeError::Conflict(spared.into_iter().collect()))
        }
    }

    /// The paths that were edited after the change was applied.
    pub fn edited_since(&self, change: &Change) -> Result<BTreeSet<PathBuf>> {
        Transfer::new(change, Side::Old).conflicts()
    }

    /// Applies all but `spared`. Gives those paths, and any that changed in the last moment.
    pub fn apply(
        &self,
        header: &mut Header,
        change: &Change,
        spared: &BTreeSet<PathBuf>,
        progress: Progress<'_>,
    ) -> Result<Vec<PathBuf>> {
        // What is applied is what was sorted and shown.
        for entry in change.entries().filter(|entry| matches!(entry.after, State::File { .. })) {
            let file = change.file(entry, Side::New);
            if !entry.set_aside && !entry.after.is_at(&file).map_err(ChangeError::at(&file))? {
                return Err(ChangeError::other(
                    &file,
                    format!(
                        "is not as it was stored; `skillcage discard {}` removes the change",
                        header.id
                    ),
                ));
            }
        }
        self.transfer(header, change, Side::New, spared, progress)
    }

    /// The same in the other direction.
    pub fn undo(
        &self,
        header: &mut Header,
        change: &Change,
        spared: &BTreeSet<PathBuf>,
        progress: Progress<'_>,
    ) -> Result<Vec<PathBuf>> {
        self.transfer(header, change, Side::Old, spared, progress)
    }

    /// Removes a change, and with it the means to apply or undo it. Gives whether there was one.
    pub fn discard(&self, id: &str) -> Result<bool> {
        let dir = self.dir.join(id);
        let exists =
            id.bytes().all(|byte| byte.is_ascii_hexdigit()) && !id.is_empty() && dir.is_dir();
        if exists {
            // Without its header it is no change any more, wherever a kill stops this.
            remove_tree(&dir.join("change.json"))
                .and_then(|()| remove_tree(&dir))
                .map_err(ChangeError::at(&dir))?;
        }
        Ok(exists)
    }

    /// The header is the journal: it says which way the transfer goes before the first path moves.
    fn transfer(
        &self,
        header: &mut Header,
        change: &Change,
        to: Side,
        spared: &BTreeSet<PathBuf>,
        progress: Progress<'_>,
    ) -> Result<Vec<PathBuf>> {
        let (start, during, end, back) = match to {
            Side::New => (Status::Held, Status::Applying, Status::Applied, Side::Old),
            Side::Old => (Status::Applied, Status::Undoing, Status::Undone, Side::New),
        };
        let marker = self.dir.join(IN_TRANSFER);
        remove_tree(&marker)
            .and_then(|()| std::os::unix::fs::symlink(&header.id, &marker))
            .map_err(ChangeError::at(&marker))?;
        let mut set_status = |status| {
            (header.status, header.time) = (status, timestamp());
            header.save(&change.dir)
        };
        set_status(during)?;
        let late = match Transfer::new(change, to).run(spared, progress) {
            Ok(late) => late,
            Err(error) => {
                Transfer::new(change, back).run(spared, progress)?;
                return set_status(start).and(Err(error));
            }
        };
        set_status(end)?;
        let left: BTreeSet<_> = spared.iter().cloned().chain(late).collect();
        // What is on the real disk now must not have a second name. What was spared has no other.
        let stored = match left.is_empty() {
            true => vec![if to == Side::New { change.tree() } else { change.dir.join("old") }],
            false => (change.entries())
                .filter(|entry| {
                    matches!(entry.state(to), State::File { .. }) && !left.contains(entry.path())
                })
                .map(|entry| change.file(entry, to))
                .collect(),
        };
        stored
            .iter()
            .chain([&marker])
            .try_for_each(|path| remove_tree(path).map_err(ChangeError::at(path)))?;
        Ok(left.into_iter().collect())
    }

    /// Removes what is past the limits on age, number and size.
    pub(crate) fn prune(&self) {
        let (mut bytes, is_old) =
            (0, |dir: &Path| is_older_than(&dir.join("change.json"), KEPT_FOR));
        for (index, header) in self.list().0.iter().enumerate() {
            bytes += header.bytes;
            let is_surplus = index > 0
                && (index >= MAX_CHANGES || bytes > MAX_BYTES)
                && header.status != Status::Held;
            if is_surplus || is_old(&self.dir.join(&header.id)) {
                let _ = self.discard(&header.id);
            }
        }
    }
}

pub(crate) fn is_older_than(path: &Path, age: Duration) -> bool {
    path.symlink_metadata()
        .and_then(|found| found.modified())
        .is_ok_and(|time| time.elapsed().is_ok_and(|found| found > age))
}
