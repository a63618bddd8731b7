//! The end of a preview: what it wrote becomes one change, but for what is dropped.

mod classifier;
mod git_import;
mod overlay;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::OFlags;
use skillcage_base::make_private_dir;
use skillcage_files::{Access, Attribute, Entry, State, copy_file, open_to_read, set_attribute};
use skillcage_grants::{Denial, FileReason, FileRules, Kind};

use self::overlay::{WrittenPath, WrittenPaths};
use crate::change::{Change, PathEntry, Side};
use crate::error::{ChangeError, Result};
use crate::settlement::{Remark, Settlement};

const MAX_DROPPED_LISTED: usize = 100;

/// What a preview has left.
pub struct PreviewEnd {
    /// The decisions of its sandbox.
    pub access: Access,
    /// Each real path, with the folder or file that holds what was written at and below it.
    pub uppers: Vec<(PathBuf, PathBuf)>,
    /// The real files that it saw before it wrote to them.
    pub seen: HashSet<PathBuf>,
    /// Each of git's indexes as it was when the call began.
    pub indexes: Vec<(PathBuf, File)>,
    /// Whether it was killed, or stopped at a limit.
    pub was_interrupted: bool,
}

pub(crate) struct Collected {
    pub change: Change,
    pub rules: FileRules,
    /// The files of which only the time has changed.
    pub touched: Vec<(PathBuf, Kind, SystemTime)>,
}

/// `start` is when the call began, by the file system's clock.
pub(crate) fn collect(
    end: PreviewEnd,
    dir: &Path,
    start: (i64, i64),
    settlement: &mut Settlement,
) -> Result<Collected> {
    let PreviewEnd { mut access, uppers, seen, indexes, .. } = end;
    let mut found = overlay::read(&uppers, &seen, start, &access.rules, &mut settlement.dropped)?;
    let kinds = classifier::classify(&mut access, &found);
    let mut change = Change::empty(dir.join("change"));
    let mut left_out = Vec::new();
    for (path, kind) in kinds {
        match (kind, found.get_mut(&path)) {
            (Ok(kind), Some(written)) if kind != Kind::Cache => written.entry.kind = kind,
            (kind, _) => left_out.extend(found.remove(&path).map(|written| (written, kind.err()))),
        }
    }
    for written in found.values_mut() {
        read_contents(written).map_err(ChangeError::at(written.entry.path()))?;
    }
    report_left_out(&left_out, settlement);
    keep_sources(&mut found, &left_out, settlement).map_err(ChangeError::at(dir))?;
    git_import::import(&mut found, &mut change, &access, indexes, dir)?;
    let mut touched = Vec::new();
    for WrittenPath { entry, file, .. } in found.into_values() {
        if !entry.is_no_change() {
            store_file(&change, &entry, &file).map_err(ChangeError::at(&change.dir))?;
            change.insert(entry);
        } else if entry.after.is_file() && entry.kind != Kind::Git && !entry.raced {
            let [old, new] = [entry.path(), &file]
                .map(|path| path.metadata().and_then(|found| found.modified()).ok());
            touched.extend(new.filter(|_| old != new).map(|time| (entry.path.0, entry.kind, time)));
        }
    }
    change.add_missing_folders();
    change.let_folders_follow();
    Ok(Collected { change, rules: access.rules, touched })
}

fn report_left_out(left_out: &[(WrittenPath, Option<FileReason>)], settlement: &mut Settlement) {
    let paths: BTreeSet<_> = left_out.iter().map(|(written, _)| written.entry.path()).collect();
    let parents: HashSet<_> = paths.iter().filter_map(|path| path.parent()).collect();
    for (WrittenPath { entry, .. }, reason) in
        left_out.iter().filter(|(written, _)| !written.entry.is_no_change())
    {
        let path = entry.path();
        match reason {
            None if path.parent().is_none_or(|dir| !paths.contains(dir)) => {
                settlement.remarks.push(Remark::CacheDropped(path.to_owned()));
            }
            // A socket or a FIFO means nothing once its call has ended.
            Some(reason) if entry.after != State::Special && !parents.contains(path) => {
                settlement.dropped.push(Denial::Write {
                    path: path.display().to_string(),
                    reason: reason.clone(),
                });
            }
            _ => {}
        }
    }
}

