//! The paths by which agents start this program.

use std::path::{Path, PathBuf};

use skillcage_engine::Places;
use skillcage_engine::base::{InputError, make_private_dir};

/// The version of what the Claude Code mod and the OpenCode plugin exchange with this program.
/// Managed files stay valid across upgrades for as long as it stays the same.
pub(crate) const PROTOCOL: u32 = 1;

pub(crate) fn current() -> Result<PathBuf, InputError> {
    std::env::current_exe().map_err(|error| InputError::in_file("this program", error))
}

/// The link on `PATH` that leads here, if there is one. An upgrade moves the file, and keeps that link.
pub fn lasting_path(places: &Places) -> Result<PathBuf, InputError> {
    let own = current()?;
    let dirs = std::env::split_paths(places.env.get("PATH").map_or("", String::as_str));
    let mut named = dirs.filter(|dir| dir.is_absolute()).map(|dir| dir.join("skillcage"));
    Ok(named.find(|path| is_this_program(path)).unwrap_or(own))
}

pub(crate) fn is_this_program(path: &Path) -> bool {
    path.canonicalize().is_ok_and(|real| current().is_ok_and(|own| own == real))
}

/// Gives this program a second name, and mends that after an upgrade.
pub(crate) fn link_at(path: PathBuf) -> Result<PathBuf, InputError> {
    let own = current()?;
    let mend = || {
        if !path.read_link().is_ok_and(|target| target == own) {
            let draft = path.with_extension(std::process::id().to_string());
            make_private_dir(&path.with_file_name(""))?;
            std::os::unix::fs::symlink(own, &draft)?;
            std::fs::rename(draft, &path)?;
        }
        std::io::Result::Ok(())
    };
    mend().map_err(|error| InputError::in_file(&path, error))?;
    Ok(path)
}

/// The text of the mod or the plugin, made to start `executable`.
pub(crate) fn filled_in(script: &str, executable: &Path) -> String {
    script.replace("\"@SKILLCAGE@\"", &serde_json::json!(executable.to_string_lossy()).to_string())
}

/// Whether a deployed mod or plugin, of whichever release, starts this program and speaks its protocol.
pub(crate) fn works_with_this_program(script: &Path) -> bool {
    let text = std::fs::read_to_string(script).unwrap_or_default();
    let constant = |name: &str| {
        let line = text.lines().find(|line| line.starts_with(&format!("const {name}")))?;
        serde_json::from_str::<serde_json::Value>(line.split_once('=')?.1.trim_end_matches(';'))
            .ok()
    };
    constant("PROTOCOL").is_some_and(|number| number == PROTOCOL)
        && constant("SKILLCAGE")
            .is_some_and(|path| path.as_str().is_some_and(|path| is_this_program(path.as_ref())))
}
