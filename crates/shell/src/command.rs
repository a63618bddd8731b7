//! What the parser finds in a line.

use crate::Span;
use crate::word::{Piece, Word};

/// Text that bash would reject, or that it might read otherwise than this parser.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct SyntaxError {
    /// Its place in the [`CommandLine`].
    pub span: Span,
    /// The cause.
    pub message: String,
}

/// A place where bash may take data for code, so that no list of commands is complete.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hazard {
    /// Its place in the [`CommandLine`].
    pub span: Span,
    /// The construct.
    pub reason: &'static str,
}

/// A variable that gets a value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    /// The variable's name.
    pub name: String,
    /// The value that the variable gets.
    pub value: Word,
}

impl Assignment {
    /// The word `NAME=value`.
    pub fn as_word(&self) -> Word {
        let mut word = Word::from_text(&format!("{}=", self.name));
        for piece in &self.value.pieces {
            match piece {
                Piece::Text(text) => word.push_text(text),
                other => word.pieces.push(other.clone()),
            }
        }
        word
    }
}

/// A redirection. The target of a here-document is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Redirection {
    /// As written, with any descriptor before it, such as `2>`.
    pub operator: String,
    /// The word after the operator.
    pub target: Word,
}

/// A simple command. One without words sets shell variables.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Command {
    /// Its place in the [`CommandLine`].
    pub span: Span,
    /// The assignments before the command's words.
    pub assignments: Vec<Assignment>,
    /// The program and its arguments.
    pub words: Vec<Word>,
    /// The command's own redirections. Those of a compound command are listed as a command without words.
    pub redirections: Vec<Redirection>,
    /// Whether it, or a compound command around it, sends output to a file.
    pub writes_file: bool,
    /// Whether it is sure to call a function of this line, whose commands are listed too.
    pub calls_function: bool,
}