/// A move never removes its source unless its target arrives.
fn keep_sources(
    found: &mut WrittenPaths,
    left_out: &[(WrittenPath, Option<FileReason>)],
    settlement: &mut Settlement,
) -> io::Result<()> {
    let is_gone = |written: &&WrittenPath| {
        written.entry.after == State::Absent && !written.entry.before.is_dir()
    };
    let mut by_size: BTreeMap<u64, Vec<&WrittenPath>> = BTreeMap::new();
    for written in found.values().filter(is_gone) {
        by_size.entry(written.entry.before.size()).or_default().push(written);
    }
    let mut sources = BTreeSet::new();
    for (target, _) in left_out.iter().filter(|(target, _)| target.entry.after != State::Absent) {
        let Some(candidates) = by_size.get(&target.entry.after.size()) else { continue };
        let state = State::at(&target.file)?;
        let is_source = |source: &&&WrittenPath| {
            source.entry.before == state || source.entry.before.has_same_content(&state)
        };
        sources.extend(
            candidates.iter().filter(is_source).map(|source| source.entry.path().to_owned()),
        );
    }
    for source in sources {
        // Its folders must stay with it.
        for path in source.ancestors() {
            if found.get(path).is_some_and(|written| written.entry.after == State::Absent) {
                found.remove(path);
            }
        }
        settlement.remarks.push(Remark::SourceKept(source));
    }
    Ok(())
}

/// What may be applied is known by its content, and never has a set-ID bit.
fn read_contents(written: &mut WrittenPath) -> io::Result<()> {
    let WrittenPath { entry, file, .. } = written;
    if entry.before.is_file() {
        entry.raced |= !entry.before.is_at(&entry.path)?;
        entry.before = State::at(&entry.path)?;
    }
    let State::File { mode, .. } = entry.after else { return Ok(()) };
    // The stored copy must be readable, whatever mode the file is to get.
    if mode & 0o6400 != 0o400 {
        std::fs::set_permissions(&*file, PermissionsExt::from_mode(mode & 0o777 | 0o400))?;
    }
    let state = || Ok::<_, io::Error>(State::of_copy(file, &entry.path)?.with_mode(mode & 0o777));
    // A large file's time stands for its content, and the call may have put that time back.
    let is_disguised = state()?.is_known_by_time()
        && state()?.has_same_content(&entry.before)
        && !has_same_bytes(file, &entry.path)?;
    if is_disguised {
        open_to_read(file, OFlags::RDONLY)?.set_modified(SystemTime::now())?;
    }
    entry.after = if entry.after.size() > skillcage_files::MAX_HASHED_BYTES {
        State::quickly_at(file)?.with_mode(mode & 0o777)
    } else {
        state()?
    };
    Ok(())
}

fn has_same_bytes(one: &Path, other: &Path) -> io::Result<bool> {
    use std::io::Read;
    let (mut one, mut other) =
        (open_to_read(one, OFlags::RDONLY)?, open_to_read(other, OFlags::RDONLY)?);
    let (mut ones, mut others) = (vec![0; 1 << 20], vec![0; 1 << 20]);
    loop {
        let length = one.read(&mut ones)?;
        let (read, expected) = (ones.split_at(length).0, others.split_at_mut(length).0);
        if other.read_exact(expected).is_err() || read != expected {
            return Ok(false);
        } else if length == 0 {
            return Ok(true);
        }
    }
}

/// The result has one name, so that nothing can change it through another.
fn store_file(change: &Change, entry: &PathEntry, file: &Path) -> io::Result<()> {
    if !entry.after.is_file() {
        return Ok(());
    }
    let (source, stored) = (Entry::at(file)?, change.file(entry, Side::New));
    make_private_dir(&Side::New.folder(&change.dir))?;
    if source.is_hard_linked() {
        copy_file(&source, &Entry::at(&stored)?)
    } else {
        std::fs::rename(file, stored)
    }
}

pub(crate) fn dropped_paths(settlement: &Settlement) -> Vec<String> {
    let path = |denial: &Denial| {
        if let Denial::Write { path, .. } = denial { Some(path.clone()) } else { None }
    };
    settlement.dropped.iter().filter_map(path).take(MAX_DROPPED_LISTED).collect()
}

/// A new time is no reason to hold a change, and nothing to undo. It is set where an edit would be granted.
pub(crate) fn apply_times(
    touched: &[(PathBuf, Kind, SystemTime)],
    is_granted: bool,
    rules: &FileRules,
    settlement: &mut Settlement,
) {
    for (path, kind, time) in touched {
        let set = || {
            let since = time.duration_since(SystemTime::UNIX_EPOCH).ok()?;
            let time = (since.as_secs().cast_signed(), since.subsec_nanos().into());
            let place = Entry::at(path).ok().filter(|place| !place.is_hard_linked())?;
            set_attribute(&place, Attribute::Times([time; 2])).ok()
        };
        if !(is_granted && rules.applies_unasked(path, *kind) && set().is_some()) {
            settlement.remarks.push(Remark::TimeDropped(path.clone()));
        }
    }
}
