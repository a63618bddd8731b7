//! Claude Code, through a mod: code that the client loads, and that asks `skillcage hook` what to do.

pub mod hook;
pub mod install;
pub mod managed;
mod mod_files;
pub mod protection;
mod settings;
mod tool_calls;
