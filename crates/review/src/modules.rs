//! What a bundle's WebAssembly modules import, and what made them.

use serde::Serialize;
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
