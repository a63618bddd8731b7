//! Tells a command's flags from its operands.

use crate::word::{Piece, Word};

/// A flag of the table, and the known text of its value.
pub(super) type GivenFlag<'a> = (&'static str, Option<&'a str>);

/// The flags and operands, unless an argument is or may be a flag outside `flags`.
pub(super) fn split_options<'a>(
    arguments: &'a [Word],
    flags: &[&'static str],
) -> Option<(Vec<GivenFlag<'a>>, Vec<&'a Word>)> {
    let find =
        |option: &str| flags.iter().copied().find(|flag| flag.trim_end_matches('=') == option);
    let (mut given, mut operands) = (Vec::new(), Vec::new());
    let mut rest = arguments.iter();
    while let Some(word) = rest.next() {
        if word.is("--") {
            operands.extend(rest.by_ref());
            break;
        }
        if !word.could_start_with("-") || word.is("-") {
            operands.push(word);
            continue;
        }
        let text = word.literal()?;
        let mut attached = None;
        let last = if text.starts_with("--") {
            attached = text.split_once('=').map(|(_, value)| value);
            find(text.split('=').next()?)?
        } else if let Some(flag) = find(text) {
            flag
        } else {
            let mut letters = text[1..].chars();
            loop {
                let flag = find(&format!("-{}", letters.next()?))?;
                if flag.ends_with('=') || letters.as_str().is_empty() {
                    attached = Some(letters.as_str()).filter(|value| !value.is_empty());
                    break flag;
                }
                given.push((flag, None));
            }
        };
        if last.ends_with('=') && attached.is_none() {
            attached = rest
                .next()
                .filter(|value| value.is_single() && !value.pieces.contains(&Piece::Number))?
                .literal();
        }
        given.push((last, attached));
    }
    Some((given, operands))
}
