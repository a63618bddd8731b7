//! One change as it is stored: a folder with a header, a list of paths, and their old and new files.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use skillcage_base::{path_key, random_id};
use skillcage_files::{State, StoredPath};
use skillcage_git::RefMove;
use skillcage_grants::Kind;

use crate::error::{ChangeError, Result};

pub(crate) const VERSION: u32 = 2;
pub(crate) const HEADER_FILE: &str = "change.json";
const ENTRIES_FILE: &str = "entries.json";
pub(crate) const GIT_FILE: &str = "git.json";

/// Where a change stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Status {
    Held,
    Applying,
    Applied,
    Undoing,
    Undone,
    /// A part was refused, and the rest taken back. Only version 1 has this status.
    RolledBack,
}

/// What is known of a change as a whole.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "docs/changes.md describes the fields")]
pub struct Header {
    pub version: u32,
    pub id: String,
    pub status: Status,
    /// When it got that status.
    pub time: String,
    /// Grows with each status that any change of the project gets, whatever the clock does.
    #[serde(default)]
    pub sequence: u64,
    pub skill: String,
    pub skill_file: PathBuf,
    /// The digest of the skill's bundle when it ran, if that is known.
    pub digest: Option<String>,
    pub commands: Vec<String>,
    /// Whether the call was cut short.
    pub interrupted: bool,
    pub paths: usize,
    pub bytes: u64,
    /// What the call wrote besides, and no `apply` may bring.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dropped: Vec<String>,
}

/// One path of a change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "docs/changes.md describes the fields")]
pub struct PathEntry {
    pub path: StoredPath,
    pub kind: Kind,
    pub before: State,
    pub after: State,
    /// Whether it only goes with other paths, as a folder does with what is in it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub follows: bool,
    /// Whether someone else wrote to it while the call ran, which is a conflict.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub raced: bool,
    /// Where the call has moved the earlier file. It was saved only if it was changed there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moved_to: Option<StoredPath>,
    /// Why it needs a person's word, whatever the grants.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub objection: Option<String>,
}

/// What a change does to the refs and objects of one git directory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "docs/changes.md describes the fields")]
pub struct GitChange {
    pub git_dir: StoredPath,
    pub refs: Vec<RefMove>,
    /// Why `git-write` does not cover it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub objection: Option<String>,
}

/// What a change does to a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Verb {
    Created,
    Changed,
    Removed,
}

/// Before or after a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Side {
    Old,
    New,
}

impl Side {
    pub(crate) fn other(self) -> Self {
        if self == Self::Old { Self::New } else { Self::Old }
    }

    /// The folder that holds this side's files, in a call's or a change's folder.
    pub(crate) fn folder(self, dir: &Path) -> PathBuf {
        dir.join(if self == Self::Old { "old" } else { "new" })
    }

    /// Where this side's content of `path` is kept there.
    pub(crate) fn file(self, dir: &Path, path: &Path) -> PathBuf {
        self.folder(dir).join(path_key(path))
    }
}

impl Verb {
    /// The verb for a path, from whether something is there before the change and after it.
    pub fn of(was_there: bool, is_there: bool) -> Self {
        match (was_there, is_there) {
            (false, _) => Self::Created,
            (true, false) => Self::Removed,
            (true, true) => Self::Changed,
        }
    }
}

impl PathEntry {
    pub(crate) fn new(path: &Path, kind: Kind, before: State, after: State) -> Self {
        Self {
            path: path.into(),
            kind,
            before,
            after,
            follows: false,
            raced: false,
            moved_to: None,
            objection: None,
        }
    }

    /// The absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What becomes of it.
    pub fn verb(&self) -> Verb {
        Verb::of(self.before != State::Absent, self.after != State::Absent)
    }

    /// The path's state on that side of the change.
    pub fn state(&self, side: Side) -> &State {
        if side == Side::Old { &self.before } else { &self.after }
    }

    pub(crate) fn is_no_change(&self) -> bool {
        self.before.is_same_as(&self.after)
    }
}

pub(crate) type Entries = BTreeMap<PathBuf, PathEntry>;

