//! The engine, and turning bytes into a component.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use wasmtime::component::Component;
use wasmtime::{Config, Engine};

use crate::cache::Cache;

const MAX_MODULE_BYTES: u64 = 64 << 20;
const COMPONENT_HEADER: &[u8] = b"\0asm\x0d\0\x01\0";
/// How often running code is interrupted, so that time limits hold even in a tight loop.
pub(crate) const TICK: Duration = Duration::from_millis(20);

/// Why a module did not run to its end.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, thiserror::Error)]
pub enum WasmError {
    /// The file or the engine is not to be had.
    #[error("cannot be loaded: {0}")]
    Unavailable(String),
    /// It is damaged, or not the kind of module that is wanted.
    #[error("is not a usable module: {0}")]
    Invalid(String),
    /// It has run too many instructions.
    #[error("ran out of fuel after {0} million steps")]
    Fuel(u64),
    /// It wants too much memory.
    #[error("wants more than the limit of {0} MiB of memory")]
    Memory(u64),
    /// It has run for too long.
    #[error("ran past its time limit")]
    Time,
    /// It failed.
    #[error("trapped: {0}")]
    Trap(String),
}

/// A compiler, with its cache.
pub struct Runtime {
    pub(crate) engine: Engine,
    cache: Option<Cache>,
    writes_cache: bool,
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

pub(crate) fn invalid(error: impl std::fmt::Display) -> WasmError {
    WasmError::Invalid(format!("{error:#}").split_whitespace().collect::<Vec<_>>().join(" "))
}

impl Runtime {
    /// `cache_dir` holds machine code, so nothing untrusted may be able to write there.
    pub fn new(cache_dir: Option<PathBuf>) -> Result<Self, WasmError> {
        let mut config = Config::new();
        config.consume_fuel(true).epoch_interruption(true);
        // These are the two ways in which processors differ.
        config.cranelift_nan_canonicalization(true).relaxed_simd_deterministic(true);
        let engine =
            Engine::new(&config).map_err(|error| WasmError::Unavailable(format!("{error:#}")))?;
        let weak = engine.weak();
        std::thread::spawn(move || {
            std::thread::sleep(TICK);
            while weak.upgrade().inspect(Engine::increment_epoch).is_some() {
                std::thread::sleep(TICK);
            }
        });
        Ok(Self {
            writes_cache: true,
            cache: cache_dir.map(|dir| Cache::new(dir, &engine)),
            engine,
        })
    }

    /// For a process inside the sandbox.
    pub fn with_read_only_cache(cache_dir: Option<PathBuf>) -> Result<Self, WasmError> {
        Ok(Self { writes_cache: false, ..Self::new(cache_dir)? })
    }

    /// The file that holds a module's compiled code, if there is a whole one.
    pub fn cache_entry(&self, bytes: &[u8]) -> Option<PathBuf> {
        self.cache_file(bytes).filter(|file| skillcage_base::cache_file::read(file).is_some())
    }

    /// Where a module's compiled code is or will be, if there is a cache.
    pub fn cache_file(&self, bytes: &[u8]) -> Option<PathBuf> {
        self.cache.as_ref().map(|cache| cache.file(bytes))
    }

    /// Compiles text or binary, module or component.
    pub(crate) fn component(&self, bytes: &[u8]) -> Result<Component, WasmError> {
        let file = self.cache_file(bytes);
        if let Some(component) = file.as_deref().and_then(|file| Cache::load(&self.engine, file)) {
            return Ok(component);
        }
        let binary = wat::parse_bytes(bytes).map_err(invalid)?;
        let component = match binary.starts_with(COMPONENT_HEADER) {
            true => Component::new(&self.engine, &binary).map_err(invalid)?,
            false => {
                wasmtime::Module::validate(&self.engine, &binary).map_err(invalid)?;
                Component::new(&self.engine, crate::wrap::into_component(&binary)?)
                    .map_err(invalid)?
            }
        };
        file.filter(|_| self.writes_cache).inspect(|file| Cache::store(file, &component));
        Ok(component)
    }
}
