//! Brings what git has written into a form that can be checked, and picks out what is no change.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use skillcage_files::State;
use skillcage_git::{ConfigFile, Index, Repository, Setting, with_tokens};
use skillcage_grants::{GitFile, Kind};

use crate::error::{ChangeError, Result};
use crate::layer::Staged;

/// Any other key of a branch, as `mergeOptions`, can make git run a program.
const BRANCH_KEYS: &[&str] = &["description", "merge", "pushremote", "rebase", "remote"];

pub(crate) fn repository_of(git_dir: &Path) -> Repository {
    let beside = || git_dir.parent().unwrap_or(git_dir).to_owned();
    let linked = std::fs::read_to_string(git_dir.join("gitdir"))
        .ok()
        .and_then(|back| Some(git_dir.join(back.trim()).parent()?.to_owned()));
    let work_tree = linked.or_else(|| Repository::work_tree_of(git_dir)).unwrap_or_else(beside);
    let known = Repository::at(&work_tree).filter(|found| found.git_dir == git_dir);
    known.unwrap_or(Repository {
        work_tree,
        git_dir: git_dir.to_owned(),
        common_dir: git_dir.to_owned(),
    })
}

/// `files` are those of one git directory, by their paths from it.
pub(crate) fn import(git_dir: &Path, files: &mut BTreeMap<PathBuf, &mut Staged>) -> Result<()> {
    let repository = repository_of(git_dir);
    for (relative, staged) in
        files.iter_mut().filter(|(_, staged)| matches!(staged.entry.after, State::File { .. }))
    {
        if relative == Path::new("index") {
            rewrite_index(&repository, staged).map_err(ChangeError::at(staged.entry.path()))?;
        } else if relative == Path::new("config") {
            restore_tokens(staged).map_err(ChangeError::at(staged.entry.path()))?;
            if changes_only_branches(staged.entry.path(), &staged.file) {
                staged.entry.kind = Kind::Git;
            }
        }
    }
    // LFS stores each changed file that `git status` looks at, and stores it again when it is added.
    let counts = |(relative, staged): (&PathBuf, &&mut Staged)| {
        staged.entry.kind == Kind::Git
            && !staged.entry.follows
            && !staged.entry.is_no_change()
            && GitFile::of(relative) != GitFile::LargeObject
    };
    if !files.iter().any(counts) {
        files
            .values_mut()
            .filter(|staged| staged.entry.kind == Kind::Git && !staged.entry.is_no_change())
            .for_each(|staged| staged.entry.kind = Kind::Cache);
    }
    Ok(())
}

/// An index can say that a changed file is unchanged, or name a tree other than its entries.
fn rewrite_index(repository: &Repository, staged: &mut Staged) -> io::Result<()> {
    let dirs = [staged.file.parent().unwrap_or(&staged.file), &repository.git_dir];
    let index = Index::read(&staged.file, repository.object_format(), &dirs);
    let Some(bytes) = index.and_then(|index| index.encode(repository.index().as_ref())) else {
        (staged.entry.kind, staged.entry.objection) =
            (Kind::Protected, Some("git's index cannot be read".into()));
        return Ok(());
    };
    std::fs::remove_file(&staged.file).and_then(|()| std::fs::write(&staged.file, bytes))?;
    // git trusts what it remembers only of files that are older than the index.
    if let Ok(time) = staged.entry.path().metadata().and_then(|real| real.modified()) {
        std::fs::File::open(&staged.file)?.set_modified(time)?;
    }
    staged.entry.after = State::at(&staged.file)?;
    Ok(())
}

/// git was shown the file without them, and has written it back so.
fn restore_tokens(staged: &mut Staged) -> io::Result<()> {
    let [Ok(Some(old)), Ok(Some(new))] = [staged.entry.path(), &staged.file].map(ConfigFile::read)
    else {
        return Ok(());
    };
    let restored = with_tokens(&new.bytes, &old.bytes);
    if restored != new.bytes {
        let mode = staged.file.metadata()?.permissions();
        std::fs::remove_file(&staged.file).and_then(|()| std::fs::write(&staged.file, restored))?;
        std::fs::set_permissions(&staged.file, mode)?;
        staged.entry.after = State::at(&staged.file)?;
    }
    Ok(())
}

fn changes_only_branches(old: &Path, new: &Path) -> bool {
    let [Ok(Some(old)), Ok(Some(new))] = [old, new].map(ConfigFile::read) else { return false };
    let is_remote = |name: &[u8]| {
        name == b"."
            || old
                .settings
                .iter()
                .any(|one| one.is("remote", "url") && one.subsection.as_deref() == Some(name))
    };
    // A URL in the place of a remote's name would send the user's next push there.
    let is_harmless = |one: &&Setting| {
        one.section == "branch"
            && BRANCH_KEYS.contains(&one.key.as_str())
            && (!one.key.ends_with("remote") || is_remote(&one.value))
    };
    old.settings
        .iter()
        .filter(|one| !is_harmless(one))
        .eq(new.settings.iter().filter(|one| !is_harmless(one)))
}
