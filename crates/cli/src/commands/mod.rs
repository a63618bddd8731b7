//! One file for each subcommand.

pub mod add;
pub mod allow;
pub mod approve;
pub mod audit;
pub mod authoring;
pub mod changes;
pub mod check;
mod choosing;
pub mod confine;
pub mod doctor;
pub mod exec;
pub mod explain;
pub mod generate;
pub mod install;
pub mod list;
mod managed;
pub mod render;
pub mod restore;
pub mod review;
pub mod serve;
pub mod storage;
pub mod trust;
pub mod wasm;

use skillcage_engine::{ApprovalStatus, Engine, Error, Outcome, Plan, Subject};

use crate::terminal;

/// Judges a subject, and warns if it has lost its grants.
fn plan(engine: &Engine, subject: Subject<'_>) -> Result<Plan, Error> {
    let plan = engine.plan(subject)?;
    if let Some(problem) =
        subject.owner.skill().and_then(|skill| skill.frontmatter.problem.as_ref())
    {
        terminal::warning(&format!(
            "{problem}; the frontmatter cannot be read, so it grants nothing"
        ));
    }
    if let ApprovalStatus::Changed { lock, files } = &plan.approval.status {
        terminal::warning(&format!(
            "{} changed since {lock} approved it, so its grants are suspended; see `skillcage review`",
            files.join(", ")
        ));
    }
    let overruled = engine.policy.overruled.iter().map(ToString::to_string);
    overruled.chain(plan.approval.unverified.clone()).for_each(|text| terminal::warning(&text));
    if let Some(setting) = plan.unconfined().and(engine.policy.reported_by.as_ref())
        && std::io::IsTerminal::is_terminal(&std::io::stderr())
    {
        terminal::warning(&format!("nothing is confined, since {setting} says `mode: report`"));
    }
    Ok(plan)
}

fn report_written(outcome: &Outcome) {
    outcome
        .changes
        .lines
        .iter()
        .for_each(|line| terminal::diagnostic(&format!("skillcage: {line}")));
}

fn interruptibly<T>(
    engine: &Engine,
    work: impl Future<Output = T>,
) -> std::io::Result<(T, Option<u8>)> {
    skillcage_agents::block_on(skillcage_agents::until_signalled(engine, work))
}
