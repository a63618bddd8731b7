//! A word after quote removal, with the parts that only a run can tell left open.

use std::fmt;

use crate::Span;

/// Part of a word.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    /// Known text.
    Text(String),
    /// `~` or `$HOME`.
    Home,
    /// An integer, or nothing.
    Number,
    /// A file name that does not start with `-`.
    Path,
    /// Any text. The word may come out several times.
    Glob,
    /// Any text.
    Unknown {
        /// The variable, if it is a plain `$NAME`.
        variable: Option<String>,
        /// Whether it is unquoted, and so may be any number of words.
        splits: bool,
    },
}

impl Piece {
    pub(crate) const ONE_WORD: Self = Self::Unknown { variable: None, splits: false };
    pub(crate) const ANY_WORDS: Self = Self::Unknown { variable: None, splits: true };
}

/// One word of a command.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Word {
    /// No two [`Piece::Text`] are neighbours.
    pub pieces: Vec<Piece>,
    /// Its place in the [`crate::CommandLine`].
    pub span: Span,
}

impl Word {
    /// A word that is known in full.
    pub fn from_text(text: &str) -> Self {
        let mut word = Self::default();
        word.push_text(text);
        word
    }

    pub(crate) fn push_text(&mut self, more: &str) {
        match self.pieces.last_mut() {
            Some(Piece::Text(text)) => text.push_str(more),
            _ if more.is_empty() => {}
            _ => self.pieces.push(Piece::Text(more.to_owned())),
        }
    }

    /// Its text, if all of it is known.
    pub fn literal(&self) -> Option<&str> {
        match self.pieces.as_slice() {
            [] => Some(""),
            [Piece::Text(text)] => Some(text),
            _ => None,
        }
    }

    /// Whether it is known to be `text`.
    pub fn is(&self, text: &str) -> bool {
        self.literal() == Some(text)
    }

    /// The known text at its start.
    pub fn known_prefix(&self) -> &str {
        match self.pieces.first() {
            Some(Piece::Text(text)) => text,
            _ => "",
        }
    }

    /// What follows its last `/`, if that is known.
    pub fn file_name(&self) -> Option<&str> {
        let Piece::Text(text) = self.pieces.last()? else { return None };
        text.rsplit_once('/').map(|(_, name)| name).or(self.literal())
    }

    /// Whether it can turn into any words at all.
    pub fn splits(&self) -> bool {
        self.pieces.iter().any(|piece| matches!(piece, Piece::Unknown { splits: true, .. }))
    }

    /// Whether it is sure to be exactly one word.
    pub fn is_single(&self) -> bool {
        !self.splits() && !self.pieces.contains(&Piece::Glob)
    }

    /// Whether a run can make a word of it that starts with `flag`, which has no digits.
    pub fn could_start_with(&self, flag: &str) -> bool {
        let mut rest = flag;
        for piece in &self.pieces {
            match piece {
                Piece::Text(text) if text.starts_with(rest) => return true,
                Piece::Text(text) if rest.starts_with(text.as_str()) => rest = &rest[text.len()..],
                // `$((-1))x` is a cluster of flags.
                Piece::Number if rest == "-" && self.pieces.len() > 1 => return true,
                Piece::Number => {}
                Piece::Path if rest == flag => return self.splits(),
                Piece::Text(_) | Piece::Home => return self.splits(),
                Piece::Path | Piece::Glob | Piece::Unknown { .. } => return true,
            }
        }
        false
    }

    /// Whether a run can make the word `flag` of it.
    pub fn could_be(&self, flag: &str) -> bool {
        let ends_alike = !matches!(self.pieces.last(), Some(Piece::Text(text)) if !flag.ends_with(text.as_str()));
        self.splits() || (self.could_start_with(flag) && ends_alike)
    }

    pub(crate) fn is_integer(&self) -> bool {
        self.pieces.iter().all(|piece| match piece {
            Piece::Text(text) => is_integer(text),
            other => *other == Piece::Number,
        })
    }
}

pub(crate) fn is_integer(text: &str) -> bool {
    text.strip_prefix('-')
        .filter(|digits| !digits.is_empty())
        .unwrap_or(text)
        .bytes()
        .all(|byte| byte.is_ascii_digit())
}

pub(crate) fn is_name(text: &str) -> bool {
    !text.is_empty() && name_length(text) == text.len()
}

/// The length of the variable name that starts `text`.
pub(crate) fn name_length(text: &str) -> usize {
    if text.starts_with(|c: char| c.is_ascii_digit()) {
        return 0;
    }
    text.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || *byte == b'_').count()
}

/// Shows what is not known as `*`, the way a rule would cover it.
impl fmt::Display for Word {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.pieces.iter().try_for_each(|piece| match piece {
            Piece::Text(text) => f.write_str(text),
            Piece::Home => f.write_str("~"),
            _ => f.write_str("*"),
        })
    }
}
