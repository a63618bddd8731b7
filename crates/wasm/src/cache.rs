//! Compiled code on disk. Any entry can be made again, so no failure here is an error.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use skillcage_base::cache_file;
use wasmtime::Engine;
use wasmtime::component::Component;

use skillcage_base::sha256_hex;

pub(crate) struct Cache {
    dir: PathBuf,
    /// Stands for the compiler, its settings, this processor and the wrapping of core modules.
    compiler: u64,
}

impl Cache {
    pub(crate) fn new(dir: PathBuf, engine: &Engine) -> Self {
        let mut hasher = DefaultHasher::new();
        (engine.precompile_compatibility_hash(), env!("CARGO_PKG_VERSION")).hash(&mut hasher);
        Self { dir, compiler: hasher.finish() }
    }

    pub(crate) fn file(&self, module: &[u8]) -> PathBuf {
        self.dir.join(format!("{}-{:016x}", sha256_hex(module), self.compiler))
    }

    #[expect(unsafe_code, reason = "loading machine code")]
    pub(crate) fn load(engine: &Engine, file: &Path) -> Option<Component> {
        let code = cache_file::read(file)?;
        // SAFETY: only `store` writes to this directory, which no sandbox can reach, and the
        // checksum shows that these are the bytes that it wrote under this name.
        unsafe { Component::deserialize(engine, code) }.ok()
    }

    pub(crate) fn store(file: &Path, component: &Component) {
        let _ = component.serialize().map(|code| cache_file::write(file, &code));
    }
}
