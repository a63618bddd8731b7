//! Turns a bash command line into the flat list of commands that it can start, and knows what
//! common programs do with their arguments.
//!
//! The parser reads each byte once and refuses the syntax that it cannot be sure bash reads the
//! same way. Where bash may run text that is only data here, it reports a [`Hazard`].
#![forbid(unsafe_code)]

mod builtins;
mod command;
mod line;
mod parser;
mod pipelines;
pub mod programs;
mod script;
mod word;

pub use builtins::{is_builtin, is_special_variable};
pub use command::{Assignment, Command, Hazard, Redirection, SyntaxError};
pub use line::{CommandLine, Value};
pub use pipelines::{Condition, Pipeline};
pub use script::{Environment, Script};
pub use word::{Piece, Word};

/// A range of bytes.
pub type Span = std::ops::Range<usize>;
