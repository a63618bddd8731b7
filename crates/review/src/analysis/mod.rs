//! Finds the code in a skill or plugin, follows it into the scripts that it calls, and notes what
//! each piece touches. It reads text only, so its lists are lower bounds.

mod configured;
mod data;
mod facts;
mod language;
mod manifests;
mod markdown;
mod needs;
mod pages;
mod powershell;
mod program_calls;
mod program_flow;
mod program_roles;
mod programs;
mod prose;
mod scope;
mod sensitive;
mod shell;
mod shell_flow;
mod shell_roles;
mod tokens;

pub(crate) use configured::{configured_code, plugin_files};
pub use facts::Trigger;
pub(crate) use facts::{Certainty, Code, Danger, Facts, Form, Need, ScriptName, Sighting};
pub(crate) use language::{Language, is_script_name};
pub(crate) use markdown::{fences, inline_code, is_ordered};
pub(crate) use prose::html_comments;
use scope::Reading;
pub(crate) use scope::Scope;
pub(crate) use sensitive::is_credential;
