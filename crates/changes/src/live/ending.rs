//! Turns a live call's journal into a change that can be undone, and its drafts into one that is held.

use std::io;
use std::path::Path;

use rustix::fs::{AtFlags, unlinkat};
use skillcage_base::parallel;
use skillcage_files::{Entry, Stamp, State, Writers, remove_tree, writers_of};
use skillcage_grants::{Kind, is_database_log};

use super::Live;
use super::admission::name_of;
use super::draft_record::Drafted;
use super::journal::{Journal, JournalRecord, Left};
use super::staged::StagedFile;
use crate::change::{Change, PathEntry};
use crate::error::{ChangeError, Result};
use crate::made::Made;
use crate::pages::is_running_page;
use crate::settlement::Remark;

/// What a live call has done.
pub(crate) struct LiveEnd {
    pub applied: Change,
    pub held: Change,
    pub remarks: Vec<Remark>,
}

impl Live {
    pub(super) fn finish(mut self) -> Result<LiveEnd> {
        let call_dir = self.journal.call_dir().to_owned();
        self.journal.end_call();
        self.land_all();
        self.journal.end_operation();
        // If this fails, `undo` still has the file.
        let _ = self.restore_replaced_files();
        self.end_in_git_dirs().map_err(ChangeError::at(&call_dir))?;
        self.hold_running_pages().map_err(ChangeError::at(&call_dir))?;
        let mut held = Change::empty(self.journal.held_dir());
        self.remove_temporaries(&mut held);
        self.hold_drafts(&mut held).map_err(ChangeError::at(&call_dir))?;
        let mut applied = Change::empty(self.journal.applied_dir());
        let records: Vec<_> =
            self.journal.records.values().filter(|record| record.kind != Kind::Cache).collect();
        for entry in parallel::map(&records, |_, record| entry_of(record, &self.journal))
            .into_iter()
            .flatten()
        {
            if entry.is_no_change() && !entry.raced {
                let _ = remove_tree(&self.journal.saved_file(entry.path()));
            } else if !entry.is_no_change() {
                applied.insert(entry);
            }
        }
        self.keep_what_undo_needs(&mut applied);
        [&mut applied, &mut held].into_iter().for_each(Change::let_folders_follow);
        // Without its claim a file only counts as the user's.
        let _ = self.claim_own_files();
        Ok(LiveEnd { applied, held, remarks: self.remarks.into_iter().collect() })
    }

    /// They were admitted as output by their names.
    fn hold_running_pages(&mut self) -> io::Result<()> {
        let is_running = |record: &&JournalRecord| {
            record.kind == Kind::Output
                && !self.access.rules.is_write_granted(&record.path)
                && record.is_intact()
                && is_running_page(&record.path, &record.path)
        };
        let pages: Vec<_> = self
            .journal
            .records
            .values()
            .filter(is_running)
            .map(|record| record.path.0.clone())
            .collect();
        pages.iter().try_for_each(|page| {
            self.hold_instead(page, "a site generator would run its front matter")
        })
    }

    /// One that someone else has changed, or has open, is theirs now.
    fn remove_temporaries(&mut self, held: &mut Change) {
        for record in self.journal.records.values().filter(|record| record.left == Left::Unknown) {
            drop(StagedFile::vacant(
                record.path.parent().unwrap_or(&record.path),
                self.journal.call_dir(),
            ));
        }
        let is_left = |record: &&JournalRecord| {
            record.is_temporary && record.before == State::Absent && record.is_intact()
        };
        let left: Vec<_> = self
            .journal
            .records
            .values()
            .rev()
            .filter(is_left)
            .map(|record| (record.path.0.clone(), record.kind))
            .collect();
        for (path, kind) in left {
            let Some((entry, state)) = Entry::at(&path).ok().zip(State::quickly_at(&path).ok())
            else {
                continue;
            };
            let is_in_use =
                kind != Kind::Git && state.is_file() && writers_of(&path) == Writers::Some;
            let flags = if state.is_dir() { AtFlags::REMOVEDIR } else { AtFlags::empty() };
            if is_in_use || unlinkat(&entry.dir, entry.name, flags).is_ok() {
                self.journal.records.remove(&path);
            } else {
                continue;
            }
            let name = name_of(&path);
            let is_only_a_signal =
                name.ends_with(b"-shm") || name.ends_with(b".lock") || is_database_log(name);
            if state.is_dir()
                && (kind == Kind::Protected
                    || self.drafts.keys().any(|draft| draft.starts_with(&path)))
            {
                held.insert(PathEntry::new(&path, kind, State::Absent, state));
            } else if state.size() > 0 && kind != Kind::Git && !is_only_a_signal && !is_in_use {
                self.remarks.insert(Remark::TemporaryRemoved(path));
            }
        }
    }

