//! Tests of the parser and of what is known about programs.
#![expect(clippy::unwrap_used, reason = "test helpers")]

mod against_bash;
mod parsing;
mod programs;

use std::collections::BTreeMap;

use skillcage_shell::{CommandLine, Script};

fn parse(text: &str) -> Script {
    Script::parse(CommandLine::new(text), &BTreeMap::new()).unwrap()
}
