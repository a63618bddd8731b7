//! git publishes a file by renaming it. What is checked here, and published, is a private copy.

use std::io::{Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::SystemTime;

use rustix::fs::OFlags;
use skillcage_base::real_path;
use skillcage_files::{Entry, FileRefusal, State, open_to_read, read_file};
use skillcage_git::{
    Index, RefMove, Repository, hex, is_large_object_of, is_loose_object_of, parse_packed_refs,
    render_packed_refs, with_tokens,
};
use skillcage_grants::{ChangeFacts, FileReason, GitFile, GitPath, Kind};

use super::Live;
use super::admission::{Admitted, not_saved};
use super::draft_record::{Draft, Drafted};
use super::journal::{Fate, Left};
use super::staged::StagedFile;
use crate::change::{below, paths_in};
use crate::git_checks::{
    GitCheck, MAX_CHECKED_BYTES, Replaced, encode_with_true_times, objections_to_exclusions,
    objections_to_settings,
};
use crate::repositories::mark_unchecked;

impl Live {
    pub(super) fn repository_of(&self, git_dir: &Path) -> Repository {
        Repository::of_git_dir(git_dir, self.access.rules.project.as_deref())
    }

    pub(super) fn check_of<'a>(&'a self, repository: &'a Repository) -> GitCheck<'a> {
        GitCheck { access: &self.access, history: &self.history, repository, git: repository.git() }
    }

    /// A repository that the call makes vouches for nothing, until all that is in it has passed the checks.
    pub(super) fn note_new_folder(&mut self, dir: &Path) {
        let Some(GitPath { git_dir, .. }) = self.access.rules.git_path(dir) else { return };
        let is_linked = git_dir.parent().is_some_and(|above| above.ends_with("worktrees"));
        let is_new =
            !is_linked && self.is_new(&git_dir) && !self.new_repositories.contains_key(&git_dir);
        if is_new && mark_unchecked(&git_dir) {
            self.new_repositories.insert(git_dir, true);
        }
    }

    /// Gives up on checking a new repository. Gives `false` for any other, which must pass the checks.
    pub(super) fn stop_checking(&mut self, git_dir: &Path) -> bool {
        self.new_repositories.get_mut(git_dir).map(|is_checked| *is_checked = false).is_some()
    }

    fn is_unchecked(&self, repository: &Repository) -> bool {
        self.new_repositories.get(&repository.common_dir) == Some(&false)
    }

    /// In a new repository, what would be an objection only takes away the trust in its history.
    fn object_to_history(
        &mut self,
        repository: &Repository,
        path: &Path,
        objections: Vec<String>,
    ) -> Result<(), FileRefusal> {
        if objections.is_empty() || self.stop_checking(&repository.common_dir) {
            Ok(())
        } else {
            self.object(path, objections)
        }
    }

    /// Whether the content of a `.git` file ties an empty folder to a work tree's or a submodule's git directory.
    pub(super) fn is_true_pointer(&self, path: &Path, content: &[u8]) -> bool {
        let (rules, folder) = (&self.access.rules, path.parent().unwrap_or(path));
        let named = content
            .strip_prefix(b"gitdir: ")
            .map(<[u8]>::trim_ascii_end)
            .filter(|named| !named.contains(&b'\n'));
        let Some(git_dir) =
            named.map(|named| real_path(&folder.join(std::ffi::OsStr::from_bytes(named))))
        else {
            return false;
        };
        rules.writes_git
            && rules.is_write_granted(path)
            && paths_in(folder).all(|inside| inside == path)
            && !git_dir.ends_with(".git")
            && !rules.git_dirs.contains(&git_dir)
            && rules.git_path(&git_dir.join("HEAD")).is_some_and(|head| head.git_dir == git_dir)
    }

    pub(super) fn publish(&mut self, git_path: &GitPath, source: &Path) -> Result<(), FileRefusal> {
        self.publish_with_mode(git_path, source, State::quickly_at(source)?.mode().unwrap_or(0o644))
    }

    /// For a file that git, or another program, has written in place.
    pub(super) fn publish_as(
        &mut self,
        git_path: &GitPath,
        source: &Path,
        draft: &Draft,
    ) -> Result<(), FileRefusal> {
        let Drafted::File(mode) = draft.drafted else {
            return Err(FileRefusal::write(&draft.path)(FileReason::Protected));
        };
        if draft.before != State::Absent
            && (git_path.file().holds_objects() || git_path.file() == GitFile::RefTable)
        {
            return Err(FileRefusal::write(&draft.path)(FileReason::Objection(
                "it changes what git has stored".into(),
            )));
        }
        self.publish_with_mode(git_path, source, mode)
    }

    fn publish_with_mode(
        &mut self,
        git_path: &GitPath,
        source: &Path,
        mode: u32,
    ) -> Result<(), FileRefusal> {
        let (path, file) = (git_path.path(), git_path.file());
        let (target, repository) = (Entry::at(&path)?, self.repository_of(&git_path.git_dir));
        // The owner must be able to read it, and others get no more than a new file would give them.
        let mode = if target.status.is_some() {
            target.mode()
        } else {
            (mode | 0o400) & !(self.umask & 0o002)
        };
        if file == GitFile::Index {
            self.land_all();
        }
        let staged = StagedFile::vacant(&git_path.git_dir, self.journal.call_dir());
        let is_whole = match file {
            GitFile::Derived => false,
            // LFS stores it again when the file is added.
            GitFile::LargeObject if !self.access.rules.writes_git => false,
            GitFile::Index => {
                return self.publish_index(&repository, source, &target, mode, staged);
            }
            _ if file.holds_objects() || file == GitFile::RefTable => {
                target.status.is_none()
                    && self.stage_object(git_path, source, &target, mode, &staged)?
            }
            _ => {
                let content = self.checked_text(
                    git_path,
                    &repository,
                    read_file(source, MAX_CHECKED_BYTES)?,
                )?;
                staged.write(&content, mode, &target)?;
                if file == GitFile::Shallow {
                    self.check_shallow(&repository, &staged.path)?;
                }
                true
            }
        };
        if !is_whole {
            return Ok(());
        } else if file == GitFile::Pack {
            // git would take it for a pack of its own with that name, so it stays only if its index follows.
            self.prepare(&target, &Admitted::Temporary(Kind::Git), Fate::Removed)?;
        } else if self.is_new(&git_path.git_dir) || !(file.holds_objects() || file.holds_refs()) {
            self.prepare(&target, &Admitted::Real(Kind::Git), Fate::Removed)?;
        }
        self.journal.flush().map_err(not_saved(&path))?;
        staged.place(&target)?;
        if file == GitFile::PackIndex {
            self.journal.amend(&path.with_extension("pack"), |record| record.is_temporary = false);
        }
        Ok(())
    }

    /// git believes an object's name, and a pack's index.
    fn stage_object(
        &mut self,
        git_path: &GitPath,
        source: &Path,
        target: &Entry<'_>,
        mode: u32,
        staged: &StagedFile,
    ) -> Result<bool, FileRefusal> {
        let (path, file) = (target.path, git_path.file());
        if file == GitFile::Pack {
            self.stop_checking(&git_path.git_dir);
        }
        let repository = self.repository_of(&git_path.git_dir);
        let is_checked = !self.is_unchecked(&repository);
        let is_true = if file == GitFile::PackIndex && is_checked {
            repository.git().index_pack(&path.with_extension("pack"), &staged.path).is_ok()
        } else {
            staged.copy(source, mode, target)?;
            let mut names = git_path.relative.iter().rev().map(|name| name.to_string_lossy());
            let (name, folder) =
                (names.next().unwrap_or_default(), names.next().unwrap_or_default());
            let copy = open_to_read(&staged.path, OFlags::RDONLY)?;
            match file {
                GitFile::Object if is_checked => is_loose_object_of(copy, &(folder + name)),
                GitFile::LargeObject if is_checked => is_large_object_of(copy, &name),
                GitFile::Pack if is_checked => {
                    let id = name.trim_end_matches(".pack").rsplit('-').next();
                    has_checksum(copy, id.unwrap_or_default())
                }
                _ => true,
            }
        };
        if is_true {
            return Ok(true);
        }
        let words =
            format!("it brings {}, which is not what its name says", git_path.relative.display());
        Err(FileRefusal::write(path)(FileReason::Objection(words)))
    }

    fn publish_index(
        &mut self,
        repository: &Repository,
        source: &Path,
        target: &Entry<'_>,
        mode: u32,
        staged: StagedFile,
    ) -> Result<(), FileRefusal> {
        let (path, git_dir) = (target.path, repository.git_dir.as_path());
        let damaged =
            || FileRefusal::write(path)(FileReason::Objection("it damages git's index".into()));
        let mut new = Index::from_bytes(
            &read_file(source, MAX_CHECKED_BYTES)?,
            repository.object_format(),
            &[git_dir],
        )
        .ok_or_else(damaged)?;
        let present = self.history.index_of(repository);
        self.access.stop_passing_over(repository, &mut new, present.as_deref());
        // git writes its index whenever it has looked at the files, which is no change.
        let is_change =
            present.as_ref().map_or(!new.entries().is_empty(), |present| !present.means_as(&new));
        if !self.access.rules.writes_git {
            return if is_change {
                Err(FileRefusal::write(path)(FileReason::GitData))
            } else {
                Ok(())
            };
        } else if is_change {
            if self.new_repositories.contains_key(&repository.common_dir) {
                let objections = self.check_of(repository).objections_to_new_index(&new);
                self.object(path, objections)?;
            }
            if !self.is_unchecked(repository) {
                let objections = self.check_of(repository).objections_to_index(&new);
                self.object_to_history(repository, path, objections)?;
            }
        }
        // git has looked at the draft, and would take the file that has landed for the user's edit.
        for (landed, _) in
            below(&self.drafts, &repository.work_tree).filter(|(path, _)| !self.has_draft(path))
        {
            if let Some((relative, file)) =
                landed.strip_prefix(&repository.work_tree).ok().zip(landed.symlink_metadata().ok())
            {
                new.remember_file(relative.as_os_str().as_bytes(), &file);
            }
        }
        let (content, time): (_, SystemTime) =
            encode_with_true_times(&new, present.as_deref(), repository).ok_or_else(damaged)?;
        staged.write(&content, mode, target)?.set_modified(time)?;
        if is_change || target.status.is_none() {
            self.prepare(target, &Admitted::Real(Kind::Git), Fate::Removed)?;
            let left = State::of_copy(&staged.path, path)?;
            self.journal.amend(path, |record| record.left = Left::Content(left));
        }
        Ok(staged.place(target)?)
    }

    /// Gives the content to publish.
    fn checked_text(
        &mut self,
        git_path: &GitPath,
        repository: &Repository,
        content: Vec<u8>,
    ) -> Result<Vec<u8>, FileRefusal> {
        let path = git_path.path();
        let old = || read_file(&path, MAX_CHECKED_BYTES).unwrap_or_default();
        let is_new = self.new_repositories.contains_key(&repository.common_dir);
        match git_path.file() {
            GitFile::Config => {
                let content = with_tokens(&content, &old());
                let objections =
                    objections_to_settings(&old(), &content, repository, is_new, &self.access);
                self.object(&path, objections).map(|()| content)
            }
            GitFile::Exclude => {
                self.object(&path, objections_to_exclusions(&old(), &content)).map(|()| content)
            }
            GitFile::CommonDir
                if content.trim_ascii_end() == b"../.."
                    && repository.common_dir != repository.git_dir =>
            {
                Ok(content)
            }
            GitFile::Shallow => Ok(content),
            file if file.holds_refs() => {
                self.check_refs(git_path, repository, Some(content.clone()))?;
                let packed = parse_packed_refs(&content).filter(|_| file == GitFile::PackedRefs);
                Ok(packed.map_or(content, |packed| render_packed_refs(&packed)))
            }
            _ => {
                self.object(&path, vec![format!("it writes {}", path.display())]).map(|()| content)
            }
        }
    }

    /// `new` is the file that holds the new list, which need not exist.
    pub(super) fn check_shallow(
        &mut self,
        repository: &Repository,
        new: &Path,
    ) -> Result<(), FileRefusal> {
        if self.stop_checking(&repository.common_dir) {
            return Ok(());
        }
        let path = repository.common_dir.join("shallow");
        let check =
            GitCheck { git: repository.git().with_shallow_file(new), ..self.check_of(repository) };
        let content = |file: &Path| read_file(file, MAX_CHECKED_BYTES).unwrap_or_default();
        let verdict = check.objections_to_shallow(&content(&path), &content(new));
        self.object(&path, verdict.objections.clone())?;
        Ok(verdict.remember(&repository.common_dir)?)
    }

    /// Checks, and writes down, how refs move if this file gets `content`.
    pub(super) fn check_refs(
        &mut self,
        git_path: &GitPath,
        repository: &Repository,
        content: Option<Vec<u8>>,
    ) -> Result<(), FileRefusal> {
        if self.is_unchecked(repository) {
            return Ok(());
        }
        let (path, is_new) = (git_path.path(), self.is_new(&git_path.git_dir));
        let replaced = Replaced::from([(git_path.relative.clone(), content)]);
        let mut moves = match self.ref_files.moves(repository, &replaced, self.journal.call_dir()) {
            Ok(moves) => moves,
            Err(objection) => {
                return self.object_to_history(repository, &path, vec![objection.to_string()]);
            }
        };
        // git gives a new work tree a `HEAD` that names nothing, until it has checked one out.
        let is_placeholder = |one: &RefMove| {
            one.new.as_ref().is_some_and(|value| {
                value.id().is_some_and(|id| !id.contains(|digit| digit != '0'))
                    || value.target() == Some("refs/heads/.invalid")
            })
        };
        moves.retain(|one| !(is_new && is_placeholder(one)));
        // git renames a branch by removing it first, so for a moment no ref reaches its commits.
        let is_branch = |one: &RefMove| one.name.starts_with("refs/heads/") && one.has_valid_name();
        let earlier =
            self.journal.refs.get(&git_path.git_dir).into_iter().flat_map(|moves| moves.values());
        let had: Vec<_> = earlier
            .filter(|one| is_branch(one))
            .filter_map(|one| one.old.as_ref())
            .filter(|value| value.id().is_some())
            .collect();
        let gaining = moves.iter().filter(|one| {
            !(is_branch(one) && one.new.as_ref().is_some_and(|new| had.contains(&new)))
        });
        let objections =
            self.check_of(repository).objections_to_refs(&gaining.cloned().collect::<Vec<_>>());
        self.object_to_history(repository, &path, objections)?;
        for one in moves {
            let ids = [&one.old, &one.new].into_iter().flatten().filter_map(|value| value.id());
            self.passed_ids.extend(ids.map(|id| (repository.common_dir.clone(), id.to_owned())));
            // `ORIG_HEAD` and the like are nothing to undo.
            if !is_new && (one.name == "HEAD" || one.name.contains('/')) {
                self.journal.add_ref(&git_path.git_dir, one);
            }
        }
        Ok(())
    }
}

/// A pack ends in the digest that names it.
fn has_checksum(mut pack: std::fs::File, id: &str) -> bool {
    let mut trailer = vec![0; id.len() / 2];
    let from_end = SeekFrom::End(-i64::try_from(trailer.len()).unwrap_or_default());
    pack.seek(from_end).and_then(|_| pack.read_exact(&mut trailer)).is_ok() && hex(&trailer) == id
}
