//! Packages whose code can change after a review.

use super::Facts;
use super::shell_roles::{operands, starts_with};
use skillcage_shell::Word;

const PACKAGE_RUNNERS: &[&[&str]] = &[
    &["npx"],
    &["bunx"],
    &["pnpx"],
    &["uvx"],
    &["pnpm", "dlx"],
    &["yarn", "dlx"],
    &["pipx", "run"],
];

const INSTALLERS: &[&str] =
    &["npm", "pip", "pip3", "pipx", "pnpm", "uv", "uvx", "npx", "yarn", "python", "python3"];

/// A repository without a commit or tag, whose owner can change it at any time.
pub(super) fn is_unpinned_source(source: &str) -> bool {
    let rest = ["git+", "github:", "git://"].iter().find_map(|start| source.strip_prefix(start));
    let revision = |rest: &str| {
        rest.rsplit('/')
            .next()
            .and_then(|last| last.split_once(['@', '#']))
            .map(|(_, revision)| revision.to_owned())
    };
    rest.is_some_and(|rest| {
        revision(rest).is_none_or(|revision| {
            revision.starts_with("egg=") || ["main", "master", "HEAD"].contains(&revision.as_str())
        })
    })
}

/// A package that is fetched afresh: one marked `@latest`, taken unasked with no version, or from a branch.
pub(super) fn unpinned_package(words: &[Word]) -> Option<String> {
    if words[0].literal().is_some_and(|program| INSTALLERS.contains(&program))
        && let Some(source) =
            operands(words).filter_map(Word::literal).find(|word| is_unpinned_source(word))
    {
        return Some(source.to_owned());
    }
    let rest = &words[PACKAGE_RUNNERS.iter().find(|runner| starts_with(words, runner))?.len()..];
    let position = rest.iter().position(|word| !word.known_prefix().starts_with('-'))?;
    let package = rest[position].literal()?;
    let is_unasked = rest[..position].iter().any(|flag| flag.is("-y") || flag.is("--yes"));
    let has_version = package.rfind('@').is_some_and(|at| at > 0);
    (package.ends_with("@latest") || package.ends_with("@next") || (is_unasked && !has_version))
        .then(|| package.to_owned())
}

/// The sources in a list of Python's requirements.
pub(super) fn unpinned_requirements(text: &str, facts: &mut Facts) {
    for (at, _) in text.match_indices("git+") {
        let source = text[at..]
            .split(|c: char| c.is_whitespace() || "\"',".contains(c))
            .next()
            .unwrap_or_default();
        if is_unpinned_source(source) {
            facts.unpinned.push((source.to_owned(), at..at + source.len()));
        }
    }
}
