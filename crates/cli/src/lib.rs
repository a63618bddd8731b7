//! The `skillcage` command: arguments in, results to stdout, diagnostics to stderr.
#![forbid(unsafe_code)]

mod args;
mod commands;
mod diagnostics;
mod diff;
mod status;
mod stdin;
mod terminal;

use std::process::ExitCode;

use args::{Cli, Command};
use clap::Parser;
use skillcage_agents::claude_code::prefix;
use skillcage_engine::Launcher;
use status::Failure;

/// Runs the command that this process's arguments name.
pub fn main() -> ExitCode {
    let launcher = skillcage_engine::init();
    let is_one_of = |names: &[&str]| {
        prefix::is_this_process()
            || std::env::args_os()
                .nth(1)
                .is_some_and(|command| names.iter().any(|name| command == *name))
    };
    // Most of a hook's requests start no sandbox.
    let expects_private_view =
        is_one_of(&["confine", "exec", "render"]) && std::env::var_os("SKILLCAGE_VIEW").is_none();
    let _prefork = is_one_of(&["confine", "exec", "hook", "render"])
        .then(|| launcher.prefork(expects_private_view));
    let is_exec = is_one_of(&["confine", "exec"])
        || (is_one_of(&["wasm"]) && std::env::args_os().nth(2).is_some_and(|verb| verb == "run"));
    let result = commands::confine::as_shell(launcher).unwrap_or_else(|| run(launcher));
    ExitCode::from(result.unwrap_or_else(|failure| {
        failure.report();
        if is_exec { failure.exec_status() } else { failure.status() }
    }))
}

fn run(launcher: Launcher) -> Result<u8, Failure> {
    match Cli::try_parse().map_err(Failure::Usage)?.command {
        Command::Render(args) => commands::render::run(launcher, &args),
        Command::Exec(args) => commands::exec::run(launcher, &args),
        Command::Explain(args) => commands::explain::run(launcher, &args),
        Command::Changes(args) => commands::changes::list(&args),
        Command::Apply(args) => commands::changes::apply(launcher, &args),
        Command::Discard(args) => commands::changes::discard(launcher, &args),
        Command::Storage(args) => commands::storage::run(&args),
        Command::Undo(args) => commands::changes::undo(launcher, &args),
        Command::Check(args) => commands::check::run(&args),
        Command::Review(args) => commands::review::run(launcher, &args),
        Command::Approve(args) => commands::approve::run(launcher, &args),
        Command::Add(args) => commands::add::add(launcher, &args),
        Command::Update(args) => commands::add::update(launcher, &args),
        Command::Restore(consent) => commands::restore::run(launcher, consent),
        Command::Remove(args) => commands::add::remove(launcher, &args),
        Command::Trust(args) => commands::trust::run(launcher, &args),
        Command::Audit(args) => commands::audit::run(&args),
        Command::List(args) => commands::list::run(launcher, &args),
        Command::Wasm(args::WasmCommand::Run(args)) => commands::wasm::run(launcher, &args),
        Command::Wasm(args::WasmCommand::Build(args)) => {
            commands::authoring::build(launcher, &args)
        }
        Command::Wasm(args::WasmCommand::New(args)) => commands::authoring::new(&args),
        Command::Wasm(args::WasmCommand::Test(args)) => commands::authoring::test(&args),
        Command::Install(args) => commands::install::run(launcher, &args),
        Command::Mcp(policy) => commands::serve::mcp(launcher, &policy),
        Command::Hook { agent: None } => commands::serve::hook(launcher),
        Command::Hook { agent: Some(agent) } => commands::serve::others_hook(&agent),
        Command::Confine { session, agent, line } => {
            commands::confine::for_agent(launcher, (agent.as_deref(), &session), line)
        }
        Command::Allow(args) => commands::allow::run(&args),
        Command::Claude { arguments } => commands::serve::claude(&arguments),
        Command::Generate(args) => commands::generate::run(&args),
        Command::Doctor(args) => commands::doctor::run(launcher, &args),
    }
}
