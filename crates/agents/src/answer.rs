//! What a model is told of a skill, a call or an error.

use serde::Serialize;
use skillcage_engine::changes::Status;
use skillcage_engine::grants::{Ending, Limit};
use skillcage_engine::policy::Request;
use skillcage_engine::{
    Action, Arguments, Capture, Engine, Error, Outcome, Plan, Sinks, Skill, Subject, asker,
};

use crate::asking::Asking;

/// How a script call went, for a model to read.
#[derive(Serialize)]
pub(crate) struct CallResult {
    stdout: String,
    stderr: String,
    pub status: u8,
    /// The change that waits for the user, who alone can apply it.
    #[serde(skip_serializing_if = "Option::is_none")]
    held: Option<String>,
    /// Whether the sandbox got in its way.
    blocked: bool,
    /// Where its shell ended.
    #[serde(skip)]
    pub cwd: Option<String>,
}

/// Runs a call. The person, if there is one, is asked about what it was denied and what is held.
pub(crate) async fn run_call(
    engine: &Engine,
    subject: Subject<'_>,
    needed: &Request,
) -> Result<CallResult, Error> {
    let mut asking = Asking::new(engine, subject.owner);
    let mut plan = engine.plan(subject)?;
    let asker = asker(&plan);
    if asking.for_grant(&asker, needed, "")? {
        plan = engine.plan_granting(subject, &asking.granted)?;
    }
    // Once the command has run, the model must get its result, so these go with it.
    let mut failures = Vec::new();
    loop {
        let (mut stdout, mut stderr) = (Capture::new(&engine.places), Capture::new(&engine.places));
        let sinks = Sinks::of_text(&mut stdout, Some(&mut stderr));
        let mut outcome = engine.exec_planned(subject.owner, &plan, None, sinks).await?;
        failures.extend(asking.remember(&outcome.granted_always).err());
        if matches!(outcome.report.ending, Ending::Exited(_)) {
            // What has done its work is not done twice.
            let has_worked = outcome.report.ending == Ending::Exited(0)
                && (outcome.changes.status.is_some() || plan.is_everyday());
            let then = match outcome.changes.applied {
                Some(_) => ", and run the command again, on top of the changes that it has made",
                None => ", and run the command again",
            };
            if !has_worked && asking.for_grant(&asker, &outcome.wanted, then)? {
                asking.discard_held_change(&outcome)?;
                plan = engine.plan_granting(subject, &asking.granted)?;
                continue;
            }
            failures.extend(asking.for_held_change(&mut outcome).err());
        }
        outcome
            .changes
            .lines
            .extend(failures.iter().map(|error| skillcage_engine::mask(&error.to_string())));
        return Ok(CallResult {
            stdout: stdout.finish(),
            stderr: stderr.finish() + &remarks(&outcome),
            status: status(&outcome, &plan, subject),
            held: outcome
                .changes
                .id
                .clone()
                .filter(|_| outcome.changes.status == Some(Status::Held)),
            blocked: !outcome.notes.is_empty()
                && outcome.report.ending != Ending::Stopped(Limit::Output),
            cwd: outcome.report.cwd,
        });
    }
}

/// An outcome's notes, and what became of its changes.
pub(crate) fn remarks(outcome: &Outcome) -> String {
    let written = outcome.changes.lines.iter().map(|line| format!("skillcage: {line}"));
    outcome.remarks().chain(written).map(|line| line + "\n").collect()
}

/// To a client, a search that finds nothing has not failed.
fn status(outcome: &Outcome, plan: &Plan, subject: Subject<'_>) -> u8 {
    let is_search =
        plan.permitted().is_ok_and(|lines| lines.iter().all(|line| line.exit_one_is_an_answer()));
    let is_clients = !matches!(subject.action, Action::ScriptCall(_));
    Some(outcome.exit_status())
        .filter(|status| *status != 1 || !is_search || !is_clients)
        .unwrap_or(0)
}

/// A skill's text for a model. The person, if there is one, is asked about what its commands were denied.
pub(crate) async fn render(
    engine: &Engine,
    skill: &Skill,
    arguments: &Arguments,
) -> Result<String, Error> {
    let subject = Subject::of(skill, Action::Injections(arguments));
    let mut asking = Asking::new(engine, subject.owner);
    loop {
        let rendered = engine
            .render_planned(skill, arguments, &engine.plan_granting(subject, &asking.granted)?)
            .await;
        let outcomes = rendered.iter().flat_map(|rendered| &rendered.outcomes);
        outcomes.clone().try_for_each(|outcome| asking.remember(&outcome.granted_always))?;
        let wanted = match &rendered {
            Err(Error::Failed { wanted, .. }) => Request::clone(wanted),
            _ => outcomes.fold(Request::default(), |all, outcome| all.with(outcome.wanted.clone())),
        };
        if !asking.for_grant(&skill.name, &wanted, ", and load it again")? {
            return Ok(with_base_directory(skill, &rendered?.text));
        }
    }
}

/// An error as the model should read it.
pub(crate) fn explained(error: &Error) -> String {
    skillcage_engine::mask(&match error {
        Error::Failed { output, .. } => format!("skillcage: {error}\n{output}"),
        _ => format!("skillcage: {error}"),
    })
}

/// The text that Claude Code gives a model for a skill.
fn with_base_directory(skill: &Skill, body: &str) -> String {
    match skill.kind {
        skillcage_engine::skill::SkillKind::Skill => {
            format!("Base directory for this skill: {}\n\n{body}", skill.dir.display())
        }
        skillcage_engine::skill::SkillKind::Command => body.into(),
    }
}
