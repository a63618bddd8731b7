//! Reads records from log files and folders, a line at a time.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use skillcage_engine::base::{InputError, Location};

/// Real records are far shorter, and one line must not fill the memory.
const MAX_LINE_BYTES: u64 = 32 << 20;
const MAX_FOLDER_DEPTH: usize = 16;

/// The fields that a tally needs. Records of release 0.1 lack most of them.
#[derive(Deserialize)]
pub(super) struct LoggedRecord<'a> {
    #[serde(borrow)]
    pub event: Cow<'a, str>,
    #[serde(borrow)]
    pub time: Cow<'a, str>,
    #[serde(borrow, default)]
    pub machine: Cow<'a, str>,
    #[serde(borrow, default)]
    pub user: Cow<'a, str>,
    #[serde(default)]
    pub agent: Option<Cow<'a, str>>,
    #[serde(default)]
    pub conversation: Option<Cow<'a, str>>,
    #[serde(borrow, default)]
    pub skill: Cow<'a, str>,
    #[serde(borrow, default)]
    pub bundle: Cow<'a, str>,
    #[serde(default)]
    pub digest: Option<Cow<'a, str>>,
    #[serde(borrow, default)]
    pub digest_covers: Cow<'a, str>,
    #[serde(borrow, default)]
    pub decision: Cow<'a, str>,
    #[serde(default)]
    pub everyday: bool,
    #[serde(default)]
    pub trial: bool,
    pub enforced: Option<bool>,
}

/// The `.jsonl` files at or below each of `paths`. A file that is named itself may have any name.
pub(super) fn files_in(paths: &[PathBuf]) -> Result<Vec<PathBuf>, InputError> {
    let (mut files, mut pending) =
        (Vec::new(), Vec::from_iter(paths.iter().map(|path| (path.clone(), 0))));
    while let Some((path, depth)) = pending.pop() {
        let unreadable = |error| InputError::in_file(&path, error);
        let found = if depth == 0 { path.metadata() } else { path.symlink_metadata() }
            .map_err(unreadable)?;
        if found.is_dir() && depth == MAX_FOLDER_DEPTH {
            return Err(InputError::in_file(
                &path,
                format!("lies deeper than the limit of {MAX_FOLDER_DEPTH} folders"),
            ));
        } else if found.is_dir() {
            for entry in path.read_dir().map_err(unreadable)? {
                pending.push((entry.map_err(unreadable)?.path(), depth + 1));
            }
        } else if depth == 0
            || (found.is_file() && path.extension().is_some_and(|end| end == "jsonl"))
        {
            files.push(path);
        }
    }
    files.sort();
    files.dedup();
    Ok(files)
}

/// Calls `visit` with each line that is not blank. It says whether that was a record. Gives the first that was none, and their number.
pub(super) fn each_line(
    path: &Path,
    mut visit: impl FnMut(&[u8]) -> bool,
) -> Result<(Option<Location>, u64), InputError> {
    let mut read = || -> io::Result<_> {
        let (mut reader, mut line) =
            (BufReader::with_capacity(1 << 16, File::open(path)?), Vec::new());
        let (mut first_damaged, mut damaged) = (None, 0);
        for number in 1.. {
            line.clear();
            match reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? as u64 {
                0 => break,
                MAX_LINE_BYTES => drop(reader.skip_until(b'\n')?),
                _ => {}
            }
            let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
            if !text.is_empty() && !visit(text) {
                first_damaged
                    .get_or_insert(Location { line: Some(number), ..Location::file(path) });
                damaged += 1;
            }
        }
        Ok((first_damaged, damaged))
    };
    read().map_err(|error| InputError::in_file(path, error))
}
