//! Looks at files and opens them for a job, for the sandbox's supervisor and the engine alike.
//!
//! Every decision is about an absolute path without links, and every operation walks that same
//! path without following any. So changing a link in between can only make an operation fail.

#![deny(
    clippy::cast_possible_truncation,
    clippy::cast_possible_wrap,
    clippy::cast_sign_loss,
    clippy::indexing_slicing
)]

mod access;
mod attributes;
mod entry;
mod git_copies;
mod git_knowledge;
mod imports;
mod large_folders;
mod lease;
mod ledger;
mod listings;
mod operation;
mod own_home;
mod passing_over;
mod reading;
mod refusal;
mod secret_content;
mod secrets;
mod state;
mod survey;
mod system_survey;
mod tool_caches;
mod trees;
mod wanted_files;

pub use access::{Access, Findings, is_git_config_with_token};
pub use attributes::{copy_attributes, mode_from, set_attribute, set_attribute_of};
pub use entry::Entry;
pub use imports::{INSTRUCTIONS, imports_of};
pub use lease::{Writers, writers_of};
pub use ledger::{Ledger, Stamp};
pub use operation::{Attribute, Operation, Performed, RealFiles};
pub use own_home::OwnHome;
pub use reading::{in_memory, open_filtered, open_to_read, read_file};
pub use refusal::{Attempts, FileRefusal};
pub use secret_content::holds_secret;
pub use state::{MAX_HASHED_BYTES, State, StoredPath};
pub use system_survey::SystemSurvey;
pub use tool_caches::{CacheCopies, layer_of, uncover_users_files};
pub use trees::{
    BYTES_PER_ENTRY, Depth, bytes_changed_since, bytes_in, copy_content, copy_file, link_or_copy,
    remove_changed_since, remove_tree,
};
