//! The parts of the system that every sandbox may read.

use std::path::Path;

use skillcage_base::is_within;

/// Programs and libraries. Landlock grants these, so their programs may start.
pub const PROGRAM_TREES: &[&str] =
    &["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/gnu/store", "/nix/store", "/snap"];
/// Configuration and facts about the machine. The supervisor checks each file.
pub const DATA_TREES: &[&str] = &[
    "/etc",
    "/opt",
    "/sys",
    "/run/systemd/resolve",
    "/run/resolvconf",
    "/run/NetworkManager/resolv.conf",
    "/var/cache/fontconfig",
    "/var/lib/ca-certificates",
    "/var/lib/dpkg",
    "/var/lib/ghostscript",
    "/var/lib/libreoffice",
    "/var/lib/texmf",
    "/var/spool/libreoffice",
    "/proc/cpuinfo",
    "/proc/filesystems",
    "/proc/loadavg",
    "/proc/meminfo",
    "/proc/stat",
    "/proc/sys",
    "/proc/uptime",
    "/proc/version",
    "/proc/version_signature",
    "/proc/vmstat",
    "/proc/cgroups",
    "/proc/tty/drivers",
];
/// Open to every sandbox.
pub const DEVICES: &[&str] =
    &["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/tty", "/dev/urandom"];
/// Shared with the rest of the machine.
pub const TEMP_DIRS: &[&str] = &["/tmp", "/dev/shm"];
/// In the private view, `~` is the skill's own. A granted file there is a link to its real path below this.
pub const OUTSIDE_DIR: &str = "/.skillcage-outside";
/// Starts the name of each sandbox's scratch directory.
pub const SCRATCH_PREFIX: &str = "skillcage-run-";
/// Starts the name of a file that skillcage is about to rename into its place.
pub const STAGED_PREFIX: &str = ".skillcage-staged-";

/// Whether it is such a file, which no job may read or change.
pub fn is_staged(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(STAGED_PREFIX.as_bytes()))
}

/// Whether it is part of the system, of which every sandbox may read what is public.
pub fn is_system(path: &Path) -> bool {
    PROGRAM_TREES.iter().chain(DATA_TREES).any(|tree| is_within(path, tree.as_ref()))
}

/// The directories above which the supervisor never needs to read.
pub fn trees() -> impl Iterator<Item = &'static str> {
    PROGRAM_TREES
        .iter()
        .chain(DATA_TREES)
        .copied()
        .filter(|tree| !tree.starts_with("/proc"))
        .chain(["/proc"])
}
