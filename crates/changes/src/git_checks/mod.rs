//! What `git-write` does not cover. Live calls and previews pass the same checks.
//!
//! Each check gives its objections, as clauses such as "it adds the protected path CLAUDE.md". A
//! person may agree to them, and nothing else can.

mod gains;
mod index;
mod ref_files;
mod settings;
mod shallow;
mod unfinished;

pub(crate) use gains::GitCheck;
pub(crate) use index::encode_with_true_times;
pub(crate) use ref_files::{RefFiles, Replaced};
pub(crate) use settings::{objections_to_exclusions, objections_to_settings};
pub(crate) use unfinished::GitText;

/// No file of git's that is checked by its text is larger.
pub(crate) const MAX_CHECKED_BYTES: u64 = 1 << 30;

/// Joins the objections into one sentence. It names each, since a person is asked to agree to it.
pub(crate) fn joined(objections: &[String]) -> Option<String> {
    (!objections.is_empty()).then(|| objections.join("; "))
}
