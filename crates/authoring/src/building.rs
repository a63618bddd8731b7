//! Builds one script, in a scratch folder.

use std::io;
use std::path::Path;

use skillcage_base::{InputError, SourceFile, replace_file, sha256_hex};

use crate::clock::Clock;
use crate::tools::{OUTPUT, ToolRunner};
use crate::{Purpose, javascript, python};

/// Makes `output` from a Python or JavaScript file, and gives the clock that it has got.
pub fn build(
    script: &Path,
    purpose: Purpose,
    clock: Option<Clock>,
    output: &Path,
    runner: ToolRunner<'_>,
) -> Result<Clock, InputError> {
    let source = SourceFile::read(script)?
        .at(&skillcage_base::real_path(&std::path::absolute(script).unwrap_or_default()));
    let build_in = |work: tempfile::TempDir| {
        let clock = match (
            script
                .extension()
                .and_then(|ending| ending.to_str())
                .map(str::to_ascii_lowercase)
                .as_deref(),
            purpose,
        ) {
            (Some("py"), _) => python::build(&source, purpose, clock, work.path(), runner),
            (Some("js" | "mjs" | "cjs" | "ts" | "mts"), Purpose::Helper) => {
                javascript::build(source.path(), clock, work.path(), runner)
            }
            (_, Purpose::Helper) => {
                Err(io::Error::other("its name must end in .py, .js, .mjs, .cjs or .ts"))
            }
            (_, Purpose::Validator) => Err(io::Error::other(
                "a validator is built from a .py file, or from Rust with cargo",
            )),
        }?;
        Ok((std::fs::read(work.path().join(OUTPUT))?, clock))
    };
    let (module, clock) = tempfile::tempdir()
        .and_then(build_in)
        .map_err(|error| InputError::in_file(script, error))?;
    let note = format!(
        "{} sha256:{}",
        script.file_name().unwrap_or_default().display(),
        sha256_hex(source.bytes())
    );
    replace_file(output, &skillcage_wasm::with_source_note(module, &note)).map(|()| clock)
}
