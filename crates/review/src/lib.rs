//! Looks at skills without running them: the findings of `check`, and the reports of `review`.
#![forbid(unsafe_code)]

mod analysis;
mod baseline;
mod check;
mod checks;
mod finding;
mod fix;
mod formats;
pub mod rules;
mod staged;
mod targets;

pub use baseline::{BASELINE_FILE, Baseline};
pub use check::{Checked, Checker};
pub use finding::{Edit, Finding};
pub use fix::{Repair, repairs};
pub use formats::{github_annotations, json, sarif};
pub use staged::Staged;
pub use targets::{Naming, Targets};
