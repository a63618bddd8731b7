//! Stands in for protected files. A draft lands only if the user's repository has had its content.
//!
//! What lands is a copy, since the job may keep the draft open. Any other draft is held in the end.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use skillcage_base::make_private_dir;
use skillcage_files::{
    Attribute, BYTES_PER_ENTRY, Entry, FileRefusal, Performed, State, copy_content, open_filtered,
    open_to_read, read_file, remove_tree, set_attribute,
};
use skillcage_git::mode;
use skillcage_grants::{Denial, FileReason, Shape};

use super::Live;
use super::admission::{Admitted, file_shape, not_saved};
use super::draft_record::{Draft, Drafted};
use super::journal::Fate;
use super::names::link_end;
use super::staged::StagedFile;
use super::version::FileVersion;
use crate::change::Side;
use crate::guards::weakening;

/// A larger draft is held without being compared.
const MAX_COMPARED_BYTES: u64 = 64 << 20;

impl Live {
    pub(super) fn draft_file(&self, path: &Path) -> PathBuf {
        Side::New.file(&self.journal.held_dir(), path)
    }

    /// The outcome of the last judgement, if the draft has not changed since.
    fn verdict_on(&self, draft: &Draft) -> Option<bool> {
        let (drafted, version, has_landed) = draft.judged.as_ref()?;
        (*drafted == draft.drafted && *version == FileVersion::at(&self.draft_file(&draft.path)))
            .then_some(*has_landed)
    }

    /// Whether a draft stands for the path, and differs from what has landed.
    pub(super) fn has_draft(&self, path: &Path) -> bool {
        self.drafts.get(path).is_some_and(|draft| self.verdict_on(draft) != Some(true))
    }

    /// `None` if no draft stands for the path.
    pub(super) fn draft_exists(&self, path: &Path) -> Option<bool> {
        self.drafted_state(path).map(|state| state != State::Absent)
    }

    pub(super) fn drafted_state(&self, path: &Path) -> Option<State> {
        Some(match &self.drafts.get(path).filter(|_| self.has_draft(path))?.drafted {
            Drafted::Nothing => State::Absent,
            Drafted::File(mode) => State::quickly_at(&self.draft_file(path)).ok()?.with_mode(*mode),
            Drafted::Link(target) => State::Link(target.clone()),
        })
    }

    pub(super) fn measure_drafts(&mut self) {
        let size = |path: &PathBuf| {
            FileVersion::at(&self.draft_file(path))
                .map_or(0, |version| version.size())
                .max(BYTES_PER_ENTRY)
        };
        self.drafted_bytes = self.drafts.keys().map(size).fold(0, u64::saturating_add);
    }

    fn set_draft(&mut self, path: &Path, drafted: Drafted) -> Result<(), FileRefusal> {
        let earlier = self.drafts.get(path).filter(|_| self.has_draft(path));
        let before =
            earlier.map_or_else(|| State::at(path), |earlier| Ok(earlier.before.clone()))?;
        let draft = Draft {
            path: path.into(),
            before,
            drafted,
            is_frozen: false,
            objection: None,
            judged: None,
        };
        make_private_dir(&Side::New.folder(&self.journal.held_dir()))
            .and_then(|()| self.journal.add_draft(&draft))
            .map_err(not_saved(path))?;
        self.drafts.insert(path.to_owned(), draft);
        Ok(())
    }

    /// For a removal or a link, which is whole at once.
    pub(super) fn draft(
        &mut self,
        path: &Path,
        drafted: Drafted,
    ) -> Result<Performed, FileRefusal> {
        self.set_draft(path, drafted)?;
        remove_tree(&self.draft_file(path))?;
        self.land(path);
        Ok(Performed::draft(None))
    }

    pub(super) fn hold_removal(&mut self, path: &Path) -> Result<(), FileRefusal> {
        self.set_draft(path, Drafted::Nothing)?;
        self.drafts.entry(path.to_owned()).and_modify(|draft| draft.is_frozen = true);
        Ok(remove_tree(&self.draft_file(path))?)
    }

