//! Drives the componentizers, in a scratch folder.

use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

use skillcage_base::{InputError, SourceFile, replace_file, sha256_hex};

use crate::{Purpose, javascript, python};

pub(crate) const OUTPUT: &str = "built.wasm";
pub(crate) const HELPER_WIT: &[(&str, &str)] = &[
    ("wit/helper.wit", include_str!("../templates/wit/helper.wit")),
    ("wit/deps/wasi.wit", include_str!("../templates/wit/deps/wasi.wit")),
];
pub(crate) const VALIDATOR_WIT: &str = include_str!("../../plugins/sdk/wit/validator.wit");

/// A program that the author installs.
pub(crate) struct Tool {
    pub name: &'static str,
    pub install: &'static str,
}

impl Tool {
    /// A project's own copy comes before the one on `PATH`. An error holds what it printed.
    pub(crate) fn run(
        &self,
        script: &Path,
        set_up: impl FnOnce(&mut Command) -> &mut Command,
    ) -> io::Result<Result<(), String>> {
        let mut own = script.ancestors().flat_map(|dir| {
            ["node_modules/.bin", ".venv/bin"].map(|folder| dir.join(folder).join(self.name))
        });
        let mut command = Command::new(own.find(|path| path.is_file()).unwrap_or(self.name.into()));
        match set_up(&mut command).env("NO_COLOR", "1").stdin(Stdio::null()).output() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(io::Error::other(
                format!("building it needs {}; install that with `{}`", self.name, self.install),
            )),
            Ok(output) if !output.status.success() => {
                Ok(Err(String::from_utf8_lossy(&output.stderr).trim().to_owned()))
            }
            output => output.map(|_| Ok(())),
        }
    }
}

pub(crate) fn write_files(dir: &Path, files: &[(&str, &str)]) -> io::Result<()> {
    files.iter().try_for_each(|(name, text)| {
        std::fs::create_dir_all(dir.join(name).with_file_name(""))
            .and_then(|()| std::fs::write(dir.join(name), text))
    })
}

/// Makes `output` from a Python or JavaScript file.
pub fn build(script: &Path, purpose: Purpose, output: &Path) -> Result<(), InputError> {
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
            (Some("py"), _) => python::build(&source, purpose, work.path()),
            (Some("js" | "mjs" | "cjs" | "ts" | "mts"), Purpose::Helper) => {
                javascript::build(source.path(), work.path())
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
