//! Applies and undoes the refs and objects of a change, through git's own commands.
//!
//! So it does not matter how the repository stores them, nor whether it was repacked in between.

use std::io;
use std::path::Path;

use skillcage_files::{Entry, copy_file};
use skillcage_git::{Git, Index, RefMove, Repository, hex, mode};

use crate::change::{Change, GitChange, Side, paths_in};
use crate::conflicts::{Conflict, Conflicts};
use crate::error::{ChangeError, Result};

fn moves(git: &GitChange, to: Side) -> Vec<RefMove> {
    git.refs.iter().map(|one| if to == Side::New { one.clone() } else { one.reversed() }).collect()
}

/// git as it will be on that side of the change.
fn git_on(change: &Change, repository: &Repository, side: Side) -> Git {
    let objects = change.objects_for(&repository.common_dir).join("objects");
    let git = repository.git().with_more_objects(&objects);
    match change.entries.get(&repository.common_dir.join("shallow")) {
        Some(entry) if change.file(entry, side).exists() || !entry.state(side).is_file() => {
            git.with_shallow_file(&change.file(entry, side))
        }
        _ => git,
    }
}

/// The refs that someone else has moved, and those whose objects are gone.
pub(crate) fn conflicts(change: &Change, to: Side) -> Result<Conflicts> {
    let mut found = Conflicts::new();
    for part in change.git().iter().filter(|part| !part.refs.is_empty()) {
        let repository = Repository::of_git_dir(&part.git_dir, None);
        let git = git_on(change, &repository, to);
        let exists = part.git_dir.join("HEAD").is_file();
        let now = exists.then(|| git.refs()).transpose().map_err(ChangeError::at(&part.git_dir))?;
        let mut pending = moves(part, to);
        pending.retain(|one| now.as_ref().is_none_or(|now| now.get(&one.name) != one.new.as_ref()));
        let ids: Vec<_> = pending.iter().filter_map(|one| one.new.as_ref()?.id()).collect();
        let has_objects = ids.is_empty() || git.gained_by(&ids, repository.is_partial()).is_ok();
        for one in &pending {
            if now.as_ref().is_none_or(|now| now.get(&one.name) != one.old.as_ref()) {
                found.insert(part.git_dir.join(&one.name), Conflict::Changed);
            } else if !has_objects {
                found.insert(part.git_dir.join(&one.name), Conflict::ObjectsGone);
            }
        }
    }
    for entry in change.entries().filter(|entry| entry.kind == skillcage_grants::Kind::Git) {
        let git_dir = entry.path().parent().filter(|dir| dir.join("HEAD").is_file());
        if let Some(git_dir) = git_dir.filter(|_| entry.path().ends_with("index")) {
            let repository = Repository::of_git_dir(git_dir, None);
            let index =
                Index::read(&change.file(entry, to), repository.object_format(), &[git_dir]);
            let git = git_on(change, &repository, to);
            if index.is_some_and(|index| !has_staged_objects(&git, &repository, &index)) {
                found.insert(entry.path().to_owned(), Conflict::ObjectsGone);
            }
        }
    }
    Ok(found)
}

/// Whether git has every file that `index` stages and the present index does not.
pub(crate) fn has_staged_objects(git: &Git, repository: &Repository, index: &Index) -> bool {
    let present = repository.index();
    let is_loose = |id: &str| {
        let (folder, name) = id.split_at(2);
        repository.common_dir.join("objects").join(folder).join(name).exists()
    };
    let staged = index.entries().iter().filter(|entry| {
        entry.mode() != mode::SUBMODULE
            && !entry.is_only_announced()
            && present.as_ref().is_none_or(|present| present.like(entry).is_none())
    });
    let ids: String =
        staged.map(|entry| hex(&entry.id)).filter(|id| !is_loose(id)).map(|id| id + "\n").collect();
    ids.is_empty() || repository.is_partial() || git.has_objects(&ids)
}

/// git must never find a ref whose objects are missing, so these go first. None is ever taken out again.
pub(crate) fn import_objects(change: &Change) -> Result<()> {
    for part in change.git() {
        let stored = change.objects_for(&part.git_dir);
        let import = || {
            Git::at(&part.git_dir).import_objects(&stored.join("objects"))?;
            copy_missing(&stored.join("lfs/objects"), &part.git_dir.join("lfs/objects"))
        };
        if stored.exists() {
            import().map_err(ChangeError::at(&part.git_dir))?;
        }
    }
    Ok(())
}

/// LFS has no command that takes an object in.
fn copy_missing(from: &Path, to: &Path) -> io::Result<()> {
    for source in paths_in(from) {
        let target = to.join(source.file_name().unwrap_or_default());
        if source.is_dir() {
            copy_missing(&source, &target)?;
        } else if !target.exists() {
            let staged = target.with_extension(skillcage_base::random_id());
            std::fs::create_dir_all(to)?;
            copy_file(&Entry::at(&source)?, &Entry::at(&staged)?)?;
            std::fs::rename(staged, target)?;
        }
    }
    Ok(())
}

/// Moves each ref that is not spared, and is not there already.
pub(crate) fn move_refs(change: &Change, to: Side, spared: &Conflicts) -> Result<()> {
    let id = change.dir.file_name().unwrap_or_default().display();
    let reason = format!("skillcage {} {id}", if to == Side::New { "apply" } else { "undo" });
    for part in change.git() {
        let mut pending = moves(part, to);
        pending.retain(|one| !spared.contains_key(&part.git_dir.join(&one.name)));
        if pending.is_empty() {
            continue;
        }
        let git = Git::at(&part.git_dir);
        let moved = git.refs().and_then(|now| {
            pending.retain(|one| now.get(&one.name) != one.new.as_ref());
            git.move_refs(&pending, &reason)
        });
        moved.map_err(ChangeError::at(&part.git_dir))?;
    }
    Ok(())
}
