//! What a live call has found at each path that it changed, and what it has left there.
//!
//! A path's line is on the disk, and its file is saved, before the path is touched. The last line
//! for a path counts.

use std::collections::BTreeMap;
use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use skillcage_base::make_private_dir;
use skillcage_files::{
    BYTES_PER_ENTRY, Entry, State, StoredPath, copy_file, link_or_copy, remove_tree,
};
use skillcage_git::RefMove;
use skillcage_grants::{FileRules, Kind};

use super::draft_record::Draft;
use super::open_files::OpenFiles;
use super::path_map::PathMap;
use super::version::FileVersion;
use crate::change::{Header, Side, first_file};

/// A larger file is written without being saved first.
pub const MAX_COPIED_BYTES: u64 = 256 << 20;
const FILE: &str = "journal.jsonl";
/// The journal's time is moved at each sweep, so a killed call cannot have written much later.
const LAST_WRITE_MARGIN: Duration = Duration::from_millis(300);

/// What the call has left at a path.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Left {
    /// It is being changed right now.
    #[default]
    Unknown,
    Nothing,
    /// This inode, which the call may still be writing to.
    Open(u64),
    Version(FileVersion),
    /// git's index, which is written anew whenever git looks at the files.
    Content(State),
}

/// One path that the call has changed. Version 1 had only the first three fields.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct JournalRecord {
    pub path: StoredPath,
    pub before: State,
    /// Whether that was the skill's own output.
    pub was_owned: bool,
    #[serde(default = "edit")]
    pub kind: Kind,
    #[serde(default)]
    pub left: Left,
    /// Where the call has moved the earlier file, or this path if it has not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moved_to: Option<StoredPath>,
    /// Whether it may be there only while the call runs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_temporary: bool,
    /// Whether it holds a file that the skill has moved here, and may not read.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_hidden: bool,
    /// Whether it may hold what is someone else's, so that `undo` must not replace it unasked.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub raced: bool,
    /// Whether some path's earlier file is here as it was, and has not been saved.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub holds_unsaved: bool,
    /// The path whose earlier file has come here.
    #[serde(skip)]
    origin: Option<PathBuf>,
    /// The bytes of it that are not the call's, and those that are.
    #[serde(skip)]
    found_bytes: u64,
    #[serde(skip)]
    written_bytes: u64,
}

fn edit() -> Kind {
    Kind::Edit
}

impl JournalRecord {
    /// Whether nobody else has changed it since.
    pub(super) fn is_intact(&self) -> bool {
        self.is_intact_as(FileVersion::at(&self.path))
    }

    /// Whether the call has made the file that is there, and not only moved it there.
    pub(super) fn is_made_by_call(&self) -> bool {
        !self.holds_unsaved && self.found_bytes == 0
    }

