//! Tests of the parser and of what is known about programs.
#![expect(clippy::unwrap_used, reason = "test helpers")]

mod against_bash;
mod parsing;
mod programs;

use skillcage_shell::{CommandLine, Environment, Script};

fn parse(text: &str) -> Script {
    Script::parse(CommandLine::new(text), &Environment::default()).unwrap()
}
