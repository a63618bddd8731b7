//! What can be granted, and the pure decision on each file. Nothing here touches the system.

#![forbid(unsafe_code)]
#![deny(
    clippy::cast_possible_truncation,
    clippy::cast_possible_wrap,
    clippy::cast_sign_loss,
    clippy::indexing_slicing
)]

mod access;
mod credential;
mod denial;
mod downloads;
mod file_rules;
mod file_types;
mod host;
mod hosts;
mod limits;
mod names;
mod pattern;
mod programs;
pub mod protected;
mod route;
pub mod secrets;
mod sorting;
mod spec;
pub mod system;

pub use access::FileFacts;
pub use credential::{Credential, MirrorLogin};
pub use denial::{Denial, FileReason};
pub use downloads::only_downloads;
pub use file_rules::FileRules;
pub use file_types::{GitFile, is_ordinary_ref};
pub use host::{HostRule, WEB_PORTS};
pub use hosts::HostRules;
pub use limits::{Ending, Limit, Limits};
pub use pattern::{Case, DenyPattern, PathPattern, PatternError};
pub use programs::{ProgramGuard, StartedProgram};
pub use route::{BodyRule, GraphqlAccess, Route, is_ambiguous_path, normal_path};
pub use sorting::{Kind, Ownership, PathChange, Shape, SortingFacts};
pub use spec::{SandboxSpec, View};
