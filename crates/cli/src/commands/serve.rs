//! `skillcage hook` and `skillcage mcp`, which agents start.

use std::io;

use skillcage_agents::claude_code::hook;
use skillcage_agents::{block_on, mcp};
use skillcage_engine::{Launcher, Places};

use crate::args::PolicyFlags;
use crate::status::{FINE, Failure};
use crate::terminal;

pub fn hook(launcher: Launcher) -> Result<u8, Failure> {
    let request = serde_json::from_reader(io::stdin().lock()).map_err(io::Error::from)?;
    terminal::print_json(&block_on(hook::respond(launcher, Places::current()?, request))?)?;
    Ok(FINE)
}

pub fn mcp(launcher: Launcher, policy: &PolicyFlags) -> Result<u8, Failure> {
    // A policy that cannot be used is better reported now than at each call.
    policy.engine(launcher)?;
    block_on(mcp::serve(launcher, policy.overrides()))??;
    Ok(FINE)
}
