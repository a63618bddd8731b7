//! The private `HOME` and temporary directory.

use std::fs::{self, DirBuilder, Permissions};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use skillcage_grants::SandboxSpec;
use skillcage_grants::system::SCRATCH_PREFIX;

/// One sandbox's private directories.
#[derive(Debug)]
pub struct Scratch {
    /// Holds the two, and is itself out of the jobs' reach.
    pub root: PathBuf,
    /// `HOME`.
    pub home: PathBuf,
    /// `TMPDIR`.
    pub temp: PathBuf,
}

impl Scratch {
    /// A new name in `temp_dir`.
    pub fn new_path(temp_dir: &Path) -> PathBuf {
        temp_dir.join(format!(
            "{SCRATCH_PREFIX}{:016x}",
            RandomState::new().hash_one(std::process::id())
        ))
    }

    /// Makes them at `root`, which must not exist.
    pub fn create(
        root: &Path,
        spec: &SandboxSpec,
        certificates: Option<String>,
    ) -> io::Result<Self> {
        let scratch =
            Self { root: root.to_owned(), home: root.join("home"), temp: root.join("tmp") };
        let mut builder = DirBuilder::new();
        builder.mode(0o700);
        [root, &scratch.home, &scratch.temp].into_iter().try_for_each(|dir| builder.create(dir))?;
        builder.recursive(true);
        let place = |relative: &Path| {
            let path = scratch.home.join(relative);
            builder.create(path.parent().unwrap_or(&path)).map(|()| path)
        };
        for (relative, content) in &spec.home_files {
            fs::write(place(relative)?, content)?;
        }
        if let Some(certificates) = certificates {
            fs::write(scratch.home.join(SandboxSpec::CA_FILE), certificates)?;
        }
        // In order, so that a link comes before what lies below it. Nothing is made through one.
        for (relative, target) in &spec.home_links {
            let is_taken = relative.ancestors().any(|above| scratch.home.join(above).is_symlink())
                || scratch.home.join(relative).exists();
            if !is_taken {
                symlink(target, place(relative)?)?;
            }
        }
        Ok(scratch)
    }

    /// Call it only when nothing runs there any more.
    pub fn remove(root: &Path) -> io::Result<()> {
        fs::remove_dir_all(root).or_else(|_| {
            // A tree may be locked, as Go's module cache is, or deeper than any path can say. Each
            // directory is unlocked and moved to the top, which leaves a flat tree.
            let mut pending = vec![root.to_owned()];
            let mut moved = 0_u64;
            while let Some(dir) = pending.pop() {
                let entries: Vec<_> = dir
                    .read_dir()?
                    .flatten()
                    .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                    .collect();
                for entry in entries {
                    moved += 1;
                    let flat = root.join(moved.to_string());
                    fs::set_permissions(entry.path(), Permissions::from_mode(0o700))?;
                    fs::rename(entry.path(), &flat)?;
                    pending.push(flat);
                }
            }
            fs::remove_dir_all(root)
        })
    }
}