    pub(super) fn is_intact_as(&self, now: Option<FileVersion>) -> bool {
        match &self.left {
            Left::Unknown => true,
            Left::Nothing => now.is_none(),
            Left::Open(inode) => now.is_some_and(|now| now.inode == *inode),
            Left::Version(version) => now == Some(*version),
            Left::Content(state) => state.is_at(&self.path).unwrap_or(false),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum JournalLine {
    Start { header: Box<Header>, rules: Box<FileRules> },
    Ref { git_dir: StoredPath, moved: RefMove },
    Draft { draft: Draft },
    Record(JournalRecord),
}

/// What is about to become of the file at a path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    /// It is written in place, so only a copy keeps its content.
    Written,
    /// It loses its name, so a link keeps it.
    Removed,
    /// Its content stays as it is, under this name or another.
    Kept,
}

pub(super) struct Journal {
    call_dir: PathBuf,
    file: Option<File>,
    /// The first line, until there is a second.
    start: Option<JournalLine>,
    unwritten: Vec<u8>,
    pub records: PathMap<JournalRecord>,
    /// By git directory and name.
    pub refs: BTreeMap<PathBuf, BTreeMap<String, RefMove>>,
    /// What the present operation touches.
    changing: Vec<PathBuf>,
    open_files: OpenFiles,
    written_bytes: u64,
}

pub(super) struct ReadJournal {
    pub header: Header,
    pub rules: FileRules,
    pub journal: Journal,
    pub drafts: Vec<Draft>,
}

impl Journal {
    pub(super) fn new(call_dir: &Path, header: Header, rules: &FileRules) -> Self {
        Self {
            start: Some(JournalLine::Start { header: header.into(), rules: rules.clone().into() }),
            ..Self::empty(call_dir)
        }
    }

    fn empty(call_dir: &Path) -> Self {
        Self {
            call_dir: call_dir.to_owned(),
            file: None,
            start: None,
            unwritten: Vec::new(),
            records: PathMap::new(),
            refs: BTreeMap::new(),
            changing: Vec::new(),
            open_files: OpenFiles::default(),
            written_bytes: 0,
        }
    }

    /// A line that a kill has cut off was never acted on.
    pub(super) fn read(call_dir: &Path) -> io::Result<Option<ReadJournal>> {
        let file = call_dir.join(FILE);
        let Ok(last_write) = file.metadata().and_then(|found| found.modified()) else {
            return Ok(None);
        };
        let (mut journal, mut start, mut drafts) = (Self::empty(call_dir), None, Vec::new());
        for line in std::fs::read(file)?.split(|&byte| byte == b'\n') {
            match serde_json::from_slice(line) {
                Ok(JournalLine::Start { header, rules }) => start = Some((*header, *rules)),
                Ok(JournalLine::Ref { git_dir, moved }) => journal.merge_ref(&git_dir, moved),
                Ok(JournalLine::Draft { draft }) => drafts.push(draft),
                Ok(JournalLine::Record(record)) => {
                    _ = journal.records.insert(record.path.0.clone(), record)
                }
                Err(_) => {}
            }
        }
        for record in journal
            .records
            .values_mut()
            .filter(|record| matches!(record.left, Left::Unknown | Left::Open(_)))
        {
            let is_later = |found: Metadata| {
                let changed = SystemTime::UNIX_EPOCH
                    + Duration::from_secs(found.ctime().try_into().unwrap_or(0))
                    + Duration::from_nanos(found.ctime_nsec().try_into().unwrap_or(0));
                !found.is_dir() && changed > last_write + LAST_WRITE_MARGIN
            };
            record.raced |= record.path.symlink_metadata().is_ok_and(is_later);
        }
        // Version 1 had no first line, and kept the saved files in the call's own folder.
        let saved_by_version_1 = Side::Old.folder(call_dir);
        if saved_by_version_1.exists() {
            make_private_dir(&journal.applied_dir())?;
            std::fs::rename(saved_by_version_1, Side::Old.folder(&journal.applied_dir()))?;
        }
        let (header, rules) = start.unwrap_or_else(|| {
            (Header::new("unknown", Path::new(""), None, Vec::new()), FileRules::default())
        });
        Ok(Some(ReadJournal { header, rules, journal, drafts }))
    }

    pub(super) fn call_dir(&self) -> &Path {
        &self.call_dir
    }

    /// Becomes the change that can be undone.
    pub(super) fn applied_dir(&self) -> PathBuf {
        self.call_dir.join("applied")
    }

    /// Becomes the change that is held.
    pub(super) fn held_dir(&self) -> PathBuf {
        self.call_dir.join("held")
    }

    pub(super) fn saved_file(&self, path: &Path) -> PathBuf {
        Side::Old.file(&self.applied_dir(), path)
    }

    fn add_line(&mut self, line: &JournalLine) {
        for line in self.start.take().iter().chain([line]) {
            self.unwritten.push(b'\n');
            let _ = serde_json::to_writer(&mut self.unwritten, line);
        }
    }

    fn add_record(&mut self, path: &Path) {
        if let Some(record) = self.records.get(path).filter(|record| record.kind != Kind::Cache) {
            self.add_line(&JournalLine::Record(record.clone()));
        }
    }

    /// Call it between [`Self::prepare`] and the change itself.
    pub(super) fn flush(&mut self) -> io::Result<()> {
        if self.unwritten.is_empty() {
            return Ok(());
        }
        let file = match &mut self.file {
            Some(file) => file,
            none => none
                .insert(File::options().append(true).create(true).open(self.call_dir.join(FILE))?),
        };
        file.write_all(&self.unwritten).map(|()| self.unwritten.clear())
    }

    pub(super) fn add_draft(&mut self, draft: &Draft) -> io::Result<()> {
        self.add_line(&JournalLine::Draft { draft: draft.clone() });
        self.flush()
    }

    /// Call it before the ref moves.
    pub(super) fn add_ref(&mut self, git_dir: &Path, moved: RefMove) {
        self.add_line(&JournalLine::Ref { git_dir: git_dir.into(), moved: moved.clone() });
        self.merge_ref(git_dir, moved);
    }

    /// If someone else has moved the ref in between, `undo` goes back only to where they left it.
    fn merge_ref(&mut self, git_dir: &Path, mut moved: RefMove) {
        let moves = self.refs.entry(git_dir.to_owned()).or_default();
        if let Some(earlier) = moves.remove(&moved.name).filter(|earlier| earlier.new == moved.old)
        {
            moved.old = earlier.old;
        }
        moves.insert(moved.name.clone(), moved);
    }

    /// The record of a path that is as the call has left it.
    pub(super) fn intact(&self, path: &Path) -> Option<&JournalRecord> {
        self.records.get(path).filter(|record| record.is_intact())
    }

    /// Saves what `fate` would lose. Gives `false` for a file that is too large for that.
    pub(super) fn prepare(
        &mut self,
        entry: &Entry<'_>,
        kind: Kind,
        was_owned: bool,
        fate: Fate,
    ) -> io::Result<bool> {
        let path = entry.path;
        if self.intact(path).is_none_or(|record| record.kind == Kind::Cache && kind != Kind::Cache)
        {
            self.start_record(entry, kind, was_owned)?;
        }
        let mut is_saved = true;
        let unsaved =
            self.records.get(path).filter(|record| record.holds_unsaved && fate != Fate::Kept);
        if let Some(origin) = unsaved.and_then(|record| record.origin.clone()) {
            is_saved = self.save(entry, &origin, fate)?;
        }
        if let Some(record) = self.records.get_mut(path) {
            record.holds_unsaved &= fate == Fate::Kept;
            record.kind = record.kind.max(kind);
            if !matches!(record.left, Left::Open(_)) || fate == Fate::Removed {
                record.left = Left::Unknown;
            }
        }
        self.add_record(path);
        self.changing.push(path.to_owned());
        Ok(is_saved)
    }

    fn start_record(&mut self, entry: &Entry<'_>, kind: Kind, was_owned: bool) -> io::Result<()> {
        let path = entry.path;
        self.release_moved_file(path)?;
        if let Some(earlier) = self.records.remove(path) {
            // Someone else has changed it since. `undo` goes back to their version, and the first stays at hand.
            let (saved, first) = (self.saved_file(path), first_file(&self.applied_dir(), path));
            if saved.exists() && !first.exists() {
                make_private_dir(first.parent().unwrap_or(&first))
                    .and_then(|()| std::fs::rename(&saved, &first))?;
            }
            remove_tree(&saved)?;
            self.open_files.forget(path);
            self.written_bytes -= earlier.written_bytes;
        }
        let before = if entry.status.is_none() { State::Absent } else { State::quickly_at(path)? };
        let is_to_save = before.is_file() && kind != Kind::Cache;
        let record = JournalRecord {
            path: path.into(),
            was_owned,
            kind,
            left: Left::Unknown,
            moved_to: is_to_save.then(|| path.into()),
            is_temporary: false,
            is_hidden: false,
            raced: false,
            holds_unsaved: is_to_save,
            origin: is_to_save.then(|| path.to_owned()),
            found_bytes: if before == State::Absent {
                0
            } else {
                before.size().max(BYTES_PER_ENTRY)
            },
            written_bytes: 0,
            before,
        };
        self.records.insert(path.to_owned(), record);
        Ok(())
    }

    /// The file that the call has moved away from `origin` cannot go back, since another has come there.
    fn release_moved_file(&mut self, origin: &Path) -> io::Result<()> {
        let moved_to = self.records.get(origin).and_then(|record| record.moved_to.as_deref());
        let Some(holder) = moved_to.filter(|to| *to != origin).and_then(|to| self.records.get(to))
        else {
            return Ok(());
        };
        if holder.origin.as_deref() != Some(origin) {
            return Ok(());
        } else if holder.holds_unsaved && holder.is_intact() {
            self.save(&Entry::at(&holder.path)?, origin, Fate::Written)?;
        }
        self.amend(&holder.path.0.clone(), |holder| {
            (holder.origin, holder.holds_unsaved, holder.raced) = (None, false, true);
        });
        Ok(())
    }

    fn save(&self, entry: &Entry<'_>, origin: &Path, fate: Fate) -> io::Result<bool> {
        let saved = self.saved_file(origin);
        let place = Entry::at(&saved).or_else(|_| {
            make_private_dir(saved.parent().unwrap_or(&saved)).and_then(|()| Ok(Entry::at(&saved)?))
        })?;
        let status = entry.existing()?;
        let is_small = (status.st_blocks.cast_unsigned() * 512).min(status.st_size.cast_unsigned())
            <= MAX_COPIED_BYTES;
        let link = || {
            rustix::fs::linkat(
                &entry.dir,
                entry.name,
                &place.dir,
                place.name,
                rustix::fs::AtFlags::empty(),
            )
        };
        match fate {
            Fate::Removed if is_small => link_or_copy(entry, &place).map(|()| true),
            Fate::Removed => Ok(link().is_ok()),
            _ if is_small => copy_file(entry, &place).map(|()| true),
            _ => Ok(false),
        }
    }

    /// Changes a record that has just been prepared.
    pub(super) fn amend(&mut self, path: &Path, amend: impl FnOnce(&mut JournalRecord)) {
        self.records.get_mut(path).map(amend);
        self.add_record(path);
    }

    /// Call it if making something at a prepared path has failed, since what is there is someone else's.
    pub(super) fn disown(&mut self, path: &Path) {
        self.changing.retain(|changing| changing != path);
        self.amend(path, |record| record.left = Left::Nothing);
    }

    /// Writes down where a file is about to go, so that it is found there after a kill.
    pub(super) fn announce_move(&mut self, from: &Path, to: &Path) {
        let origin =
            self.records.get(from).and_then(|source| self.records.get(source.origin.as_ref()?));
        if let Some(origin) = origin.filter(|origin| origin.kind != Kind::Cache) {
            self.add_line(&JournalLine::Record(JournalRecord {
                moved_to: Some(to.into()),
                ..origin.clone()
            }));
        }
    }

    /// Call it after a rename, for each path that has moved. Both have been prepared.
    pub(super) fn note_move(&mut self, from: &Path, to: &Path) {
        let Some(source) = self.records.get_mut(from) else { return };
        let moved = source.clone();
        (source.origin, source.holds_unsaved, source.left) = (None, false, Left::Unknown);
        (source.found_bytes, source.raced) = (0, false);
        if let Some(target) = self.records.get_mut(to) {
            // A file that is saved by renaming goes on being the one that was moved there.
            target.origin = moved.origin.clone().or(target.origin.take());
            (target.holds_unsaved, target.left) = (moved.holds_unsaved, moved.left);
            target.found_bytes = moved.found_bytes;
            target.raced |= moved.raced;
        }
        self.open_files.rename(from, to);
        if let Some(origin) = moved.origin {
            self.amend(&origin, |record| record.moved_to = Some(to.into()));
        }
    }

    /// Call it for a prepared path that has been opened for writing.
    pub(super) fn note_open(&mut self, path: &Path, file: &File) -> io::Result<()> {
        let inode = file.metadata()?.ino();
        if let Some(record) = self.records.get_mut(path) {
            record.left = Left::Open(inode);
            self.open_files.opened(path);
        }
        Ok(())
    }

    /// Whether the call may still have it open for writing.
    pub(super) fn is_open(&self, path: &Path) -> bool {
        self.open_files.contains(path)
    }

    pub(super) fn has_open_files(&self) -> bool {
        !self.open_files.is_empty()
    }

    /// Notes what the operation has left, whether or not it has succeeded.
    pub(super) fn end_operation(&mut self) {
        for path in std::mem::take(&mut self.changing) {
            let now = FileVersion::at(&path);
            let Some(record) = self.records.get_mut(&path) else { continue };
            let is_open = matches!(record.left, Left::Open(_)) && record.is_intact_as(now);
            if !is_open && !matches!(record.left, Left::Content(_)) {
                record.left = now.map_or(Left::Nothing, Left::Version);
                self.open_files.forget(&path);
            }
            self.count(&path, now);
            self.add_record(&path);
        }
        // Without these lines a killed call's files are told from the user's by their times alone.
        if !self.has_open_files() {
            let _ = self.flush();
        }
    }

    fn count(&mut self, path: &Path, now: Option<FileVersion>) {
        if let Some(record) = self.records.get_mut(path) {
            let written = now.map_or(0, |now| {
                now.size().max(BYTES_PER_ENTRY).saturating_sub(record.found_bytes)
            });
            self.written_bytes =
                (self.written_bytes - record.written_bytes).saturating_add(written);
            record.written_bytes = written;
        }
    }

    /// Notes the version of each file that the call has closed since the last sweep.
    pub(super) fn sweep(&mut self) {
        for found in self.open_files.sweep() {
            let Some(record) = self.records.get_mut(&found.path) else { continue };
            if !record.is_intact_as(found.version) {
                continue;
            }
            record.raced |= found.has_other_writer;
            if found.is_closed {
                record.left = found.version.map_or(Left::Nothing, Left::Version);
                self.add_record(&found.path);
            }
            self.count(&found.path, found.version);
        }
        let _ = self.flush();
        let _ = self.file.as_ref().map(|file| file.set_modified(SystemTime::now()));
    }

    /// Call it when nothing of the call runs any more, so that whoever still writes is someone else.
    pub(super) fn end_call(&mut self) {
        self.sweep();
        for path in self.open_files.still_written() {
            self.amend(&path, |record| record.raced = true);
        }
    }

    /// By how much the call has made the files grow.
    pub(super) fn written_bytes(&self) -> u64 {
        self.written_bytes
    }
}
