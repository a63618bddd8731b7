//! The files of the mod.

use std::path::{Path, PathBuf};

use skillcage_engine::base::InputError;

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
    let own = std::env::current_exe().and_then(|path| Ok(serde_json::to_string(&path)?));
    let own = own.map_err(|error| InputError::in_file("this program", error))?;
    Ok(MOD_FILES
        .iter()
        .map(|(name, text)| (dir.join(name), text.replace("\"@SKILLCAGE@\"", &own)))
        .collect())
}

pub(super) fn mod_dir(above: &Path) -> PathBuf {
    above.join("claude-code")
}
