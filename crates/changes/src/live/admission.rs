//! Decides how each write of a live call is carried out, if at all.

use std::io;
use std::path::Path;
use std::sync::PoisonError;

use rustix::io::Errno;
use skillcage_files::{Entry, FileRefusal, State};
use skillcage_grants::{
    ChangeFacts, FileReason, GitFile, GitPath, Kind, Ownership, PathChange, SettledFacts, Shape,
    is_temporary_name,
};

use super::Live;
use super::journal::Fate;
use crate::git_checks::joined;
use crate::made::temp_folder_of;
use crate::settlement::Remark;

pub(super) const PLAIN_FILE: Shape<'_> = Shape::File { is_executable: false };

/// How a write may go on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Admitted {
    /// On the real file.
    Real(Kind),
    /// The same, on one that is removed when the call ends.
    Temporary(Kind),
    /// On a draft, which lands only if its content passes.
    Draft,
    /// git believes what is at this path, so only checked content gets there.
    Checked(GitPath),
}

pub(super) fn file_shape(mode: u32) -> Shape<'static> {
    Shape::File { is_executable: mode & 0o111 != 0 }
}

pub(super) fn name_of(path: &Path) -> &[u8] {
    path.file_name().unwrap_or_default().as_encoded_bytes()
}

/// The real disk, in the middle of a call.
impl ChangeFacts for Live {
    fn settled(&self) -> &impl SettledFacts {
        &self.access
    }

    fn is_marked(&self, dir: &Path, name: &str) -> bool {
        let mark = dir.join(name);
        let mut marks = self.marks.lock().unwrap_or_else(PoisonError::into_inner);
        if self.journal.records.contains_key(&mark) {
            return mark.exists() && (self.is_new(dir) || !self.is_new(&mark));
        }
        *marks.entry(mark).or_insert_with_key(|mark| mark.exists())
    }

    fn is_new(&self, path: &Path) -> bool {
        self.journal
            .records
            .get(path)
            .map_or_else(|| !path.exists(), |record| record.before == State::Absent)
    }
}

impl Live {
    /// Whose the path was when the call began, or else whether the call has made it.
    pub(super) fn ownership(&mut self, path: &Path) -> Ownership {
        let now = super::version::FileVersion::at(path);
        let record = self.journal.records.get(path).filter(|record| record.is_intact_as(now));
        match record
            .map(|record| record.is_hidden || (record.before != State::Absent && !record.was_owned))
        {
            Some(true) => Ownership::Foreign,
            _ if now.is_none() => Ownership::Absent,
            Some(false) => Ownership::Owned,
            None if self.is_own_from_before(path) => Ownership::Owned,
            None => Ownership::Foreign,
        }
    }

    /// Whoever puts a file into the skill's folder in `/tmp` means it for the skill.
    fn is_own_from_before(&mut self, path: &Path) -> bool {
        self.ledger.owns(path)
            || temp_folder_of(&self.access.rules, path)
                .is_some_and(|folder| self.ledger.owns(folder))
    }

    pub(super) fn may_read(&mut self, path: &Path) -> Result<(), FileReason> {
        let reason = match self.access.may_read(path) {
            Err(reason @ (FileReason::Secret | FileReason::NotGranted)) => reason,
            decided => return decided,
        };
        // A tracked file with a secret's name stays open to the call that has edited it.
        let is_own_edit = reason == FileReason::Secret
            && !self.access.is_secret_by_index(path)
            && self.journal.records.contains_key(path);
        if is_own_edit || self.ownership(path) == Ownership::Owned { Ok(()) } else { Err(reason) }
    }

