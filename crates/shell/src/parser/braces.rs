//! Brace expansion. Flat lists such as `src/{a,b}.rs` are expanded; the rest is left unknown.

use crate::word::{Piece, is_integer};

/// A word before brace expansion and quote removal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Atom {
    Bare(char),
    Quoted(String),
    Expansion(Piece),
    /// Between two words of one placeholder.
    Break,
}

const MAX_EXPANDED_WORDS: usize = 1024;
const MAX_EXPANDED_ATOMS: usize = 512;

/// Brace expansion comes first, so `{$,a}{x@P}` makes an expansion that the text does not show.
/// `{Z..a}` passes through the backtick and the backslash.
pub(super) fn can_assemble_expansion(atoms: &[Atom]) -> bool {
    let crosses_punctuation = |range: &[Atom]| match range {
        [Atom::Bare('{'), Atom::Bare(from), Atom::Bare('.'), Atom::Bare('.'), Atom::Bare(to)] => {
            from.is_ascii_alphabetic()
                && to.is_ascii_alphabetic()
                && from.is_lowercase() != to.is_lowercase()
        }
        _ => false,
    };
    opening(atoms).is_some()
        && (atoms.contains(&Atom::Bare('$')) || atoms.windows(5).any(crosses_punctuation))
}

pub(super) fn expand(atoms: Vec<Atom>, expanded_words: &mut usize) -> Vec<Vec<Atom>> {
    let Some(open) = opening(&atoms) else { return vec![atoms] };
    let is_brace = |atom: &Atom| matches!(atom, Atom::Bare('{' | '}'));
    let close = atoms[open + 1..].iter().position(is_brace).map(|at| open + 1 + at);
    // An expansion may end in a name that the text after the braces lengthens.
    let is_plain = !atoms.iter().any(|atom| {
        matches!(
            atom,
            Atom::Break
                | Atom::Expansion(Piece::Home | Piece::Number)
                | Atom::Expansion(Piece::Unknown { .. })
        )
    });
    if let Some(close) = close.filter(|&close| {
        atoms[close] == Atom::Bare('}') && is_plain && atoms.len() <= MAX_EXPANDED_ATOMS
    }) {
        let (before, inner, after) = (&atoms[..open], &atoms[open + 1..close], &atoms[close + 1..]);
        let choices: Vec<_> = inner.split(|atom| *atom == Atom::Bare(',')).collect();
        *expanded_words += choices.len();
        if choices.len() > 1
            && *expanded_words <= MAX_EXPANDED_WORDS
            && !after.contains(&Atom::Bare('{'))
        {
            return choices.iter().map(|choice| [before, choice, after].concat()).collect();
        }
        if before.is_empty() && after.is_empty() && is_number_range(inner) {
            return vec![vec![Atom::Expansion(Piece::Number)]];
        }
    }
    let splits = atoms.iter().any(|atom| {
        matches!(atom, Atom::Break | Atom::Expansion(Piece::Unknown { splits: true, .. }))
    });
    vec![
        [&atoms[..open], &[Atom::Expansion(if splits { Piece::ANY_WORDS } else { Piece::Glob })]]
            .concat(),
    ]
}

/// The first `{` of a word that may expand.
fn opening(atoms: &[Atom]) -> Option<usize> {
    let open = atoms.iter().position(|atom| *atom == Atom::Bare('{'))?;
    let close = atoms.iter().rposition(|atom| *atom == Atom::Bare('}'))?;
    let inner = atoms.get(open..close)?;
    let has_range = inner.windows(2).any(|pair| pair == [Atom::Bare('.'), Atom::Bare('.')]);
    let is_revision_range = open > 0
        && atoms[open - 1] == Atom::Bare('@')
        && !inner.contains(&Atom::Bare(','))
        && inner.iter().find(|atom| matches!(atom, Atom::Bare('}' | '.')))
            == Some(&Atom::Bare('}'))
        && !inner[1..].contains(&Atom::Bare('{'));
    (inner.contains(&Atom::Bare(',')) || (has_range && !is_revision_range)).then_some(open)
}

fn is_number_range(inner: &[Atom]) -> bool {
    let text: Option<String> =
        inner.iter().map(|atom| if let Atom::Bare(c) = atom { Some(*c) } else { None }).collect();
    let is_number =
        |bound: &str| !bound.is_empty() && bound.len() < 10 && bound != "-" && is_integer(bound);
    text.is_some_and(|text| {
        text.split_once("..").is_some_and(|(from, to)| is_number(from) && is_number(to))
    })
}
