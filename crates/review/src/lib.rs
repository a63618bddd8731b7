//! Looks at skills without running them: the findings of `check`, and the reports of `review`.
#![forbid(unsafe_code)]

mod analysis;
mod baseline;
mod check;
mod checks;
mod finding;
mod fix;
mod formats;
mod pages;
mod report;
pub mod rules;
mod staged;
mod subject;
mod targets;
mod trial;
mod unpacking;

pub use analysis::Trigger;
pub use baseline::{BASELINE_FILE, Baseline};
pub use check::{Checked, Checker};
pub use finding::{Edit, Finding};
pub use fix::{Repair, repairs};
pub use formats::{github_annotations, json, sarif};
pub use report::{Capabilities, Diff, Entry, Report};
pub use staged::Staged;
pub use subject::Subject;
pub use targets::{Naming, Targets};
pub use trial::Trial;
