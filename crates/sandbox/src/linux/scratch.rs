//! The private `HOME` and temporary directory.

use std::fs::{self, DirBuilder, Permissions};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::files::system::SCRATCH_PREFIX;
use crate::job::Spec;

pub(super) struct Scratch {
    pub root: PathBuf,
    pub home: PathBuf,
    pub temp: PathBuf,
}

pub(super) fn new_path(temp_dir: &Path) -> PathBuf {
    temp_dir
        .join(format!("{SCRATCH_PREFIX}{:016x}", RandomState::new().hash_one(std::process::id())))
}

impl Scratch {
    pub(super) fn create(root: &Path, spec: &Spec) -> io::Result<Self> {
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
}

pub(super) fn remove(root: &Path) -> io::Result<()> {
    fs::remove_dir_all(root).or_else(|_| {
        // Go's module cache, for one, leaves directories that their owner cannot write.
        let mut pending = vec![root.to_owned()];
        while let Some(dir) = pending.pop() {
            fs::set_permissions(&dir, Permissions::from_mode(0o700))?;
            let entries = dir.read_dir()?.flatten();
            pending.extend(
                entries
                    .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                    .map(|entry| entry.path()),
            );
        }
        fs::remove_dir_all(root)
    })
}
