//! Looks at skills without running them: the findings of `check`, and the reports of `review`.
#![forbid(unsafe_code)]

mod analysis;
mod baseline;
mod check;
mod checks;
mod finding;
mod fix;
mod formats;
mod inspection;
mod pages;
mod pinning;
mod report;
mod reviewed;
pub mod rules;
mod staged;
mod targets;
mod text;
mod trial;
mod unpacking;

pub use analysis::Trigger;
pub use baseline::{BASELINE_FILE, Baseline};
pub use check::Checked;
pub use finding::{Edit, Finding};
pub use fix::{Repair, repairs};
pub use formats::{ShownFinding, github_annotations, json, sarif};
pub use inspection::Checker;
pub use pinning::approval_of_version;
pub use report::{Capabilities, Diff, Entry, Report};
pub use reviewed::Reviewed;
pub use staged::Staged;
pub use targets::{Naming, Targets};
pub use trial::Trial;
