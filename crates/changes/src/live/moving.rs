//! Renames for a live call. A move never removes its source unless its target arrives.

use std::path::{Path, PathBuf};

use rustix::fs::{FileType, OFlags, RenameFlags, renameat, renameat_with};
use rustix::io::Errno;
use skillcage_files::{
    Entry, FileRefusal, Performed, State, copy_attributes, copy_content, open_to_read,
};
use skillcage_grants::secrets::has_secret_name;
use skillcage_grants::{FileReason, GitFile, Kind, Ownership, Shape};

use super::Live;
use super::admission::{Admitted, file_shape, name_of, not_saved};
use super::draft_record::Drafted;
use super::journal::Fate;
use super::names::link_end;
use crate::change::{below, paths_in};
use crate::settlement::Remark;

/// One path of what is renamed.
struct Move {
    from: PathBuf,
    to: PathBuf,
    source: Admitted,
    target: Admitted,
    /// Whether the skill may not read it.
    is_hidden: bool,
}

fn is_direct(admitted: &Admitted) -> bool {
    matches!(admitted, Admitted::Real(_) | Admitted::Temporary(_))
}

impl Live {
    pub(super) fn rename(
        &mut self,
        from: &Path,
        to: &Path,
        flags: RenameFlags,
    ) -> Result<Performed, FileRefusal> {
        let (source, target) = (self.reach(from)?, self.reach(to)?);
        if !self.draft_exists(from).unwrap_or(source.status.is_some()) {
            return Err(Errno::NOENT.into());
        } else if !(flags - RenameFlags::NOREPLACE).is_empty()
            || (to.starts_with(from) && to != from)
        {
            return Err(Errno::INVAL.into());
        } else if !flags.is_empty() && self.draft_exists(to).unwrap_or(target.status.is_some()) {
            return Err(Errno::EXIST.into());
        } else if from == to {
            return Ok(Performed::default());
        }
        let is_dir = |entry: &Entry<'_>| entry.file_type() == Some(FileType::Directory);
        match (is_dir(&source), is_dir(&target)) {
            (false, true) => Err(Errno::ISDIR.into()),
            (true, false) if target.status.is_some() => Err(Errno::NOTDIR.into()),
            (true, true) if paths_in(to).next().is_some() => Err(Errno::NOTEMPTY.into()),
            (true, _) if self.is_in_own_folder(from) != self.is_in_own_folder(to) => {
                Err(Errno::XDEV.into())
            }
            (true, _) => self.move_folder(&source, &target),
            (false, false) => self.move_file(&source, &target),
        }
    }

    fn admit_move(&mut self, from: &Path, to: &Path) -> Result<Move, FileRefusal> {
        let state = self.drafted_state(from).map_or_else(|| State::quickly_at(from), Ok)?;
        let end;
        let shape = match &state {
            State::Absent => return Err(Errno::NOENT.into()),
            State::Dir { .. } => Shape::Dir,
            State::File { mode, .. } => file_shape(*mode),
            State::Link(target) => {
                end = link_end(to, target);
                Shape::Link { target, end: &end }
            }
            State::Special => Shape::Special,
        };
        let source =
            if self.has_draft(from) { Admitted::Draft } else { self.admit(from, Shape::Absent)? };
        let target = self.admit(to, shape)?;
        // A secret must not get a name under which it can be read.
        let stays_secret = has_secret_name(name_of(to))
            && name_of(to) == name_of(from)
            && self.access.rules.in_project(to);
        let is_hidden = match self.may_read(from) {
            Err(FileReason::Secret)
                if stays_secret
                    && is_direct(&target)
                    && !self.access.rules.is_named_by_read_grant(to) =>
            {
                true
            }
            readable => readable.map(|()| false).map_err(FileRefusal::write(from))?,
        };
        if self.access.is_filtered(from) && source != Admitted::Draft {
            return Err(FileRefusal::write(from)(FileReason::Reserved));
        }
        Ok(Move { from: from.to_owned(), to: to.to_owned(), source, target, is_hidden })
    }

