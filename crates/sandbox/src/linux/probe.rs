//! Finds out, by feature and not by version, whether this system can hold the sandbox.

use std::io::Write;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;

use super::namespaces::has_outer_filter;
use super::{landlock, launch, namespaces, seccomp, sys};
use crate::job::Capability;

/// File systems that make new inodes for the same file, so that Landlock loses track of it.
const MISJUDGED_FILE_SYSTEMS: &[&str] = &["9p", "ecryptfs", "fakeowner"];

/// What the sandbox needs, and what this system has. A missing one has a remedy.
pub fn probe(project: Option<&Path>, max_landlock_abi: Option<u32>) -> Vec<Capability> {
    vec![
        landlock_support(max_landlock_abi),
        seccomp_support(),
        ptrace_support(),
        file_system(project),
    ]
}

/// Whether this process runs under the seccomp filter of [`super::syscall_table`].
/// The kernel itself would fail this call over its empty path.
pub fn is_confined() -> bool {
    rustix::fs::getxattr("", "user.probe", &mut [0_u8; 0]) == Err(rustix::io::Errno::OPNOTSUPP)
}

fn capability(name: &'static str, state: Result<String, (String, &'static str)>) -> Capability {
    match state {
        Ok(found) => Capability { name, found, remedy: None },
        Err((found, remedy)) => Capability { name, found, remedy: Some(remedy) },
    }
}

fn landlock_support(max_abi: Option<u32>) -> Capability {
    let state = match landlock::abi(max_abi) {
        0 => Err((
            "not built into this kernel, switched off, or blocked by a container or by gVisor"
                .into(),
            "use Linux 5.19 or later with `landlock` in the `lsm=` boot parameter, and a container profile that allows its calls",
        )),
        1 => Err((
            "ABI 1, which cannot move files between directories".into(),
            "use Linux 5.19 or later",
        )),
        2 => Ok("ABI 2; the supervisor checks truncation and signals".into()),
        abi @ 3..=5 => Ok(format!("ABI {abi}; the supervisor checks signals")),
        abi => Ok(format!("ABI {abi}")),
    };
    capability("Landlock", state)
}

fn seccomp_support() -> Capability {
    let state = match sys::seccomp_has_flags() {
        true if has_outer_filter() && !can_use_sockets() => Err((
            "an outer sandbox forbids sending on sockets, as Codex's does without network access"
                .into(),
            "let that sandbox use the network (in Codex: sandbox_workspace_write.network_access = true)",
        )),
        true if has_outer_listener() => Err((
            "an outer sandbox already has a listener".into(),
            "run skillcage outside that sandbox; under WSL2, set networkingMode to NAT in .wslconfig",
        )),
        true => Ok("notifications that signals cannot interrupt".into()),
        false => Err((
            "no uninterruptible notifications".into(),
            "use Linux 5.19 or later, built with CONFIG_SECCOMP_FILTER",
        )),
    };
    capability("seccomp", state)
}

fn can_use_sockets() -> bool {
    let use_them = |(mut near, _far): (UnixStream, UnixStream)| {
        near.write_all(b"x").and(near.shutdown(Shutdown::Write))
    };
    UnixStream::pair().and_then(use_them).is_ok()
}

/// A thread can have only one. The filter of the trial ends with its thread.
fn has_outer_listener() -> bool {
    let trial = || {
        let _ = rustix::thread::set_no_new_privs(true);
        sys::seccomp_install(&seccomp::allow_all()).err() == Some(rustix::io::Errno::BUSY)
    };
    has_outer_filter()
        && std::thread::Builder::new()
            .spawn(trial)
            .is_ok_and(|thread| thread.join().unwrap_or(false))
}

fn ptrace_support() -> Capability {
    let state = match std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope")
        .as_deref()
        .map(str::trim)
    {
        Ok(scope @ ("2" | "3")) => Err((
            format!("Yama's ptrace_scope is {scope}"),
            "set the sysctl kernel.yama.ptrace_scope to 1",
        )),
        Ok(scope) => Ok(format!("Yama's ptrace_scope is {scope}")),
        Err(_) if !Path::new("/proc/self/exe").exists() => {
            Err(("/proc is not mounted".into(), "mount procfs at /proc"))
        }
        Err(_) => Ok("not restricted by Yama".into()),
    };
    capability("ptrace", state)
}

/// The project's file system, if only an overlay on it can be held to rules.
pub(super) fn misjudged_file_system(project: Option<&Path>) -> Option<&'static str> {
    // 9p gives its server's type to `statfs`. None of these has a device, which spares most projects the list.
    let device = Some(rustix::fs::stat(project?).ok()?.st_dev)
        .filter(|device| rustix::fs::major(*device) == 0)?;
    let (mounts, number) =
        (std::fs::read("/proc/self/mountinfo").ok()?, format!("0:{}", rustix::fs::minor(device)));
    let mounts = String::from_utf8_lossy(&mounts);
    let line = mounts.lines().find(|line| line.split(' ').nth(2) == Some(&number))?;
    let kind = line.split_once(" - ")?.1.split(' ').next()?;
    MISJUDGED_FILE_SYSTEMS.iter().find(|name| **name == kind).copied()
}

fn file_system(project: Option<&Path>) -> Capability {
    let state = match misjudged_file_system(project).map(|name| (name, probe_private_view(project)))
    {
        Some((name, Ok(()))) => Ok(format!("{name}, on which only the private view works")),
        Some((name, Err(cause))) => Err((
            format!("the project is on {name}, which needs the private view, and {cause}"),
            "allow that view, or keep the project on a native Linux file system",
        )),
        None => Ok("not one that Landlock is known to misjudge".into()),
    };
    capability("file system", state)
}

/// Makes the namespaces and an overlay of `project` in a process that then ends. The error says why not.
pub fn probe_private_view(project: Option<&Path>) -> Result<(), String> {
    let probe = || -> std::io::Result<String> {
        namespaces::check_owner(project)?;
        launch::try_private_view(project)
    };
    match probe().map_err(|error| error.to_string())? {
        answer if answer == launch::PROBE_PASSED => Ok(()),
        answer => Err(answer),
    }
}

/// Whether every change to the folder is made through this kernel, which then tells its watchers.
pub(super) fn reports_all_changes(dir: &Path) -> bool {
    // ext4, XFS, Btrfs, tmpfs, F2FS, ZFS, bcachefs, and the overlay of a container.
    const LOCAL: &[u32] = &[
        0xef53,
        0x5846_5342,
        0x9123_683e,
        0x0102_1994,
        0xf2f5_2010,
        0x2fc1_2fc1,
        0xca45_1a4e,
        0x794c_7630,
    ];
    rustix::fs::statfs(dir)
        .is_ok_and(|found| u32::try_from(found.f_type).is_ok_and(|kind| LOCAL.contains(&kind)))
}
