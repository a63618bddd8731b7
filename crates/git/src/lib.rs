//! Reads git's own files, and runs git's plumbing in a way that starts no program of a repository's.

#![forbid(unsafe_code)]
#![deny(
    clippy::cast_possible_truncation,
    clippy::cast_possible_wrap,
    clippy::cast_sign_loss,
    clippy::indexing_slicing
)]

mod config;
mod history;
mod index;
mod objects;
mod plumbing;
mod refs;
mod repository;
mod stash;
mod tokens;

pub use config::{Config, ConfigFile, MAX_CONFIG_BYTES, Setting};
pub use history::{Version, mode};
pub use index::{Index, IndexEntry, ObjectFormat, hex};
pub use objects::{blob_id, is_large_object_of, is_loose_object_of};
pub use plumbing::Git;
pub use refs::{RefMove, RefValue, Refs, parse_packed_refs, render_packed_refs};
pub use repository::Repository;
pub use tokens::{with_tokens, without_tokens, without_users};
