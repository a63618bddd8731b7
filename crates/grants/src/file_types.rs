//! What a name says about a file: that it is inert, code, a cache or temporary.

use std::path::Path;

use unicode_normalization::char::is_combining_mark;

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
const PAGE_EXTENSIONS: &[&str] = &["htm", "html", "markdown", "md", "rst"];
/// Each makes its folder a site, whose generator runs the templates and imports in any page.
#[rustfmt::skip]
pub(crate) const SITE_SETTINGS: &[&str] = &[
    ".eleventy.js", ".vitepress", "_quarto.yml", "astro.config.mjs", "astro.config.ts", "docusaurus.config.js",
    "docusaurus.config.ts", "eleventy.config.cjs", "eleventy.config.js", "eleventy.config.mjs", "mkdocs.yml", "_config.yml",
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
const OBEYED_FOLDERS: &[&str] = &[".changeset", "agents", "commands", "patches", "requirements"];
const DEPENDENCY_FOLDERS: &[&str] =
    &["bower_components", "node_modules", "site-packages", "vendor"];
/// Package managers fill these, and packages bring the settings of their own projects with them.
const PACKAGE_FOLDERS: &[&str] = &["node_modules", "site-packages"];
/// Each makes its folder a dependency tree.
pub(crate) const DEPENDENCY_MARKS: &[&str] = &["conda-meta", "pyvenv.cfg"];
pub(crate) const CACHE_MARK: &str = "CACHEDIR.TAG";
#[rustfmt::skip]
const CACHE_NAMES: &[&str] = &[
    ".cache", ".coverage", ".eslintcache", ".gradle", ".hypothesis", ".mypy_cache", ".nyc_output", ".parcel-cache",
    ".pytest_cache", ".ruff_cache", ".stylelintcache", ".turbo", ".vite", ".vite-temp", "__pycache__",
];
/// Package managers obey these, although they end as a temporary lock does.
#[rustfmt::skip]
const PACKAGE_LOCKS: &[&str] = &[
    "bun.lock", "Cargo.lock", "composer.lock", "deno.lock", "devbox.lock", "flake.lock", "Gemfile.lock", "mise.lock", "mix.lock",
    "pdm.lock", "Pipfile.lock", "pixi.lock", "Podfile.lock", "poetry.lock", "pubspec.lock", "renv.lock", "uv.lock", "yarn.lock",
];
/// Programs are run from these, or load them in the place of their own modules.
#[rustfmt::skip]
const CODE_EXTENSIONS: &[&str] = &[
    "a", "awk", "bash", "bat", "c", "cc", "cjs", "class", "cmake", "cmd", "cpp", "cs", "cts", "dll", "dylib", "egg", "el", "ex",
    "exe", "exs", "fish", "go", "gradle", "groovy", "h", "hpp", "jar", "java", "jl", "js", "jsx", "ksh", "kt", "kts", "lua", "mjs",
    "mk", "mts", "node", "o", "php", "pl", "pm", "ps1", "pth", "py", "pyc", "pyd", "pyi", "pyw", "pyz", "r", "rb", "rs", "scala",
    "sh", "so", "swift", "tcl", "ts", "tsx", "vim", "wasm", "whl", "zsh",
];
/// Tools look for these in every folder above their own, and run what they name.
#[rustfmt::skip]
const INHERITED_SETTINGS: &[&str] = &[
    "babel.config.json", "bunfig.toml", "Cargo.toml", "deno.json", "deno.jsonc", "Directory.Build.props", "Directory.Build.targets",
    "Gemfile", "go.mod", "go.work", "nuget.config", "package.json", "package.yaml", "pnpm-workspace.yaml", "pom.xml",
    "pyproject.toml", "setup.cfg", "tox.ini", "tsconfig.json", "uv.toml",
];
/// The names with a leading dot that tools use for data: in an unpacked document, and for Java's and X11's signals.
const HIDDEN_DATA_STARTS: &[&str] = &[".attach_pid", ".ds_store", ".java_pid", ".rels", ".~lock."];

pub(crate) fn has_dot_name(relative: &Path) -> bool {
    relative.iter().any(|name| name.as_encoded_bytes().starts_with(b"."))
}

/// A careless script hands each word of a name to a shell, and to a program as an option or a setting.
pub(crate) fn has_plain_names(relative: &Path) -> bool {
    let is_letter = |c: char| c.is_alphanumeric() || is_combining_mark(c);
    let is_plain_word = |word: &str| {
        word.chars().all(|c| is_letter(c) || "._,[]-+@%#~:".contains(c))
            && (word == "-" || !word.starts_with(['-', '+', '@', '#', '~']))
    };
    relative.iter().all(|name| {
        name.to_str()
            .is_some_and(|name| !name.starts_with('-') && name.split(' ').all(is_plain_word))
    })
}

/// Whether a file of this name is read as text by whatever uses it.
pub fn is_source_text(path: &Path) -> bool {
    const COMPILED: &[&str] = &[
        "a", "class", "dll", "dylib", "egg", "exe", "jar", "node", "o", "pyc", "pyd", "pyz", "so",
        "wasm", "whl",
    ];
    let extension = path.extension().unwrap_or_default().as_encoded_bytes();
    is_page(path)
        || is_one_of(extension, &["txt"])
        || (has_code_extension(path) && !is_one_of(extension, COMPILED))
}

/// Whether a site generator would take it for a page.
pub fn is_page(path: &Path) -> bool {
    path.extension().is_some_and(|ending| is_one_of(ending.as_encoded_bytes(), PAGE_EXTENSIONS))
}

/// Whether a page that starts so has front matter other than plain YAML, which site generators run.
pub fn has_running_front_matter(start: &[u8]) -> bool {
    let text = String::from_utf8_lossy(start);
    let Some(rest) = text.trim_start_matches('\u{feff}').strip_prefix("---") else { return false };
    let (language, matter) = rest.split_once('\n').unwrap_or((rest, ""));
    let matter = matter.split("\n---").next().unwrap_or(matter);
    let is_rule = language.starts_with('-');
    !is_rule
        && (!["", "yaml", "yml"].contains(&language.trim())
            || ["!!", "!<", "%TAG"].iter().any(|tag| matter.contains(tag)))
}

/// Whether no tool is known to run a new file at this path, or to take settings from it.
pub fn is_inert(relative: &Path) -> bool {
    let name = relative.file_name().unwrap_or_default().as_encoded_bytes();
    let is_obeyed_text = ends_with(name, ".txt")
        && (OBEYED_TEXT_STARTS.iter().any(|start| starts_with(name, start))
            || name.to_ascii_lowercase().windows(12).any(|part| part == b"requirements"));
    relative
        .extension()
        .is_some_and(|extension| is_one_of(extension.as_encoded_bytes(), INERT_EXTENSIONS))
        && !is_obeyed_text
        && !has_obeyed_folder(relative)
}

pub(crate) fn has_obeyed_folder(relative: &Path) -> bool {
    relative.iter().any(|folder| is_one_of(folder.as_encoded_bytes(), OBEYED_FOLDERS))
}

pub(crate) fn is_dependency_folder(name: &[u8]) -> bool {
    is_one_of(name, DEPENDENCY_FOLDERS)
}

pub(crate) fn is_cache_name(name: &[u8]) -> bool {
    is_one_of(name, CACHE_NAMES)
        || starts_with(name, ".coverage.")
        || ends_with(name, ".tsbuildinfo")
}

/// Whether a package manager or a build tool fills this folder. `has_entry` says whether it holds a name.
pub fn holds_only_generated_files(dir: &Path, has_entry: impl Fn(&str) -> bool) -> bool {
    let name = dir.file_name().unwrap_or_default().as_encoded_bytes();
    is_dependency_folder(name)
        || is_cache_name(name)
        || DEPENDENCY_MARKS.iter().chain([&CACHE_MARK]).any(|mark| has_entry(mark))
}

pub(crate) fn is_package_folder(name: &[u8]) -> bool {
    is_one_of(name, PACKAGE_FOLDERS)
}

pub(crate) fn has_code_extension(path: &Path) -> bool {
    is_one_of(path.extension().unwrap_or_default().as_encoded_bytes(), CODE_EXTENSIONS)
}

/// Whether a tool that is started in `/tmp`, or below it, could run or obey the file at this path from there.
pub(crate) fn is_code(relative: &Path) -> bool {
    let name = relative.file_name().unwrap_or_default().as_encoded_bytes();
    let extension = relative.extension().unwrap_or_default().as_encoded_bytes();
    let is_dot_settings = name.starts_with(b".")
        && !HIDDEN_DATA_STARTS.iter().any(|start| starts_with(name, start))
        && !is_temporary_name(name)
        && !is_one_of(extension, INERT_EXTENSIONS);
    has_code_extension(relative)
        || is_one_of(name, INHERITED_SETTINGS)
        || is_dot_settings
        || name.windows(4).any(|part| part == b".so.")
        || relative.iter().any(|folder| is_dependency_folder(folder.as_encoded_bytes()))
}

/// Whether programs give such a name to what they will rename or remove, and no tool loads it.
pub fn is_temporary_name(name: &[u8]) -> bool {
    let is_random =
        |start: &str| starts_with(name, start) && !name.iter().skip(1).any(|&byte| byte == b'.');
    let has_mark = ["-shm", ".lock", ".part", ".swp", ".temp", ".tmp", "#", "~"]
        .iter()
        .any(|end| ends_with(name, end));
    (has_mark && !is_one_of(name, PACKAGE_LOCKS))
        || is_database_log(name)
        // Vite compiles its configuration to such a name, which has a random part.
        || name.windows(11).any(|part| part == b".timestamp-")
        || [".tmp", "sed", "tmp", "zi"].into_iter().any(is_random)
}

/// Whether SQLite would play this file back into the database beside it.
pub fn is_database_log(name: &[u8]) -> bool {
    ends_with(name, "-journal") || ends_with(name, "-wal")
}