    pub(super) fn hold_copy(
        &mut self,
        path: &Path,
        content: &Path,
        mode: u32,
        objection: &str,
    ) -> Result<(), FileRefusal> {
        self.start_file(path, Some(content), mode)?;
        self.drafts.entry(path.to_owned()).and_modify(|draft| {
            (draft.is_frozen, draft.objection) = (true, Some(objection.to_owned()))
        });
        Ok(())
    }

    pub(super) fn draft_copy(
        &mut self,
        path: &Path,
        content: &Path,
        mode: u32,
    ) -> Result<Performed, FileRefusal> {
        self.start_file(path, Some(content), mode)?;
        self.land(path);
        Ok(Performed::draft(None))
    }

    fn start_file(
        &mut self,
        path: &Path,
        content: Option<&Path>,
        mode: u32,
    ) -> Result<(), FileRefusal> {
        let open = |source: &Path| {
            if self.access.is_filtered(source) {
                open_filtered(source)
            } else {
                open_to_read(source, OFlags::RDONLY)
            }
        };
        let source = content.map(open).transpose()?;
        self.set_draft(path, Drafted::File(mode & 0o777))?;
        let file = self.draft_file(path);
        remove_tree(&file)?;
        let mut draft = Entry::at(&file)?
            .open(OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, Mode::RUSR | Mode::WUSR)?;
        Ok(source.map_or(Ok(()), |mut source| copy_content(&mut source, &mut draft))?)
    }

    pub(super) fn open_draft(
        &mut self,
        path: &Path,
        flags: OFlags,
        mode: u32,
    ) -> Result<Performed, FileRefusal> {
        let has_draft = self.has_draft(path);
        match self.drafted_state(path).map_or_else(|| State::quickly_at(path), Ok)? {
            State::Absent if flags.contains(OFlags::CREATE) => self.start_file(path, None, mode)?,
            State::Absent => return Err(Errno::NOENT.into()),
            _ if flags.contains(OFlags::CREATE | OFlags::EXCL) => return Err(Errno::EXIST.into()),
            State::File { .. } if has_draft => {}
            State::File { mode, .. } => {
                self.may_read(path).map_err(FileRefusal::write(path))?;
                self.start_file(path, Some(path).filter(|_| !flags.contains(OFlags::TRUNC)), mode)?;
            }
            _ => return Err(Errno::LOOP.into()),
        }
        let passed = flags & (OFlags::RWMODE | OFlags::APPEND | OFlags::TRUNC);
        Ok(Performed::draft(Some(Entry::at(&self.draft_file(path))?.open(passed, Mode::empty())?)))
    }

    pub(super) fn set_attribute_of_draft(
        &mut self,
        path: &Path,
        attribute: Attribute,
    ) -> Result<Performed, FileRefusal> {
        match (self.drafted_state(path), attribute) {
            (None | Some(State::Absent), _) => return Err(Errno::NOENT.into()),
            (Some(State::File { .. }), Attribute::Mode(mode)) => {
                self.set_draft(path, Drafted::File(mode & 0o777))?
            }
            (Some(State::File { .. }), Attribute::Times(_)) => {
                set_attribute(&Entry::at(&self.draft_file(path))?, attribute)?
            }
            _ => {}
        }
        Ok(Performed::draft(None))
    }

    /// A shell closes the descriptor that it was given before its command has written anything.
    pub(super) fn land_unless_empty(&mut self, path: &Path) {
        if FileVersion::at(&self.draft_file(path)).is_some_and(|version| version.size() > 0) {
            self.land(path);
        }
    }

    pub(super) fn land_all(&mut self) {
        let paths: Vec<_> = self.drafts.keys().cloned().collect();
        paths.iter().for_each(|path| self.land(path));
    }

