//! Turns what git wrote in a preview into moves of refs, verified objects and a few checked files.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use skillcage_base::make_private_dir;
use skillcage_files::{Access, State, open_to_read, read_file};
use skillcage_git::{
    Index, RefMove, Repository, is_large_object_of, is_loose_object_of, with_tokens,
};
use skillcage_grants::{GitFile, Kind, OPERATION_FOLDERS};

use super::overlay::{WrittenPath, WrittenPaths};
use crate::change::{Change, GitChange};
use crate::error::{ChangeError, Result};
use crate::git_checks::{
    GitCheck, GitText, MAX_CHECKED_BYTES, RefFiles, Replaced, joined, objections_to_exclusions,
    objections_to_settings,
};
use crate::repositories::History;

/// What was written in one git directory, by the paths from there.
type WrittenGitFiles = BTreeMap<PathBuf, WrittenPath>;

/// Takes git's data out of `found`, and puts back what is applied as a plain file.
pub(super) fn import(
    found: &mut WrittenPaths,
    change: &mut Change,
    access: &Access,
    indexes: Vec<(PathBuf, File)>,
    scratch: &Path,
) -> Result<()> {
    let rules = &access.rules;
    let mut by_dir: BTreeMap<PathBuf, WrittenGitFiles> = BTreeMap::new();
    for (path, written) in found.extract_if(.., |_, written| written.entry.kind == Kind::Git) {
        if let Some(git_path) = rules.git_path(&path) {
            by_dir.entry(git_path.git_dir).or_default().insert(git_path.relative, written);
        }
    }
    for (path, written) in found
        .iter_mut()
        .filter(|(path, _)| rules.filtered.contains(*path) && !path.ends_with("logs/HEAD"))
    {
        restore_tokens(written).map_err(ChangeError::at(path))?;
    }
    let history = History::of(rules);
    let mut indexes: BTreeMap<_, _> = indexes.into_iter().collect();
    // In this order a shared directory's objects are in hand before its work trees need them.
    for (git_dir, mut files) in by_dir {
        files.retain(|relative, written| {
            written.entry.after.is_dir()
                || GitFile::of(relative) != GitFile::Temporary
                || is_shared_index(relative)
        });
        let stays = files.get(Path::new("HEAD")).is_none_or(|head| head.entry.after.is_file());
        if git_dir.join("HEAD").is_file() && stays {
            let repository = Repository::of_git_dir(&git_dir, rules.project.as_deref());
            let importer = Importer { access, history: &history, repository: &repository, scratch };
            importer
                .run(&mut files, change, indexes.remove(&git_dir.join("index")))
                .map_err(ChangeError::at(&git_dir))?;
        } else {
            let verb =
                if stays && files.values().any(|written| written.entry.after != State::Absent) {
                    "makes"
                } else {
                    "removes"
                };
            for written in files.values_mut() {
                written.entry.objection =
                    Some(format!("it {verb} the git directory {}", git_dir.display()));
            }
        }
        found.extend(files.into_values().map(|written| (written.entry.path().to_owned(), written)));
    }
    Ok(())
}

fn is_shared_index(relative: &Path) -> bool {
    relative.as_os_str().as_encoded_bytes().starts_with(b"sharedindex.")
}

fn content_of(written: &WrittenPath) -> io::Result<Option<Vec<u8>>> {
    Ok(written
        .entry
        .after
        .is_file()
        .then(|| read_file(&written.file, MAX_CHECKED_BYTES))
        .transpose()?)
}

fn real_content_of(written: &WrittenPath) -> Vec<u8> {
    read_file(written.entry.path(), MAX_CHECKED_BYTES).unwrap_or_default()
}

fn rewrite(written: &mut WrittenPath, content: &[u8]) -> io::Result<()> {
    std::fs::remove_file(&written.file).and_then(|()| std::fs::write(&written.file, content))?;
    let mode = written.entry.before.mode().or(written.entry.after.mode()).unwrap_or(0o644);
    written.entry.after = State::of_copy(&written.file, written.entry.path())?.with_mode(mode);
    Ok(())
}

/// git was shown the file without them, and has written it back so.
fn restore_tokens(written: &mut WrittenPath) -> io::Result<()> {
    match content_of(written)? {
        Some(content) => rewrite(written, &with_tokens(&content, &real_content_of(written))),
        None => Ok(()),
    }
}

fn text_of(relative: &Path, written: &WrittenPath) -> io::Result<GitText> {
    let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
    Ok(GitText {
        relative: relative.to_owned(),
        old: text(real_content_of(written)),
        new: text(content_of(written)?.unwrap_or_default()),
    })
}

/// Imports what a preview wrote to a git directory that was there before the call, and stays.
struct Importer<'a> {
    access: &'a Access,
    history: &'a History,
    repository: &'a Repository,
    scratch: &'a Path,
}

