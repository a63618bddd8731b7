//! One change as it is stored: a folder with a header, a list of paths, and their old and new files.

use std::collections::BTreeMap;
use std::io::{self, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use skillcage_base::path_key;
use skillcage_files::{Journal, State, StoredPath};
use skillcage_grants::{GitFile, Kind};

use crate::error::{ChangeError, Result};

pub(crate) const VERSION: u32 = 1;
const HEADER_FILE: &str = "change.json";
const ENTRIES_FILE: &str = "entries.json";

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
    pub skill: String,
    pub skill_file: PathBuf,
    /// Of the skill's bundle when it ran, if that is known.
    pub digest: Option<String>,
    pub commands: Vec<String>,
    /// Whether a call was killed, so that no grant applies it.
    pub interrupted: bool,
    pub paths: usize,
    pub bytes: u64,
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
    /// Whether the user's version has taken its place in the skill's view.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub set_aside: bool,
    /// Whether the user changed it while the call ran, so that `before` is not what the call saw.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub raced: bool,
    /// Why git's data needs more than `git-write`.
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

impl PathEntry {
    pub(crate) fn new(path: &Path, before: State, after: State) -> Self {
        let path = StoredPath(path.to_owned());
        Self {
            path,
            kind: Kind::Edit,
            before,
            after,
            follows: false,
            set_aside: false,
            raced: false,
            objection: None,
        }
    }

    /// Absolute.
    pub fn path(&self) -> &Path {
        &self.path.0
    }

    /// What becomes of it.
    pub fn verb(&self) -> Verb {
        match (&self.before, &self.after) {
            (State::Absent, _) => Verb::Created,
            (_, State::Absent) => Verb::Removed,
            _ => Verb::Changed,
        }
    }

    /// On that side of the change.
    pub fn state(&self, side: Side) -> &State {
        if side == Side::Old { &self.before } else { &self.after }
    }

    /// Whether it is something that git or LFS has stored, or a folder for that.
    pub fn is_git_object(&self) -> bool {
        let path = self.path();
        let ends =
            || path.ancestors().skip(1).take(5).filter_map(|dir| path.strip_prefix(dir).ok());
        (self.kind == Kind::Git || self.objection.is_some())
            && match self.after.is_dir() {
                true => {
                    ends().take(3).any(|end| end.starts_with("objects") || end == Path::new("lfs"))
                }
                false => ends()
                    .any(|end| matches!(GitFile::of(end), GitFile::Object | GitFile::LargeObject)),
            }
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

/// A list of paths with their files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub(crate) dir: PathBuf,
    pub(crate) entries: Entries,
}

impl Change {
    /// An empty one, if `dir` holds none.
    pub(crate) fn open(dir: PathBuf) -> Result<Self> {
        let entries: Vec<PathEntry> = read_json(&dir.join(ENTRIES_FILE))?.unwrap_or_default();
        Ok(Self {
            entries: entries.into_iter().map(|entry| (entry.path.0.clone(), entry)).collect(),
            dir,
        })
    }

    pub(crate) fn save(&self) -> Result<()> {
        write_json(&self.dir.join(ENTRIES_FILE), &self.entries.values().collect::<Vec<_>>())
    }

    /// In order of their paths.
    pub fn entries(&self) -> impl DoubleEndedIterator<Item = &PathEntry> {
        self.entries.values()
    }

    /// Holds the new files by their absolute paths, so that it can be a layer of an overlay.
    pub(crate) fn tree(&self) -> PathBuf {
        self.dir.join("new")
    }

    pub(crate) fn in_tree(&self, path: &Path) -> PathBuf {
        self.tree().join(path.strip_prefix("/").unwrap_or(path))
    }

    /// Where a file's content is stored while it is not on the real disk.
    pub fn file(&self, entry: &PathEntry, side: Side) -> PathBuf {
        match side {
            Side::Old => Journal::old_file(&self.dir, entry.path()),
            Side::New if entry.set_aside => self.dir.join("aside").join(path_key(entry.path())),
            Side::New => self.in_tree(entry.path()),
        }
    }
}

impl Header {
    /// `None` if `dir` holds none.
    pub(crate) fn read(dir: &Path) -> Result<Option<Self>> {
        let path = dir.join(HEADER_FILE);
        let Some(fields) = read_json::<serde_json::Value>(&path)? else { return Ok(None) };
        match fields.get("version").and_then(serde_json::Value::as_u64) {
            Some(version) if version != u64::from(VERSION) => Err(ChangeError::other(
                &path,
                format!(
                    "version {version} is not known to this release, which reads version {VERSION}"
                ),
            )),
            _ => serde_json::from_value(fields).map(Some).map_err(|error| damaged(&path, &error)),
        }
    }

    pub(crate) fn save(&self, dir: &Path) -> Result<()> {
        write_json(&dir.join(HEADER_FILE), self)
    }
}

fn damaged(path: &Path, error: &serde_json::Error) -> ChangeError {
    let id = path.parent().and_then(Path::file_name).unwrap_or_default().display();
    ChangeError::other(path, format!("is damaged ({error}); `skillcage discard {id}` removes it"))
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    match std::fs::File::open(path) {
        Err(error)
            if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) =>
        {
            Ok(None)
        }
        file => serde_json::from_reader(BufReader::new(file.map_err(ChangeError::at(path))?))
            .map(Some)
            .map_err(|error| damaged(path, &error)),
    }
}

fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    let write = |file: &mut dyn Write| {
        let mut writer = BufWriter::new(file);
        serde_json::to_writer(&mut writer, value)?;
        writer.flush()
    };
    skillcage_base::replace_private_with(path, write).map_err(ChangeError::at(path))
}
