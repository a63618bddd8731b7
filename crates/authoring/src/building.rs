//! Builds one script, in a scratch folder.

use std::io;
use std::path::Path;

use skillcage_base::{InputError, SourceFile, replace_file, sha256_hex};

use crate::tools::{OUTPUT, Runner};
use crate::{Purpose, javascript, python};

/// Makes `output` from a Python or JavaScript file.
pub fn build(
    script: &Path,
    purpose: Purpose,
    output: &Path,
    runner: Runner<'_>,
) -> Result<(), InputError> {
    let source = SourceFile::read(script)?
        .at(&skillcage_base::real_path(&std::path::absolute(script).unwrap_or_default()));
    let build_in = |work: tempfile::TempDir| {
        match (
            script
                .extension()
                .and_then(|ending| ending.to_str())
                .map(str::to_ascii_lowercase)
                .as_deref(),
            purpose,
        ) {
            (Some("py"), _) => python::build(&source, purpose, work.path(), runner),
            (Some("js" | "mjs" | "cjs" | "ts" | "mts"), Purpose::Helper) => {
                javascript::build(source.path(), work.path(), runner)
            }
            (_, Purpose::Helper) => {
                Err(io::Error::other("its name must end in .py, .js, .mjs, .cjs or .ts"))
            }
            (_, Purpose::Validator) => Err(io::Error::other(
                "a validator is built from a .py file, or from Rust with cargo",
            )),
        }?;
        std::fs::read(work.path().join(OUTPUT))
    };
    let module = tempfile::tempdir()
        .and_then(build_in)
        .map_err(|error| InputError::in_file(script, error))?;
    let note = format!(
        "{} sha256:{}",
        script.file_name().unwrap_or_default().display(),
        sha256_hex(source.bytes())
    );
    replace_file(output, &skillcage_wasm::with_source_note(module, &note))
}
