//! The private view's user, mount, PID, IPC and network namespaces. The job gets none of its own.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::net::{AddressFamily, SocketType, socket};
use rustix::process::{Gid, Uid, getegid, geteuid};
use rustix::thread::SecureComputingMode;

use super::sys;

const ALL: i32 = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWNET;

/// Fails if the project belongs to another user or group.
/// Only the user's own ids exist in the namespace, and an overlay cannot copy up what belongs to another.
pub(super) fn check_owner(project: Option<&Path>) -> io::Result<()> {
    let own = (geteuid().as_raw(), getegid().as_raw());
    match project
        .and_then(|project| project.metadata().ok())
        .is_none_or(|found| (found.uid(), found.gid()) == own)
    {
        true => Ok(()),
        false => Err(io::Error::other("the project belongs to another user or group")),
    }
}

/// Creates the namespaces for this process, which must have one thread. Its next child is the first process of the new PID namespace.
/// Gives the ids that it had. If this fails, nothing has changed.
pub(super) fn create() -> io::Result<(Uid, Gid)> {
    let ids = (geteuid(), getegid());
    sys::unshare(ALL).map(|()| ids).map_err(|errno| explained(errno.into()))
}

/// Gives the new namespaces those ids, and a loopback interface.
pub(super) fn fill((user, group): (Uid, Gid)) -> io::Result<()> {
    let (user, group) = (user.as_raw(), group.as_raw());
    let fill = || -> io::Result<()> {
        std::fs::write("/proc/self/setgroups", "deny")?;
        std::fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        std::fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
        Ok(sys::bring_up_loopback(socket(AddressFamily::INET, SocketType::DGRAM, None)?.as_fd())?)
    };
    fill().map_err(explained)
}

/// Explains a failure to get user namespaces, with the setting that forbids them if one shows.
fn explained(error: io::Error) -> io::Error {
    const CAUSES: &[(&str, &str, &str)] = &[
        (
            "kernel/apparmor_restrict_unprivileged_userns",
            "1",
            "; AppArmor restricts them, so install the profile skillcage.apparmor",
        ),
        (
            "kernel/unprivileged_userns_clone",
            "0",
            "; set the sysctl kernel.unprivileged_userns_clone to 1",
        ),
        ("user/max_user_namespaces", "0", "; raise the sysctl user.max_user_namespaces"),
    ];
    let is_set = |(name, value, _): &&(&str, &str, &str)| {
        std::fs::read_to_string(format!("/proc/sys/{name}"))
            .is_ok_and(|found| found.trim() == *value)
    };
    let by_container =
        || has_outer_filter().then_some("; a container's seccomp profile may forbid `unshare`");
    let remedy = CAUSES
        .iter()
        .find(is_set)
        .map(|(.., remedy)| *remedy)
        .or_else(by_container)
        .unwrap_or_default();
    io::Error::other(format!("user namespaces are closed to this user ({error}){remedy}"))
}

pub(super) fn has_outer_filter() -> bool {
    rustix::thread::secure_computing_mode().is_ok_and(|mode| mode == SecureComputingMode::Filter)
}
