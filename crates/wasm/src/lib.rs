//! The wasmtime host: WASI commands as deterministic helpers, and components as validators.

mod cache;
mod disk;
mod facts;
mod filesystem;
mod helper;
mod limits;
mod runtime;
mod validator;
mod wrap;

pub use disk::{Disk, GuardedDisk};
pub use facts::{ModuleFacts, SOURCE_SECTION, describe_module};
pub use helper::{Call, Helper, HelperStdio};
pub use limits::WasmLimits;
pub use runtime::{Runtime, WasmError, read_module};
pub use validator::{Validator, hooks};