    fn hold_drafts(&self, held: &mut Change) -> io::Result<()> {
        for (path, draft) in self.drafts.iter().filter(|(path, _)| self.has_draft(path)) {
            let file = self.draft_file(path);
            let after = match &draft.drafted {
                Drafted::Nothing => State::Absent,
                Drafted::Link(target) => State::Link(target.clone()),
                // A kill may have come between the journal's line and the file.
                Drafted::File(_) if !file.exists() => continue,
                Drafted::File(mode) => {
                    if self.access.is_filtered(path) {
                        std::fs::write(&file, self.content_of_draft(path)?)?;
                    }
                    State::of_copy(&file, path)?.with_mode(*mode)
                }
            };
            let kind = if draft.is_frozen && !self.access.rules.is_protected(path) {
                Kind::Edit
            } else {
                Kind::Protected
            };
            let entry = PathEntry {
                objection: draft.objection.clone(),
                ..PathEntry::new(path, kind, draft.before.clone(), after)
            };
            let has_landed = entry.after.is_file() && entry.after.is_at(path)?;
            if !entry.is_no_change() && !has_landed {
                held.insert(entry);
            }
        }
        held.add_missing_folders();
        Ok(())
    }

    fn claim_own_files(&self) -> Result<()> {
        let made = Made { rules: &self.access.rules };
        let is_own = |record: &&JournalRecord| {
            (record.before == State::Absent || record.was_owned)
                && !(record.is_hidden || record.raced || record.kind == Kind::Cache)
                && made.is_worth_claiming(&record.path, record.kind)
                && record.is_intact()
        };
        let version =
            |record: &JournalRecord| Some((record.path.0.clone(), Stamp::at(&record.path)?));
        made.claim(self.journal.records.values().filter(is_own).filter_map(version).collect())
    }
}

/// A file that cannot be read is known by its time.
fn entry_of(record: &JournalRecord, journal: &Journal) -> Option<PathEntry> {
    let path: &Path = &record.path;
    let state_of =
        |file: &Path| State::of_copy(file, path).or_else(|_| State::quickly_at(file)).ok();
    let was_intact = record.is_intact();
    let mut after = state_of(path).unwrap_or(State::Absent);
    let raced = record.raced || !was_intact || !record.is_intact();
    if raced && record.left == Left::Nothing {
        after = State::Absent;
    }
    let saved = journal.saved_file(path);
    let holder = record.moved_to.as_deref().filter(|holder| {
        journal.intact(holder).is_some_and(|holder| holder.holds_unsaved && !holder.raced)
    });
    let earlier = match holder {
        _ if !record.before.is_file() => None,
        _ if saved.exists() => state_of(&saved),
        Some(holder) if holder == path => Some(after.clone()),
        Some(holder) => state_of(holder),
        None => None,
    };
    let earlier = earlier
        .filter(State::is_file)
        .zip(record.before.mode())
        .map(|(state, mode)| state.with_mode(mode));
    let entry =
        PathEntry::new(path, record.kind, earlier.unwrap_or_else(|| record.before.clone()), after);
    let moved_to = record.moved_to.clone().filter(|holder| **holder != *path);
    (entry.after != State::Special).then_some(PathEntry { raced, moved_to, ..entry })
}