/// The entries below `dir`, which follow it in the order of paths.
pub(crate) fn below<'a, T>(
    map: &'a BTreeMap<PathBuf, T>,
    dir: &'a Path,
) -> impl Iterator<Item = (&'a PathBuf, &'a T)> {
    use std::ops::Bound::{Excluded, Unbounded};
    map.range::<Path, _>((Excluded(dir), Unbounded))
        .take_while(move |(path, _)| path.starts_with(dir))
}

/// A list of paths with their files, and of refs with their objects.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub(crate) dir: PathBuf,
    pub(crate) entries: Entries,
    pub(crate) git: Vec<GitChange>,
}

impl Change {
    /// A change in `dir` that is yet to be filled.
    pub(crate) fn empty(dir: PathBuf) -> Self {
        Self { dir, entries: Entries::new(), git: Vec::new() }
    }

    pub(crate) fn read(dir: PathBuf) -> Result<Self> {
        let list = dir.join(ENTRIES_FILE);
        let entries: Vec<PathEntry> =
            read_json(&list)?.ok_or_else(|| damaged(&list, "it is missing"))?;
        Ok(Self {
            entries: entries.into_iter().map(|entry| (entry.path.0.clone(), entry)).collect(),
            git: read_json(&dir.join(GIT_FILE))?.unwrap_or_default(),
            dir,
        })
    }

    pub(crate) fn save(&self) -> Result<()> {
        skillcage_base::make_private_dir(&self.dir).map_err(ChangeError::at(&self.dir))?;
        if !self.git.is_empty() {
            write_json(&self.dir.join(GIT_FILE), &self.git)?;
        }
        write_json(&self.dir.join(ENTRIES_FILE), &self.entries.values().collect::<Vec<_>>())
    }

    pub(crate) fn insert(&mut self, entry: PathEntry) {
        self.entries.insert(entry.path.0.clone(), entry);
    }

    /// Whether it has nothing but what only goes with something else.
    pub(crate) fn is_empty(&self) -> bool {
        self.git.is_empty() && self.entries().all(|entry| entry.follows)
    }

    /// The entries, in order of their paths.
    pub fn entries(&self) -> impl DoubleEndedIterator<Item = &PathEntry> {
        self.entries.values()
    }

    /// One for each git directory whose refs move, or that gets new objects.
    pub fn git(&self) -> &[GitChange] {
        &self.git
    }

    /// Each path and ref that it writes, with its kind and what becomes of it.
    pub fn writes(&self) -> impl Iterator<Item = (PathBuf, Kind, Verb)> {
        let paths = self.entries().map(|entry| (entry.path().to_owned(), entry.kind, entry.verb()));
        let refs = self.git.iter().flat_map(|git| {
            git.refs.iter().map(|one| {
                (
                    git.git_dir.join(&one.name),
                    Kind::Git,
                    Verb::of(one.old.is_some(), one.new.is_some()),
                )
            })
        });
        paths.chain(refs)
    }

    /// What needs a grant or a person's word, with its kind.
    pub fn needs(&self) -> impl Iterator<Item = (&Path, Kind)> {
        let paths = self.entries().filter(|entry| !entry.follows);
        let git_dirs = self.git.iter().map(|git| (&*git.git_dir, Kind::Git));
        paths.map(|entry| (entry.path(), entry.kind)).chain(git_dirs)
    }

    /// All that is held against it.
    pub fn objections(&self) -> impl Iterator<Item = &str> {
        let of_paths = self.entries().filter_map(|entry| entry.objection.as_deref());
        of_paths.chain(self.git.iter().filter_map(|git| git.objection.as_deref()))
    }

    /// Where a file's content is stored while it is not on the real disk.
    pub fn file(&self, entry: &PathEntry, side: Side) -> PathBuf {
        side.file(&self.dir, entry.path())
    }

    /// The file that a live call first found at this path, if someone else's later version was saved in its place.
    pub fn first_file(&self, path: &Path) -> Option<PathBuf> {
        Some(first_file(&self.dir, path)).filter(|file| file.exists())
    }

    /// Holds the new `objects` and `lfs` of a git directory, until they are applied.
    pub fn objects_for(&self, git_dir: &Path) -> PathBuf {
        self.dir.join("git").join(path_key(git_dir))
    }

