//! Puts a fetched skill or plugin where an agent finds it, whole or not at all.

use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::RenameFlags;
use skillcage_engine::pinned_contents;
use skillcage_engine::skill::{Bundle, BundleEntry, InputError};

use crate::reviewed::Reviewed;

const DRAFT_PREFIX: &str = ".skillcage-draft-";
const MAX_DRAFT_AGE: std::time::Duration = std::time::Duration::from_secs(600);

/// Copies all that an approval would pin. `to` is the new name of `root`.
pub(crate) fn copy_bundle(root: &Path, to: &Path) -> io::Result<()> {
    let bundle = Bundle::pinned(root, usize::MAX).map_err(io::Error::other)?;
    for (relative, entry) in &bundle.entries {
        let path = if root.is_dir() { to.join(relative) } else { to.to_owned() };
        std::fs::create_dir_all(path.parent().unwrap_or(&path))?;
        match entry {
            BundleEntry::Link(target) => std::os::unix::fs::symlink(target, path)?,
            BundleEntry::File { executable, .. } => {
                let mut copy = std::fs::File::options()
                    .write(true)
                    .create_new(true)
                    .mode(if *executable { 0o755 } else { 0o644 })
                    .open(path)?;
                io::copy(&mut bundle.reader(relative).map_err(io::Error::other)?, &mut copy)?;
            }
        }
    }
    Ok(())
}

/// A folder beside the skills' own, on the same file system and out of an agent's sight.
fn draft_beside(target: &Path) -> io::Result<tempfile::TempDir> {
    let skills = target.parent().unwrap_or(target);
    std::fs::create_dir_all(skills)?;
    let real = skills.canonicalize()?;
    let folder = real.parent().unwrap_or(skills);
    // A kill leaves its draft behind, and no installation takes that long.
    let is_left = |found: &std::fs::DirEntry| {
        found.file_name().as_encoded_bytes().starts_with(DRAFT_PREFIX.as_bytes())
            && found
                .metadata()
                .and_then(|draft| draft.modified())
                .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > MAX_DRAFT_AGE))
    };
    folder
        .read_dir()?
        .flatten()
        .filter(is_left)
        .for_each(|draft| _ = std::fs::remove_dir_all(draft.path()));
    tempfile::Builder::new().prefix(DRAFT_PREFIX).tempdir_in(folder)
}

/// Takes an installed skill away in one step.
pub fn uninstall(target: &Path) -> Result<(), InputError> {
    draft_beside(target)
        .and_then(|draft| std::fs::rename(target, draft.path().join("old")))
        .map_err(|error| InputError::in_file(target, error))
}

impl Reviewed {
    /// Puts the bytes that have this `digest` at `target`, and gives its real path.
    /// What is there is replaced only if `may_replace` holds for it, also after it has been taken away.
    pub fn install(
        &self,
        digest: &str,
        target: &Path,
        may_replace: impl Fn(&Path) -> bool,
    ) -> Result<PathBuf, InputError> {
        let put = || {
            let draft = draft_beside(target)?;
            let new = draft.path().join("new");
            copy_bundle(&self.root, &new)?;
            if pinned_contents(&new, None).map_err(io::Error::other)?.digest != digest {
                return Err(io::Error::other("the copy differs from what was reviewed"));
            }
            let put_in_place = |flags| {
                rustix::fs::renameat_with(rustix::fs::CWD, &new, rustix::fs::CWD, target, flags)
            };
            let changed = || io::Error::other("it has changed meanwhile, and stays as it is");
            if target.symlink_metadata().is_err() {
                put_in_place(RenameFlags::NOREPLACE)?;
            } else if !may_replace(target) {
                return Err(changed());
            } else {
                put_in_place(RenameFlags::EXCHANGE)?;
                if !may_replace(&new) {
                    return Err(put_in_place(RenameFlags::EXCHANGE)
                        .map_or_else(io::Error::from, |()| changed()));
                }
            }
            target.canonicalize()
        };
        put().map_err(|error| InputError::in_file(target, error))
    }
}
