//! Globs over absolute paths.

use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;

use globset::{Glob, GlobBuilder, GlobSet};
use serde::{Deserialize, Serialize};

use skillcage_base::{Disk, Last, resolve};

/// Why a text is no [`PathPattern`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PatternError(String);

impl fmt::Display for PatternError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A pattern of a deny rule.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DenyPattern {
    /// What it closes.
    pub pattern: PathPattern,
    /// The rule and its place, for notes.
    pub rule: String,
}

impl DenyPattern {
    /// A glob that is too large to compile closes all that it might have matched.
    pub fn closes(&self, path: &Path) -> bool {
        self.pattern.try_match(path).unwrap_or(true)
    }
}

/// The paths that a glob matches, and everything below them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PathPattern {
    base: PathBuf,
    glob: Option<String>,
    #[serde(skip)]
    compiled: OnceLock<Option<GlobSet>>,
}

impl PathPattern {
    /// `text`, taken from `anchor` unless it is absolute. The anchor is never a glob.
    pub fn new(anchor: &Path, text: &str) -> Result<Self, PatternError> {
        let mut base = anchor.to_owned();
        let mut parts = Path::new(text).components().peekable();
        let is_plain = |part: &Component<'_>| {
            !part.as_os_str().to_string_lossy().contains(['*', '?', '[', '{', '\\'])
        };
        while let Some(part) = parts.next_if(is_plain) {
            match part {
                Component::CurDir => {}
                Component::ParentDir => drop(base.pop()),
                other => base.push(other),
            }
        }
        let rest: PathBuf = parts.collect();
        if rest.components().any(|part| part == Component::ParentDir) {
            return Err(PatternError("`..` cannot follow a wildcard".into()));
        }
        let glob = Some(rest.to_string_lossy().into_owned()).filter(|glob| !glob.is_empty());
        glob.as_deref()
            .map(parse)
            .transpose()
            .map_err(|error| PatternError(error.kind().to_string()))?;
        Ok(Self { base, glob, compiled: OnceLock::new() })
    }

    /// The same, with the links in its fixed part followed, except those inside `untrusted`.
    pub fn resolved(&self, disk: &dyn Disk, untrusted: Option<&Path>) -> Self {
        let mut read_link = |path: &Path| match untrusted.is_some_and(|tree| path.starts_with(tree))
        {
            true => None,
            false => disk.read_link(path),
        };
        let base = resolve(Path::new("/"), &self.base, Last::Follow, &mut read_link);
        Self { base: base.unwrap_or_else(|_| self.base.clone()), ..self.clone() }
    }

    /// The part before the first wildcard.
    pub fn base(&self) -> &Path {
        &self.base
    }

    /// Whether it matches everything below its base.
    pub fn is_tree(&self) -> bool {
        matches!(self.glob.as_deref(), None | Some("**" | "*" | "**/*"))
    }

    /// Whether it spells out this very path.
    pub fn names(&self, path: &Path) -> bool {
        self.glob.is_none() && self.base == path
    }

    /// Whether it is sure to match all that `other` matches.
    pub fn covers(&self, other: &Self) -> bool {
        self == other
            || self.matches(&other.base)
            || (self.is_tree() && self.base == other.base && other.glob.is_some())
    }

    /// Whether it matches `path` or a directory above it.
    pub fn matches(&self, path: &Path) -> bool {
        self.try_match(path).unwrap_or(false)
    }

    /// `None` if the glob does not compile.
    fn try_match(&self, path: &Path) -> Option<bool> {
        let Ok(rest) = path.strip_prefix(&self.base) else { return Some(false) };
        let mut candidates = rest.ancestors().filter(|candidate| !candidate.as_os_str().is_empty());
        match &self.glob {
            None => Some(true),
            Some(_) if self.is_tree() => Some(candidates.next().is_some()),
            Some(glob) => {
                let compile = || GlobSet::builder().add(parse(glob).ok()?).build().ok();
                let set = self.compiled.get_or_init(compile).as_ref()?;
                Some(candidates.any(|candidate| set.is_match(candidate)))
            }
        }
    }
}

fn parse(glob: &str) -> Result<Glob, globset::Error> {
    GlobBuilder::new(glob).literal_separator(true).build()
}

impl PartialEq for PathPattern {
    fn eq(&self, other: &Self) -> bool {
        self.base == other.base && self.glob == other.glob
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.glob.as_ref().map_or(self.base.clone(), |glob| self.base.join(glob)).display().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(text: &str) -> PathPattern {
        PathPattern::new(Path::new("/p[1]"), text).unwrap()
    }

    #[test]
    fn a_match_takes_in_what_is_below_it() {
        assert!(pattern("out").matches(Path::new("/p[1]/out/a/b")));
        assert!(pattern("**/build").matches(Path::new("/p[1]/x/build/a")));
        assert!(pattern("../q/*.md").matches(Path::new("/q/a.md")));
        assert!(!pattern("*.md").matches(Path::new("/p[1]/doc/a.md")));
        assert!(!pattern("out").matches(Path::new("/p[1]/outer")));
    }

    #[test]
    fn a_glob_that_does_not_compile_grants_nothing_and_closes_everything() {
        let glob = pattern(&"?".repeat(200_000));
        let path = Path::new("/p[1]/a");
        assert_eq!(glob.try_match(path), None);
        assert!(!glob.matches(path));
        assert!(DenyPattern { pattern: glob, rule: String::new() }.closes(path));
    }

    #[test]
    fn covering_is_never_a_guess() {
        assert!(
            pattern("**").covers(&pattern("doc/*.md")) && pattern("**").covers(&pattern("*.md"))
        );
        assert!(
            !pattern("doc/*.md").covers(&pattern("doc/**"))
                && !pattern("**").covers(&pattern(".."))
        );
    }
}
