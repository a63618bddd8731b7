//! `skillcage exec`: runs one command on a skill's behalf.

use std::io::{self, IsTerminal};

use skillcage_agents::Asking;
use skillcage_engine::policy::PermittedLine;
use skillcage_engine::{
    Action, Engine, Launcher, Outcome, Owner, Plan, Reader, ScriptCall, Sinks, Subject,
};

use crate::args::Exec;
use crate::status::Failure;
use crate::terminal::{self, OutputStream};

pub fn run(launcher: Launcher, args: &Exec) -> Result<u8, Failure> {
    let engine = args
        .policy
        .engine(launcher)?
        .asking(terminal::person())
        .printing_notes(terminal::diagnostic);
    let skill = engine.load(&args.skill)?;
    let call =
        args.line.clone().map_or_else(|| ScriptCall::Words(args.words.clone()), ScriptCall::Line);
    let plan = super::plan(&engine, Subject::of(&skill, Action::ScriptCall(&call)))?;
    stream(&engine, Owner::Skill(&skill), &plan)
}

/// Runs a call on this process's own streams.
pub fn stream(engine: &Engine, owner: Owner<'_>, plan: &Plan) -> Result<u8, Failure> {
    let (mut stdout, mut stderr) =
        (OutputStream::new(io::stdout()), OutputStream::new(io::stderr()));
    let sinks = Sinks {
        stdout: &mut stdout,
        stderr: Some(&mut stderr),
        reader: if io::stdout().is_terminal() { Reader::Text } else { Reader::Bytes },
    };
    // At a terminal `rg` searches the folder, and on a pipe it would wait for input.
    let is_search = |line: &PermittedLine| {
        line.only_reads() && line.named_paths().iter().any(|word| word == "rg")
    };
    let is_unused = io::stdin().is_terminal()
        && plan.permitted().is_ok_and(|lines| lines.iter().all(is_search));
    let has_input = !is_unused && !crate::stdin::is_null();
    let (stdin, feeder) = has_input.then(crate::stdin::feed).transpose()?.unzip();
    let status = run_with(engine, owner, plan, stdin, sinks);
    let _ = feeder.map(std::thread::JoinHandle::join);
    status
}

/// Runs a planned command on the given streams, prints its notes, and gives its status.
pub fn run_with(
    engine: &Engine,
    owner: Owner<'_>,
    plan: &Plan,
    stdin: Option<io::PipeReader>,
    sinks: Sinks<'_>,
) -> Result<u8, Failure> {
    let asking = Asking::new(engine, owner);
    let (outcome, interrupted) =
        super::interruptibly(engine, engine.exec_planned(owner, plan, stdin, sinks))?;
    let outcome = outcome?;
    let status = finish(&outcome);
    asking.remember(&outcome.granted_always)?;
    Ok(interrupted.unwrap_or(status))
}

/// Prints the notes.
fn finish(outcome: &Outcome) -> u8 {
    outcome.remarks().for_each(|note| terminal::diagnostic(&note));
    super::report_written(outcome);
    outcome.exit_status()
}
