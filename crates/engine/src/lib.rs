//! Renders and runs Agent Skills under policy, confined. This is the library behind the
//! `skillcage` command; `examples/embed.rs` is a whole program that uses it.
//!
//! ```no_run
//! use skillcage_engine::{Arguments, Engine, Overrides, Places};
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     // First of all: the sandbox's supervisor is this same executable, started again.
//!     let launcher = skillcage_engine::init();
//!
//!     let engine = Engine::new(launcher, Places::current()?, &Overrides::default())?;
//!     let skill = engine.load("summarize-changes")?;
//!     let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
//!     let rendered = runtime.block_on(engine.render(&skill, &Arguments::default()))?;
//!     print!("{}", rendered.text);
//!     Ok(())
//! }
//! ```
#![forbid(unsafe_code)]

mod applying;
mod approvals;
mod audit;
mod backend;
mod compiler;
pub mod diffs;
mod engine;
mod error;
mod exec;
pub mod git_diffs;
mod globs;
mod helpers;
mod hidden_paths;
mod lock;
mod lock_changes;
mod network;
mod notes;
mod outcome;
mod output;
mod pages;
mod planner;
mod policy_files;
mod portable;
mod project_grants;
mod provenance;
mod pushes;
mod questions;
mod render;
mod runner;
mod self_test;
mod servers;
mod settling;
mod signing;
mod summary;
mod surroundings;
mod trust;
mod trusted_sources;
mod unconfined;
mod unconfined_uses;
mod validators;
mod variables;
mod wasm;
mod wishes;
mod write_questions;

pub use applying::grant_for;
pub use approvals::{bundle_name, pinned_contents};
pub use audit::{AuditLog, ChainFault, ChainState, Event, Need, Origin, ReadDecision};
pub use engine::{Engine, init};
pub use error::Error;
pub use exec::Streams;
pub use globs::stored_glob;
pub use lock::{Lock, Pin};
pub use lock_changes::LockTrust;
pub use outcome::{ChangeReport, Outcome, Report};
pub use output::{Capture, Masker, Reader, mask, output_dir, read_saved_output};
pub use planner::Planner;
pub use policy_files::{read_policy, read_shared_policy};
pub use project_grants::{EDITING_GRANTS, ProjectGrants, main_work_tree};
pub use questions::{Answer, Person, Question, asker, in_words};
pub use render::{DISABLED_PLACEHOLDER, Rendered, defuse_mentions};
pub use runner::Sinks;
pub use skillcage_base::{
    self as base, LOCK_FILE, Places, Versioned, printable, replace_file, timestamp,
};
pub use skillcage_changes as changes;
pub use skillcage_files as files;
pub use skillcage_git as git;
pub use skillcage_grants as grants;
pub use skillcage_policy::Severity;
pub use skillcage_policy::{
    self as policy, Action, ApprovalStatus, Overrides, Owner, Plan, PlannedLine, ScriptCall,
    Subject,
};
pub use skillcage_proxy::StandIn;
pub use skillcage_sandbox::{self as sandbox, Launcher};
pub use skillcage_skill::{self as skill, Arguments, Skill};
pub use skillcage_wasm::{ModuleFacts, describe_module};
pub use summary::{conflict_in_words, shown_path, summarise};
pub use surroundings::{needs_key_to_push, remote_of};
pub use trust::Trust;
pub use validators::{BUILT_IN_VALIDATORS, ValidatorFinding, Validators};
pub use wasm::CompileProgress;