    /// A file that is removed and written anew is one change, so its removal is held with the rest.
    pub(super) fn restore_replaced_files(&mut self) -> io::Result<()> {
        let is_replaced = |draft: &&Draft| {
            draft.drafted != Drafted::Nothing
                && self.has_draft(&draft.path)
                && draft.path.symlink_metadata().is_err()
                && self.access.rules.git_path(&draft.path).is_none()
        };
        let paths: Vec<_> =
            self.drafts.values().filter(is_replaced).map(|draft| draft.path.0.clone()).collect();
        for path in paths {
            let saved = self.journal.saved_file(&path);
            let before = self.journal.intact(&path).map(|record| record.before.clone());
            let (Some(State::File { mode, .. }), Ok(entry), true) =
                (before, Entry::at(&path), saved.exists())
            else {
                continue;
            };
            let staged =
                StagedFile::vacant(path.parent().unwrap_or(&path), self.journal.call_dir());
            staged.copy(&saved, mode, &entry)?;
            self.prepare(&entry, &Admitted::Draft, Fate::Removed)?;
            staged.place(&entry)?;
            self.journal.end_operation();
            let restored = State::at(&path)?;
            self.drafts.entry(path).and_modify(|draft| draft.before = restored);
        }
        Ok(())
    }

    /// Puts a draft's content on the real disk, if it may go there.
    pub(super) fn land(&mut self, path: &Path) {
        let is_due = |draft: &&Draft| !draft.is_frozen && self.verdict_on(draft).is_none();
        let Some(mut draft) = self.drafts.get(path).filter(is_due).cloned() else { return };
        let version = FileVersion::at(&self.draft_file(path));
        // Publishing an index lands all drafts, and must not come back to this one.
        self.drafts
            .entry(path.to_owned())
            .and_modify(|draft| draft.judged = Some((draft.drafted.clone(), version, false)));
        let landed = self.try_landing(&draft);
        draft.objection = match &landed {
            Err(FileRefusal::Denied(Denial::Write {
                reason: FileReason::Objection(words),
                ..
            })) => Some(words.clone()),
            _ => None,
        };
        draft.judged = Some((draft.drafted.clone(), version, landed.is_ok()));
        if landed.is_ok() {
            draft.before = State::at(path).unwrap_or(State::Absent);
            let _ = self.journal.add_draft(&draft);
        }
        self.drafts.insert(path.to_owned(), draft);
    }

    fn try_landing(&mut self, draft: &Draft) -> Result<(), FileRefusal> {
        let (path, stays) =
            (&*draft.path, || FileRefusal::write(&draft.path)(FileReason::Protected));
        let new = match &draft.drafted {
            Drafted::Nothing => None,
            Drafted::File(bits) => Some((git_mode(*bits), self.content_of_draft(path)?)),
            Drafted::Link(target) => Some((mode::LINK, target.as_os_str().as_bytes().to_vec())),
        };
        let (entry, present) = (Entry::at(path)?, real_version(path)?);
        if new == present
            && draft.before.mode() == self.drafted_state(path).and_then(|state| state.mode())
        {
            return Ok(());
        } else if !draft.before.is_at(path)? {
            return Err(stays());
        }
        let end = if let Drafted::Link(target) = &draft.drafted {
            link_end(path, target)
        } else {
            PathBuf::new()
        };
        let shape = match &draft.drafted {
            Drafted::Nothing => Shape::Absent,
            Drafted::File(bits) => file_shape(*bits),
            Drafted::Link(target) => Shape::Link { target, end: &end },
        };
        match (self.admit(path, shape)?, &new) {
            (Admitted::Checked(git_path), Some(_)) => {
                return self.publish_as(&git_path, &self.draft_file(path), draft);
            }
            (Admitted::Checked(git_path), None) => {
                return self.remove_from_git_dir(&git_path, &entry);
            }
            (Admitted::Draft, Some((_, content)))
                if path.ends_with(".git") && self.is_true_pointer(path, content) => {}
            (Admitted::Draft, _) => {
                // A link must not lend a protected name to a file that is free to write.
                if matches!(shape, Shape::Link { .. }) && !self.access.rules.is_protected(&end) {
                    return Err(stays());
                }
                self.check_protected_version(path, present.as_ref(), new.as_ref())?;
            }
            _ => {}
        }
        match new {
            Some((_, content)) => self.put_in_place(draft, &entry, &content),
            None => self.unlink(&entry, &Admitted::Draft).map(drop),
        }
    }

