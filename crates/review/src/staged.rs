//! Copies what git's index holds, so that `--staged` checks just what would be committed.
//!
//! Starts git in the project, and writes only to a temporary folder.

use std::collections::HashSet;
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use skillcage_engine::skill::{InputError, SkillKind};
use tempfile::TempDir;

use crate::analysis::is_script_name;
use crate::targets::{PLUGIN_MANIFEST, git, paths_in};

/// The staged files that bear on skills, in a temporary folder.
#[derive(Debug)]
pub struct Staged {
    /// The folder of the copy that stands for the project's root.
    pub root: PathBuf,
    /// What the commit would change, by path from `root`. A removed file gives the nearest folder that remains.
    pub changed: Vec<PathBuf>,
    _folder: TempDir,
}

impl Staged {
    /// Reads the index of the work tree at `project`.
    pub fn read(project: &Path) -> Result<Self, InputError> {
        copy(project).map_err(|error| {
            InputError::in_file(project, format!("cannot read git's index: {error}"))
        })
    }
}

fn copy(project: &Path) -> io::Result<Staged> {
    let listing = output(git(project).args(["ls-files", "-z"]))?;
    let changes =
        output(git(project).args(["diff", "--cached", "--name-only", "--no-renames", "-z"]))?;
    let bundle_of = |path: &'_ Path| match path.ends_with(PLUGIN_MANIFEST) {
        true => path.ancestors().nth(2).map(Path::to_owned),
        false => {
            path.parent().filter(|_| SkillKind::of(path) == SkillKind::Skill).map(Path::to_owned)
        }
    };
    let bundles: HashSet<_> = paths_in(&listing).filter_map(bundle_of).collect();
    let matters = |path: &&Path| {
        let is_named = |part: &std::ffi::OsStr| {
            [".claude", ".mcp.json", "commands", "skills"].iter().any(|name| part == *name)
                || part.to_string_lossy().contains("skillcage")
        };
        let is_code =
            path.extension().is_none_or(|extension| extension == "wasm") || is_script_name(path);
        is_code || path.iter().any(is_named) || path.ancestors().any(|dir| bundles.contains(dir))
    };
    let mut wanted = tempfile::tempfile()?;
    let names: Vec<_> = paths_in(&listing)
        .filter(matters)
        .flat_map(|path| [path.as_os_str().as_encoded_bytes(), b"\0"])
        .collect();
    wanted.write_all(&names.concat()).and_then(|()| wanted.rewind())?;

    let folder = tempfile::tempdir()?;
    // Named as the project is, since a skill's name is compared with its folder's.
    let root =
        folder.path().canonicalize()?.join(project.file_name().unwrap_or("project".as_ref()));
    std::fs::create_dir(&root)?;
    output(
        git(project)
            .args(["checkout-index", "-z", "--stdin", "--ignore-skip-worktree-bits"])
            .arg(format!("--prefix={}/", root.display()))
            .stdin(wanted),
    )?;
    let is_there = |path: &&Path| root.join(path).symlink_metadata().is_ok();
    let changed = paths_in(&changes)
        .filter(matters)
        .filter_map(|path| path.ancestors().find(is_there))
        .map(|path| Path::new(".").join(path))
        .collect();
    Ok(Staged { root, changed, _folder: folder })
}

pub(crate) fn output(command: &mut Command) -> io::Result<Vec<u8>> {
    let output = command.output()?;
    let cause = || {
        let text = String::from_utf8_lossy(&output.stderr);
        text.lines().find(|line| !line.starts_with("warning:")).unwrap_or(text.trim()).to_owned()
    };
    if output.status.success() { Ok(output.stdout) } else { Err(io::Error::other(cause())) }
}
