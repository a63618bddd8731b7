//! Refusals that are not worth a note. Nothing here decides access.

use std::path::Path;

use skillcage_base::{Disk, RealDisk};
use skillcage_grants::secrets::is_tool_settings;
use skillcage_grants::system::is_system;
use skillcage_grants::{Attempt, Denial, FileReason};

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
    ".config/go",
    ".config/pnpm",
    ".config/yarn",
    ".m2/settings.xml",
    ".yarnrc",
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
    "/.dockerenv",
    "/dev/tty",
    "/dev/log",
    "/dev/dri",
    "/proc/locks",
    "/run/dbus",
    "/run/udev",
    "/var/run/dbus",
    "/run/nscd",
    "/var/run/nscd",
    "/run/systemd",
    "/var/lib/sss",
    "/var/cache/fontconfig",
    "/var/spool/libreoffice",
    "/usr/lib/chromium/extensions",
    "/usr/local/share/.yarn",
    "/usr/local/share/fonts",
    "/usr/share/fonts",
];
/// Chromium connects a socket here, and sends nothing, to learn whether IPv6 has a route.
const ROUTE_PROBE: &str = "[2001:4860:4860::8888]:443";

/// Whether the program that asked is known to carry on with the same result.
pub(crate) fn is_routine(Attempt { denial, argv }: &Attempt, home: &Path) -> bool {
    if let Denial::Udp { address } = denial {
        return address == ROUTE_PROBE;
    }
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
    let name = path.file_name().unwrap_or_default();
    if !is_write && (path == home || ["/", "/tmp", "/var/tmp"].map(Path::new).contains(&path)) {
        return !is_listing(argv);
    }
    // git gives a file that it already has the present time, and writes it again if it cannot.
    let is_refreshed = matches!(denial, Denial::Write { reason: FileReason::GitData, .. })
        && name.as_encoded_bytes().starts_with(b"sharedindex");
    let is_tool_settings = matches!(denial, Denial::Read { reason: FileReason::Secret, .. })
        && (!name.as_encoded_bytes().starts_with(b".")
            && is_tool_settings(name.as_encoded_bytes())
            || path.ends_with("node_modules/npm/.npmrc"));
    let is_probe = HOME_FOLDERS.iter().any(|folder| !is_write && path == home.join(folder))
        || ROUTINE_PATHS.iter().any(|known| path.starts_with(known))
        || path.iter().any(|part| {
            part == "__pycache__" || part.as_encoded_bytes().starts_with(b"hsperfdata_")
        })
        || (path.starts_with("/proc")
            && (is_write || path.ends_with("net/if_inet6") || path.ends_with("net/ipv6_route")))
        || (!is_write && in_home())
        || is_tool_settings
        || is_refreshed;
    // A program that was told to open the file is not probing for it.
    is_probe && !argv.iter().skip(1).any(|word| Path::new(word).file_name() == Some(name))
}

/// bun and others open each folder above the project in search of settings, and do without.
pub(crate) fn is_look_above(Attempt { denial, argv }: &Attempt, project: &Path) -> bool {
    matches!(denial, Denial::Read { path, reason: FileReason::NotGranted } if project.starts_with(path))
        && !is_listing(argv)
}

/// Whether the names in a folder are this program's answer. Others open the home in search of settings.
pub(crate) fn is_listing(argv: &[String]) -> bool {
    const LISTING: &[&str] = &["du", "fd", "find", "grep", "ls", "rg", "tree"];
    argv.first()
        .is_some_and(|program| LISTING.iter().any(|name| Path::new(program).ends_with(name)))
}

/// Whether a command that has succeeded despite this denial has left some of its work undone.
pub(crate) fn loses_a_write(denial: &Denial) -> bool {
    let Denial::Write { path, reason } = denial else { return false };
    // What the user may not write would have failed without a sandbox too.
    let nearest = Path::new(path).ancestors().find(|above| above.exists());
    let is_users = nearest
        .is_none_or(|nearest| rustix::fs::access(nearest, rustix::fs::Access::WRITE_OK).is_ok());
    *reason != FileReason::Cache
        && (is_users || !is_system(Path::new(path)))
        && !is_database(Path::new(path))
}

/// SQLite opens a database for writing even to read it, and reports any write that it cannot make.
pub(crate) fn is_database(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let main = ["-shm", "-wal"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(&name);
    RealDisk
        .start_of(&path.with_file_name(main))
        .is_some_and(|start| start.bytes.starts_with(b"SQLite format 3\0"))
}