    /// A protected file may change only to a version that the repository has had, and that weakens nothing.
    fn check_protected_version(
        &mut self,
        path: &Path,
        present: Option<&(u32, Vec<u8>)>,
        new: Option<&(u32, Vec<u8>)>,
    ) -> Result<(), FileRefusal> {
        let rules = &self.access.rules;
        let is_granted = rules.is_write_granted(path) && rules.git_path(path).is_none();
        // `git checkout` removes a file before it writes the other version.
        let saved = self.journal.saved_file(path);
        let first = if saved.exists() { real_version(&saved)? } else { present.cloned() };
        let is_known =
            |(mode, content): &(u32, Vec<u8>)| self.history.holds(rules, path, *mode, content);
        let is_own = || new.is_none() && self.journal.intact(path).is_some();
        if !is_granted
            || !(new == first.as_ref() || is_own() || new.or(present).is_some_and(is_known))
        {
            return Err(FileRefusal::write(path)(FileReason::Protected));
        }
        let is_new =
            || self.journal.intact(path).is_some_and(|record| record.before == State::Absent);
        let first = first.filter(|_| saved.exists() || !is_new());
        let (old, new) = (first.as_ref().map(|(_, old)| &**old), new.map(|(_, new)| &**new));
        let adds_hook = old.is_none() && new.is_some() && self.is_git_hook(path);
        let objection = weakening(path, old, new).or(adds_hook.then_some("it adds a hook"));
        self.object(path, objection.map(str::to_owned).into_iter().collect())
    }

    fn put_in_place(
        &mut self,
        draft: &Draft,
        entry: &Entry,
        content: &[u8],
    ) -> Result<(), FileRefusal> {
        let path = &*draft.path;
        self.prepare(entry, &Admitted::Draft, Fate::Removed)?;
        let staged = StagedFile::vacant(path.parent().unwrap_or(path), self.journal.call_dir());
        match &draft.drafted {
            Drafted::Link(target) => staged.symlink(target)?,
            // Nobody else may be given the right to write to it.
            Drafted::File(bits) => drop(staged.write(
                content,
                bits & !(self.umask & 0o022) | (entry.mode() & bits),
                entry,
            )?),
            Drafted::Nothing => {}
        }
        Ok(staged.place(entry)?)
    }

    /// git was shown its settings without their tokens, and has written them back so.
    pub(super) fn content_of_draft(&self, path: &Path) -> Result<Vec<u8>, FileRefusal> {
        let content = read_file(&self.draft_file(path), MAX_COMPARED_BYTES)?;
        if !self.access.is_filtered(path) {
            return Ok(content);
        }
        Ok(skillcage_git::with_tokens(
            &content,
            &read_file(path, MAX_COMPARED_BYTES).unwrap_or_default(),
        ))
    }

    fn is_git_hook(&self, path: &Path) -> bool {
        let is_named_in_settings =
            path.parent().is_some_and(|dir| self.access.rules.protected.contains(dir));
        is_named_in_settings || path.iter().any(|name| name == ".husky" || name == ".githooks")
    }
}

fn git_mode(bits: u32) -> u32 {
    if bits & 0o100 == 0 { mode::FILE } else { mode::PROGRAM }
}

/// As git would store it.
fn real_version(path: &Path) -> io::Result<Option<(u32, Vec<u8>)>> {
    Ok(match State::quickly_at(path)? {
        State::Absent => None,
        State::File { mode, .. } => Some((git_mode(mode), read_file(path, MAX_COMPARED_BYTES)?)),
        State::Link(target) => Some((mode::LINK, target.as_os_str().as_bytes().to_vec())),
        State::Dir { .. } | State::Special => return Err(Errno::ISDIR.into()),
    })
}
