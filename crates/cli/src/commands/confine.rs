//! The commands that agents hand over: a model's, a hook's, a server's, and OpenCode's injections.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use skillcage_agents::Cause;
use skillcage_agents::claude_code::prefix;
use skillcage_agents::others::Agent;
use skillcage_agents::others::hook::{command_owner, injection_owner};
use skillcage_engine::{
    Action, Engine, Error, Launcher, Outcome, Overrides, Places, Reader, ScriptCall, Sinks, Subject,
};

use crate::status::{FINE, Failure};
use crate::terminal::{self, OutputStream};

const READ_ONLY_STATE: &str = "an outer sandbox may be in the way. In Codex, add skillcage's state folder with --add-dir and set sandbox_workspace_write.network_access = true";

fn engine(launcher: Launcher, places: Places) -> Result<Engine, Error> {
    Ok(Engine::new(launcher, places, &Overrides::default())?.advising_approvals())
}

pub fn for_agent(
    launcher: Launcher,
    (agent, session): (Option<&str>, &str),
    line: String,
) -> Result<u8, Failure> {
    let engine = engine(launcher, Places::current()?)?;
    if let Some(agent) = agent.and_then(Agent::named) {
        engine.set_agent(agent.name());
    }
    engine.set_conversation(session);
    run(&engine, &command_owner(&engine, session, &line)?, line).inspect_err(|failure| {
        if matches!(failure, Failure::Engine(error) if matches!(**error, Error::Audit(_))) {
            terminal::warning(READ_ONLY_STATE);
        }
    })
}

fn run(engine: &Engine, cause: &Cause, line: String) -> Result<u8, Failure> {
    let (owner, call) = (cause.owner(), ScriptCall::Line(line));
    super::exec::stream(
        engine,
        owner,
        &engine.plan(Subject { owner, action: Action::AgentCall(&call) })?,
    )
}

/// `None` unless a client has started this program in the place of a shell.
pub fn as_shell(launcher: Launcher) -> Option<Result<u8, Failure>> {
    let name = std::env::args_os().next()?;
    let line =
        || std::env::args_os().next_back().unwrap_or_default().to_string_lossy().into_owned();
    if prefix::is_this_process() {
        Some(for_claude_code(launcher, &line()))
    } else {
        Path::new(&name).ends_with("bash").then(|| for_opencode(launcher, line()))
    }
}

fn for_opencode(launcher: Launcher, line: String) -> Result<u8, Failure> {
    let places = Places::current()?;
    if places.env.contains_key("SKILLCAGE_JUDGED") {
        return Err(Command::new("/bin/bash")
            .args(std::env::args_os().skip(1))
            .env_remove("SKILLCAGE_JUDGED")
            .exec()
            .into());
    }
    let engine = engine(launcher, places)?;
    engine.set_agent(Agent::OpenCode.name());
    run(&engine, &injection_owner(&engine, &line)?, line)
}

fn for_claude_code(launcher: Launcher, line: &str) -> Result<u8, Failure> {
    let places = Places::current()?;
    if prefix::is_bash_call(line, &places) {
        let named = ["CLAUDE_CODE_SHELL", "SHELL"].iter().filter_map(|name| places.env.get(*name));
        let shell = named
            .map(String::as_str)
            .find(|shell| shell.ends_with("bash") || shell.ends_with("zsh"));
        return Err(Command::new(shell.unwrap_or("/bin/bash")).args(["-c", line]).exec().into());
    }
    let root = places.env.get("CLAUDE_PROJECT_DIR").map_or(places.cwd.clone(), Into::into);
    let engine = engine(launcher, places.in_session_at(&root)?)?;
    let Some(mut started) = prefix::start(&engine, line)? else {
        return Err(Command::new("/bin/bash").args(["-c", line]).exec().into());
    };
    let Some(input) = started.input.take() else {
        return super::exec::stream(&engine, started.cause.owner(), &started.plan);
    };
    let (stdin, mut feeder) = io::pipe()?;
    std::thread::spawn(move || feeder.write_all(&input));
    let (mut output, mut stderr) = (Vec::new(), OutputStream::new(io::stderr()));
    let sinks = Sinks { stdout: &mut output, stderr: Some(&mut stderr), reader: Reader::Text };
    let status =
        super::exec::run_with(&engine, started.cause.owner(), &started.plan, Some(stdin), sinks)?;
    // The client ignores the answer of a hook that has failed, and that answer may be a guard's.
    let status = if status == Outcome::HELD && !output.is_empty() { FINE } else { status };
    io::stdout().write_all(&started.answer(&engine.places, output, status)?)?;
    Ok(status)
}
