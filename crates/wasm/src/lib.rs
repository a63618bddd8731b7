//! The wasmtime host: WASI commands as deterministic helpers, and components as validators.

mod cache;
mod disk;
mod error;
mod facts;
mod filesystem;
mod helper;
mod limits;
mod runtime;
mod validator;
mod wrap;

pub use cache::helper_folder;
pub use disk::{GuardedDisk, HelperDisk};
pub use error::WasmError;
pub use facts::{ModuleFacts, describe_module, with_source_note};
pub use helper::{Helper, HelperCall, HelperStdio};
pub use limits::WasmLimits;
pub use runtime::is_command;
pub use runtime::{Runtime, read_module};
pub use validator::{Validator, hooks};
