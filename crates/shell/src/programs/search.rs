//! Recognises a line that searches the current folder, and can be led to no file outside it.

use std::collections::BTreeSet;

use crate::command::{Command, Redirection};
use crate::script::Script;
use crate::word::Word;

/// These open every file or folder of a tree.
const WALKERS: &[&str] = &["du", "find", "grep", "rg"];
const GIT_WALKERS: &[&str] = &["diff", "grep", "ls-files", "status"];
/// These open only what their arguments name.
const COMPANIONS: &[&str] =
    &["cat", "cut", "echo", "git", "head", "sort", "tail", "tr", "true", "uniq", "wc"];

/// The names of the programs of such a line, and none for any other. The line must only read.
pub fn search_programs(script: &Script) -> BTreeSet<String> {
    let commands: Option<Vec<_>> = script.commands.iter().map(words_if_within_folder).collect();
    let walks = |words: &Vec<&str>| match words.as_slice() {
        ["git", subcommand, ..] => GIT_WALKERS.contains(subcommand),
        words => words.first().is_some_and(|name| WALKERS.contains(name)),
    };
    let commands = commands.filter(|all| all.iter().any(walks)).unwrap_or_default();
    commands.iter().filter_map(|words| words.first()).map(|name| name.to_string()).collect()
}

fn words_if_within_folder(command: &Command) -> Option<Vec<&str>> {
    let words: Vec<_> = command.words.iter().map(Word::literal).collect::<Option<_>>()?;
    let is_known = match words.as_slice() {
        // A global option can name another repository.
        ["git", first, ..] => !first.starts_with('-'),
        // Its output would never be passed on.
        ["tail", rest @ ..] => !rest.iter().any(|word| word.contains(['f', 'F'])),
        // `--files0-from`, which may be shortened, takes paths from a file.
        ["du" | "sort" | "wc", rest @ ..] => !rest.iter().any(|word| word.starts_with("--f")),
        ["find", rest @ ..] => !rest.contains(&"-files0-from"),
        [name, ..] => WALKERS.contains(name) || COMPANIONS.contains(name),
        [] => false,
    };
    let opens_nothing = |Redirection { operator, target }: &Redirection| {
        target.is("/dev/null") || (operator.ends_with(">&") && target.is_integer())
    };
    let is_within = is_known
        && !words.iter().any(|word| may_lead_outside(word))
        && command.redirections.iter().all(opens_nothing);
    is_within.then_some(words)
}

/// A value may be joined to its option.
fn may_lead_outside(word: &str) -> bool {
    word.starts_with('/')
        || word.split('/').any(|part| part.ends_with(".."))
        || (word.starts_with('-') && word.contains('/'))
}
