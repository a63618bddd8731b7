//! `audit summary` and `audit suggest`: what the logs of one machine or of many add up to.

mod logs;
mod proposal;
mod summary;
mod tally;

pub use proposal::Proposal;
pub use summary::Summary;
pub use tally::Usage;
