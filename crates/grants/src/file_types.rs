//! What a name says about a file: that it is inert, a cache, temporary, or part of git's data.

use std::path::Path;

use crate::names::{ends_with, is_one_of, starts_with};

/// No tool runs these or takes settings from them. JSON, YAML, TOML and XML are settings to many.
#[rustfmt::skip]
const INERT_EXTENSIONS: &[&str] = &[
    // documents
    "doc", "docx", "epub", "htm", "html", "markdown", "md", "odp", "odt", "pdf", "ppt", "pptx", "rst", "rtf", "txt",
    // pictures
    "avif", "bmp", "gif", "heic", "ico", "jpeg", "jpg", "png", "svg", "tif", "tiff", "webp",
    // media
    "aac", "avi", "flac", "m4a", "mkv", "mov", "mp3", "mp4", "ogg", "opus", "srt", "vtt", "wav", "webm",
    // tables and logs
    "csv", "log", "ods", "tsv", "xls", "xlsx",
    // archives
    "7z", "bz2", "gz", "tar", "tgz", "xz", "zip", "zst",
    // plain data
    "arrow", "diff", "feather", "geojson", "ics", "jsonl", "ndjson", "parquet", "patch", "sarif",
];
/// Tools obey a `.txt` that starts so.
const OBEYED_TEXT_STARTS: &[&str] = &[
    "apt",
    "cmake",
    "conanfile",
    "constraints",
    "entry_points",
    "meson_options",
    "runtime",
    "test",
];
/// Tools and agents run, obey or apply what they find in these.
const OBEYED_FOLDERS: &[&str] = &["agents", "commands", "patches", "requirements"];
const DEPENDENCY_FOLDERS: &[&str] =
    &["bower_components", "node_modules", "site-packages", "vendor"];
/// Each makes its folder a dependency tree.
pub(crate) const DEPENDENCY_MARKS: &[&str] = &["conda-meta", "pyvenv.cfg"];
pub(crate) const CACHE_MARK: &str = "CACHEDIR.TAG";
#[rustfmt::skip]
const CACHE_NAMES: &[&str] = &[
    ".cache", ".coverage", ".eslintcache", ".gradle", ".hypothesis", ".mypy_cache", ".nyc_output", ".parcel-cache",
    ".pytest_cache", ".ruff_cache", ".stylelintcache", ".turbo", ".vite", ".vite-temp", "__pycache__",
];
const GIT_REFS: &[&str] = &["refs/heads", "refs/remotes", "refs/stash", "refs/tags"];
#[rustfmt::skip]
const GIT_STATE_FILES: &[&str] = &[
    "AUTO_MERGE", "CHERRY_PICK_HEAD", "COMMIT_EDITMSG", "FETCH_HEAD", "HEAD", "MERGE_HEAD", "MERGE_MODE", "MERGE_MSG",
    "MERGE_RR", "ORIG_HEAD", "REBASE_HEAD", "REVERT_HEAD", "SQUASH_MSG", "TAG_EDITMSG", "index", "logs/HEAD", "packed-refs",
];
const GIT_SCRATCH_STARTS: &[&str] = &[
    "gc.",
    "index.stash.",
    "info/refs",
    "lfs/",
    "next-index-",
    "objects/",
    "packed-refs.new",
    "sharedindex",
];

pub(crate) fn is_hidden(relative: &Path) -> bool {
    relative.iter().any(|name| name.as_encoded_bytes().starts_with(b"."))
}

/// A shell's `*` turns a leading dash into an option, and a careless script runs the rest.
pub(crate) fn has_plain_names(relative: &Path) -> bool {
    let is_odd = |byte: &u8| byte.is_ascii_control() || br#"$`;|<>*?"\"#.contains(byte);
    let mut names = relative.iter().map(|name| name.as_encoded_bytes());
    names.all(|name| !name.starts_with(b"-") && !name.iter().any(is_odd))
}

pub(crate) fn is_inert(relative: &Path) -> bool {
    let name = relative.file_name().unwrap_or_default().as_encoded_bytes();
    let is_obeyed_text = ends_with(name, ".txt")
        && (OBEYED_TEXT_STARTS.iter().any(|start| starts_with(name, start))
            || name.to_ascii_lowercase().windows(12).any(|part| part == b"requirements"));
    relative
        .extension()
        .is_some_and(|extension| is_one_of(extension.as_encoded_bytes(), INERT_EXTENSIONS))
        && !is_obeyed_text
        && !relative.iter().any(|folder| is_one_of(folder.as_encoded_bytes(), OBEYED_FOLDERS))
}

pub(crate) fn is_dependency_folder(name: &[u8]) -> bool {
    is_one_of(name, DEPENDENCY_FOLDERS)
}

pub(crate) fn is_cache_name(name: &[u8]) -> bool {
    is_one_of(name, CACHE_NAMES)
        || starts_with(name, ".coverage.")
        || ends_with(name, ".tsbuildinfo")
}

/// Whether programs give such a name to what they will rename or remove.
pub(crate) fn is_temporary_name(name: &[u8]) -> bool {
    let is_random =
        |start: &str| starts_with(name, start) && !name.iter().skip(1).any(|&byte| byte == b'.');
    ["-journal", "-shm", "-wal", ".lock", ".part", ".swp", ".temp", ".tmp", "#", "~"]
        .iter()
        .any(|end| ends_with(name, end))
        || [".tmp", "sed", "tmp", "zi"].into_iter().any(is_random)
}

/// What a path within a git directory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GitFile {
    /// A loose object, a pack or its index.
    Object,
    /// A file that LFS has stored.
    LargeObject,
    /// Refs, their logs, the index, and the state of a merge.
    State,
    /// A lock, or something that git makes again.
    Scratch,
    /// Settings, hooks, and whatever is not known.
    Other,
}

/// Whether `git-write` may move this ref.
pub fn is_ordinary_ref(name: &Path) -> bool {
    GIT_REFS.iter().any(|known| name.starts_with(known)) && !is_hidden(name)
}

impl GitFile {
    /// `relative` starts from the git directory.
    pub fn of(relative: &Path) -> Self {
        let text = relative.to_string_lossy();
        let is_hex = |text: &str| {
            text.len() >= 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'/')
        };
        let pack = text
            .strip_prefix("objects/pack/pack-")
            .and_then(|rest| rest.strip_suffix(".pack").or(rest.strip_suffix(".idx")));
        if is_hidden(relative) || text.ends_with("alternates") {
            Self::Other
        } else if text.strip_prefix("objects/").is_some_and(is_hex) || pack.is_some_and(is_hex) {
            Self::Object
        } else if text.strip_prefix("lfs/objects/").is_some_and(is_hex) {
            Self::LargeObject
        } else if text.ends_with(".lock")
            || GIT_SCRATCH_STARTS.iter().any(|start| text.starts_with(start))
        {
            Self::Scratch
        } else if GIT_STATE_FILES.contains(&&*text)
            || text.starts_with("reftable/")
            || is_ordinary_ref(relative.strip_prefix("logs").unwrap_or(relative))
        {
            Self::State
        } else {
            Self::Other
        }
    }
}
