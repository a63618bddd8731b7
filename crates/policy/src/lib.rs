//! Decides what a skill may run and with which grants.
//!
//! [`Policy::load`] merges the layers. [`Policy::for_skill`] adds a skill's own rules, and
//! [`SkillPolicy::decide`] gives a verdict on each command of a line. Only that makes an [`Approval`].
#![forbid(unsafe_code)]

mod broad;
mod bundled;
mod coverage;
mod decide;
mod document;
mod github;
mod grants;
mod guard;
mod layers;
mod pattern;
mod pinned;
mod portable;
mod requests;
mod rule;
mod settings;
mod suggest;
mod suppressions;
mod validators;
mod verdict;

pub use decide::{CallKind, SkillPolicy};
pub use grants::Grants;
pub use guard::{HELPER_FLAG, RunTimeRules};
pub use layers::{Overrides, Policy, PolicyError, Switch};
pub use pinned::PinnedGrants;
pub use portable::{PortableCommand, PortablePipeline, Program};
pub use rule::{Layer, Rule, Source, ToolRule, open_interpreter};
pub use settings::Visibility;
pub use suppressions::Suppression;
pub use validators::{ValidatorCode, ValidatorEntry};
pub use verdict::{Approval, Basis, Decision, Objection, Ruling, Verdict};
