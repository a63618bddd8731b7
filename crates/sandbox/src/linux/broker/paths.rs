//! Works out which file a job's path means.

use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::PoisonError;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;

use skillcage_base::{Last, resolve};

use super::super::syscall::PathArgument;
use super::request::BrokeredCall;

pub(super) struct Target {
    /// Absolute and without links.
    pub path: PathBuf,
    /// Whether it is known not to exist.
    pub is_missing: bool,
    /// Whether it was spelled with a final `/`.
    pub must_be_dir: bool,
}

pub(super) enum Located {
    Named(Target),
    /// This link under `/proc` leads to a pipe or a deleted file.
    Unnamed(PathBuf),
    /// The path is empty.
    Nothing,
}

impl BrokeredCall<'_> {
    /// The absolute path that it spells, if it has no `..`. It may have links.
    pub(super) fn plain_path(&self, dir: i32, spelled: &Path) -> Option<PathBuf> {
        let base = if spelled.is_absolute() {
            PathBuf::new()
        } else {
            self.task.descriptor_path(dir).ok().filter(|base| is_named(base))?
        };
        let bytes = spelled.as_os_str().as_bytes();
        let is_plain = !bytes.is_empty()
            && !bytes.ends_with(b"/")
            && spelled.components().all(|part| part != Component::ParentDir);
        is_plain.then(|| base.join(spelled).components().collect())
    }

    /// `None` where the path means no named file, as with a pipe under `/dev/fd`.
    pub(super) fn target(
        &self,
        argument: PathArgument,
        last: Last,
    ) -> Result<Option<Target>, Errno> {
        self.resolve(argument.dir, &self.task.read_path(argument.address)?, last)
    }

    pub(super) fn resolve(
        &self,
        dir: i32,
        spelled: &Path,
        last: Last,
    ) -> Result<Option<Target>, Errno> {
        Ok(match self.locate(dir, spelled, last)? {
            Located::Named(target) => Some(target),
            _ => None,
        })
    }

    pub(super) fn locate(&self, dir: i32, spelled: &Path, last: Last) -> Result<Located, Errno> {
        let must_be_dir = spelled.as_os_str().as_bytes().ends_with(b"/");
        let base = if spelled.is_absolute() {
            PathBuf::from("/")
        } else {
            self.task.descriptor_path(dir)?
        };
        if spelled.as_os_str().is_empty() {
            return Ok(Located::Nothing);
        } else if !is_named(&base) {
            return Err(Errno::NOENT);
        }
        if spelled.components().all(|part| part != Component::ParentDir) {
            let path: PathBuf = base.join(spelled).components().collect();
            self.bring_from_cache(&path, false);
            // One name that is not followed cannot lead anywhere else.
            if last == Last::Keep && path.parent() == Some(&base) {
                return Ok(Located::Named(Target { path, is_missing: false, must_be_dir }));
            }
            match openat2(
                CWD,
                &path,
                OFlags::PATH | OFlags::CLOEXEC,
                Mode::empty(),
                ResolveFlags::NO_SYMLINKS,
            ) {
                Err(Errno::LOOP) => {}
                found => {
                    return Ok(Located::Named(Target {
                        path,
                        is_missing: matches!(found, Err(Errno::NOENT)),
                        must_be_dir,
                    }));
                }
            }
        }
        // What a link to a pipe or a deleted file would resolve to, if the path ends there.
        let mut unnamed = None;
        let path = resolve(&base, spelled, last, &mut |link| match link.to_str() {
            Some("/proc/self") => Some(self.task.process().to_string().into()),
            Some("/proc/thread-self") => {
                Some(format!("{}/task/{}", self.task.process(), self.task.0).into())
            }
            _ => self
                .link_at(link)
                .map(
                    |target| {
                        if is_descriptor_link(link) { self.behind_draft(target) } else { target }
                    },
                )
                .inspect(|target| {
                    if is_descriptor_link(link) && !is_named(target) {
                        unnamed
                            .get_or_insert_with(|| (link.with_file_name(target), link.to_owned()));
                    }
                }),
        });
        match (path?, unnamed) {
            (path, None) => {
                self.bring_from_cache(&path, false);
                let is_missing = matches!(rustix::fs::lstat(&path), Err(Errno::NOENT));
                Ok(Located::Named(Target { path, is_missing, must_be_dir }))
            }
            (path, Some((unnamed, link))) if path == unnamed => Ok(Located::Unnamed(link)),
            _ => Err(Errno::NOENT),
        }
    }

    fn link_at(&self, path: &Path) -> Option<PathBuf> {
        self.bring_from_cache(path, false);
        path.read_link().ok()
    }

    /// Landlock's rules belong to inodes, so whatever takes this name next has none.
    pub(super) fn uncover(&self, path: &Path) {
        let is_whole = self.sandbox.private_view.as_ref().is_some_and(|view| view.holes.is_empty());
        if !is_whole && !self.sandbox.access.is_private(path) {
            let mut covered = self.sandbox.covered.write().unwrap_or_else(PoisonError::into_inner);
            covered.remove_tree(path);
        }
    }
}

/// Whether the text of a link under `/proc`  is surely a path that still leads to its file.
pub(super) fn is_named(target: &Path) -> bool {
    let is_deleted = target.as_os_str().as_bytes().ends_with(b" (deleted)");
    target.is_absolute() && !is_deleted
}

fn is_descriptor_link(link: &Path) -> bool {
    link.starts_with("/proc") && link.components().count() > 3
}