    fn move_file(
        &mut self,
        source: &Entry<'_>,
        target: &Entry<'_>,
    ) -> Result<Performed, FileRefusal> {
        let (from, to) = (source.path, target.path);
        let one = self.admit_move(from, to)?;
        let content = if self.has_draft(from) { self.draft_file(from) } else { from.to_owned() };
        let is_own = self.journal.intact(from).is_some_and(|record| record.is_made_by_call());
        match (&one.source, &one.target) {
            // A repack renames the pack that it has just written. The first name goes when the call ends.
            (Admitted::Checked(old), Admitted::Checked(new))
                if old.file() == new.file()
                    && matches!(new.file(), GitFile::Pack | GitFile::PackIndex) =>
            {
                self.publish(new, &content)?;
                self.remove_file(from)
            }
            (Admitted::Checked(git_path), _) => {
                let clause = format!("it moves {}", git_path.path().display());
                self.object(from, vec![clause])?;
                self.move_directly(source, target, &[one])
            }
            (_, Admitted::Checked(git_path)) if git_path.file() == GitFile::Temporary => {
                self.object_to_foreign_lock(git_path)?;
                self.move_directly(source, target, &[one])
            }
            // Such content may be dropped, since git has it or can make it again.
            (_, Admitted::Checked(git_path))
                if !is_own
                    && (git_path.file() == GitFile::Derived || git_path.file().holds_objects()) =>
            {
                Err(FileRefusal::write(to)(FileReason::Protected))
            }
            (_, Admitted::Checked(git_path)) => {
                self.publish(git_path, &content)?;
                self.remove_file(from)
            }
            (_, Admitted::Draft) => self.move_into_draft(&one, &content),
            _ if one.source == Admitted::Draft
                || self.is_in_own_folder(from) != self.is_in_own_folder(to) =>
            {
                self.copy_over(&content, target, &one.target)?;
                self.remove_file(from)
            }
            _ => {
                self.keep_attributes(source, target);
                self.move_directly(source, target, &[one])
            }
        }
    }

    fn move_into_draft(&mut self, one: &Move, content: &Path) -> Result<Performed, FileRefusal> {
        let Move { from, to, .. } = one;
        match self.drafted_state(from).map_or_else(|| State::quickly_at(from), Ok)? {
            State::Link(target) => self.draft(to, Drafted::Link(target)),
            State::File { mode, .. } => self.draft_copy(to, content, mode),
            _ => Err(Errno::PERM.into()),
        }?;
        let is_own = Entry::at(from)?.status.is_none()
            || self.journal.intact(from).is_some_and(|record| record.is_made_by_call());
        if is_own || !self.has_draft(to) {
            self.remove_file(from)?;
        } else {
            // The source goes only together with the target's arrival.
            self.hold_removal(from)?;
            self.remarks.insert(Remark::SourceKept(from.clone()));
        }
        Ok(Performed::draft(None))
    }

    fn copy_over(
        &mut self,
        content: &Path,
        target: &Entry<'_>,
        admitted: &Admitted,
    ) -> Result<(), FileRefusal> {
        let State::File { mode, .. } = State::quickly_at(content)? else {
            return Err(Errno::XDEV.into());
        };
        let mut source = if self.access.is_filtered(content) {
            skillcage_files::open_filtered(content)?
        } else {
            open_to_read(content, OFlags::RDONLY)?
        };
        if target.status.is_some() {
            self.unlink(target, admitted)?;
        }
        let mut file = self
            .open(target.path, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, mode)?
            .file
            .ok_or(Errno::IO)?;
        Ok(copy_content(&mut source, &mut file)?)
    }

    /// Programs keep a replaced file's ACL and attributes themselves, but a job cannot read them.
    fn keep_attributes(&mut self, source: &Entry<'_>, target: &Entry<'_>) {
        let is_new =
            self.journal.intact(source.path).is_some_and(|record| record.is_made_by_call());
        let are_files =
            [source, target].iter().all(|entry| entry.file_type() == Some(FileType::RegularFile));
        if is_new
            && are_files
            && !source.is_hard_linked()
            && source.mode() == target.mode()
            && let (Ok(new), Ok(old)) =
                (source.open_existing(OFlags::RDONLY), target.open_existing(OFlags::RDONLY))
        {
            let _ = copy_attributes(&old, &new, source.mode());
        }
    }

