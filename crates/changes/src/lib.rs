//! All that writes the user's files on a skill's behalf.
//!
//! A [`live`] call's writes are made here one by one, and what they replace is saved. A [`preview`]
//! is read from its overlays once it has ended. Both leave a [`Change`], which [`transfer`] applies
//! or undoes. git's data passes the same [`git_checks`] either way.

#![forbid(unsafe_code)]
#![deny(
    clippy::cast_possible_truncation,
    clippy::cast_possible_wrap,
    clippy::cast_sign_loss,
    clippy::indexing_slicing
)]

mod call;
mod change;
mod conflicts;
mod error;
mod git_checks;
mod git_transfer;
mod guards;
mod live;
mod made;
mod pages;
mod preview;
mod repositories;
mod settlement;
mod storage;
mod store;
mod transfer;
mod version_1;
mod workspace;

pub use call::{Call, Recovery};
pub use change::{Change, GitChange, Header, PathEntry, Side, Status, Verb};
pub use conflicts::{Conflict, Conflicts};
pub use error::ChangeError;
pub use live::{LiveFiles, MAX_COPIED_BYTES, Permission};
pub use made::claim_applied;
pub use preview::PreviewEnd;
pub use settlement::{Remark, Settlement};
pub use storage::{Freeing, ProjectStorage, Storage};
pub use store::Store;
pub use transfer::Progress;
pub use workspace::Workspace;
