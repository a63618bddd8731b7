//! The files of the mod.

use std::path::{Path, PathBuf};

use skillcage_engine::base::InputError;

use crate::executable;

const MOD_FILES: [(&str, &str); 3] = [
    (
        ".claude-plugin/plugin.json",
        include_str!("../../../../integrations/claude-code/.claude-plugin/plugin.json"),
    ),
    ("hooks/hooks.json", include_str!("../../../../integrations/claude-code/hooks/hooks.json")),
    ("hooks/register.ts", include_str!("../../../../integrations/claude-code/hooks/register.ts")),
];

/// The mod's files, made to call this executable.
pub(super) fn mod_files(dir: &Path) -> Result<Vec<(PathBuf, String)>, InputError> {
    Ok(mod_files_calling(dir, &executable::current()?))
}

pub(super) fn mod_files_calling(dir: &Path, program: &Path) -> Vec<(PathBuf, String)> {
    MOD_FILES
        .iter()
        .map(|(name, text)| (dir.join(name), executable::filled_in(text, program)))
        .collect()
}

pub(super) fn mod_dir(above: &Path) -> PathBuf {
    above.join("claude-code")
}
