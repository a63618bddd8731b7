//! Looks at skills without running them: the findings of `check`, and the reports of `review`.
#![forbid(unsafe_code)]

mod analysis;
mod baseline;
mod check;
mod checker;
mod checks;
mod difference;
mod entries;
mod finding;
mod fix;
mod formats;
mod inspection;
mod installing;
mod least_privilege;
mod marketplace;
mod modules;
mod outline;
mod pages;

mod pinning;
mod report;
mod reviewed;
pub mod rules;
mod sarif;
mod source;
mod staged;
mod stock;
mod targets;
mod text;
mod trial;
mod unpacking;
mod verdict;

pub use analysis::Trigger;
pub use baseline::{BASELINE_FILE, Baseline};
pub use check::Checked;
pub use checker::Checker;
pub use difference::{Capabilities, Diff, Earlier, Texts};
pub use entries::Entry;
pub use finding::{Edit, Finding};
pub use fix::{Repair, repairs};
pub use formats::{ShownFinding, github_annotations, json};
pub use installing::uninstall;
pub use modules::Module;
pub use pages::{Colours, columns};
pub use pinning::approval_of_version;
pub use report::{Installed, Part, Report};
pub use reviewed::Reviewed;
pub use sarif::sarif;
pub use source::Source;
pub use staged::Staged;
pub use stock::approval_state;
pub use targets::{Naming, Targets};
pub use trial::Trial;
pub use verdict::{Level, Reason, Verdict};
