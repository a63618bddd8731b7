//! Asks the kernel whether any process has a file open for writing.

use std::path::Path;

/// Whether a file has writers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writers {
    /// Nobody has it open for writing, or mapped so.
    None,
    /// Some process has the file open for writing.
    Some,
    /// The file belongs to another user, or its file system has no leases.
    Unknown,
}

/// The kernel grants a read lease only on a file that nobody has open for writing.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "no library wraps leases")]
pub fn writers_of(path: &Path) -> Writers {
    use std::os::fd::AsRawFd;

    /// `F_SETSIG` has this number on every architecture that Rust has for Linux.
    const F_SETSIG: libc::c_int = 10;

    let Ok(file) = crate::reading::open_to_read(path, rustix::fs::OFlags::RDONLY) else {
        return Writers::Unknown;
    };
    // A writer that comes while the lease is held would send SIGIO, which ends a process.
    for (command, argument) in [(F_SETSIG, libc::SIGURG), (libc::F_SETLEASE, libc::F_RDLCK)] {
        // SAFETY: Both commands take an integer and no pointer, and `file` keeps the descriptor open.
        if unsafe { libc::fcntl(file.as_raw_fd(), command, argument) } != 0 {
            let is_busy = std::io::Error::last_os_error().raw_os_error() == Some(libc::EAGAIN);
            return if is_busy { Writers::Some } else { Writers::Unknown };
        }
    }
    // Closing would end the lease too, but a child that another thread has just forked shares the file.
    // SAFETY: As above.
    unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_UNLCK) };
    Writers::None
}

/// Other systems have no leases.
#[cfg(not(target_os = "linux"))]
pub fn writers_of(_: &Path) -> Writers {
    Writers::Unknown
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_writer_shows_until_it_closes_the_file() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().canonicalize().unwrap().join("log");
        let writer = std::fs::File::create(&path).unwrap();
        let _reader = std::fs::File::open(&path).unwrap();
        assert_eq!(writers_of(&path), Writers::Some);
        drop(writer);
        assert_eq!(writers_of(&path), Writers::None);
    }
}
