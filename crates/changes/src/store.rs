//! One project's held and applied changes.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use skillcage_base::{Places, make_private_dir, path_key, real_path, timestamp};
use skillcage_files::remove_tree;

use crate::change::{Change, HEADER_FILE, Header, Side, Status, VERSION, paths_in};
use crate::conflicts::{self, Conflicts};
use crate::error::{ChangeError, Result};
use crate::git_transfer;
use crate::transfer::{Progress, Transfer};
use crate::version_1;

pub(crate) const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 60 * 60);
/// These stay whatever their age, so that a clock that jumps ahead cannot take them.
const ALWAYS_KEPT: usize = 20;
const MAX_CHANGES: usize = 200;
/// The oldest changes go first, and the newest stays whatever its size.
const MAX_BYTES: u64 = 4 << 30;
/// Pruning reads every header, so only every so many changes pay for it, and large ones.
const CHANGES_BETWEEN_PRUNINGS: u64 = 16;
/// A link to the change that is being applied or undone.
const IN_TRANSFER: &str = "in-transfer";
/// A link whose text is the last [`Header::sequence`]. A link needs no room on a full disk.
const SEQUENCE: &str = "sequence";

/// Locked against every other skillcage process, until it is dropped.
pub struct Store {
    pub(crate) dir: PathBuf,
    /// What a killed process had begun to apply or undo, and how finishing it went.
    pub resumed: Option<Result<Header>>,
    _lock: File,
}

impl Store {
    /// Holds a folder for each project.
    pub(crate) fn root(places: &Places) -> PathBuf {
        real_path(&places.state_dir()).join("changes")
    }

    pub(crate) fn dir_of(places: &Places) -> PathBuf {
        Self::root(places).join(path_key(&places.project))
    }

    /// Waits for the lock, and finishes an `apply` or `undo` that was killed.
    pub fn open(places: &Places) -> Result<Self> {
        Self::at(Self::dir_of(places))
    }

    pub(crate) fn at(dir: PathBuf) -> Result<Self> {
        let mut store = Self::locked(dir)?;
        let marker = store.dir.join(IN_TRANSFER);
        if let Ok(id) = marker.read_link() {
            let header = Header::read(&store.dir.join(id)).ok().flatten();
            let header =
                header.filter(|header| matches!(header.status, Status::Applying | Status::Undoing));
            store.resumed = header.map(|header| store.resume(header));
            // It is tried once, so that one change cannot lock the user out of all others.
            let _ = remove_tree(&marker);
        }
        Ok(store)
    }

    /// Opens the store in `dir` and waits for its lock, and does nothing more.
    pub(crate) fn locked(dir: PathBuf) -> Result<Self> {
        let lock = make_private_dir(&dir).and_then(|()| File::open(&dir));
        let _lock =
            lock.and_then(|lock| lock.lock().map(|()| lock)).map_err(ChangeError::at(&dir))?;
        Ok(Self { dir, resumed: None, _lock })
    }

    fn resume(&self, mut header: Header) -> Result<Header> {
        let to = if header.status == Status::Undoing { Side::Old } else { Side::New };
        let change = self.change(&header)?;
        let spared = conflicts_of(&change, to)?;
        self.transfer(&mut header, &change, to, &spared, &|_, _| {})?;
        Ok(header)
    }

    /// The headers of all changes, the newest first. One that cannot be read is left out, and its error is given.
    pub fn list(&self) -> (Vec<Header>, Vec<ChangeError>) {
        let (mut headers, mut errors) = (Vec::new(), Vec::new());
        for dir in self.change_dirs() {
            match Header::read(&dir) {
                Ok(header) => headers.extend(header),
                Err(error) => errors.push(error),
            }
        }
        headers.sort_by(|a, b| (b.sequence, &b.time).cmp(&(a.sequence, &a.time)));
        (headers, errors)
    }

    pub(crate) fn change_dirs(&self) -> impl Iterator<Item = PathBuf> {
        paths_in(&self.dir)
            .filter(|dir| dir.file_name().and_then(|name| name.to_str()).is_some_and(is_id))
    }

    /// `None` if there is no such change.
    pub fn header(&self, id: &str) -> Result<Option<Header>> {
        if is_id(id) { Header::read(&self.dir.join(id)) } else { Ok(None) }
    }

    /// The paths of a change. One of version 1 is brought up to date first.
    pub fn change(&self, header: &Header) -> Result<Change> {
        let dir = self.dir.join(&header.id);
        if let Some(stored) = Header::read(&dir)?.filter(|stored| stored.version < VERSION) {
            version_1::migrate(&dir, stored)?;
        }
        Change::read(dir)
    }

    /// What stands in the way of applying a change.
    pub fn conflicts_of_applying(&self, change: &Change) -> Result<Conflicts> {
        conflicts_of(change, Side::New)
    }

    /// What stands in the way of undoing it.
    pub fn conflicts_of_undoing(&self, change: &Change) -> Result<Conflicts> {
        conflicts_of(change, Side::Old)
    }

    /// Stores a change that has been put together in a call's folder. It appears whole or not at all.
    pub(crate) fn add(&self, header: &mut Header, change: &mut Change) -> Result<()> {
        header.paths = change.writes().count();
        header.bytes =
            change.entries().map(|entry| entry.before.size().max(entry.after.size())).sum();
        change.save()?;
        self.set_status(header, change, header.status)?;
        let dir = self.dir.join(&header.id);
        std::fs::rename(&change.dir, &dir).map_err(ChangeError::at(&dir))?;
        change.dir = dir;
        if header.sequence.is_multiple_of(CHANGES_BETWEEN_PRUNINGS) || header.bytes > MAX_BYTES / 64
        {
            self.prune();
        }
        Ok(())
    }

