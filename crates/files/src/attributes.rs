//! A file's owner, mode, times and extended attributes.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};

use rustix::fs::{
    AtFlags, Gid, Mode, Timespec, Timestamps, Uid, XattrFlags, chownat, fgetxattr, flistxattr,
    fsetxattr,
};
use rustix::io::Errno;

use crate::entry::{Entry, HANDLE_ONLY};
use crate::operation::Attribute;

/// The kernel's limit on a list of names, and on a value.
const MAX_ATTRIBUTE_BYTES: usize = 64 << 10;

/// Gives `to` the owner, the ACL and the extended attributes of `from`, and then `mode`.
pub fn copy_attributes(from: &File, to: &File, mode: u32) -> io::Result<()> {
    let metadata = from.metadata()?;
    // Only root can give a file away, but a user can choose among their own groups.
    let _ = fchown(to, Some(metadata.uid()), Some(metadata.gid()))
        .or_else(|_| fchown(to, None, Some(metadata.gid())));
    if rustix::fs::flistxattr_query(from).is_ok_and(|length| length > 0) {
        let (mut names, mut value) = (vec![0; MAX_ATTRIBUTE_BYTES], vec![0; MAX_ATTRIBUTE_BYTES]);
        let length = flistxattr(from, names.as_mut_slice())?;
        names.truncate(length);
        // New content must not inherit a program's capabilities, nor a stored file an overlay's marks.
        let is_wanted = |name: &&[u8]| {
            !name.is_empty()
                && *name != b"security.capability"
                && !name.starts_with(b"user.overlay.")
        };
        for name in names.split(|&byte| byte == 0).filter(is_wanted) {
            let Ok(length) = fgetxattr(from, name, value.as_mut_slice()) else { continue };
            // The target's file system may lack them, and a label may be the system's to set.
            let _ = fsetxattr(to, name, value.split_at(length).0, XattrFlags::empty());
        }
    }
    to.set_permissions(Permissions::from_mode(mode))
}

/// Changes an attribute of the very file that `entry` has looked at.
pub fn set_attribute(entry: &Entry<'_>, attribute: Attribute) -> Result<(), Errno> {
    set_attribute_of(&entry.open_existing(HANDLE_ONLY)?, attribute)
}

/// Changes an attribute through a handle, which need not be open for reading or writing.
pub fn set_attribute_of(handle: &File, attribute: Attribute) -> Result<(), Errno> {
    match attribute {
        Attribute::Mode(_) if handle.metadata().is_ok_and(|found| found.is_symlink()) => {
            Err(Errno::OPNOTSUPP)
        }
        Attribute::Mode(mode) => {
            // A folder's set-group-ID bit only hands its group down.
            let is_dir = handle.metadata().is_ok_and(|found| found.is_dir());
            change_mode(handle, mode_from(mode & if is_dir { 0o3777 } else { 0o777 }))
        }
        // Root's files stay root's, as with `tar --no-same-owner`.
        Attribute::Owner(..) if rustix::process::geteuid().is_root() => Ok(()),
        Attribute::Owner(user, group) => {
            let given = |id: u32| Some(id).filter(|&id| id != u32::MAX);
            let (user, group) = (given(user).map(Uid::from_raw), given(group).map(Gid::from_raw));
            chownat(handle, "", user, group, OF_HANDLE)
        }
        Attribute::Times(times) => {
            let [last_access, last_modification] =
                times.map(|(tv_sec, tv_nsec)| Timespec { tv_sec, tv_nsec });
            change_times(handle, &Timestamps { last_access, last_modification })
        }
    }
}

/// The permission bits as this system's calls take them.
pub fn mode_from(bits: u32) -> Mode {
    #[cfg(not(target_os = "linux"))]
    let bits = u16::try_from(bits & 0o7777).unwrap_or_default();
    Mode::from_bits_truncate(bits)
}

#[cfg(target_os = "linux")]
const OF_HANDLE: AtFlags = AtFlags::EMPTY_PATH;
#[cfg(not(target_os = "linux"))]
const OF_HANDLE: AtFlags = AtFlags::empty();

/// A mere handle takes no `fchmod`. This name leads to its very file, and no further if that is a link.
#[cfg(target_os = "linux")]
fn name_of(handle: &File) -> String {
    format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(handle))
}

#[cfg(target_os = "linux")]
fn change_mode(handle: &File, mode: Mode) -> Result<(), Errno> {
    rustix::fs::chmod(name_of(handle), mode)
}

#[cfg(target_os = "linux")]
fn change_times(handle: &File, times: &Timestamps) -> Result<(), Errno> {
    rustix::fs::utimensat(rustix::fs::CWD, name_of(handle), times, AtFlags::empty())
}

#[cfg(not(target_os = "linux"))]
use rustix::fs::{fchmod as change_mode, futimens as change_times};
