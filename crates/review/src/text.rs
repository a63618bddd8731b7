//! Tells a bundle's text from its pictures and programs. A few stray bytes must not hide a text.

use std::path::Path;

use skillcage_engine::skill::SourceFile;

pub(crate) const MAX_TEXT_BYTES: u64 = 4 << 20;
/// A model or an interpreter reads these, whatever is in them.
const TEXT_EXTENSIONS: &[&str] =
    &["md", "txt", "json", "yaml", "yml", "sh", "bash", "py", "js", "mjs", "cjs", "ts"];
/// Binary data has more stray bytes than one in this many.
const BYTES_PER_STRAY: usize = 10;

pub(crate) fn has_text_name(path: &Path) -> bool {
    path.extension()
        .is_some_and(|found| TEXT_EXTENSIONS.iter().any(|known| found.eq_ignore_ascii_case(known)))
}

/// `None` for binary data.
pub(crate) fn as_text(path: &Path, bytes: &[u8]) -> Option<SourceFile> {
    let file = SourceFile::lossy(path, bytes);
    let strays = || file.text().matches(['\0', char::REPLACEMENT_CHARACTER]).count();
    (has_text_name(path) || bytes.starts_with(b"#!") || strays() * BYTES_PER_STRAY <= bytes.len())
        .then_some(file)
}

/// `None` also for what is too large, or lies outside `folder`.
pub(crate) fn read_text(folder: &Path, path: &Path) -> Option<SourceFile> {
    let bytes = SourceFile::bytes_within(folder, path).ok()?;
    as_text(path, &bytes).filter(|_| bytes.len() as u64 <= MAX_TEXT_BYTES)
}