    /// Outside what the skill can see, an error must not tell which folders exist.
    pub(super) fn reach<'a>(&mut self, path: &'a Path) -> Result<Entry<'a>, FileRefusal> {
        let errno = match Entry::at(path) {
            Ok(entry) => return Ok(entry),
            Err(errno) => errno,
        };
        let (rules, parent) = (&self.access.rules, path.parent().unwrap_or(path));
        // The view has the folders on the way to a grant.
        let is_on_the_way = rules
            .allow_write
            .iter()
            .any(|grant| grant.matches(path) && grant.base().starts_with(path));
        if errno == Errno::NOENT && is_on_the_way && !rules.in_project(path) {
            let missing: Vec<_> =
                parent.ancestors().take_while(|dir| dir.symlink_metadata().is_err()).collect();
            for dir in missing.into_iter().rev() {
                let entry = Entry::at(dir)?;
                self.prepare(&entry, &Admitted::Real(Kind::Edit), Fate::Kept)?;
                rustix::fs::mkdirat(&entry.dir, entry.name, skillcage_files::mode_from(0o755))?;
            }
            return Ok(Entry::at(path)?);
        }
        let is_in_sight = rules.in_temp_dir(path).is_some()
            || rules.is_write_granted(path)
            || self.may_read(parent).is_ok();
        Err(if is_in_sight {
            errno.into()
        } else {
            FileRefusal::write(path)(FileReason::NotGranted)
        })
    }

    /// Whether `path` may become `after`.
    pub(super) fn admit(&mut self, path: &Path, after: Shape<'_>) -> Result<Admitted, FileRefusal> {
        self.decide(path, after).map_err(FileRefusal::write(path))
    }

    fn decide(&mut self, path: &Path, after: Shape<'_>) -> Result<Admitted, FileReason> {
        if self.is_in_own_folder(path) {
            return self
                .access
                .rules
                .check_write_denials(path)
                .map(|()| Admitted::Real(Kind::Cache));
        }
        self.nested_hooks.protect_around(path, &mut self.access.rules);
        let before = self.ownership(path);
        let git_path = self.access.rules.git_path(path);
        if git_path.as_ref().is_some_and(|git_path| self.is_probe_of_git_init(git_path, after))
            && before != Ownership::Foreign
        {
            return Ok(Admitted::Temporary(Kind::Git));
        }
        let rules = &self.access.rules;
        let kind = rules.classify(PathChange { path, before, after }, self)?;
        let is_temporary = match self.journal.intact(path) {
            Some(record) if path.symlink_metadata().is_ok() => record.is_temporary,
            _ => before == Ownership::Absent,
        };
        match (kind, git_path) {
            (Kind::Protected, _) if rules.applies_unasked(path, kind) => Ok(Admitted::Real(kind)),
            (_, Some(git_path)) => self.decide_in_git_dir(git_path, kind, after, is_temporary),
            _ if rules.applies_unasked(path, kind) => Ok(Admitted::Real(kind)),
            (Kind::Protected, _)
                if is_temporary
                    && !matches!(after, Shape::Link { .. } | Shape::Dir)
                    && self.is_next_version_of_granted_file(path) =>
            {
                Ok(Admitted::Temporary(Kind::Edit))
            }
            (Kind::Protected, _) if rules.in_project(path) || rules.is_write_granted(path) => {
                Ok(Admitted::Draft)
            }
            (Kind::Protected, _) => Err(FileReason::Protected),
            (Kind::Edit | Kind::Output | Kind::Cache, _)
                if is_temporary
                    && is_temporary_name(name_of(path))
                    && !matches!(after, Shape::Link { .. })
                    && self.is_place_for_temporary(path) =>
            {
                Ok(Admitted::Temporary(kind))
            }
            (Kind::Cache, _) => Err(FileReason::Cache),
            _ if rules.in_project(path) || rules.in_temp_dir(path).is_some() => {
                Err(FileReason::NotApplied)
            }
            _ => Err(FileReason::NotGranted),
        }
    }

    /// A sandbox may write there with no check, so no file is shared between such a folder and the user's.
    pub(super) fn is_in_own_folder(&self, path: &Path) -> bool {
        self.access
            .rules
            .data_dir
            .iter()
            .chain(&self.access.private)
            .any(|dir| path.starts_with(dir) && path != dir)
    }

    /// Outside the project, that is beside a granted file, which a program may replace by renaming.
    fn is_place_for_temporary(&self, path: &Path) -> bool {
        let rules = &self.access.rules;
        rules.in_project(path)
            || (rules.creates_in_temp && rules.in_temp_dir(path).is_some())
            || rules.allow_write.iter().any(|grant| grant.base().parent() == path.parent())
    }

    /// Scripts write `NAME.tmp` or `NAME.tmp.PID`, and rename that.
    fn is_next_version_of_granted_file(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit()).trim_end_matches('.');
        stem.strip_suffix(".tmp").is_some_and(|own| {
            self.access.rules.applies_unasked(&path.with_file_name(own), Kind::Protected)
        })
    }

    /// `git init` tries whether the file system has links.
    fn is_probe_of_git_init(&self, git_path: &GitPath, after: Shape<'_>) -> bool {
        let name = git_path.relative.as_os_str().as_encoded_bytes();
        let is_harmless = match after {
            Shape::Link { target, .. } => target == Path::new("testing"),
            Shape::Dir | Shape::Special => false,
            Shape::File { .. } | Shape::Absent => true,
        };
        is_harmless
            && name.len() == 7
            && name.starts_with(b"t")
            && name.iter().all(u8::is_ascii_alphanumeric)
            && self.new_repositories.contains_key(&git_path.git_dir)
    }

    fn decide_in_git_dir(
        &self,
        git_path: GitPath,
        kind: Kind,
        after: Shape<'_>,
        is_temporary: bool,
    ) -> Result<Admitted, FileReason> {
        let (rules, path) = (&self.access.rules, git_path.path());
        let is_folder = after == Shape::Dir || (after == Shape::Absent && path.is_dir());
        if after == Shape::Absent
            && self.may_remove_whole(&git_path)
            && !self.drafts.contains_key(&path)
        {
            return Ok(if git_path.file().holds_refs() && !is_folder {
                Admitted::Checked(git_path)
            } else {
                Admitted::Real(Kind::Git)
            });
        } else if kind == Kind::Protected {
            return Ok(Admitted::Draft);
        }
        // `git status` refreshes the index, and has LFS store each changed file that it looks at.
        let is_for_status = git_path.relative.starts_with("lfs")
            || ["index", "index.lock"].iter().any(|name| git_path.relative == Path::new(name));
        if !rules.writes_git && is_for_status && is_folder && is_temporary {
            return Ok(Admitted::Temporary(Kind::Git));
        } else if !rules.writes_git && (!is_for_status || is_folder) {
            return Err(FileReason::GitData);
        } else if git_path.git_dir.ends_with(".git")
            && self.is_new(&git_path.git_dir)
            && !rules.is_write_granted(&path)
        {
            return Err(FileReason::NotApplied);
        }
        Ok(match git_path.file() {
            GitFile::Temporary if is_temporary => Admitted::Temporary(Kind::Git),
            _ if is_folder => Admitted::Real(Kind::Git),
            // git takes a work tree for gone, and prunes its commits, if this file says so.
            GitFile::Plain
                if git_path.relative == Path::new("gitdir") && !self.is_new(&git_path.git_dir) =>
            {
                Admitted::Checked(git_path)
            }
            GitFile::Record | GitFile::Operation | GitFile::Plain => Admitted::Real(Kind::Git),
            GitFile::PackMark if after != Shape::Absent || self.is_new(&path) => {
                Admitted::Real(Kind::Git)
            }
            _ => Admitted::Checked(git_path),
        })
    }

    /// Another repository in the project, a submodule or a linked work tree goes like any folder, and is saved.
    pub(super) fn may_remove_whole(&self, git_path: &GitPath) -> bool {
        let rules = &self.access.rules;
        let is_projects = rules.git_dirs.contains(&git_path.git_dir)
            || (rules.project.as_deref() == git_path.git_dir.parent()
                && !self.new_repositories.contains_key(&git_path.git_dir));
        let is_granted = if git_path.git_dir.ends_with(".git") {
            rules.is_write_granted(&git_path.path())
        } else {
            rules.writes_git
                && (self.is_new(&git_path.git_dir) || !has_work_tree(&git_path.git_dir))
        };
        !is_projects && is_granted && git_path.file() != GitFile::Temporary
    }

    /// Fails unless a person has agreed to each of these.
    pub(super) fn object(
        &mut self,
        path: &Path,
        mut objections: Vec<String>,
    ) -> Result<(), FileRefusal> {
        objections.retain(|clause| !self.agreed.contains(clause));
        let Some(words) = joined(&objections) else { return Ok(()) };
        self.raised.insert(words.clone(), objections);
        Err(FileRefusal::write(path)(FileReason::Objection(words)))
    }

    /// Saves what is at an admitted path, and writes that down.
    pub(super) fn prepare(
        &mut self,
        entry: &Entry<'_>,
        admitted: &Admitted,
        fate: Fate,
    ) -> Result<(), FileRefusal> {
        self.prepare_unflushed(entry, admitted, fate)?;
        self.journal.flush().map_err(not_saved(entry.path))
    }

    pub(super) fn prepare_unflushed(
        &mut self,
        entry: &Entry<'_>,
        admitted: &Admitted,
        fate: Fate,
    ) -> Result<(), FileRefusal> {
        let path = entry.path;
        let kind = match admitted {
            Admitted::Real(kind) | Admitted::Temporary(kind) => *kind,
            Admitted::Draft => Kind::Protected,
            Admitted::Checked(_) => Kind::Git,
        };
        let was_owned = entry.status.is_some()
            && !self.journal.records.contains_key(path)
            && self.is_own_from_before(path);
        if !self.journal.prepare(entry, kind, was_owned, fate).map_err(not_saved(path))? {
            self.remarks.insert(Remark::NotSaved(path.to_owned()));
        }
        let is_temporary = matches!(admitted, Admitted::Temporary(_));
        if self.journal.records.get(path).is_some_and(|record| record.is_temporary != is_temporary)
        {
            self.journal.amend(path, |record| record.is_temporary = is_temporary);
        }
        Ok(())
    }
}

/// Whether it is the git directory of a linked work tree that is still there.
fn has_work_tree(git_dir: &Path) -> bool {
    let pointer = std::fs::read_to_string(git_dir.join("gitdir")).unwrap_or_default();
    !pointer.trim().is_empty() && git_dir.join(pointer.trim_end()).exists()
}

pub(super) fn not_saved(path: &Path) -> impl FnOnce(io::Error) -> FileRefusal {
    move |error| FileRefusal::write(path)(FileReason::NotSaved(error.to_string()))
}
