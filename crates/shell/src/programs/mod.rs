//! What is known about particular programs: which only read, and which start others.

mod find;
mod git;
mod interpreters;
mod launchers;
mod options;
mod read_only;
mod read_only_table;
mod text_tools;

pub use git::{without_global_options, without_harmless_options};
pub use interpreters::{runs_any_code, script_operand, unversioned};
pub use launchers::{Launch, launches};
pub use read_only::is_read_only;

use crate::word::Word;

/// Whether exit status 1 of this command only means "no match" or "they differ".
pub fn exit_one_is_an_answer(words: &[Word]) -> bool {
    let words = without_global_options(words);
    match words.first().and_then(Word::literal) {
        Some("grep" | "egrep" | "fgrep" | "rg" | "diff" | "test" | "[" | "find") => true,
        Some("git") => {
            words.get(1).is_some_and(|subcommand| subcommand.is("diff") || subcommand.is("grep"))
        }
        _ => false,
    }
}
