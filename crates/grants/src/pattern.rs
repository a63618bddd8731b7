//! Globs over absolute paths.

use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;

use globset::{Glob, GlobBuilder, GlobSet};
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

use skillcage_base::{Disk, Last, resolve};

/// Why a text is no [`PathPattern`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PatternError(String);

impl fmt::Display for PatternError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Whether a file system tells names apart by letter case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Case {
    Matters,
    Ignored,
}

/// A pattern of a deny rule.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DenyPattern {
    /// The paths that the rule denies.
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
    #[serde(default)]
    ignores_case: bool,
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
            .map(|glob| parse(glob, Case::Matters))
            .transpose()
            .map_err(|error| PatternError(error.kind().to_string()))?;
        Ok(Self { base, glob, ignores_case: false, compiled: OnceLock::new() })
    }

    /// This very path, and all below it.
    pub fn literal(path: &Path) -> Self {
        Self { base: path.to_owned(), glob: None, ignores_case: false, compiled: OnceLock::new() }
    }

    /// A pattern for these paths below `anchor` in every Unicode form, and in any letter case if `case` says so.
    /// `None` if they have only the one spelling.
    pub fn in_any_spelling(&self, anchor: &Path, case: Case) -> Option<Self> {
        let fixed = self.base.strip_prefix(anchor).ok()?.to_str()?;
        let parts = [globset::escape(fixed), self.glob.clone().unwrap_or_default()];
        let glob: String = parts.join("/").trim_matches('/').nfc().collect();
        let ignores_case = case == Case::Ignored;
        (!glob.is_empty() && (ignores_case || !glob.is_ascii())).then(|| Self {
            base: anchor.to_owned(),
            glob: Some(glob),
            ignores_case,
            compiled: OnceLock::new(),
        })
    }

    /// What it matches by way of a link to a folder that its glob names, as paths under `target`.
    pub fn through_link(&self, link: &Path, target: &Path) -> Vec<Self> {
        let parts: Vec<_> = self.glob.iter().flat_map(|glob| glob.split('/')).collect();
        let beyond = |count: usize| {
            let (to_link, rest) = parts.split_at(count);
            let is_named = link.ends_with(to_link.last()?)
                && Self::new(&self.base, &to_link.join("/")).ok()?.matches(link);
            is_named.then(|| Self::new(target, &rest.join("/")).ok())?
        };
        (1..parts.len()).filter_map(beyond).collect()
    }

    /// Whether its glob spells out this name.
    pub fn mentions(&self, name: &str) -> bool {
        self.glob.iter().any(|glob| glob.split('/').any(|part| part == name))
    }

    /// The glob for the last name of what it matches, or `None` if that cannot be told apart.
    pub fn last_name(&self) -> Option<&str> {
        let glob = self.glob.as_deref().filter(|glob| !glob.contains('{') && glob.is_ascii());
        glob.filter(|_| !self.ignores_case)?.rsplit('/').find(|name| *name != "**")
    }

    /// This pattern with the links in its fixed part followed, except those inside `untrusted`.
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
                let case = if self.ignores_case { Case::Ignored } else { Case::Matters };
                let compile = || GlobSet::builder().add(parse(glob, case).ok()?).build().ok();
                let set = self.compiled.get_or_init(compile).as_ref()?;
                let composed = |path: &Path| {
                    path.to_str()
                        .filter(|text| !text.is_ascii())
                        .map(|text| text.nfc().collect::<String>())
                };
                Some(candidates.any(|candidate| {
                    set.is_match(candidate)
                        || composed(candidate).is_some_and(|text| set.is_match(text))
                }))
            }
        }
    }
}

fn parse(glob: &str, case: Case) -> Result<Glob, globset::Error> {
    GlobBuilder::new(glob).literal_separator(true).case_insensitive(case == Case::Ignored).build()
}

impl PartialEq for PathPattern {
    fn eq(&self, other: &Self) -> bool {
        self.base == other.base
            && self.glob == other.glob
            && self.ignores_case == other.ignores_case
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
    fn a_denial_can_hold_in_every_spelling() {
        let any = |text, case| pattern(text).in_any_spelling(Path::new("/p[1]"), case);
        let composed = any("cafe\u{301}/k[1]", Case::Matters).unwrap();
        assert!(composed.matches(Path::new("/p[1]/caf\u{e9}/k1")));
        assert!(composed.matches(Path::new("/p[1]/cafe\u{301}/k1")));
        assert!(any("key.txt", Case::Ignored).unwrap().matches(Path::new("/p[1]/KEY.txt")));
        assert_eq!(any("key.txt", Case::Matters), None);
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
