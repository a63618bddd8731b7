//! Reads git's own files. Running git instead would run the repository's configuration outside the
//! sandbox.

#![forbid(unsafe_code)]
#![deny(
    clippy::cast_possible_truncation,
    clippy::cast_possible_wrap,
    clippy::cast_sign_loss,
    clippy::indexing_slicing
)]

mod config;
mod index;
mod repository;
mod stash;
mod tokens;

pub use config::{Config, ConfigFile, Setting};
pub use index::{Index, IndexEntry, ObjectFormat};
pub use repository::Repository;
pub use stash::{Stash, StashedFile};
pub use tokens::{with_tokens, without_tokens};
