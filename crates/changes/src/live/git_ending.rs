//! The end of a live call in git's directories: checks what git wrote with no lock, and sorts out what `undo` needs.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use skillcage_files::{Entry, State, read_file};
use skillcage_grants::{ChangeFacts, GitFile, GitPath, Kind, OPERATION_FOLDERS};

use super::Live;
use super::admission::Admitted;
use super::journal::Fate;
use super::staged::StagedFile;
use crate::change::{Change, GitChange, below};
use crate::git_checks::{GitText, MAX_CHECKED_BYTES, joined};
use crate::repositories::mark_checked;

impl Live {
    fn text_of(&self, git_path: &GitPath) -> GitText {
        let text = |file: &Path| {
            String::from_utf8_lossy(&read_file(file, MAX_CHECKED_BYTES).unwrap_or_default())
                .into_owned()
        };
        let path = git_path.path();
        GitText {
            relative: git_path.relative.clone(),
            old: text(&self.journal.saved_file(&path)),
            new: text(&path),
        }
    }

    /// The files of one kind that the call has written and that are still there, by their git directories.
    fn written_texts(&self, file: GitFile) -> BTreeMap<PathBuf, Vec<GitText>> {
        let mut texts: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let records = self
            .journal
            .records
            .values()
            .filter(|record| record.kind == Kind::Git && record.path.is_file());
        for git_path in records.filter_map(|record| self.access.rules.git_path(&record.path)) {
            if git_path.file() == file {
                texts.entry(git_path.git_dir.clone()).or_default().push(self.text_of(&git_path));
            }
        }
        texts
    }

    pub(super) fn end_in_git_dirs(&mut self) -> io::Result<()> {
        self.remove_duplicate_objects();
        for (git_dir, logs) in self.written_texts(GitFile::Record) {
            self.clean_logs(&git_dir, &logs)?;
        }
        for (git_dir, files) in self.written_texts(GitFile::Operation) {
            let repository = self.repository_of(&git_dir);
            let mut objections = self.check_of(&repository).objections_to_operation(&files);
            objections.retain(|clause| !self.agreed.contains(clause));
            if let Some(words) = joined(&objections) {
                files.iter().try_for_each(|file| {
                    self.hold_instead(&git_dir.join(&file.relative), &words)
                })?;
            }
        }
        let checked = self.new_repositories.iter().filter(|(_, is_checked)| **is_checked);
        checked.for_each(|(git_dir, _)| mark_checked(git_dir));
        Ok(())
    }

    fn clean_logs(&mut self, git_dir: &Path, logs: &[GitText]) -> io::Result<()> {
        let repository = self.repository_of(git_dir);
        let has_passed =
            |id: &str| self.passed_ids.contains(&(repository.common_dir.clone(), id.to_owned()));
        if self.new_repositories.get(&repository.common_dir) == Some(&false)
            || logs.iter().flat_map(GitText::added_ids).all(has_passed)
        {
            return Ok(());
        }
        let cleaned = self.check_of(&repository).cleaned_logs(logs);
        for (log, content) in logs.iter().zip(cleaned) {
            if let Some(content) = content {
                self.replace(&git_dir.join(&log.relative), content.as_bytes())?;
            }
        }
        Ok(())
    }

    fn replace(&mut self, path: &Path, content: &[u8]) -> io::Result<()> {
        let entry = Entry::at(path)?;
        let staged = StagedFile::vacant(path.parent().unwrap_or(path), self.journal.call_dir());
        staged.write(content, entry.mode(), &entry)?;
        self.prepare(&entry, &Admitted::Real(Kind::Git), Fate::Removed)?;
        staged.place(&entry).map(|()| self.journal.end_operation())
    }

    /// One of the user's tools would act on it, so it waits for their word like a draft.
    pub(super) fn hold_instead(&mut self, path: &Path, objection: &str) -> io::Result<()> {
        let (entry, content) = (Entry::at(path)?, self.journal.call_dir().join("taken"));
        std::fs::write(&content, read_file(path, MAX_CHECKED_BYTES)?)?;
        match read_file(&self.journal.saved_file(path), MAX_CHECKED_BYTES) {
            Ok(earlier) => self.replace(path, &earlier)?,
            Err(_) => self
                .unlink(&entry, &Admitted::Real(Kind::Git))
                .map(|_| self.journal.end_operation())?,
        }
        if let Some(folder) = path.parent().filter(|dir| self.is_new(dir)) {
            self.journal.amend(folder, |record| record.is_temporary = true);
        }
        Ok(self.hold_copy(path, &content, entry.mode(), objection)?)
    }

    /// In a git directory that was there before and stays, refs go back through git, and objects stay.
    pub(super) fn keep_what_undo_needs(&mut self, change: &mut Change) {
        let mut lasting = BTreeMap::new();
        let mut is_lasting = |git_dir: &Path| {
            *lasting
                .entry(git_dir.to_owned())
                .or_insert_with(|| !self.is_new(git_dir) && git_dir.join("HEAD").is_file())
        };
        let paths: Vec<_> = change
            .entries()
            .rev()
            .filter(|entry| entry.kind == Kind::Git)
            .map(|entry| entry.path().to_owned())
            .collect();
        for path in paths {
            let Some(git_path) =
                self.access.rules.git_path(&path).filter(|git_path| is_lasting(&git_path.git_dir))
            else {
                continue;
            };
            let has_entries = below(&change.entries, &path).next().is_some();
            let Some(entry) = change.entries.get_mut(&path) else { continue };
            let (file, is_stash) =
                (git_path.file(), git_path.relative == Path::new("logs/refs/stash"));
            let is_needless = if entry.before.is_dir() || entry.after.is_dir() {
                let is_operation =
                    OPERATION_FOLDERS.iter().any(|folder| git_path.relative == Path::new(folder));
                !is_operation && (!has_entries || git_path.relative.starts_with("logs"))
            } else if file == GitFile::Record && !is_stash {
                // git writes the logs itself as it moves the refs back.
                let text = self.text_of(&git_path);
                entry.follows = true;
                !git_path.relative.starts_with("logs") || text.new.starts_with(&text.old)
            } else {
                file.holds_refs()
                    || (file.holds_objects() && entry.before == State::Absent)
                    || git_path.relative.starts_with("gc.pid")
            };
            if is_needless {
                let _ = std::fs::remove_file(self.journal.saved_file(&path));
                change.entries.remove(&path);
            }
        }
        for (git_dir, moves) in self.journal.refs.iter().filter(|(git_dir, _)| is_lasting(git_dir))
        {
            let refs: Vec<_> = moves.values().filter(|one| one.old != one.new).cloned().collect();
            if !refs.is_empty() {
                change.git.push(GitChange {
                    git_dir: git_dir.as_path().into(),
                    refs,
                    objection: None,
                });
            }
        }
    }
}
