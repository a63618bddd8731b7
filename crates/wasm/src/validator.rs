//! Validators: components that export the hooks of `validator.wit`, and import nothing.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use wasmtime::Store;
use wasmtime::component::Linker;

use crate::error::WasmError;
use crate::error::invalid;
use crate::limits::{MemoryBudget, WasmLimits};
use crate::runtime::{Runtime, TICK};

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

const MAX_IDLE_INSTANCES: usize = 8;

type Instance = (Store<MemoryBudget>, bindings::Validator);

/// A compiled validator with its settings.
pub struct Validator {
    prepared: bindings::ValidatorPre<MemoryBudget>,
    settings: hooks::Settings,
    enabled: hooks::Hook,
    is_stateless: bool,
    /// Each with the folder of the skill that it has seen.
    idle: Mutex<Vec<(PathBuf, Instance)>>,
}

impl Runtime {
    /// Compiles a validator, and has it check its settings.
    pub fn validator(
        &self,
        bytes: &[u8],
        settings: hooks::Settings,
    ) -> Result<Validator, WasmError> {
        self.validator_of(&self.component(bytes)?, settings)
    }

    /// Loads the validator in a file, which must have this SHA-256.
    pub fn pinned_validator(
        &self,
        module: &std::path::Path,
        sha256: &str,
        settings: hooks::Settings,
    ) -> Result<Validator, WasmError> {
        self.validator_of(&self.pinned_component(module, sha256)?, settings)
    }

    fn validator_of(
        &self,
        component: &wasmtime::component::Component,
        settings: hooks::Settings,
    ) -> Result<Validator, WasmError> {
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
            .instantiate_pre(component)
            .and_then(bindings::ValidatorPre::new)
            .map_err(invalid)?;
        let mut validator = Validator {
            prepared,
            settings,
            enabled: hooks::Hook::empty(),
            is_stateless: false,
            idle: Mutex::default(),
        };
        let enabled =
            validator.call(None, |guest, store| guest.call_enabled(store, &validator.settings))?;
        validator.enabled = enabled.map_err(|message| {
            WasmError::Unavailable(format!("it rejects its settings: {message}"))
        })?;
        Ok(validator)
    }
}

impl Validator {
    /// Marks a validator that is known to keep nothing between calls. Its instances serve any skill, which
    /// saves more time than most calls take.
    #[must_use]
    pub fn stateless(self) -> Self {
        Self { is_stateless: true, ..self }
    }

    /// Whether it has this hook. Without it, the matching call gives nothing.
    pub fn has(&self, hook: hooks::Hook) -> bool {
        self.enabled.contains(hook)
    }

    /// The validator's findings in one file of the skill in `folder`.
    pub fn check_skill(
        &self,
        folder: &Path,
        file: &hooks::File,
    ) -> Result<Vec<hooks::Finding>, WasmError> {
        self.call_hook(hooks::Hook::CHECK_SKILL, Some(folder), |guest, store| {
            guest.call_check_skill(store, &self.settings, file)
        })
    }

    /// The validator's reason against one command, if it has one.
    pub fn check_command(
        &self,
        folder: &Path,
        command: &hooks::Command,
    ) -> Result<Option<String>, WasmError> {
        self.call_hook(hooks::Hook::CHECK_COMMAND, Some(folder), |guest, store| {
            guest.call_check_command(store, &self.settings, command)
        })
    }

    /// The stretches of `text` to hide.
    pub fn filter_output(&self, text: &str) -> Result<Vec<hooks::Span>, WasmError> {
        self.call_hook(hooks::Hook::FILTER_OUTPUT, None, |guest, store| {
            guest.call_filter_output(store, &self.settings, text)
        })
    }

    fn call_hook<T: Default>(
        &self,
        hook: hooks::Hook,
        folder: Option<&Path>,
        call: impl FnOnce(&hooks::Guest, &mut Store<MemoryBudget>) -> wasmtime::Result<T>,
    ) -> Result<T, WasmError> {
        if self.has(hook) { self.call(folder, call) } else { Ok(T::default()) }
    }

    /// Unless it is stateless, an instance serves only one folder, so that nothing passes between skills.
    fn call<T>(
        &self,
        folder: Option<&Path>,
        call: impl FnOnce(&hooks::Guest, &mut Store<MemoryBudget>) -> wasmtime::Result<T>,
    ) -> Result<T, WasmError> {
        let folder = if self.is_stateless { Some(Path::new("")) } else { folder };
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let reused = idle()
            .extract_if(.., |(seen, _)| Some(seen.as_path()) == folder)
            .next()
            .map(|(_, instance)| instance);
        let run = || {
            let (mut store, instance) = reused.map_or_else(|| self.instantiate(), Ok)?;
            renew_limits(&mut store)?;
            let result = call(instance.skillcage_validator_hooks(), &mut store)?;
            if let Some(folder) = folder {
                let mut idle = idle();
                idle.insert(0, (folder.to_owned(), (store, instance)));
                idle.truncate(if self.is_stateless { usize::MAX } else { MAX_IDLE_INSTANCES });
            }
            Ok(result)
        };
        run().map_err(|error| LIMITS.explain(&error))
    }

    fn instantiate(&self) -> wasmtime::Result<Instance> {
        let mut store = Store::new(self.prepared.engine(), LIMITS.budget());
        store.limiter(|budget| budget);
        renew_limits(&mut store)?;
        let instance = self.prepared.instantiate(&mut store)?;
        Ok((store, instance))
    }
}

fn renew_limits(store: &mut Store<MemoryBudget>) -> wasmtime::Result<()> {
    store.set_epoch_deadline((MAX_TIME.as_millis() / TICK.as_millis()) as u64);
    store.set_hostcall_fuel(MAX_RESULT_BYTES);
    store.set_fuel(LIMITS.fuel)
}
