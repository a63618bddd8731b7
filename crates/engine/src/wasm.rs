//! The WASM runtime, started when it is first needed, and its cache.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use skillcage_base::InputError;
use skillcage_grants::Limits;
use skillcage_wasm::{Runtime, WasmError, read_module};

use crate::compiler::compile_apart;

pub(crate) struct Wasm {
    /// No sandbox can write there.
    pub cache_dir: Option<PathBuf>,
    runtime: OnceLock<Result<Runtime, WasmError>>,
}

impl Wasm {
    pub(crate) fn new(cache_dir: Option<PathBuf>) -> Self {
        Self { cache_dir, runtime: OnceLock::new() }
    }

    pub(crate) fn runtime(&self) -> Result<&Runtime, WasmError> {
        self.runtime
            .get_or_init(|| Runtime::new(self.cache_dir.clone()))
            .as_ref()
            .map_err(Clone::clone)
    }

    /// Where a helper's compiled code is or will be.
    pub(crate) fn cache_file(&self, module: &Path) -> Result<Option<PathBuf>, InputError> {
        let find = || Ok(self.runtime()?.cache_file(&read_module(module)?));
        find().map_err(|error: WasmError| InputError::in_file(module, error))
    }

    /// Puts a helper into the cache. Gives its bytes, which compile within the limits.
    pub(crate) fn precompile(&self, module: &Path, limits: Limits) -> Result<Vec<u8>, InputError> {
        let compile = || {
            let bytes = read_module(module)?;
            if self.runtime()?.cache_entry(&bytes).is_none() {
                compile_apart(&bytes, self.cache_dir.clone(), limits)
                    .map_err(|error| WasmError::Unavailable(format!("its compiler: {error}")))??;
            }
            Ok(bytes)
        };
        compile().map_err(|error: WasmError| InputError::in_file(module, error))
    }
}
