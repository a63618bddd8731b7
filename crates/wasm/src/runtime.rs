//! The engine, and turning bytes into a component.

use std::borrow::Cow;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use skillcage_base::{FileStamp, real_path, sha256_hex};
use wasmtime::component::Component;
use wasmtime::{Config, Engine};

use crate::cache::Cache;
use crate::error::WasmError;
use crate::error::invalid;

const MAX_MODULE_BYTES: u64 = 64 << 20;
const COMPONENT_HEADER: &[u8] = b"\0asm\x0d\0\x01\0";
/// How often running code is interrupted, so that time limits hold even in a tight loop.
pub(crate) const TICK: Duration = Duration::from_millis(20);

/// A compiler, with its cache.
pub struct Runtime {
    pub(crate) engine: Engine,
    cache: Option<Cache>,
}

/// The bytes of a module, within the size limit.
pub fn read_module(path: &Path) -> Result<Vec<u8>, WasmError> {
    let unavailable = |error: std::io::Error| WasmError::Unavailable(error.to_string());
    let metadata = path.metadata().map_err(unavailable)?;
    if !metadata.is_file() || metadata.len() > MAX_MODULE_BYTES {
        return Err(WasmError::Unavailable("it is not a regular file of at most 64 MiB".into()));
    }
    let mut bytes = Vec::with_capacity(metadata.len() as usize);
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_MODULE_BYTES).read_to_end(&mut bytes))
        .map_err(unavailable)?;
    Ok(bytes)
}

impl Runtime {
    /// `cache_dir` holds machine code, so nothing untrusted may be able to write there.
    pub fn new(cache_dir: Option<PathBuf>) -> Result<Self, WasmError> {
        let Self { engine, .. } = Self::for_compiling()?;
        let weak = engine.weak();
        std::thread::spawn(move || {
            std::thread::sleep(TICK);
            while weak.upgrade().inspect(Engine::increment_epoch).is_some() {
                std::thread::sleep(TICK);
            }
        });
        Ok(Self { cache: cache_dir.map(|dir| Cache::new(dir, &engine)), engine })
    }

    /// Starts no thread, so nothing times what it runs.
    pub fn for_compiling() -> Result<Self, WasmError> {
        let mut config = Config::new();
        config.consume_fuel(true).epoch_interruption(true);
        // These are the two ways in which processors differ.
        config.cranelift_nan_canonicalization(true).relaxed_simd_deterministic(true);
        // By default each memory reserves gigabytes of addresses, which `ulimit -v` refuses.
        if getrlimit(Resource::As).current.is_some() {
            config.memory_reservation(0).memory_guard_size(64 << 10);
            config.memory_reservation_for_growth(16 << 20);
        }
        let engine =
            Engine::new(&config).map_err(|error| WasmError::Unavailable(format!("{error:#}")))?;
        Ok(Self { cache: None, engine })
    }

    /// Has `compile` make a helper's machine code, unless the cache has that already.
    pub fn cache_helper(
        &self,
        module: &Path,
        compile: impl FnOnce(&[u8]) -> Result<Vec<u8>, WasmError>,
    ) -> Result<(), WasmError> {
        let module = &real_path(module);
        if self.cache.as_ref().is_some_and(|cache| cache.helper_code(module).is_some()) {
            return Ok(());
        }
        let stamp =
            FileStamp::at(module).inspect(|stamp| std::thread::sleep(stamp.time_to_settle()));
        let bytes = read_module(module)?;
        let code = self
            .cache
            .as_ref()
            .and_then(|cache| cache.code_of_same(&bytes))
            .map_or_else(|| compile(&bytes), Ok)?;
        // Without a cache, each start compiles again.
        let _ = self
            .cache
            .as_ref()
            .zip(stamp)
            .map(|(cache, stamp)| cache.store_helper(module, stamp, &bytes, &code));
        Ok(())
    }

    /// Compiles a module to the code that [`Self::cache_helper`] wants.
    /// This loads no code, so a process that can only compute may call it.
    pub fn machine_code(&self, bytes: &[u8]) -> Result<Vec<u8>, WasmError> {
        self.engine.precompile_component(&self.as_component(bytes)?).map_err(invalid)
    }

    /// The module at this path, if it has this SHA-256. An interpreter's is large, so it is read only after it has changed.
    pub(crate) fn pinned_component(
        &self,
        module: &Path,
        sha256: &str,
    ) -> Result<Component, WasmError> {
        let module = &real_path(module);
        let cached = || {
            let cache = self.cache.as_ref().filter(|cache| cache.is_made_from(module, sha256))?;
            // Another process may have stored other code for this path in between.
            cache.load_helper(&self.engine, module).filter(|_| cache.is_made_from(module, sha256))
        };
        if let Some(component) = cached() {
            return Ok(component);
        }
        let stamp =
            FileStamp::at(module).inspect(|stamp| std::thread::sleep(stamp.time_to_settle()));
        let bytes = read_module(module)?;
        let found = sha256_hex(&bytes);
        if found != sha256 {
            let cause = format!("its SHA-256 is {found}, and not the one in the policy");
            return Err(WasmError::Unavailable(cause));
        }
        if let Some((cache, stamp)) = self.cache.as_ref().zip(stamp) {
            let code = cache.code_of_same(&bytes).map_or_else(|| self.machine_code(&bytes), Ok)?;
            let _ = cache.store_helper(module, stamp, &bytes, &code);
        }
        cached().map_or_else(|| self.component(&bytes), Ok)
    }

    pub(crate) fn helper_component(&self, module: &Path) -> Result<Component, WasmError> {
        let cached = self
            .cache
            .as_ref()
            .and_then(|cache| cache.load_helper(&self.engine, &real_path(module)));
        cached.map_or_else(
            || {
                Component::new(&self.engine, self.as_component(&read_module(module)?)?)
                    .map_err(invalid)
            },
            Ok,
        )
    }

    /// Compiles a validator, or loads it from the cache.
    pub(crate) fn component(&self, bytes: &[u8]) -> Result<Component, WasmError> {
        if let Some(component) =
            self.cache.as_ref().and_then(|cache| cache.load(&self.engine, bytes))
        {
            return Ok(component);
        }
        let component = Component::new(&self.engine, self.as_component(bytes)?).map_err(invalid)?;
        self.cache.iter().for_each(|cache| cache.store(bytes, &component));
        Ok(component)
    }

    /// Makes a binary component from a module or component, in text or binary form.
    fn as_component<'a>(&self, bytes: &'a [u8]) -> Result<Cow<'a, [u8]>, WasmError> {
        let binary = wat::parse_bytes(bytes).map_err(invalid)?;
        if binary.starts_with(COMPONENT_HEADER) {
            return Ok(binary);
        }
        wasmtime::Module::validate(&self.engine, &binary).map_err(invalid)?;
        crate::wrap::into_component(&binary).map(Cow::Owned)
    }
}

/// Whether a binary module is one to start, and not a library. Any component counts.
pub fn is_command(module: &Path) -> bool {
    let mut header = [0; COMPONENT_HEADER.len()];
    let exports_start = |payload: wasmparser::Result<wasmparser::Payload<'_>>| matches!(payload, Ok(wasmparser::Payload::ExportSection(exports)) if exports.clone().into_iter().flatten().any(|export| export.name == "_start"));
    std::fs::File::open(module).and_then(|mut file| file.read_exact(&mut header)).is_ok()
        && (header == COMPONENT_HEADER
            || read_module(module)
                .is_ok_and(|bytes| wasmparser::Parser::new(0).parse_all(&bytes).any(exports_start)))
}
