//! The parts of the system that every sandbox may read.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Programs and libraries. Landlock grants these, so their programs may start.
pub(crate) const PROGRAM_TREES: &[&str] =
    &["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store", "/snap"];
/// Configuration and facts about the machine. The supervisor checks each file.
const DATA_TREES: &[&str] = &[
    "/etc",
    "/opt",
    "/sys",
    "/run/systemd/resolve",
    "/run/resolvconf",
    "/run/NetworkManager/resolv.conf",
    "/var/cache/fontconfig",
    "/var/lib/ca-certificates",
    "/var/lib/dpkg",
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
pub(crate) const DEVICES: &[&str] =
    &["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];
pub(crate) const TEMP_DIRS: &[&str] = &["/tmp", "/dev/shm"];
/// Starts the name of each sandbox's scratch directory.
pub(crate) const SCRATCH_PREFIX: &str = "skillcage-run-";

pub(crate) fn is_system(path: &Path) -> bool {
    PROGRAM_TREES.iter().chain(DATA_TREES).any(|tree| path.starts_with(tree))
}

/// The directories above which the supervisor never needs to read.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub(crate) fn trees() -> impl Iterator<Item = &'static str> {
    PROGRAM_TREES
        .iter()
        .chain(DATA_TREES)
        .copied()
        .filter(|tree| !tree.starts_with("/proc"))
        .chain(["/proc"])
}

/// Whether a user without any rights could read it. Root owns the private files of the system,
/// and needs no capability to read them.
pub(crate) fn is_world_readable(path: &Path) -> bool {
    let has =
        |path: &Path, bit| path.metadata().map_or(true, |metadata| metadata.mode() & bit != 0);
    has(path, 0o004) && path.ancestors().skip(1).all(|dir| has(dir, 0o001))
}
