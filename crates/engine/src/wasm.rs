//! The WASM runtime, started when it is first needed, and the helpers that it compiles ahead.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use skillcage_base::InputError;
use skillcage_grants::Limits;
use skillcage_skill::{Bundle, BundleEntry};
use skillcage_wasm::{Runtime, WasmError, is_command};

use crate::compiler::compile_apart;

/// A larger bundle's helpers are found only where a line names them.
const MAX_SEARCHED_ENTRIES: usize = 2000;

/// Hears which helper is being compiled and for how long, and `None` when that is over.
pub type CompileProgress = fn(Option<(&str, Duration)>);

pub(crate) struct Wasm {
    /// No sandbox can write there.
    pub cache_dir: Option<PathBuf>,
    pub progress: CompileProgress,
    runtime: OnceLock<Result<Runtime, WasmError>>,
}

/// The real paths of a bundle's `.wasm` files that are programs, and not some library's.
pub(crate) fn helpers_in(root: &Path) -> Vec<PathBuf> {
    let is_foreign =
        |dir: &Path| [".git", ".venv", "node_modules"].iter().any(|name| dir.ends_with(name));
    let Ok(bundle) = Bundle::open_within(root, MAX_SEARCHED_ENTRIES, is_foreign) else {
        return Vec::new();
    };
    let files = bundle.entries.iter().filter(|(path, entry)| {
        matches!(entry, BundleEntry::File { .. })
            && path.extension().is_some_and(|ending| ending == "wasm")
    });
    files
        .filter_map(|(path, _)| bundle.root.join(path).canonicalize().ok())
        .filter(|path| is_command(path))
        .collect()
}

impl Wasm {
    pub(crate) fn new(cache_dir: Option<PathBuf>) -> Self {
        Self { cache_dir, progress: |_| {}, runtime: OnceLock::new() }
    }

    pub(crate) fn runtime(&self) -> Result<&Runtime, WasmError> {
        self.runtime
            .get_or_init(|| Runtime::new(self.cache_dir.clone()))
            .as_ref()
            .map_err(Clone::clone)
    }

    /// Makes sure that a helper compiles within the limits, and puts it into the cache.
    pub(crate) fn precompile(&self, module: &Path, limits: Limits) -> Result<(), InputError> {
        let name = crate::helpers::name_of(module);
        let compile = |bytes: &[u8]| {
            let code =
                compile_apart(bytes, limits, |so_far| (self.progress)(Some((&name, so_far))));
            (self.progress)(None);
            code
        };
        self.runtime()
            .and_then(|runtime| runtime.cache_helper(module, compile))
            .map_err(|error| InputError::in_file(module, error))
    }
}
