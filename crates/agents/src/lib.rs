//! Connects skillcage to agents, with a folder for each way of doing so. Nothing here prints or asks.

#![forbid(unsafe_code)]

mod active;
mod answer;
mod asking;
mod attribution;
pub mod claude_code;
mod commands;
mod executable;
mod invoker;
pub mod mcp;
pub mod others;
mod protection;
mod runtime;
mod session;
mod tools;

pub use asking::Asking;
pub use attribution::Cause;
pub use executable::lasting_path;
pub use invoker::Invoker;
pub use protection::Protection;
pub use runtime::{block_on, until_signalled};
