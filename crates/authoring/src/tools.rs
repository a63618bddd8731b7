//! What the builds of both languages share: the interfaces, and a way to run a componentizer.

use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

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
