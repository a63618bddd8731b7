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
pub(crate) struct Tool {
    pub name: &'static str,
    pub install: &'static str,
}

/// How a tool has ended.
pub struct Ended {
    /// As a shell gives it.
    pub status: u8,
    /// What it has printed.
    pub output: String,
}

/// Runs a program of `PATH` with its arguments in a folder, confined, since it evaluates a stranger's script.
pub type Runner<'a> = &'a dyn Fn(&[String], &Path) -> io::Result<Ended>;

const NOT_FOUND: u8 = 127;

impl Tool {
    /// Gives what it printed, if it has failed.
    pub(crate) fn run(
        &self,
        runner: Runner<'_>,
        work: &Path,
        arguments: &[&str],
    ) -> io::Result<Option<String>> {
        let words: Vec<_> = [self.name].iter().chain(arguments).map(ToString::to_string).collect();
        match runner(&words, work)? {
            Ended { status: 0, .. } => Ok(None),
            Ended { status: NOT_FOUND, .. } => Err(io::Error::other(format!(
                "building it needs {} on PATH; install that with `{}`",
                self.name, self.install
            ))),
            Ended { output, .. } => Ok(Some(output.trim().to_owned())),
        }
    }
}

pub(crate) fn write_files(dir: &Path, files: &[(&str, &str)]) -> io::Result<()> {
    files.iter().try_for_each(|(name, text)| {
        std::fs::create_dir_all(dir.join(name).with_file_name(""))
            .and_then(|()| std::fs::write(dir.join(name), text))
    })
}
