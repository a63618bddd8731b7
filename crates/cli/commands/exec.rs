//! `skillcage exec`.

use std::io;

use skillcage_engine::sandbox::{Ending, Limit};
use skillcage_engine::{Engine, Launcher, Outcome, ScriptCall, Skill, Streams};

use crate::args::Exec;
use crate::status::{EXEC_TIMED_OUT, Failure};
use crate::terminal::{self, Stream};

const SIGNALLED: u8 = 128;
const SIGKILL: u8 = 9;

pub fn run(launcher: Launcher, args: &Exec) -> Result<u8, Failure> {
    let engine = args.policy.engine(launcher)?;
    let skill = super::load(&engine, &args.skill)?;
    let call =
        args.line.clone().map_or_else(|| ScriptCall::Words(args.words.clone()), ScriptCall::Line);
    stream(&engine, &skill, &call)
}

/// Runs a call on this process's own streams.
pub fn stream(engine: &Engine, skill: &Skill, call: &ScriptCall) -> Result<u8, Failure> {
    let (mut stdout, mut stderr) = (Stream::new(io::stdout()), Stream::new(io::stderr()));
    let streams =
        Streams { stdin: Box::new(io::stdin()), stdout: &mut stdout, stderr: Some(&mut stderr) };
    Ok(finish(&super::block_on(engine.exec(skill, call, streams))??))
}

/// Prints the notes.
fn finish(outcome: &Outcome) -> u8 {
    outcome.notes.iter().for_each(|note| terminal::diagnostic(note));
    super::report_written(outcome);
    exit_status(outcome)
}

/// The status that a shell would give.
pub fn exit_status(outcome: &Outcome) -> u8 {
    match outcome.report.ending {
        Ending::Exited(status) => status,
        Ending::Signalled(signal) => SIGNALLED + signal,
        Ending::Stopped(Limit::Time) => EXEC_TIMED_OUT,
        Ending::Stopped(_) => SIGNALLED + SIGKILL,
    }
}
