//! Compiled code on disk. Any entry can be made again, so no failure here is an error.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use wasmtime::Engine;
use wasmtime::component::Component;

use crate::runtime::sha256_hex;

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

    /// `None` for an entry that is missing or damaged.
    pub(crate) fn read(file: &Path) -> Option<Vec<u8>> {
        let mut entry = std::fs::read(file).ok()?;
        let (code, _) =
            entry.split_last_chunk().filter(|(code, sum)| checksum(file, code) == **sum)?;
        entry.truncate(code.len());
        Some(entry)
    }

    #[expect(unsafe_code, reason = "loading machine code")]
    pub(crate) fn load(engine: &Engine, file: &Path) -> Option<Component> {
        let code = Self::read(file)?;
        // SAFETY: only `store` writes to this directory, which no sandbox can reach, and the
        // checksum shows that these are the bytes that it wrote under this name.
        unsafe { Component::deserialize(engine, code) }.ok()
    }

    pub(crate) fn store(file: &Path, component: &Component) {
        let write = || -> Option<()> {
            let (dir, code) = (file.parent()?, component.serialize().ok()?);

            std::fs::DirBuilder::new().recursive(true).mode(0o700).create(dir).ok()?;
            let mut draft = tempfile::NamedTempFile::new_in(dir).ok()?;
            draft.write_all(&code).and_then(|()| draft.write_all(&checksum(file, &code))).ok()?;
            draft.persist(file).ok().map(drop)
        };
        write();
    }
}

fn checksum(file: &Path, code: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(file.file_name().unwrap_or_default().as_encoded_bytes());
    hasher.update(code);
    hasher.finalize().to_le_bytes()
}
