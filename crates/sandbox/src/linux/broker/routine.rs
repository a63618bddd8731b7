//! Refusals that are not worth a note. Nothing here decides access.

use std::path::Path;

use skillcage_grants::secrets::is_tool_settings;
use skillcage_grants::{Denial, FileReason};

/// Under the home: start-up files and caches that programs look for and do well without.
const ROUTINE_IN_HOME: &[&str] = &[
    ".bash_history",
    ".bash_login",
    ".bash_logout",
    ".bash_profile",
    ".bashrc",
    ".cache",
    ".config/chromium",
    ".config/fontconfig",
    ".config/libreoffice",
    ".fontconfig",
    ".fonts",
    ".fonts.conf",
    ".local/share/fonts",
    ".pki",
    ".config/curlrc",
    ".config/pip",
    ".config/uv",
    ".pip",
    ".npmrc",
    ".config/fd",
    ".config/go/telemetry",
    ".config/procps",
    ".curlrc",
    ".editrc",
    ".inputrc",
    ".jq",
    ".lesshst",
    ".local/state",
    ".magic",
    ".node_repl_history",
    ".npm",
    ".profile",
    ".python_history",
    ".sqlite_history",
    ".sqliterc",
    ".terminfo",
    ".wget-hsts",
    ".zshenv",
    ".zshrc",
];
/// Programs look whether these exist before they make their own folder in them.
const HOME_FOLDERS: &[&str] = &[".config", ".local", ".local/bin", ".local/share", "bin"];
const ROUTINE_PATHS: &[&str] = &[
    "/dev/tty",
    "/dev/log",
    "/dev/dri",
    "/run/dbus",
    "/run/udev",
    "/var/run/dbus",
    "/run/nscd",
    "/var/run/nscd",
    "/run/systemd",
    "/var/lib/sss",
    "/var/cache/fontconfig",
];
/// These git commands refresh the index if they can, and give the same result if they cannot.
const REFRESHES_INDEX: &[&str] = &["diff", "describe", "status"];

/// Whether the program that asked is known to carry on with the same result.
pub(crate) fn is_routine(denial: &Denial, home: &Path, argv: impl FnOnce() -> Vec<String>) -> bool {
    let (Denial::Read { path, .. } | Denial::Write { path, .. } | Denial::UnixSocket { path }) =
        denial
    else {
        return false;
    };
    let path = Path::new(path);
    let is_write = matches!(denial, Denial::Write { .. });
    let in_home = || {
        path.strip_prefix(home)
            .is_ok_and(|rest| ROUTINE_IN_HOME.iter().any(|known| rest.starts_with(known)))
    };
    let refreshes = |argv: Vec<String>| {
        let mut pairs = argv.iter().zip(argv.iter().skip(1));
        let subcommand = pairs.find(|(before, word)| {
            !word.starts_with('-') && !matches!(before.as_str(), "-C" | "-c")
        });
        subcommand.is_some_and(|(_, word)| REFRESHES_INDEX.contains(&word.as_str()))
    };
    let name = path.file_name().unwrap_or_default();
    // git touches a file that it already has, and writes it again if it cannot.
    if is_write && name.as_encoded_bytes().starts_with(b"sharedindex.") && path.exists() {
        return true;
    }
    // `git clone` copies the objects that it cannot link.
    if is_write && path.iter().any(|part| part == "objects") {
        let is_clone = |argv: Vec<String>| argv.iter().any(|word| word == "clone");
        return path.is_file() || is_clone(argv());
    }
    if is_write && (path.ends_with("index.lock") || path.ends_with("index")) {
        return refreshes(argv());
    }
    let is_tool_settings = matches!(denial, Denial::Read { reason: FileReason::Secret, .. })
        && (!name.as_encoded_bytes().starts_with(b".")
            && is_tool_settings(name.as_encoded_bytes())
            || path.ends_with("node_modules/npm/.npmrc"));
    let is_probe = HOME_FOLDERS.iter().any(|folder| !is_write && path == home.join(folder))
        || ROUTINE_PATHS.iter().any(|known| path.starts_with(known))
        || path.iter().any(|part| {
            part == "__pycache__" || part.as_encoded_bytes().starts_with(b"hsperfdata_")
        })
        || (is_write && path.starts_with("/proc"))
        || (!is_write && in_home())
        || is_tool_settings;
    // A program that was told to open the file is not probing for it.
    is_probe && !argv().iter().skip(1).any(|word| Path::new(word).file_name() == Some(name))
}

/// Whether the names in a folder are this program's answer. Others open the home in search of settings.
pub(super) fn is_listing(argv: &[String]) -> bool {
    const LISTING: &[&str] = &["du", "fd", "find", "grep", "ls", "rg", "tree"];
    argv.first()
        .is_some_and(|program| LISTING.iter().any(|name| Path::new(program).ends_with(name)))
}
