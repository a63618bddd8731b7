//! What the builds of both languages share: the interfaces, and a way to run a componentizer.

use std::io;
use std::path::Path;

pub(crate) const OUTPUT: &str = "built.wasm";
pub(crate) const HELPER_WIT: &[(&str, &str)] = &[
    ("wit/helper.wit", include_str!("../templates/wit/helper.wit")),
    ("wit/deps/wasi.wit", include_str!("../templates/wit/deps/wasi.wit")),
];
pub(crate) const VALIDATOR_WIT: &str = include_str!("../../plugins/sdk/wit/validator.wit");

/// A program that the author installs.
pub(crate) struct BuildTool {
    pub name: &'static str,
    pub install: &'static str,
}

/// How a tool has ended.
pub struct ToolOutput {
    /// As a shell gives it.
    pub status: u8,
    /// What it has printed.
    pub output: String,
}

/// Runs a program of `PATH` with its arguments in a folder, confined, since it evaluates a stranger's script.
pub type ToolRunner<'a> = &'a dyn Fn(&[String], &Path) -> io::Result<ToolOutput>;

const NOT_FOUND: u8 = 127;

impl BuildTool {
    /// Runs the tool, and gives what it printed if it has failed.
    pub(crate) fn failure_of(
        &self,
        runner: ToolRunner<'_>,
        work: &Path,
        arguments: &[&str],
    ) -> io::Result<Option<String>> {
        let words: Vec<_> = [self.name].iter().chain(arguments).map(ToString::to_string).collect();
        match runner(&words, work)? {
            ToolOutput { status: 0, .. } => Ok(None),
            ToolOutput { status: NOT_FOUND, .. } => Err(io::Error::other(format!(
                "building it needs {} on PATH; install that with `{}`",
                self.name, self.install
            ))),
            ToolOutput { output, .. } => Ok(Some(output.trim().to_owned())),
        }
    }
}

pub(crate) fn write_files(dir: &Path, files: &[(&str, &str)]) -> io::Result<()> {
    files.iter().try_for_each(|(name, text)| {
        std::fs::create_dir_all(dir.join(name).with_file_name(""))
            .and_then(|()| std::fs::write(dir.join(name), text))
    })
}
