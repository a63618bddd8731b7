//! Finds the files that agents' instructions take in with `@path`.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use skillcage_base::{InputError, SourceFile, expand_home, real_path};

use crate::reading::read_file;
use crate::refusal::FileRefusal;

/// The files of instructions that can import others.
pub const INSTRUCTIONS: &[&str] = &["CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", "GEMINI.md"];
const MAX_IMPORTS: usize = 5000;
const MAX_BYTES: u64 = 16 << 20;
/// Stands for an escaped space while the text is split.
const SPACE: &str = "\0";

pub(crate) fn is_instructions_name(name: &OsStr) -> bool {
    INSTRUCTIONS.iter().any(|known| name == *known)
}

/// Whether Claude Code loads every page in this folder.
pub(crate) fn is_rules_folder(dir: &Path) -> bool {
    dir.ancestors().any(|above| above.ends_with(".claude/rules"))
}

/// What these files import at any depth, without links. A missing file counts, since whoever makes it is obeyed.
pub fn imports_of(mut pending: Vec<PathBuf>, home: &Path) -> Result<BTreeSet<PathBuf>, InputError> {
    let mut found = BTreeSet::new();
    while let Some(path) = pending.pop() {
        if !path.exists() {
            continue;
        }
        for name in imported_names(instructions_at(&path)?.text()) {
            let import = real_path(&expand_home(&name, home, &path.with_file_name("")));
            // A plain word after `@` is mostly a person or a tag in a comment.
            let looks_like_file = name.contains(['.', '/']) || !name.contains(char::is_lowercase);
            let may_be_file = import.is_file() || (looks_like_file && !import.exists());
            if may_be_file && found.insert(import.clone()) {
                pending.push(import);
            }
        }
        if found.len() > MAX_IMPORTS {
            let cause =
                format!("it brings the `@` imports to more than the limit of {MAX_IMPORTS}");
            return Err(InputError::in_file(path, cause));
        }
    }
    Ok(found)
}

/// An agent reads damaged text as far as it can. What this user cannot open, it does not load.
fn instructions_at(path: &Path) -> Result<SourceFile, InputError> {
    match read_file(&real_path(path), MAX_BYTES) {
        Err(FileRefusal::Os(Errno::FBIG)) => Err(InputError::in_file(
            path,
            format!(
                "agents load it as instructions, and it is larger than the limit of {} MiB",
                MAX_BYTES >> 20
            ),
        )),
        content => Ok(SourceFile::lossy(path, &content.unwrap_or_default())),
    }
}

/// Where a name ends is not documented, so each reading counts.
fn imported_names(text: &str) -> BTreeSet<String> {
    let text = text.replace("\\ ", SPACE);
    let words =
        text.split_whitespace().map(|word| word.trim_start_matches(['*', '_', '(', '[', '~']));
    let readings = words.filter_map(|word| word.strip_prefix('@')).flat_map(|word| {
        let before_anchor = word.split('#').next().unwrap_or(word);
        [word, before_anchor.trim_end_matches(|c| ".,;:)]!?*_~".contains(c))]
    });
    readings.map(|name| name.replace(SPACE, " ")).collect()
}
