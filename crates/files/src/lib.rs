//! Carries out file operations within the grants, for the sandbox's supervisor and the WASM host alike.
//!
//! Every decision is about an absolute path without links, and every operation walks that same
//! path without following any. So changing a link in between can only make an operation fail.

#![forbid(unsafe_code)]
#![deny(
    clippy::cast_possible_truncation,
    clippy::cast_possible_wrap,
    clippy::cast_sign_loss,
    clippy::indexing_slicing
)]

mod access;
mod entries;
mod entry;
mod journal;
mod ledger;
mod listings;
mod operations;
mod private_home;
mod refusal;
mod secrets;
mod state;
mod survey;
#[cfg(target_os = "linux")]
mod surveyed_project;
mod trees;
mod wanted_files;
mod writers;

pub use access::Access;
pub use entry::Entry;
pub use journal::{Journal, Saved};
pub use ledger::Ledger;
pub use operations::Files;
pub use private_home::prepare_home;
pub use refusal::{Denials, Refusal};
pub use secrets::holds_secret;
pub use state::{State, StoredPath};
#[cfg(target_os = "linux")]
pub use surveyed_project::SurveyedProject;
pub use trees::{bytes_changed_since, copy_file, link_or_copy, remove_tree};
