//! Why a module did not run to its end.

/// Why a module did not run to its end.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, thiserror::Error)]
pub enum WasmError {
    /// The file or the engine is not to be had.
    #[error("cannot be loaded: {0}")]
    Unavailable(String),
    /// The module is damaged, or not of the kind that is wanted.
    #[error("is not a usable module: {0}")]
    Invalid(String),
    /// The module has run too many instructions.
    #[error("ran out of fuel after {0} million steps")]
    Fuel(u64),
    /// The module wants too much memory.
    #[error("wants more than the limit of {0} MiB of memory")]
    Memory(u64),
    /// The module has run for too long.
    #[error("ran past its time limit")]
    Time,
    /// The module failed as it ran.
    #[error("trapped: {0}")]
    Trap(String),
}

pub(crate) fn invalid(error: impl std::fmt::Display) -> WasmError {
    WasmError::Invalid(format!("{error:#}").split_whitespace().collect::<Vec<_>>().join(" "))
}
