//! Claude Code, through a mod: code that the client loads, and that asks `skillcage hook` what to do.

mod approving;
mod bash;
mod gate;
pub mod hook;
mod hook_answers;
pub mod install;
pub mod launch;
pub mod managed;
mod mod_files;
pub mod plugins;
pub mod prefix;
pub mod protection;
mod reply;
mod settings;
