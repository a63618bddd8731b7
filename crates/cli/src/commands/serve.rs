//! `skillcage hook` and `skillcage mcp`, which agents start, and `skillcage claude`, which starts one.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;

use skillcage_agents::claude_code::{hook, launch};
use skillcage_agents::others::{self, Agent};
use skillcage_agents::{block_on, mcp};
use skillcage_engine::base::InputError;
use skillcage_engine::{Launcher, Places};

use crate::args::PolicyFlags;
use crate::status::{BAD_INPUT, FINE, Failure};
use crate::terminal;

pub fn hook(launcher: Launcher) -> Result<u8, Failure> {
    let line = io::stdin().lines().next().transpose()?.unwrap_or_default();
    let request = serde_json::from_str(&line).map_err(io::Error::from)?;
    block_on(hook::respond(launcher, Places::current()?, request))?;
    Ok(FINE)
}

/// All three agents take this status and the text on stderr for a refusal.
pub fn others_hook(agent: &str) -> Result<u8, Failure> {
    let event = serde_json::from_reader(io::stdin().lock()).map_err(io::Error::from)?;
    let agent = Agent::named(agent).ok_or(io::Error::other("no such agent"))?;
    match others::hook::respond(agent, &Places::current()?, &event) {
        Ok(reply) => terminal::print_json(&reply).map(|()| Ok(FINE))?,
        Err(refusal) => {
            terminal::diagnostic(&refusal);
            Ok(BAD_INPUT)
        }
    }
}

pub fn claude(arguments: &[OsString]) -> Result<u8, Failure> {
    let error = launch::command(&Places::current()?, arguments)?.exec();
    Err(InputError::in_file("claude", format!("cannot be started: {error}")).into())
}

pub fn mcp(launcher: Launcher, policy: &PolicyFlags) -> Result<u8, Failure> {
    // A policy that cannot be used is better reported now than at each call.
    policy.engine(launcher)?;
    block_on(mcp::serve(launcher, policy.overrides()))??;
    Ok(FINE)
}
