//! One file for each subcommand.

pub mod approve;
pub mod audit;
pub mod check;
pub mod doctor;
pub mod exec;
pub mod explain;
pub mod generate;
pub mod list;
pub mod render;
pub mod review;
pub mod trust;
pub mod wasm;

use std::io;

use skillcage_engine::{Engine, Error, Outcome, Skill, Standing};

use crate::terminal;

/// Loads a skill, and warns if it has lost its grants.
fn load(engine: &Engine, skill: &str) -> Result<Skill, Error> {
    let skill = engine.load(skill)?;
    if let Some(problem) = &skill.frontmatter.problem {
        terminal::warning(&format!(
            "{problem}; the frontmatter cannot be read, so it grants nothing"
        ));
    }
    if let Standing::Changed { lock, files } = engine.standing_of(&skill)? {
        terminal::warning(&format!(
            "{} changed since {lock} approved it, so its grants are suspended; see `skillcage review`",
            files.join(", ")
        ));
    }
    Ok(skill)
}

pub fn block_on<T>(future: impl Future<Output = T>) -> io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(future);
    // A name look-up that nobody waits for any more must not hold up the exit.
    runtime.shutdown_background();
    Ok(result)
}

fn report_written(outcome: &Outcome) {
    outcome.written.iter().for_each(|line| terminal::diagnostic(&format!("skillcage: {line}")));
}
