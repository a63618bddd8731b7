//! Bounds the fuel and the memory that a module may use.

use serde::{Deserialize, Serialize};
use wasmtime::{ResourceLimiter, Trap};

use crate::error::WasmError;

const BYTES_PER_TABLE_ELEMENT: usize = size_of::<usize>();

/// What one instance may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WasmLimits {
    /// The bytes of all its memories and tables together.
    pub memory_bytes: u64,
    /// About one for each instruction.
    pub fuel: u64,
}

pub(crate) struct MemoryBudget {
    limits: WasmLimits,
    used: u64,
}

impl WasmLimits {
    pub(crate) fn budget(self) -> MemoryBudget {
        MemoryBudget { limits: self, used: 0 }
    }

    /// Names the limit, if one is what stopped the code.
    pub(crate) fn explain(self, error: &wasmtime::Error) -> WasmError {
        match (error.downcast_ref::<Trap>(), error.downcast_ref::<WasmError>()) {
            (_, Some(known)) => known.clone(),
            (Some(Trap::OutOfFuel), _) => WasmError::Fuel(self.fuel / 1_000_000),
            (Some(Trap::Interrupt), _) => WasmError::Time,
            _ => WasmError::Trap(error.root_cause().to_string().replace("wasm trap: ", "")),
        }
    }
}

impl MemoryBudget {
    /// Counts bytes that the host keeps on the module's behalf.
    pub(crate) fn hold(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        self.take(bytes).inspect_err(|_| self.release(bytes))
    }

    pub(crate) fn release(&mut self, bytes: usize) {
        self.used = self.used.saturating_sub(bytes as u64);
    }

    /// Traps, since a module that is only told "no" tends to fail far from the cause.
    fn take(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        self.used = self.used.saturating_add(bytes as u64);
        if self.used > self.limits.memory_bytes {
            Err(WasmError::Memory(self.limits.memory_bytes >> 20).into())
        } else {
            Ok(true)
        }
    }
}

impl ResourceLimiter for MemoryBudget {
    fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.take(desired - current)
    }

    fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.take((desired - current).saturating_mul(BYTES_PER_TABLE_ELEMENT))
    }
}
