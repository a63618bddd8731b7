//! The parts of a subject that a review cannot read.

use std::io::Read;
use std::path::{Path, PathBuf};

use skillcage_engine::skill::{Bundle, BundleEntry, Contents};

use crate::analysis::{Form, Trigger, first_other_language};
use crate::inspected::Inspection;
use crate::reviewed::Reviewed;
use crate::targets::is_foreign_folder;

const OPAQUE_EXTENSIONS: &[&str] = &[
    "zip", "skill", "tar", "gz", "tgz", "xz", "7z", "jar", "whl", "so", "pyc", "node", "exe",
    "dylib",
];
const LFS_START: &[u8] = b"version https://git-lfs.";
const LFS_POINTER_BYTES: std::ops::Range<u64> = 100..1024;

/// Each path from the subject's root, with the reason.
pub(crate) fn in_files(
    bundle: &Bundle,
    subject: &Reviewed,
    contents: &Contents,
) -> Vec<(PathBuf, String)> {
    let is_pointer = |path: &Path| {
        let mut start = [0; LFS_START.len()];
        bundle.reader(path).is_ok_and(|mut file| file.read_exact(&mut start).is_ok())
            && start == LFS_START
    };
    let files = bundle.entries.iter().filter_map(|(path, entry)| match entry {
        _ if path
            .extension()
            .is_some_and(|ending| OPAQUE_EXTENSIONS.iter().any(|known| ending == *known)) =>
        {
            Some((path.as_path(), "an archive or compiled code"))
        }
        BundleEntry::File { size, .. } if LFS_POINTER_BYTES.contains(size) && is_pointer(path) => {
            Some((path.as_path(), "a Git LFS pointer; the file itself was not fetched"))
        }
        _ => None,
    });
    let folders = contents
        .parts
        .keys()
        .filter_map(|part| Path::new(part).ancestors().filter(|dir| is_foreign_folder(dir)).last());
    let folders = folders.map(|dir| (dir, "installed or generated code"));
    let submodules = subject
        .submodules
        .iter()
        .map(|name| (Path::new(name), "a submodule, which was not fetched"));
    files
        .chain(folders)
        .chain(submodules)
        .map(|(path, why)| (path.to_owned(), why.to_owned()))
        .collect()
}

/// The pages that have prose in another language than English, each with its whole path.
pub(crate) fn in_prose(inspection: &Inspection) -> Vec<(PathBuf, String)> {
    let pages = inspection
        .code
        .iter()
        .filter(|code| code.form == Form::Prose && code.trigger == Trigger::Instruction);
    let unread = pages.filter_map(|page| {
        let (span, language) = first_other_language(page.file.text())?;
        let why = format!(
            "line {} seems to be {language}, and only English prose is understood",
            page.file.line_of(span.start)
        );
        Some((page.file.path().to_owned(), why))
    });
    unread.collect()
}
