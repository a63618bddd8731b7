//! Decides whether a command is in the read-only set of [`super::read_only_table`].

use std::path::Path;

use super::options::split_options;
use super::read_only_table::{
    ANY_ARGUMENTS, GIT_ANY_ARGUMENTS, GIT_DIFF_LIKE, GIT_RUNS_OR_WRITES, LIMITED, Operands,
    ReadOnlyUsage, VERSIONED,
};
use super::{unversioned, without_harmless_options};
use crate::word::Word;

/// Flags that often stand before `--`.
const NO_VALUE: &[&str] =
    &["--cached", "--follow", "--name-only", "--name-status", "--oneline", "--staged", "--stat"];

/// Whether this command neither changes anything nor runs code from its arguments.
/// The commands of `find -exec` are not considered.
pub fn is_read_only(words: &[Word]) -> bool {
    let words = without_harmless_options(words, Path::new("/"));
    let [program, arguments @ ..] = words.as_ref() else { return false };
    let Some(path) = program.literal() else { return false };
    let name = path.strip_prefix("/usr/bin/").or(path.strip_prefix("/bin/")).unwrap_or(path);

    if ANY_ARGUMENTS.contains(&name) {
        return true;
    }
    if matches!(arguments, [flag] if flag.is("--version")) && VERSIONED.contains(&unversioned(name))
    {
        return true;
    }
    if let ("git", [subcommand, rest @ ..]) = (name, arguments) {
        if GIT_ANY_ARGUMENTS.iter().any(|known| subcommand.is(known)) {
            return true;
        }
        if GIT_DIFF_LIKE.iter().any(|known| subcommand.is(known)) {
            return ReadOnlyUsage::Except(GIT_RUNS_OR_WRITES).admits(rest);
        }
    }
    LIMITED.iter().any(|(command, usage)| {
        let mut parts = command.split(' ');
        let mut rest = arguments.iter();
        parts.next() == Some(name)
            && parts.all(|part| rest.next().is_some_and(|word| word.is(part)))
            && usage.admits(rest.as_slice())
    })
}

impl ReadOnlyUsage {
    fn admits(&self, arguments: &[Word]) -> bool {
        match self {
            Self::Judged(judge) => judge(arguments),
            Self::Except(forbidden) => {
                // Straight after a flag, `--` may be that flag's value.
                let ends_options = |at: &usize| {
                    let is_complete = |word: &Word| {
                        !word.could_start_with("-")
                            || word.known_prefix().contains('=')
                            || word.is_integer()
                            || NO_VALUE.iter().any(|flag| word.is(flag))
                    };
                    arguments[*at].is("--") && arguments[..*at].last().is_none_or(is_complete)
                };
                let options_end =
                    (0..arguments.len()).find(ends_options).unwrap_or(arguments.len());
                arguments.iter().enumerate().all(|(index, word)| match word.literal() {
                    Some(text) => !forbidden.iter().any(|flag| gives_flag(text, flag)),
                    None if index > options_end || !word.could_start_with("-") => true,
                    None => word.known_prefix().split_once('=').is_some_and(|(option, _)| {
                        option.starts_with("--")
                            && !word.splits()
                            && !forbidden.iter().any(|flag| gives_flag(option, flag))
                    }),
                })
            }
            Self::Only(flags, operands) => {
                split_options(arguments, flags).is_some_and(|(given, found)| match operands {
                    Operands::Any => true,
                    Operands::AtMost(most) => {
                        found.len() <= *most && found.iter().all(|word| word.is_single())
                    }
                    Operands::After(queries) => {
                        found.is_empty() || given.iter().any(|(flag, _)| queries.contains(flag))
                    }
                    Operands::StartingWith(prefix) => {
                        found.iter().all(|word| word.known_prefix().starts_with(prefix))
                    }
                })
            }
        }
    }
}

/// Sees a short flag in a cluster, and a long one when abbreviated.
fn gives_flag(argument: &str, flag: &str) -> bool {
    let option = argument.split('=').next().unwrap_or_default();
    match flag.strip_prefix('-') {
        Some(long) if long.starts_with('-') => option.len() > 2 && flag.starts_with(option),
        Some(letter) => {
            argument.starts_with('-') && !argument.starts_with("--") && argument.contains(letter)
        }
        None => false,
    }
}
