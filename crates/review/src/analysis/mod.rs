//! Finds the code in a skill or plugin, follows it into the scripts that it calls, and notes what
//! each piece touches. It reads text only, so its lists are lower bounds.

mod configured;
mod data;
mod described;
mod facts;
mod installers;
mod language;
mod lines;
mod makefile;
mod manifests;
mod markdown;
mod mentions;
mod needs;
mod other_languages;
mod pages;
mod program;
mod prose;
mod scope;
pub(crate) mod sensitive;
mod shell;
mod shell_flow;
mod shell_git;
mod shell_roles;
mod unpinned;

pub(crate) use configured::{configured_code, plugin_files};
pub use facts::Trigger;
pub(crate) use facts::{
    Certainty, Code, CodeNeed, Danger, Facts, Form, ScriptName, Sighting, Suspicion,
};
pub(crate) use installers::{is_at, is_well_known};
pub(crate) use language::{Language, is_script_name};
pub(crate) use markdown::{fences, inline_code, is_ordered};
pub(crate) use other_languages::first_other_language;
pub(crate) use prose::html_comments;
use scope::Reading;
pub(crate) use scope::Scope;
pub(crate) use sensitive::{TokenService, danger_of_writing, is_credential};
