//! The file operations of a helper, on absolute paths without links.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, Timestamps};
use rustix::io::Errno;
use skillcage_files::{
    Attempts, Attribute, FileRefusal, Operation, RealFiles, StoredPath, open_to_read,
};

/// What is read there changes from run to run.
const UNSTEADY_TREES: &[&str] = &["/dev", "/proc", "/sys"];
const FILE_MODE: u32 = 0o644;
const DIR_MODE: u32 = 0o755;

/// Who enforces the file rules.
#[derive(Clone)]
pub enum HelperDisk {
    /// This process is inside the native sandbox, so it may simply ask the system.
    Confined,
    /// This process has the user's full rights, so each operation is checked first.
    Guarded(Arc<GuardedDisk>),
}

/// The real path that a helper's path stands for.
pub type RealPath = Box<dyn Fn(&Path) -> PathBuf + Send + Sync>;

/// The same decisions and operations as a live call has, for one command line.
pub struct GuardedDisk {
    files: Arc<dyn RealFiles>,
    real_path: RealPath,
    denied: Mutex<Attempts>,
}

impl GuardedDisk {
    /// A disk that has no denial yet.
    pub fn new(files: Arc<dyn RealFiles>, real_path: RealPath) -> Self {
        Self { files, real_path, denied: Mutex::default() }
    }

    /// What has been denied.
    pub fn denied(&self) -> MutexGuard<'_, Attempts> {
        self.denied.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn real(&self, path: &Path) -> StoredPath {
        StoredPath((self.real_path)(path))
    }

    fn perform(&self, operation: &Operation) -> Result<(), FileRefusal> {
        self.files.perform(operation).map(drop)
    }
}

impl HelperDisk {
    /// `open(2)`.
    pub fn open(&self, path: &Path, flags: OFlags) -> Result<File, Errno> {
        let directly = || {
            Ok(rustix::fs::open(
                path,
                flags | OFlags::CLOEXEC | OFlags::NOFOLLOW,
                Mode::from_raw_mode(0o666),
            )?
            .into())
        };
        if path == Path::new("/dev/null") {
            return self.either(directly, |_| directly());
        } else if UNSTEADY_TREES.iter().any(|tree| path.starts_with(tree))
            && !path.starts_with("/dev/shm")
        {
            return Err(Errno::ACCESS);
        }
        self.either(directly, |disk| {
            let path = disk.real(path);
            disk.files
                .perform(&Operation::open(&path, flags, FILE_MODE))?
                .file
                .map_or_else(|| open_to_read(&path, flags | OFlags::DIRECTORY), Ok)
        })
    }

    pub(crate) fn make_dir(&self, path: &Path) -> Result<(), Errno> {
        self.either(
            || Ok(fs::create_dir(path)?),
            |disk| disk.perform(&Operation::MakeDir { path: disk.real(path), mode: DIR_MODE }),
        )
    }

    pub(crate) fn remove(&self, path: &Path, flags: AtFlags) -> Result<(), Errno> {
        self.either(
            || Ok(rustix::fs::unlinkat(CWD, path, flags)?),
            |disk| {
                let path = disk.real(path);
                disk.perform(&if flags.contains(AtFlags::REMOVEDIR) {
                    Operation::RemoveDir { path }
                } else {
                    Operation::RemoveFile { path }
                })
            },
        )
    }

    pub(crate) fn rename(&self, from: &Path, to: &Path) -> Result<(), Errno> {
        self.either(
            || Ok(fs::rename(from, to)?),
            |disk| {
                disk.perform(&Operation::Rename {
                    from: disk.real(from),
                    to: disk.real(to),
                    flags: 0,
                })
            },
        )
    }

    pub(crate) fn link(&self, from: &Path, to: &Path) -> Result<(), Errno> {
        self.either(
            || Ok(fs::hard_link(from, to)?),
            |disk| disk.perform(&Operation::Link { from: disk.real(from), to: disk.real(to) }),
        )
    }

    pub(crate) fn symlink(&self, target: &Path, path: &Path) -> Result<(), Errno> {
        self.either(
            || Ok(rustix::fs::symlink(target, path)?),
            |disk| {
                disk.perform(&Operation::Symlink { target: target.into(), path: disk.real(path) })
            },
        )
    }

    pub(crate) fn set_times(&self, path: &Path, times: &Timestamps) -> Result<(), Errno> {
        let set = || Ok(rustix::fs::utimensat(CWD, path, times, AtFlags::SYMLINK_NOFOLLOW)?);
        let attribute = Attribute::Times(
            [times.last_access, times.last_modification].map(|time| (time.tv_sec, time.tv_nsec)),
        );
        self.either(set, |disk| {
            disk.perform(&Operation::SetAttribute { path: disk.real(path), attribute })
        })
    }

    fn either<T>(
        &self,
        directly: impl FnOnce() -> Result<T, FileRefusal>,
        guarded: impl FnOnce(&GuardedDisk) -> Result<T, FileRefusal>,
    ) -> Result<T, Errno> {
        let result = match self {
            Self::Confined => directly(),
            Self::Guarded(disk) => guarded(disk),
        };
        result.map_err(|refusal| match (refusal, self) {
            (FileRefusal::Os(errno), _) => errno,
            (FileRefusal::Denied(denial), Self::Guarded(disk)) => {
                disk.denied().add(denial, 0, Vec::new);
                Errno::ACCESS
            }
            (FileRefusal::Denied(_), Self::Confined) => Errno::ACCESS,
        })
    }
}
