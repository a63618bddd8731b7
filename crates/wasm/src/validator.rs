//! Validators: components that export the hooks of `validator.wit`, and import nothing.

use std::time::Duration;

use wasmtime::Store;
use wasmtime::component::Linker;

use crate::limits::{MemoryBudget, WasmLimits};
use crate::runtime::{Runtime, TICK, WasmError, invalid};

#[expect(missing_docs, reason = "generated")]
mod bindings {
    wasmtime::component::bindgen!({ path: "../plugins/sdk/wit", world: "validator" });
}

pub use bindings::exports::skillcage::validator::hooks;

const INTERFACE: &str = "skillcage:validator/hooks@";
const MAJOR_VERSION: &str = "1.";
const LIMITS: WasmLimits = WasmLimits { memory_bytes: 256 << 20, fuel: 2_000_000_000 };
const MAX_TIME: Duration = Duration::from_secs(10);
const MAX_RESULT_BYTES: usize = 16 << 20;

/// A compiled validator with its settings.
pub struct Validator {
    prepared: bindings::ValidatorPre<MemoryBudget>,
    settings: hooks::Settings,
    enabled: hooks::Hook,
}

impl Runtime {
    /// Compiles a validator, and has it check its settings.
    pub fn validator(
        &self,
        bytes: &[u8],
        settings: hooks::Settings,
    ) -> Result<Validator, WasmError> {
        let component = self.component(bytes)?;
        let kind = component.component_type();
        match kind.exports(&self.engine).find_map(|(name, _)| name.strip_prefix(INTERFACE)) {
            Some(version) if version.starts_with(MAJOR_VERSION) => {}
            Some(version) => {
                return Err(invalid(format!(
                    "it has version {version} of the validator interface, and this release takes 1.x"
                )));
            }
            None => return Err(invalid(format!("it does not export {INTERFACE}1.0.0"))),
        }
        if let Some((name, _)) = kind.imports(&self.engine).next() {
            return Err(invalid(format!(
                "it imports {name}, and a validator gets no access to anything"
            )));
        }
        let prepared = Linker::new(&self.engine)
            .instantiate_pre(&component)
            .and_then(bindings::ValidatorPre::new)
            .map_err(invalid)?;
        let mut validator = Validator { prepared, settings, enabled: hooks::Hook::empty() };
        let enabled =
            validator.call(|guest, store| guest.call_enabled(store, &validator.settings))?;
        validator.enabled = enabled.map_err(|message| {
            WasmError::Unavailable(format!("it rejects its settings: {message}"))
        })?;
        Ok(validator)
    }
}

impl Validator {
    /// Whether it has this hook. Without it, the matching call gives nothing.
    pub fn has(&self, hook: hooks::Hook) -> bool {
        self.enabled.contains(hook)
    }

    /// Its findings in one file.
    pub fn check_skill(&self, file: &hooks::File) -> Result<Vec<hooks::Finding>, WasmError> {
        self.call_hook(hooks::Hook::CHECK_SKILL, |guest, store| {
            guest.call_check_skill(store, &self.settings, file)
        })
    }

    /// Its reason against one command.
    pub fn check_command(&self, command: &hooks::Command) -> Result<Option<String>, WasmError> {
        self.call_hook(hooks::Hook::CHECK_COMMAND, |guest, store| {
            guest.call_check_command(store, &self.settings, command)
        })
    }

    /// The stretches of `text` to hide.
    pub fn filter_output(&self, text: &str) -> Result<Vec<hooks::Span>, WasmError> {
        self.call_hook(hooks::Hook::FILTER_OUTPUT, |guest, store| {
            guest.call_filter_output(store, &self.settings, text)
        })
    }

    fn call_hook<T: Default>(
        &self,
        hook: hooks::Hook,
        call: impl FnOnce(&hooks::Guest, &mut Store<MemoryBudget>) -> wasmtime::Result<T>,
    ) -> Result<T, WasmError> {
        if self.has(hook) { self.call(call) } else { Ok(T::default()) }
    }

    /// A fresh instance for each call, so that nothing is carried from one skill to another.
    fn call<T>(
        &self,
        call: impl FnOnce(&hooks::Guest, &mut Store<MemoryBudget>) -> wasmtime::Result<T>,
    ) -> Result<T, WasmError> {
        let mut store = Store::new(self.prepared.engine(), LIMITS.budget());
        store.limiter(|budget| budget);
        store.set_epoch_deadline((MAX_TIME.as_millis() / TICK.as_millis()) as u64);
        store.set_hostcall_fuel(MAX_RESULT_BYTES);
        let instance =
            store.set_fuel(LIMITS.fuel).and_then(|()| self.prepared.instantiate(&mut store));
        instance
            .and_then(|instance| call(instance.skillcage_validator_hooks(), &mut store))
            .map_err(|error| LIMITS.explain(&error))
    }
}
