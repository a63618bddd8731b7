//! The only way from a sandbox to the network. The sandbox hands over each connection together
//! with the host that it was meant for.
#![forbid(unsafe_code)]

mod dial;
mod host;

pub use dial::{DialError, dial};
pub use host::{HostRule, HostRules};
