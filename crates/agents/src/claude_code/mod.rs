//! Claude Code, through a mod: code that the client loads, and that asks `skillcage hook` what to do.

mod bash;
mod gate;
pub mod hook;
pub mod install;
pub mod launch;
pub mod managed;
mod mod_files;
pub mod plugins;
pub mod prefix;
pub mod protection;
pub mod reply;
mod settings;