    /// A call sees folders that the disk lacks: those on the way to a grant, and git's.
    pub(crate) fn add_missing_folders(&mut self) {
        let mut missing = std::collections::BTreeSet::new();
        for entry in self.entries().filter(|entry| entry.after != State::Absent) {
            let above = entry.path().ancestors().skip(1);
            missing.extend(
                above
                    .take_while(|dir| {
                        !self.entries.contains_key(*dir) && dir.symlink_metadata().is_err()
                    })
                    .map(Path::to_owned),
            );
        }
        for dir in missing {
            let kind =
                below(&self.entries, &dir).next().map_or(Kind::Edit, |(_, entry)| entry.kind);
            self.insert(PathEntry::new(&dir, kind, State::Absent, State::Dir { mode: 0o755 }));
        }
    }

    /// A folder that comes or goes with what is in it takes the kind of the weightiest of those.
    pub(crate) fn let_folders_follow(&mut self) {
        let mut weightiest: BTreeMap<PathBuf, Kind> = BTreeMap::new();
        for (path, entry) in self.entries.iter_mut().rev() {
            let comes_or_goes = matches!(
                (&entry.before, &entry.after),
                (State::Absent, State::Dir { .. }) | (State::Dir { .. }, State::Absent)
            );
            if let Some(kind) = weightiest.remove(path).filter(|_| comes_or_goes) {
                (entry.kind, entry.follows) = (kind, true);
            }
            let above = weightiest.entry(path.parent().unwrap_or(path).to_owned());
            above.and_modify(|kind| *kind = entry.kind.max(*kind)).or_insert(entry.kind);
        }
    }
}

pub(crate) fn first_file(dir: &Path, path: &Path) -> PathBuf {
    dir.join("first").join(path_key(path))
}

impl Header {
    /// A new header for the change that a call may make.
    pub fn new(
        skill: &str,
        skill_file: &Path,
        digest: Option<String>,
        commands: Vec<String>,
    ) -> Self {
        Self {
            version: VERSION,
            id: new_id(),
            status: Status::Held,
            time: skillcage_base::timestamp(),
            sequence: 0,
            skill: skill.to_owned(),
            skill_file: skill_file.to_owned(),
            digest,
            commands,
            interrupted: false,
            paths: 0,
            bytes: 0,
            dropped: Vec::new(),
        }
    }

    /// `None` if `dir` holds none.
    pub(crate) fn read(dir: &Path) -> Result<Option<Self>> {
        let path = dir.join(HEADER_FILE);
        let Some(fields) = read_json::<serde_json::Value>(&path)? else { return Ok(None) };
        match fields.get("version").and_then(serde_json::Value::as_u64) {
            Some(version) if !(1..=u64::from(VERSION)).contains(&version) => {
                let known = format!("which reads versions 1 to {VERSION}");
                Err(ChangeError::other(
                    &path,
                    format!("version {version} is not known to this release, {known}"),
                ))
            }
            _ => serde_json::from_value(fields).map(Some).map_err(|error| damaged(&path, error)),
        }
    }

    pub(crate) fn save(&self, dir: &Path) -> Result<()> {
        write_json(&dir.join(HEADER_FILE), self)
    }
}

pub(crate) fn new_id() -> String {
    random_id().chars().take(8).collect()
}

fn damaged(path: &Path, cause: impl std::fmt::Display) -> ChangeError {
    let id = path.parent().and_then(Path::file_name).unwrap_or_default().display();
    ChangeError::other(path, format!("is damaged ({cause}); `skillcage discard {id}` removes it"))
}

pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    match std::fs::read(path) {
        Err(error)
            if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) =>
        {
            Ok(None)
        }
        bytes => serde_json::from_slice(&bytes.map_err(ChangeError::at(path))?)
            .map(Some)
            .map_err(|error| damaged(path, error)),
    }
}

pub(crate) fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    let write = |file: &mut dyn Write| {
        let mut writer = BufWriter::new(file);
        serde_json::to_writer(&mut writer, value)?;
        writer.flush()
    };
    skillcage_base::replace_private_with(path, write).map_err(ChangeError::at(path))
}

/// The paths in a folder, or none if it cannot be listed.
pub(crate) fn paths_in(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    dir.read_dir().into_iter().flatten().flatten().map(|found| found.path())
}
