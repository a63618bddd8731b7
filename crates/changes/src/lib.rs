//! Takes what a call has changed, sorts it, and applies or holds it as a whole.
//!
//! Both views end in the same thing: a list of paths with their states before and after, and the new
//! files in a folder that nothing runs in any more. [`transfer`] is the only code that then writes
//! with the user's rights.

#![forbid(unsafe_code)]
#![deny(
    clippy::cast_possible_truncation,
    clippy::cast_possible_wrap,
    clippy::cast_sign_loss,
    clippy::indexing_slicing
)]

mod brokered;
mod change;
mod error;
mod git_check;
mod git_import;
mod layer;
mod overlay;
mod settle;
mod sorter;
mod store;
mod transfer;
mod workspace;

pub use change::{Change, Header, PathEntry, Side, Status, Verb};
pub use error::ChangeError;
pub use settle::{CallEnd, Settlement};
pub use store::Store;
pub use transfer::{Conflicts, Progress};
pub use workspace::{Call, CallPaths};
