//! A file that no job can read or change, until it is renamed into its place.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, OFlags, renameat, symlinkat, unlinkat};
use skillcage_files::{Entry, copy_attributes, copy_content, open_to_read};
use skillcage_grants::system::STAGED_PREFIX;

/// It is removed again unless it is placed.
pub(super) struct StagedFile {
    pub path: PathBuf,
}

impl StagedFile {
    /// The name in `dir` that the call in `call_dir` stages under. Nothing is there yet.
    pub(super) fn vacant(dir: &Path, call_dir: &Path) -> Self {
        let id = call_dir.file_name().unwrap_or_default().display();
        let staged = Self { path: dir.join(format!("{STAGED_PREFIX}{id}")) };
        staged.remove();
        staged
    }

    /// It gets the owner and attributes of the file that it is to replace, if there is one.
    fn create(&self, mode: u32, replaced: &Entry<'_>) -> io::Result<File> {
        let file = Entry::at(&self.path)?
            .open(OFlags::RDWR | OFlags::CREATE | OFlags::EXCL, Mode::RUSR | Mode::WUSR)?;
        match replaced.status.and_then(|_| replaced.open_existing(OFlags::RDONLY).ok()) {
            Some(old) => copy_attributes(&old, &file, mode & 0o777)?,
            None => file.set_permissions(Permissions::from_mode(mode & 0o777))?,
        }
        Ok(file)
    }

    pub(super) fn write(
        &self,
        content: &[u8],
        mode: u32,
        replaced: &Entry<'_>,
    ) -> io::Result<File> {
        let mut file = self.create(mode, replaced)?;
        file.write_all(content).map(|()| file)
    }

    pub(super) fn copy(&self, source: &Path, mode: u32, replaced: &Entry<'_>) -> io::Result<()> {
        let (mut source, mut file) =
            (open_to_read(source, OFlags::RDONLY)?, self.create(mode, replaced)?);
        copy_content(&mut source, &mut file)?;
        file.set_modified(source.metadata()?.modified()?)
    }

    pub(super) fn symlink(&self, target: &Path) -> io::Result<()> {
        let staged = Entry::at(&self.path)?;
        Ok(symlinkat(target, &staged.dir, staged.name)?)
    }

    pub(super) fn place(self, target: &Entry<'_>) -> io::Result<()> {
        let staged = Entry::at(&self.path)?;
        Ok(renameat(&staged.dir, staged.name, &target.dir, target.name)?)
    }

    fn remove(&self) {
        if let Some(staged) = Entry::at(&self.path).ok().filter(|staged| staged.status.is_some()) {
            let _ = unlinkat(&staged.dir, staged.name, AtFlags::empty());
        }
    }
}

impl Drop for StagedFile {
    fn drop(&mut self) {
        self.remove();
    }
}
