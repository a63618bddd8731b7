//! Connects skillcage to agents, with a folder for each way of doing so. Nothing here prints or asks.

#![forbid(unsafe_code)]

mod answer;
pub mod claude_code;
mod invoker;
pub mod mcp;
mod runtime;

pub use invoker::Invoker;
pub use runtime::block_on;
