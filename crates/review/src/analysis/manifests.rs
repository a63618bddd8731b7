//! What a package manager would run or fetch for a bundle.

use std::sync::Arc;

use serde_json::Value;
use skillcage_engine::skill::SourceFile;
use skillcage_shell::Word;

use super::configured::Places;
use super::data::Memory;
use super::shell_roles::{operands, starts_with};
use super::{Code, Facts, Form, Scope, Trigger};

const INSTALL_SCRIPTS: &[&str] = &["preinstall", "install", "postinstall", "prepare"];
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
fn is_unpinned_source(source: &str) -> bool {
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

impl Scope<'_> {
    pub(super) fn package_json(&self, file: &Arc<SourceFile>) -> Vec<Code> {
        let (manifest, mut places) = (file.json::<Value>().unwrap_or_default(), Places::new(file));
        let texts = |key: &'static str| {
            manifest[key]
                .as_object()
                .into_iter()
                .flatten()
                .filter_map(|(name, value)| Some((name, value.as_str()?)))
        };
        let mut code = Vec::new();
        for (name, line) in texts("scripts") {
            let (span, mut facts) = (places.next(name, line), Facts::default());
            self.reading(&mut Memory::default(), &mut facts).shell(line, &|_| span.clone());
            // A build makes scripts that the bundle does not hold.
            facts.scripts.iter_mut().for_each(|script| script.is_anchored = false);
            let trigger = if INSTALL_SCRIPTS.contains(&name.as_str()) {
                Trigger::Install
            } else {
                Trigger::Bundled
            };
            code.push(Code {
                label: name.clone(),
                ..Code::new(trigger, Form::Command(line.to_owned()), file, span, facts)
            });
        }
        let sources =
            ["dependencies", "devDependencies", "optionalDependencies"].into_iter().flat_map(texts);
        let unpinned = sources
            .filter(|(_, source)| is_unpinned_source(source))
            .map(|(name, source)| (source.to_owned(), places.next(name, source)));
        code.push(Code::new(
            Trigger::Bundled,
            Form::Prose,
            file,
            0..0,
            Facts { unpinned: unpinned.collect(), ..Facts::default() },
        ));
        code
    }
}

/// The sources in a list of Python's requirements.
pub(super) fn unpinned_requirements(text: &str, facts: &mut Facts) {
    for (at, _) in text.match_indices("git+") {
        let source = text[at..]
            .split(|c: char| c.is_whitespace() || "\"',".contains(c))
            .next()
            .unwrap_or_default();
        facts
            .unpinned
            .extend(is_unpinned_source(source).then(|| (source.to_owned(), at..at + source.len())));
    }
}
