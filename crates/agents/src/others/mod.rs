//! Codex, Gemini CLI and OpenCode, on one hook that rewrites a skill's commands to run confined.

mod agent;
pub mod hook;
mod hook_command;
pub mod install;
pub mod managed;

pub use agent::Agent;
