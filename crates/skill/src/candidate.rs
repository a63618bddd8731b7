//! A skill's file, before it is read.

use std::path::{Path, PathBuf};

use serde::Serialize;
use skillcage_base::InputError;

/// Whether a skill has a folder of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum SkillKind {
    /// A folder with a `SKILL.md`.
    Skill,
    /// A single Markdown file.
    Command,
}

impl SkillKind {
    /// The kind that a file's name implies.
    pub fn of(file: &Path) -> Self {
        if file.file_name().is_some_and(|name| name.eq_ignore_ascii_case("SKILL.md")) {
            Self::Skill
        } else {
            Self::Command
        }
    }
}

/// Where a skill was found, in order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    /// The administrator's directory.
    Managed,
    /// The user's directory.
    Personal,
    /// `.claude` in the project.
    Project,
    /// An installed plugin.
    Plugin,
    /// Any other path.
    Path,
}

/// A skill's file, before it is read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Candidate {
    /// The name that invokes it.
    pub name: String,
    /// Where it was found.
    pub origin: Origin,
    /// Its Markdown file.
    pub file: PathBuf,
}

impl Candidate {
    /// The skill in a folder or Markdown file.
    pub fn at(path: &Path) -> Result<Self, InputError> {
        let file = match path.is_dir() {
            true => skill_file_in(path)
                .ok_or_else(|| InputError::in_file(path, "this folder has no SKILL.md"))?,
            false => path.to_owned(),
        };
        let name = match (SkillKind::of(&file), file.parent()) {
            (SkillKind::Skill, Some(dir)) if dir.file_name().is_some() => file_name(dir),
            (SkillKind::Skill, Some(dir)) => file_name(&dir.canonicalize().unwrap_or_default()),
            _ => file.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
        };
        Ok(Self { name, origin: Origin::Path, file })
    }
}

/// Whether `dir` is a skill's folder, so that its files are that skill's own word.
pub fn is_skill_folder(dir: &Path) -> bool {
    Candidate::at(dir).is_ok()
}

pub(crate) fn skill_file_in(dir: &Path) -> Option<PathBuf> {
    let usual = dir.join("SKILL.md");
    if usual.symlink_metadata().is_ok() {
        return Some(usual);
    }
    entries(dir).into_iter().find(|path| SkillKind::of(path) == SkillKind::Skill)
}

pub(crate) fn entries(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub(crate) fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
