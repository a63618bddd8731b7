//! git's options before the subcommand.

use std::borrow::Cow;
use std::path::{Component, Path};

use crate::word::Word;

const OPTIONS_WITH_VALUE: &[&str] = &[
    "-C",
    "-c",
    "--git-dir",
    "--work-tree",
    "--namespace",
    "--config-env",
    "--attr-source",
    "--super-prefix",
];
const HARMLESS_SWITCHES: &[&str] =
    &["--no-pager", "-P", "--no-optional-locks", "--literal-pathspecs"];

/// A git command without any of its global options. Other commands are unchanged.
pub fn without_global_options(words: &[Word]) -> Cow<'_, [Word]> {
    without(words, |rest| match rest {
        [option, _, ..] if OPTIONS_WITH_VALUE.iter().any(|known| option.is(known)) => 2,
        [option, ..] if option.known_prefix().starts_with('-') && !option.is("--version") => 1,
        _ => 0,
    })
}

/// A git command without the global options that leave it the same command within `project`.
pub fn without_harmless_options<'a>(words: &'a [Word], project: &Path) -> Cow<'a, [Word]> {
    let stays_inside = |dir: &str| {
        let dir = Path::new(dir);
        (dir.is_relative() || dir.starts_with(project))
            && !dir.components().any(|part| part == Component::ParentDir)
    };
    without(words, |rest| match rest {
        [option, dir, ..] if option.is("-C") && dir.literal().is_some_and(stays_inside) => 2,
        [option, ..] if HARMLESS_SWITCHES.iter().any(|known| option.is(known)) => 1,
        _ => 0,
    })
}

fn without(words: &[Word], option_length: impl Fn(&[Word]) -> usize) -> Cow<'_, [Word]> {
    let mut end = 1;
    if words.first().and_then(Word::file_name) == Some("git") {
        while let length @ 1.. = option_length(&words[end..]) {
            end += length;
        }
    }
    if end == 1 { Cow::Borrowed(words) } else { Cow::Owned([&words[..1], &words[end..]].concat()) }
}
