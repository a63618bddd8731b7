//! Compiled code on disk. Any entry can be made again.
//!
//! A built-in validator's code is a file named by its digest. A module on disk has a folder named by its path, with a
//! record of the two files' sizes and times, so that a start need not read either.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use skillcage_base::{FileStamp, cache_file, path_key, replace_private_with, sha256_hex};
use wasmtime::Engine;
use wasmtime::component::Component;

const CODE: &str = "code";
const RECORD: &str = "record.json";
const MAX_AGE: Duration = Duration::from_secs(90 * 24 * 60 * 60);
const MAX_BYTES: u64 = 1 << 30;

#[derive(Serialize, Deserialize)]
struct CacheEntry {
    module: PathBuf,
    stamp: FileStamp,
    /// A name that stands for the module's bytes and the compiler.
    name: String,
    code_written: SystemTime,
}

pub(crate) struct Cache {
    dir: PathBuf,
    /// Stands for the compiler, its settings, this processor and the wrapping of core modules.
    compiler: String,
}

/// Where the helper at this real path has its code, or will.
pub fn helper_folder(cache_dir: &Path, module: &Path) -> PathBuf {
    cache_dir.join(path_key(module))
}

/// Reads the record in `folder`, if its code is still as it was written.
fn record_in(folder: &Path) -> Option<CacheEntry> {
    let record: CacheEntry =
        serde_json::from_slice(&std::fs::read(folder.join(RECORD)).ok()?).ok()?;
    (folder.join(CODE).metadata().ok()?.modified().ok()? == record.code_written).then_some(record)
}

impl Cache {
    pub(crate) fn new(dir: PathBuf, engine: &Engine) -> Self {
        let mut hasher = DefaultHasher::new();
        (engine.precompile_compatibility_hash(), env!("CARGO_PKG_VERSION")).hash(&mut hasher);
        Self { dir, compiler: format!("{:016x}", hasher.finish()) }
    }

    fn name(&self, bytes: &[u8]) -> String {
        format!("{}-{}", sha256_hex(bytes), self.compiler)
    }

    #[expect(unsafe_code, reason = "loading machine code")]
    pub(crate) fn load(&self, engine: &Engine, bytes: &[u8]) -> Option<Component> {
        let code = cache_file::read(&self.dir.join(self.name(bytes)))?;
        // SAFETY: only this file's code writes to this directory, which no sandbox can reach, and the
        // checksum shows that these are the bytes that it wrote under this name.
        unsafe { Component::deserialize(engine, code) }.ok()
    }

    pub(crate) fn store(&self, bytes: &[u8], component: &Component) {
        let _ = component
            .serialize()
            .map(|code| cache_file::write(&self.dir.join(self.name(bytes)), &code));
    }

    pub(crate) fn helper_code(&self, module: &Path) -> Option<PathBuf> {
        let folder = helper_folder(&self.dir, module);
        let is_current = |record: &CacheEntry| {
            record.name.ends_with(&self.compiler)
                && FileStamp::at(module).as_ref() == Some(&record.stamp)
        };
        record_in(&folder).filter(is_current).map(|_| folder.join(CODE))
    }

    #[expect(unsafe_code, reason = "loading machine code")]
    pub(crate) fn load_helper(&self, engine: &Engine, module: &Path) -> Option<Component> {
        // SAFETY: as in `load`. The file was synced before its record was written, and is only ever replaced whole.
        unsafe { Component::deserialize_file(engine, self.helper_code(module)?) }.ok()
    }

    /// Whether the module's code was made from bytes with this SHA-256.
    pub(crate) fn is_made_from(&self, module: &Path, sha256: &str) -> bool {
        record_in(&helper_folder(&self.dir, module))
            .is_some_and(|record| record.name == format!("{sha256}-{}", self.compiler))
    }

    /// The code of the same bytes at another path, or of the same file before it was touched.
    pub(crate) fn code_of_same(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let (name, mut folders) =
            (self.name(bytes), self.dir.read_dir().ok()?.flatten().map(|entry| entry.path()));
        std::fs::read(
            folders
                .find(|folder| record_in(folder).is_some_and(|record| record.name == name))?
                .join(CODE),
        )
        .ok()
    }

    /// `stamp` was taken before `bytes` were read.
    pub(crate) fn store_helper(
        &self,
        module: &Path,
        stamp: FileStamp,
        bytes: &[u8],
        code: &[u8],
    ) -> io::Result<()> {
        self.prune();
        let folder = helper_folder(&self.dir, module);
        skillcage_base::replace_private_file(&folder.join(CODE), code).map_err(io::Error::other)?;
        let record = CacheEntry {
            module: module.to_owned(),
            stamp,
            name: self.name(bytes),
            code_written: folder.join(CODE).metadata()?.modified()?,
        };
        replace_private_with(&folder.join(RECORD), |file| Ok(serde_json::to_writer(file, &record)?))
    }

    /// Drops the code of helpers that are gone, then the oldest of what is old or too much.
    fn prune(&self) {
        let entries = self.dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let measured = |path: PathBuf| {
            Some((path.join(CODE).metadata().or_else(|_| path.metadata()).ok()?, path))
        };
        let mut entries: Vec<_> = entries.filter_map(measured).collect();
        entries.sort_by_key(|(file, _)| std::cmp::Reverse(file.modified().ok()));
        let mut total = 0_u64;
        for (file, path) in entries {
            let is_old = file
                .accessed()
                .ok()
                .max(file.modified().ok())
                .and_then(|used| used.elapsed().ok())
                .is_some_and(|age| age > MAX_AGE);
            if is_old
                || total > MAX_BYTES
                || record_in(&path).is_some_and(|record| !record.module.exists())
            {
                let _ = std::fs::remove_dir_all(&path).or_else(|_| std::fs::remove_file(&path));
            } else {
                total += file.len();
            }
        }
    }
}
