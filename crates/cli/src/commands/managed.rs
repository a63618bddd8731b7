//! `skillcage install --managed`.

use std::collections::BTreeMap;
use std::fs::{DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use skillcage_agents::others::{self, Agent};
use skillcage_agents::{claude_code, lasting_path};
use skillcage_engine::base::InputError;
use skillcage_engine::{Places, replace_file};

use crate::args::{Format, Install};
use crate::status::{FINE, Failure};
use crate::terminal;

pub fn run(places: &Places, args: &Install) -> Result<u8, Failure> {
    let executable = match &args.binary {
        Some(path) if path.is_absolute() => path.clone(),
        Some(_) => return Err(InputError::in_file("--binary", "takes an absolute path").into()),
        None => lasting_path(places)?,
    };
    let files = match Agent::named(&args.agent) {
        Some(agent) => others::managed::files(agent, &executable, places),
        None => claude_code::managed::files(&executable, places),
    };
    match (&args.into, args.output.format) {
        (Some(root), _) => write_below(root, &files)?,
        (None, Format::Json) => terminal::print_json(&files)?,
        (None, Format::Text) => files.iter().try_for_each(|(path, text)| {
            terminal::print(&format!("==> {} <==\n{text}\n", path.display()))
        })?,
    }
    Ok(FINE)
}

/// Writes nothing if that would replace other settings of the administrator's.
fn write_below(root: &Path, files: &BTreeMap<PathBuf, String>) -> Result<(), Failure> {
    let placed = |path: &Path| root.join(path.strip_prefix("/").unwrap_or(path));
    for (path, text) in
        files.iter().filter(|(path, _)| !path.to_string_lossy().contains("skillcage"))
    {
        if std::fs::read(placed(path)).is_ok_and(|present| present != text.as_bytes()) {
            let advice =
                "already has other settings; add to it what this command prints without --into";
            return Err(InputError::in_file(placed(path), advice).into());
        }
    }
    for (path, text) in files {
        let path = placed(path);
        let unwritable = |error| InputError::in_file(&path, error);
        // Every user must be able to read them, whatever the umask, and Gemini CLI skips a file that a group may write.
        let missing: Vec<_> = path
            .ancestors()
            .skip(1)
            .take_while(|dir| !dir.exists() && *dir != Path::new(""))
            .collect();
        for dir in missing.into_iter().rev() {
            DirBuilder::new()
                .mode(0o755)
                .create(dir)
                .and_then(|()| std::fs::set_permissions(dir, Permissions::from_mode(0o755)))
                .map_err(unwritable)?;
        }
        replace_file(&path, text.as_bytes())?;
        std::fs::set_permissions(&path, Permissions::from_mode(0o644)).map_err(unwritable)?;
        terminal::print(&format!("wrote {}\n", terminal::line(&path.display().to_string())))?;
    }
    Ok(())
}