    fn move_folder(
        &mut self,
        source: &Entry<'_>,
        target: &Entry<'_>,
    ) -> Result<Performed, FileRefusal> {
        let (from, to) = (source.path, target.path);
        let (mut moves, mut guarded) = (Vec::new(), None);
        let mut pending = vec![(from.to_owned(), to.to_owned())];
        while let Some((from, to)) = pending.pop() {
            let mut one = self.admit_move(&from, &to)?;
            let is_gits = |path: &Path| {
                self.access
                    .rules
                    .git_path(path)
                    .is_some_and(|git_path| git_path.file() != GitFile::Temporary)
            };
            if !is_direct(&one.source) || !is_direct(&one.target) || is_gits(&from) || is_gits(&to)
            {
                guarded.get_or_insert_with(|| {
                    if is_direct(&one.target) && !is_gits(&to) { from.clone() } else { to.clone() }
                });
                (one.source, one.target) =
                    (Admitted::Real(Kind::Protected), Admitted::Real(Kind::Protected));
            }
            if State::quickly_at(&from)?.is_dir() {
                for found in from.read_dir()? {
                    let name = found?.file_name();
                    pending.push((from.join(&name), to.join(&name)));
                }
            }
            moves.push(one);
        }
        let drafted = below(&self.drafts, from)
            .map(|(path, _)| path.clone())
            .find(|path| self.has_draft(path));
        if let Some(path) = drafted {
            return Err(FileRefusal::write(&path)(FileReason::Protected));
        } else if let Some(path) = guarded {
            let clause = format!(
                "it moves {} to {}, and with it the protected path {}",
                from.display(),
                to.display(),
                path.display()
            );
            self.object(from, vec![clause])?;
        }
        self.move_directly(source, target, &moves)
    }

    fn move_directly(
        &mut self,
        source: &Entry<'_>,
        target: &Entry<'_>,
        moves: &[Move],
    ) -> Result<Performed, FileRefusal> {
        if rustix::fs::fstat(&source.dir)?.st_dev != rustix::fs::fstat(&target.dir)?.st_dev {
            return Err(Errno::XDEV.into());
        }
        for one in moves {
            // Nothing that is put into a cache or a temporary file is looked after there.
            let is_looked_after = matches!(one.target, Admitted::Real(kind) if kind != Kind::Cache)
                || self.ownership(&one.from) == Ownership::Owned;
            if !is_looked_after && matches!(one.target, Admitted::Temporary(_)) {
                return Err(FileRefusal::write(&one.to)(FileReason::NotApplied));
            }
            let vacant;
            let place = if one.to == target.path {
                target
            } else {
                vacant = Entry {
                    path: &one.to,
                    dir: target.dir.try_clone()?,
                    name: target.name,
                    status: None,
                };
                &vacant
            };
            self.prepare_unflushed(place, &one.target, Fate::Removed)?;
            self.prepare_unflushed(
                &Entry::at(&one.from)?,
                &one.source,
                if is_looked_after { Fate::Kept } else { Fate::Written },
            )?;
            self.journal.announce_move(&one.from, &one.to);
            if self
                .journal
                .records
                .get(&one.to)
                .is_some_and(|record| record.is_hidden != one.is_hidden)
            {
                self.journal.amend(&one.to, |record| record.is_hidden = one.is_hidden);
            }
        }
        self.journal.flush().map_err(not_saved(source.path))?;
        let replace = || renameat(&source.dir, source.name, &target.dir, target.name);
        if target.status.is_some() {
            replace()
        } else {
            match renameat_with(
                &source.dir,
                source.name,
                &target.dir,
                target.name,
                RenameFlags::NOREPLACE,
            ) {
                // NFS knows no flags, and the vacancy was checked a moment ago.
                Err(Errno::INVAL) => replace(),
                Err(Errno::EXIST) => {
                    self.journal.disown(target.path);
                    Err(Errno::EXIST)
                }
                moved => moved,
            }
        }?;
        moves.iter().for_each(|one| self.journal.note_move(&one.from, &one.to));
        // A file that is saved by renaming is closed by now, so whoever writes to it next is someone else.
        if self.journal.is_open(target.path) {
            self.journal.end_operation();
            self.journal.sweep();
        }
        self.marks
            .get_mut()
            .unwrap_or_else(std::sync::PoisonError::into_inner)
            .retain(|mark, _| !mark.starts_with(target.path));
        Ok(Performed::default())
    }
}
