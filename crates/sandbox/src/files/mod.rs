//! File access: who may touch which path, and carrying out what is allowed.
//!
//! Every decision is about an absolute path without links, and every operation walks that same
//! path without following any. So changing a link in between can only make an operation fail.

mod access;
mod entries;
mod git_index;
mod journal;
mod ledger;
mod listings;
mod operations;
mod pattern;
pub mod protected;
mod resolve;
mod rules;
pub mod secrets;
pub(crate) mod survey;
pub(crate) mod system;

pub use access::{Access, FileUse};

pub use journal::{Change, ChangeKind, Journal};
pub use operations::{Files, Refusal};
pub use pattern::PathPattern;
pub use resolve::{Last, resolve};
pub use rules::{DenyPattern, FileRules};
