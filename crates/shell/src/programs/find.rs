//! `find`: its actions, and the commands that they start.

use crate::word::{Piece, Word};

const STARTS_COMMAND: &[&str] = &["-exec", "-execdir", "-ok", "-okdir"];
const NOT_READ_ONLY: &[&str] =
    &["-delete", "-fprint", "-fprint0", "-fprintf", "-fls", "-files0-from"];
const TAKES_VALUE: &[&str] = &[
    "-name",
    "-iname",
    "-path",
    "-ipath",
    "-wholename",
    "-regex",
    "-iregex",
    "-lname",
    "-type",
    "-maxdepth",
    "-mindepth",
    "-newer",
    "-newermt",
    "-mtime",
    "-mmin",
    "-size",
    "-perm",
    "-user",
    "-group",
    "-printf",
];

const TAKES_NO_VALUE: &[&str] = &[
    "-a",
    "-and",
    "-o",
    "-or",
    "-not",
    "-H",
    "-L",
    "-P",
    "-depth",
    "-empty",
    "-executable",
    "-ls",
    "-print",
    "-print0",
    "-prune",
    "-quit",
    "-readable",
    "-xdev",
];

/// The expression's own words, without the values of tests, and the commands of its actions.
pub(super) fn split(mut arguments: &[Word]) -> (Vec<&Word>, Vec<Vec<Word>>) {
    let (mut own, mut commands) = (Vec::new(), Vec::new());
    // After a test that is not known here, any word may be its value, so none is sure to be one.
    let mut is_in_step = true;
    while let [word, rest @ ..] = arguments {
        arguments = rest;
        if STARTS_COMMAND.iter().any(|action| word.is(action)) {
            let ends = |at: &usize| {
                rest[*at].is(";") || (rest[*at].is("+") && *at > 0 && rest[*at - 1].is("{}"))
            };
            let end = (0..rest.len()).find(ends).unwrap_or(rest.len());
            // A word that may turn into `;` hands the words after it back to find.
            own.extend(
                rest[..end].iter().filter(|word| word.literal().is_none() && word.could_be(";")),
            );
            commands.push(
                rest[..end].iter().map(|word| with_unknown(word, "{}", &Piece::Path)).collect(),
            );
            arguments = rest.get(end + 1..).unwrap_or_default();
        } else if is_in_step
            && TAKES_VALUE.iter().any(|test| word.is(test))
            && rest.first().is_some_and(Word::is_single)
        {
            arguments = &rest[1..];
        } else {
            is_in_step &=
                !word.could_start_with("-") || TAKES_NO_VALUE.iter().any(|known| word.is(known));
            own.push(word);
        }
    }
    (own, commands)
}

/// Whether find itself only reads. The commands that it starts are judged on their own.
pub(super) fn only_reads(arguments: &[Word]) -> bool {
    let could_act = |word: &&Word| {
        NOT_READ_ONLY.iter().chain(STARTS_COMMAND).any(|action| word.could_be(action))
    };
    !split(arguments).0.iter().any(could_act)
}

/// `word` with `unknown` wherever it has `marker`.
pub(super) fn with_unknown(word: &Word, marker: &str, unknown: &Piece) -> Word {
    let mut replaced = Word { pieces: Vec::new(), span: word.span.clone() };
    for piece in &word.pieces {
        let Piece::Text(text) = piece else {
            replaced.pieces.push(piece.clone());
            continue;
        };
        for (index, part) in text.split(marker).enumerate() {
            if index > 0 {
                replaced.pieces.push(unknown.clone());
            }
            replaced.push_text(part);
        }
    }
    replaced
}
