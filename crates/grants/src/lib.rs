//! What can be granted, and the pure decision on each file. Nothing here touches the system.

#![forbid(unsafe_code)]
#![deny(
    clippy::cast_possible_truncation,
    clippy::cast_possible_wrap,
    clippy::cast_sign_loss,
    clippy::indexing_slicing
)]

mod access;
mod classify;
mod credential;
mod denial;
mod file_rules;
mod file_types;
mod git_files;
mod git_paths;
mod host;
mod hosts;
mod limits;
mod names;
mod pattern;
mod programs;
pub mod protected;
mod route;
pub mod secrets;
mod spec;
pub mod system;

pub use access::FileFacts;
pub use classify::{ChangeFacts, Kind, Ownership, PathChange, SettledFacts, Shape};
pub use credential::{Credential, MirrorLogin};
pub use denial::{Attempt, Denial, FileReason};
pub use file_rules::{FileRules, ToolCache};
pub use file_types::{
    has_running_front_matter, holds_only_generated_files, is_database_log, is_inert, is_page,
    is_source_text, is_temporary_name,
};
pub use git_files::{GitFile, OPERATION_FOLDERS, is_git_folder, is_ordinary_ref};
pub use git_paths::GitPath;
pub use host::{HostRule, WEB_PORTS};
pub use hosts::{HostRules, target_of};
pub use limits::{Ending, Limit, Limits};
pub use pattern::{Case, DenyPattern, PathPattern, PatternError};
pub use programs::{ProgramGuard, StartedProgram};
pub use route::{BodyRule, GraphqlAccess, Route, is_ambiguous_path, normal_path};
pub use spec::{SandboxSpec, View, WriteMode};
