//! The file operations of a helper, on absolute paths without links.

use std::fs::{self, File};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, RenameFlags, Timestamps};
use rustix::io::Errno;
use skillcage_files::{Denials, Files, Refusal};

/// What is read there changes from run to run.
const UNSTEADY_TREES: &[&str] = &["/dev", "/proc", "/sys"];
const FILE_MODE: Mode = Mode::from_raw_mode(0o666);
const DIR_MODE: Mode = Mode::from_raw_mode(0o777);

/// Who enforces the file rules.
#[derive(Clone)]
pub enum Disk {
    /// This process is inside the native sandbox, so it may simply ask the system.
    Confined,
    /// This process has the user's full rights, so each operation is checked first.
    Guarded(Arc<GuardedDisk>),
}

/// The same decisions and operations as the sandbox's supervisor has, for one command line.
pub struct GuardedDisk {
    /// The rules.
    pub files: Arc<Files>,
    denials: Mutex<Denials>,
}

impl GuardedDisk {
    /// With no denial yet.
    pub fn new(files: Arc<Files>) -> Self {
        Self { files, denials: Mutex::default() }
    }

    /// What has been denied.
    pub fn denials(&self) -> MutexGuard<'_, Denials> {
        self.denials.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Disk {
    /// `open(2)`.
    pub fn open(&self, path: &Path, flags: OFlags) -> Result<File, Errno> {
        let directly = || {
            Ok(rustix::fs::open(path, flags | OFlags::CLOEXEC | OFlags::NOFOLLOW, FILE_MODE)?
                .into())
        };
        if path == Path::new("/dev/null") {
            return self.either(directly, |_| directly());
        } else if UNSTEADY_TREES.iter().any(|tree| path.starts_with(tree))
            && !path.starts_with("/dev/shm")
        {
            return Err(Errno::ACCESS);
        }
        self.either(directly, |files| files.open(path, flags, FILE_MODE))
    }

    pub(crate) fn make_dir(&self, path: &Path) -> Result<(), Errno> {
        self.either(|| Ok(fs::create_dir(path)?), |files| files.make_dir(path, DIR_MODE))
    }

    pub(crate) fn remove(&self, path: &Path, flags: AtFlags) -> Result<(), Errno> {
        self.either(
            || Ok(rustix::fs::unlinkat(CWD, path, flags)?),
            |files| files.remove(path, flags),
        )
    }

    pub(crate) fn rename(&self, from: &Path, to: &Path) -> Result<(), Errno> {
        self.either(
            || Ok(fs::rename(from, to)?),
            |files| files.rename(from, to, RenameFlags::empty()),
        )
    }

    pub(crate) fn link(&self, from: &Path, to: &Path) -> Result<(), Errno> {
        self.either(|| Ok(fs::hard_link(from, to)?), |files| files.link(from, to))
    }

    pub(crate) fn symlink(&self, target: &Path, path: &Path) -> Result<(), Errno> {
        self.either(|| Ok(rustix::fs::symlink(target, path)?), |files| files.symlink(target, path))
    }

    pub(crate) fn set_times(&self, path: &Path, times: &Timestamps) -> Result<(), Errno> {
        let set = || Ok(rustix::fs::utimensat(CWD, path, times, AtFlags::SYMLINK_NOFOLLOW)?);
        self.either(set, |files| files.open_for_metadata(path, Mode::empty()).and_then(|_| set()))
    }

    fn either<T>(
        &self,
        directly: impl FnOnce() -> Result<T, Refusal>,
        guarded: impl FnOnce(&Files) -> Result<T, Refusal>,
    ) -> Result<T, Errno> {
        let result = match self {
            Self::Confined => directly(),
            Self::Guarded(disk) => guarded(&disk.files),
        };
        result.map_err(|refusal| match (refusal, self) {
            (Refusal::Os(errno), _) => errno,
            (Refusal::Denied(denial), Self::Guarded(disk)) => {
                disk.denials().add(denial);
                Errno::ACCESS
            }
            (Refusal::Denied(_), Self::Confined) => Errno::ACCESS,
        })
    }
}