impl Importer<'_> {
    fn run(
        &self,
        files: &mut WrittenGitFiles,
        change: &mut Change,
        first_index: Option<File>,
    ) -> io::Result<()> {
        let Repository { git_dir, common_dir, .. } = self.repository;
        let mut take = |is_meant: &dyn Fn(&Path, &WrittenPath) -> bool| -> WrittenGitFiles {
            files.extract_if(.., |path, written| is_meant(path, written)).collect()
        };
        // git makes its own folders again, but one that is left over says that a rebase is under way.
        take(&|relative, written| {
            (written.entry.before.is_dir() || written.entry.after.is_dir())
                && !OPERATION_FOLDERS.iter().any(|folder| relative == Path::new(folder))
        });
        let objects = take(&|relative, _| GitFile::of(relative).holds_objects());
        let refs = take(&|relative, _| GitFile::of(relative).holds_refs());
        take(&|relative, _| GitFile::of(relative) == GitFile::Derived);

        let mut objections = Vec::new();
        let has_objects =
            self.keep_objects(&objects, &change.objects_for(git_dir), &mut objections)?;
        let mut git = self
            .repository
            .git()
            .with_more_objects(&change.objects_for(common_dir).join("objects"));
        if let Some(shallow) = files.get(Path::new("shallow")) {
            git = git.with_shallow_file(if shallow.entry.after.is_file() {
                &shallow.file
            } else {
                Path::new("/dev/null")
            });
        }
        let check = GitCheck {
            access: self.access,
            history: self.history,
            repository: self.repository,
            git,
        };
        let moves = self.moves(&refs, &check).unwrap_or_else(|objection| {
            objections.push(objection.to_string());
            Vec::new()
        });
        objections.extend(check.objections_to_refs(&moves));
        self.check_index(files, first_index, &check, &mut objections)?;
        self.check_files(files, &check, &mut objections)?;
        files.retain(|relative, written| {
            !written.entry.is_no_change() && !is_shared_index(relative)
        });

        // `ORIG_HEAD` and the like are nothing to undo.
        let refs: Vec<_> =
            moves.into_iter().filter(|one| one.name == "HEAD" || one.name.contains('/')).collect();
        if !refs.is_empty() || has_objects || !objections.is_empty() {
            change.git.push(GitChange {
                git_dir: git_dir.as_path().into(),
                refs,
                objection: joined(&objections),
            });
        }
        Ok(())
    }

    /// Moves those that are what their names say into `stored`. Gives whether git itself has new ones.
    fn keep_objects(
        &self,
        objects: &WrittenGitFiles,
        stored: &Path,
        objections: &mut Vec<String>,
    ) -> io::Result<bool> {
        let is_new = |written: &WrittenPath| {
            written.entry.before == State::Absent && written.entry.after.is_file()
        };
        let mut has_any = false;
        for (relative, written) in objects.iter().filter(|(_, written)| is_new(written)) {
            let (kind, place) = (GitFile::of(relative), stored.join(relative));
            let mut names = relative.iter().rev().map(|name| name.to_string_lossy());
            let (name, folder) =
                (names.next().unwrap_or_default(), names.next().unwrap_or_default());
            let open = || open_to_read(&written.file, OFlags::RDONLY);
            let mut is_true = match kind {
                GitFile::Object => is_loose_object_of(open()?, &(folder + name)),
                GitFile::LargeObject => is_large_object_of(open()?, &name),
                GitFile::PackIndex => continue,
                _ => true,
            };
            if is_true {
                make_private_dir(place.parent().unwrap_or(stored))?;
                std::fs::rename(&written.file, &place)?;
            }
            if kind == GitFile::Pack
                && self.repository.git().index_pack(&place, &place.with_extension("idx")).is_err()
            {
                is_true = false;
                std::fs::remove_file(&place)?;
            }
            if !is_true {
                objections.push(format!(
                    "it brings {}, which is not what its name says",
                    relative.display()
                ));
            }
            // LFS stores each changed file that `git status` looks at, and stores it again when it is added.
            has_any |= is_true && matches!(kind, GitFile::Object | GitFile::Pack);
        }
        Ok(has_any)
    }

    /// An error says what is held against the files.
    fn moves(&self, refs: &WrittenGitFiles, check: &GitCheck<'_>) -> io::Result<Vec<RefMove>> {
        if refs.is_empty() {
            return Ok(Vec::new());
        }
        let contents =
            refs.iter().map(|(relative, written)| Ok((relative.clone(), content_of(written)?)));
        let mut moves = RefFiles::default().moves(
            self.repository,
            &contents.collect::<io::Result<Replaced>>()?,
            self.scratch,
        )?;
        let has_raced = |name: &str| {
            refs.iter().any(|(relative, written)| {
                written.entry.raced
                    && (relative == Path::new(name) || GitFile::of(relative) != GitFile::Ref)
            })
        };
        // The user may have moved a ref meanwhile. Only a move that drops nothing of theirs still holds.
        for one in moves.iter_mut().filter(|one| has_raced(&one.name)) {
            let ids = one
                .old
                .as_ref()
                .and_then(|old| old.id())
                .zip(one.new.as_ref().and_then(|new| new.id()));
            if one.old.is_some() && !ids.is_some_and(|(old, new)| check.git.is_ancestor(old, new)) {
                one.old = skillcage_git::RefValue::unknown();
            }
        }
        Ok(moves)
    }

    fn check_index(
        &self,
        files: &mut WrittenGitFiles,
        first: Option<File>,
        check: &GitCheck<'_>,
        objections: &mut Vec<String>,
    ) -> io::Result<()> {
        let Some(written) = files.get_mut(Path::new("index")) else { return Ok(()) };
        let (git_dir, format) =
            (self.repository.git_dir.as_path(), self.repository.object_format());
        let new = Index::read(
            &written.file,
            format,
            &[written.file.parent().unwrap_or(git_dir), git_dir],
        );
        let Some(mut new) = new.filter(|_| written.entry.after.is_file()) else {
            objections.push("it removes or damages git's index".into());
            return Ok(());
        };
        let present = self.history.index_of(self.repository);
        check.access.stop_passing_over(self.repository, &mut new, present.as_deref());
        let mut bytes = Vec::new();
        let first = first
            .and_then(|mut file| file.read_to_end(&mut bytes).ok())
            .and_then(|_| Index::from_bytes(&bytes, format, &[git_dir]));
        if let Some(first) = first {
            // git writes its index whenever it has looked at the files, which is neither a change nor a conflict.
            written.entry.raced = present.as_ref().is_none_or(|present| !present.means_as(&first));
            if new.means_as(&first) {
                files.remove(Path::new("index"));
                return Ok(());
            }
        }
        objections.extend(check.objections_to_index(&new));
        // What git remembers of the copy's files is not true of the real ones.
        rewrite(written, &new.encode(|entry| present.as_ref()?.like(entry)).unwrap_or_default())?;
        if let Ok(time) = written.entry.path().metadata().and_then(|real| real.modified()) {
            File::open(&written.file)?.set_modified(time)?;
        }
        Ok(())
    }

    fn check_files(
        &self,
        files: &mut WrittenGitFiles,
        check: &GitCheck<'_>,
        objections: &mut Vec<String>,
    ) -> io::Result<()> {
        let (mut operation, mut logs) = (Vec::new(), Vec::new());
        // git writes the logs of the refs itself as they are moved, but lists the stash by its log.
        let is_dropped = |relative: &Path| {
            GitFile::of(relative) == GitFile::Record
                && !["FETCH_HEAD", "ORIG_HEAD", "logs/refs/stash"]
                    .iter()
                    .any(|kept| relative == Path::new(kept))
        };
        files.retain(|relative, _| !is_dropped(relative));
        for (relative, written) in
            files.iter_mut().filter(|(_, written)| !written.entry.is_no_change())
        {
            let (old, new) = (
                || real_content_of(written),
                || content_of(written).map(Option::unwrap_or_default),
            );
            match GitFile::of(relative) {
                GitFile::Config => {
                    restore_tokens(written)?;
                    let (old, new) =
                        (real_content_of(written), content_of(written)?.unwrap_or_default());
                    let found =
                        objections_to_settings(&old, &new, self.repository, false, self.access);
                    if !found.is_empty() {
                        written.entry.kind = Kind::Protected;
                    }
                }
                GitFile::Exclude => objections.extend(objections_to_exclusions(&old(), &new()?)),
                GitFile::Shallow => {
                    let verdict = check.objections_to_shallow(&old(), &new()?);
                    if verdict.brings_an_end() {
                        objections.push("it brings commits without their history".into());
                    }
                    objections.extend(verdict.objections);
                }
                GitFile::CommonDir => written.entry.kind = Kind::Protected,
                GitFile::Operation if !written.entry.after.is_dir() => {
                    operation.push(text_of(relative, written)?)
                }
                GitFile::Record => {
                    written.entry.follows = !relative.starts_with("logs");
                    logs.push(text_of(relative, written)?);
                }
                _ => {}
            }
        }
        objections.extend(check.objections_to_operation(&operation));
        for (log, cleaned) in logs.iter().zip(check.cleaned_logs(&logs)) {
            if cleaned.is_some() && objections.is_empty() {
                files.remove(&log.relative);
            }
        }
        Ok(())
    }
}
