//! What a bundle's WebAssembly modules import, and what made them.

use std::path::Path;

use crate::finding::Finding;
use crate::rules;
use serde::Serialize;
use skillcage_engine::base::sha256_hex;
use skillcage_engine::skill::Bundle;
use skillcage_engine::{ModuleFacts, describe_module};

/// One `.wasm` file.
#[derive(Debug, Serialize)]
#[expect(missing_docs, reason = "docs/review.md describes the fields")]
pub struct Module {
    pub file: String,
    #[serde(flatten)]
    pub facts: ModuleFacts,
}

pub(crate) fn in_bundle(bundle: &Bundle) -> Vec<Module> {
    let paths = bundle
        .entries
        .iter()
        .map(|(path, _)| path)
        .filter(|path| path.extension().is_some_and(|ending| ending == "wasm"));
    let describe = |path: &std::path::PathBuf| Module {
        file: path.display().to_string(),
        facts: describe_module(bundle.reader(path).map_err(std::io::Error::other)),
    };
    paths.map(describe).collect()
}

/// Reports a module whose note names a script beside it, with another digest than that script has.
pub(crate) fn check_source(bundle: &Bundle, module: &Path) -> Option<Finding> {
    let note = describe_module(bundle.reader(module).map_err(std::io::Error::other)).source?;
    let (name, digest) = note.rsplit_once(" sha256:")?;
    let script = bundle.read(&module.with_file_name(Path::new(name).file_name()?)).ok()?;
    // git may have checked the script out with other line ends.
    let with_lf = String::from_utf8_lossy(&script).replace("\r\n", "\n");
    let is_current = [&script, with_lf.as_bytes()].iter().any(|bytes| sha256_hex(bytes) == digest);
    let message = format!("this module was built from another version of {name}");
    (!is_current).then(|| Finding::about(rules::STALE_MODULE, &bundle.root.join(module), message))
}
