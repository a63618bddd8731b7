//! Brings a change of version 1 up to date. Each step can be made again after a kill.
//!
//! Version 1 kept new files under their absolute paths, and had git's refs and objects among them.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use skillcage_base::{make_private_dir, path_key, sha256_hex};
use skillcage_files::State;
use skillcage_git::{Git, RefMove, RefValue};
use skillcage_grants::{GitFile, Kind, is_git_folder};

use crate::change::{Change, GitChange, Header, PathEntry, Side, VERSION};
use crate::error::{ChangeError, Result};

pub(crate) fn migrate(dir: &Path, header: Header) -> Result<()> {
    let mut change = Change::read(dir.to_owned())?;
    let mut moves: BTreeMap<PathBuf, GitChange> = BTreeMap::new();
    let mut kept = Vec::new();
    for entry in change.entries() {
        move_new_file(&change, entry).map_err(ChangeError::at(dir))?;
    }
    for mut entry in change.entries().cloned() {
        if entry.objection.is_some() {
            entry.kind = Kind::Git;
        }
        let Some((git_dir, relative)) = split_git_path(&entry) else {
            kept.push(entry);
            continue;
        };
        let part = moves.entry(git_dir.clone()).or_insert_with(|| GitChange {
            git_dir: git_dir.as_path().into(),
            refs: Vec::new(),
            objection: entry.objection.clone(),
        });
        let file = GitFile::of(&relative);
        let is_folder = entry.before.is_dir() || entry.after.is_dir();
        if file.holds_objects() {
            move_object(&change, &entry, &git_dir, &relative).map_err(ChangeError::at(dir))?;
        } else if file == GitFile::Ref && !is_folder {
            part.refs.push(ref_move(&change, &entry, &git_dir, &relative));
        } else if !(is_folder && is_git_folder(&relative) || file == GitFile::Record)
            || relative.ends_with("logs/refs/stash")
        {
            kept.push(entry);
        }
    }
    change.entries.clear();
    kept.into_iter().for_each(|entry| change.insert(entry));
    // A list that is there already is from a migration that was killed, and the entries may no longer tell.
    if change.git.is_empty() {
        change.git = moves.into_values().collect();
    }
    change.save()?;
    Header { version: VERSION, ..header }.save(dir)
}

fn move_new_file(change: &Change, entry: &PathEntry) -> io::Result<()> {
    let in_tree =
        Side::New.folder(&change.dir).join(entry.path().strip_prefix("/").unwrap_or(entry.path()));
    let set_aside = change.dir.join("aside").join(path_key(entry.path()));
    match [set_aside, in_tree]
        .into_iter()
        .find(|file| State::quickly_at(file).is_ok_and(|state| state.is_file()))
    {
        Some(file) => {
            make_private_dir(&Side::New.folder(&change.dir))?;
            std::fs::rename(file, change.file(entry, Side::New))
        }
        None => Ok(()),
    }
}

fn move_object(
    change: &Change,
    entry: &PathEntry,
    git_dir: &Path,
    relative: &Path,
) -> io::Result<()> {
    let (stored, place) =
        (change.file(entry, Side::New), change.objects_for(git_dir).join(relative));
    if stored.exists() {
        make_private_dir(place.parent().unwrap_or(&place))?;
        std::fs::rename(stored, place)?;
    }
    Ok(())
}

/// The git directory that an entry of git's data lies in, and the path from there.
fn split_git_path(entry: &PathEntry) -> Option<(PathBuf, PathBuf)> {
    // `logs` and a remote's folder have a `HEAD` too.
    let is_git_dir = |dir: &&Path| {
        dir.join("HEAD").is_file()
            && ["objects", "commondir"].iter().any(|name| dir.join(name).exists())
    };
    let git_dir =
        entry.path().ancestors().skip(1).find(is_git_dir).filter(|_| entry.kind == Kind::Git)?;
    Some((git_dir.to_owned(), entry.path().strip_prefix(git_dir).ok()?.to_owned()))
}

/// The move of a ref that a change of version 1 has made.
/// Only the side that is not on the disk was stored. The other is known by a digest, or from the ref's log.
fn ref_move(change: &Change, entry: &PathEntry, git_dir: &Path, name: &Path) -> RefMove {
    let log = change.entries.get(&git_dir.join("logs").join(name));
    let logged = log.and_then(|log| {
        let content = std::fs::read(change.file(log, Side::New))
            .or_else(|_| std::fs::read(log.path()))
            .ok()?;
        let added = content.get(
            usize::try_from(log.before.size()).ok()?..usize::try_from(log.after.size()).ok()?,
        )?;
        let id_in = |line: &[u8], column| {
            let id = line.split(|&byte| byte == b' ').nth(column)?;
            RefValue::parse(id).filter(|_| id.iter().any(|&digit| digit != b'0'))
        };
        let last = added.trim_ascii_end().rsplit(|&byte| byte == b'\n').next()?;
        Some((id_in(added, 0), id_in(last, 1)))
    });
    let (logged_old, logged_new) = logged.unwrap_or_default();
    let name = name.to_string_lossy().into_owned();
    let present = Git::at(git_dir).refs().unwrap_or_default().remove(&name);
    let value = |side, logged: Option<RefValue>| {
        let State::File { content, .. } = entry.state(side) else {
            // A ref that had no file of its own may have been packed.
            return logged.filter(|_| side == Side::Old);
        };
        let stored =
            std::fs::read(change.file(entry, side)).ok().and_then(|bytes| RefValue::parse(&bytes));
        let has_digest = |value: &RefValue| sha256_hex(value.content().as_bytes()) == *content;
        // If nothing fits, the digest stands in for the id, and so matches no ref.
        stored
            .or(present.clone().filter(has_digest))
            .or(logged.filter(has_digest))
            .or(RefValue::parse(content.as_bytes()))
    };
    RefMove { old: value(Side::Old, logged_old), new: value(Side::New, logged_new), name }
}
