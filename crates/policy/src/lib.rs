//! Decides what may run and with which grants. It is pure: the caller reads the files.
//!
//! [`Policy::new`] adds up the layers. [`Policy::plan`] gives a verdict on each command of a
//! [`Subject`], and only [`Plan::permit`] makes the [`Permit`] that a runner takes.

#![forbid(unsafe_code)]
#![deny(clippy::cast_possible_truncation, clippy::cast_possible_wrap, clippy::cast_sign_loss)]

mod broad;
mod bundled;
mod ceilings;
mod client_sandbox;
mod confinement;
mod coverage;
mod decide;
mod document;
mod environment;
mod error;
mod finding_rules;
mod github;
mod grants;
mod layers;
mod limits;
mod machine;
mod mode;
mod path_rules;
mod pattern;
mod permit;
mod plan;
mod policy;
mod portable;
mod program_rules;
mod request;
mod rule;
mod settings;
mod severity;
mod sources;
mod subject;
mod subject_rules;
mod suggest;
mod suppressions;
mod validators;
mod verdict;
pub mod weakenings;

pub use confinement::Surroundings;
pub use document::Collector;
pub use document::Mode;
pub use error::{PolicyError, Refusal};
pub use finding_rules::{FindingRules, PatternRule};
pub use github::Remote;
pub use grants::Grants;
pub use layers::{Chosen, LayerFiles, is_preset, preset_names};
pub use limits::LimitKey;
pub use machine::Machine;
pub use permit::{Permit, PermittedLine};
pub use plan::{
    Approval, ApprovalStatus, CommandVerdicts, Plan, PlanInputs, PlannedLine, UnconfinedPlan,
};
pub use policy::{Policy, Switch, Visibility};
pub use portable::{PortableCommand, PortablePipeline, PortableProgram};
pub use program_rules::{HELPER_FLAG, ProgramRules};
pub use request::{Overrides, Request};
pub use rule::{Layer, Rule, Source, ToolRule, open_interpreter};
pub use severity::Severity;
pub use sources::{Approved, Block, PolicyApproval, RepositoryPattern, TrustedSource, is_digest};
pub use subject::{Action, CallKind, Everyday, Owner, ScriptCall, Subject, placeholder_value};
pub use suppressions::Suppression;
pub use validators::{ValidatorCode, ValidatorEntry};
pub use verdict::{Basis, CommandVerdict, LineVerdict, Objection, Verdict};
