//! The files that an administrator deploys.
//!
//! Where there are managed settings, the client shows skills only to the organisation's own mods. A
//! mod counts as one if those settings enable it from a marketplace that they declare.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::json;
use skillcage_engine::{Places, Planner};

use super::mod_files::{mod_dir, mod_files_calling};
use super::settings::SHELL_OFF;
use crate::executable::works_with_this_program;

pub(super) const MOD_ID: &str = "skillcage@skillcage";
pub(super) const SHUTS_OUT_USER_MODS: &str =
    "with managed settings, Claude Code keeps skills from a mod that a user installs";
pub(super) const REMEDY: &str = "have `skillcage install claude-code --managed` deployed";

/// One of Claude Code's managed settings files, if there is any.
pub(super) fn settings_file(engine: &Planner) -> Option<&PathBuf> {
    engine.policy.files.iter().find(|file| file.starts_with(engine.places.managed_claude_dir()))
}

/// The mod, and the marketplace that lists it.
fn marketplace(executable: &Path, places: &Places) -> Vec<(PathBuf, String)> {
    let root = places.managed_dir();
    let listing = json!({
        "name": "skillcage",
        "owner": {"name": "skillcage"},
        "plugins": [{"name": "skillcage", "source": mod_dir(".".as_ref())}],
    });
    let mut files = mod_files_calling(&mod_dir(&root), executable);
    files.push((root.join(".claude-plugin/marketplace.json"), format!("{listing:#}\n")));
    files
}

/// Whether what is deployed, by whichever release, works with this program.
pub(super) fn is_working(places: &Places) -> bool {
    marketplace(Path::new(""), places).iter().all(|(path, _)| path.exists())
        && works_with_this_program(&mod_dir(&places.managed_dir()).join("hooks/register.ts"))
}

/// Each file to deploy, with its text. The files make the client start `executable`.
pub fn files(executable: &Path, places: &Places) -> BTreeMap<PathBuf, String> {
    let source = json!({"source": "directory", "path": places.managed_dir()});
    let settings = json!({
        SHELL_OFF: true,
        "disableAllHooks": false,
        "enabledPlugins": {MOD_ID: true},
        "extraKnownMarketplaces": {"skillcage": {"source": source}},
    });
    let mut files: BTreeMap<_, _> = marketplace(executable, places).into_iter().collect();
    files.insert(
        places.managed_claude_dir().join("managed-settings.d/skillcage.json"),
        format!("{settings:#}\n"),
    );
    files.insert(
        places.managed_dir().join("policy.d/claude-code.yaml"),
        "version: 1\ndelegated: true\n".into(),
    );
    files
}
