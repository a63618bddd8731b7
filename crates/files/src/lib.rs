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
mod journal;
mod ledger;
mod listings;
mod operations;
mod scratch;
mod secrets;
mod survey;

pub use access::Access;
pub use journal::{Change, ChangeKind, Journal};
pub use operations::{Files, Refusal};
pub use scratch::Scratch;