    fn set_status(&self, header: &mut Header, change: &Change, status: Status) -> Result<()> {
        self.stamp(header, status)?;
        header.save(&change.dir)
    }

    /// Makes it the newest change.
    fn stamp(&self, header: &mut Header, status: Status) -> Result<()> {
        let link = self.dir.join(SEQUENCE);
        let last = link.read_link().ok().and_then(|text| text.to_str()?.parse().ok());
        let last =
            last.unwrap_or_else(|| self.list().0.first().map_or(0, |newest| newest.sequence));
        replace_link(&link, (last + 1).to_string().as_ref())?;
        (header.version, header.status) = (VERSION, status);
        (header.time, header.sequence) = (timestamp(), last + 1);
        Ok(())
    }

    /// Applies all but `spared`. Gives those paths, and any that changed in the last moment.
    pub fn apply(
        &self,
        header: &mut Header,
        change: &Change,
        spared: &Conflicts,
        progress: Progress<'_>,
    ) -> Result<Conflicts> {
        self.transfer(header, change, Side::New, spared, progress)
    }

    /// Takes back all but `spared`. Gives those paths, and any that changed in the last moment.
    pub fn undo(
        &self,
        header: &mut Header,
        change: &Change,
        spared: &Conflicts,
        progress: Progress<'_>,
    ) -> Result<Conflicts> {
        self.transfer(header, change, Side::Old, spared, progress)
    }

    /// Removes a change, and with it the means to apply or undo it. Gives whether there was one.
    pub fn discard(&self, id: &str) -> Result<bool> {
        let dir = self.dir.join(id);
        let exists = is_id(id) && dir.is_dir();
        if exists {
            // Without its header it is no change any more, wherever a kill stops this.
            remove_tree(&dir.join(HEADER_FILE))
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
        spared: &Conflicts,
        progress: Progress<'_>,
    ) -> Result<Conflicts> {
        let (start, during, end) = match to {
            Side::New => (Status::Held, Status::Applying, Status::Applied),
            Side::Old => (Status::Applied, Status::Undoing, Status::Undone),
        };
        let marker = self.dir.join(IN_TRANSFER);
        replace_link(&marker, header.id.as_ref())?;
        // The last header is written first, so that a disk that fills cannot fail finished work.
        let ready = change.dir.join("finished");
        make_private_dir(&ready).map_err(ChangeError::at(&ready))?;
        let mut finished = header.clone();
        self.stamp(&mut finished, end).and_then(|()| finished.save(&ready))?;
        self.set_status(header, change, during)?;
        let (left, reached) = match Transfer::new(change, to, spared).run(progress) {
            Ok(left) => (Ok(left), to),
            Err(error) => {
                let mut kept = conflicts_of(change, to.other())?;
                kept.extend(spared.clone());
                Transfer::new(change, to.other(), &kept).run(progress)?;
                (Err(error), to.other())
            }
        };
        if left.is_ok() {
            std::fs::rename(ready.join(HEADER_FILE), change.dir.join(HEADER_FILE))
                .map_err(ChangeError::at(&ready))?;
            *header = finished;
        } else {
            self.set_status(header, change, start)?;
        }
        let _ = remove_tree(&ready);
        drop_stored_files(change, reached, left.as_ref().unwrap_or(spared))?;
        remove_tree(&marker).map_err(ChangeError::at(&marker))?;
        left
    }

    /// Removes what is past the limits on age, number and size. A held change waits for the user.
    pub(crate) fn prune(&self) {
        let headers = self.list().0;
        let mut bytes = 0;
        for (index, header) in
            headers.iter().filter(|header| header.status != Status::Held).enumerate()
        {
            bytes += header.bytes;
            let is_old = index >= ALWAYS_KEPT
                && is_older_than(&self.dir.join(&header.id).join(HEADER_FILE), KEPT_FOR);
            if is_old || (index > 0 && (index >= MAX_CHANGES || bytes > MAX_BYTES)) {
                let _ = self.discard(&header.id);
            }
        }
        for dir in self.change_dirs().filter(|dir| !dir.join(HEADER_FILE).exists()) {
            let _ = remove_tree(&dir);
        }
    }
}

/// What is on the real disk now needs no copy, and must not have a second name in the store.
fn drop_stored_files(change: &Change, reached: Side, left: &Conflicts) -> Result<()> {
    for entry in change.entries() {
        let is_linked = |file: &Path| {
            let both =
                skillcage_files::Stamp::at(file).zip(skillcage_files::Stamp::at(entry.path()));
            both.is_some_and(|(stored, real)| stored.is_same_file(&real))
        };
        let needless = if left.contains_key(entry.path()) {
            Some(change.file(entry, reached.other())).filter(|file| is_linked(file))
        } else {
            entry.state(reached).is_file().then(|| change.file(entry, reached))
        };
        if let Some(file) = needless {
            remove_tree(&file).map_err(ChangeError::at(&file))?;
        }
    }
    Ok(())
}

fn is_id(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub(crate) fn replace_link(link: &Path, target: &Path) -> Result<()> {
    remove_tree(link)
        .and_then(|()| std::os::unix::fs::symlink(target, link))
        .map_err(ChangeError::at(link))
}

pub(crate) fn is_older_than(path: &Path, age: Duration) -> bool {
    path.symlink_metadata()
        .and_then(|found| found.modified())
        .is_ok_and(|time| time.elapsed().is_ok_and(|found| found > age))
}

fn conflicts_of(change: &Change, to: Side) -> Result<Conflicts> {
    conflicts::with_paths(git_transfer::conflicts(change, to)?, change, to)
}
