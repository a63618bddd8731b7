//! For authors: turns scripts into WebAssembly, and writes new projects.
#![forbid(unsafe_code)]

mod building;
mod clock;
mod javascript;
mod python;
mod scaffold;
mod tools;

pub use building::build;
pub use clock::Clock;
pub use scaffold::{ScaffoldLanguage, scaffold};
pub use tools::{ToolOutput, ToolRunner};

/// What a module is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A skill calls it like a script.
    Helper,
    /// A policy names it.
    Validator,
}
