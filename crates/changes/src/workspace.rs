//! What lasts between the calls of one skill in one project.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use skillcage_base::{make_private_dir, path_key, random_id};
use skillcage_files::remove_tree;
use skillcage_grants::View;
use skillcage_grants::system::SCRATCH_PREFIX;

use crate::change::{Header, Status, paths_in};

/// The folder of one skill in one project.
#[derive(Clone, Debug)]
pub struct Workspace {
    pub(crate) dir: PathBuf,
}

impl Workspace {
    /// `approved` is the digest of the approval that the skill runs under: nothing passes into one.
    pub(crate) fn of(store_dir: &Path, skill_file: &Path, approved: Option<&str>) -> Self {
        Self {
            dir: store_dir
                .join("work")
                .join(path_key(&skill_file.join(approved.unwrap_or_default()))),
        }
    }

    pub(crate) fn all_in(store_dir: &Path) -> impl Iterator<Item = Self> + use<> {
        paths_in(&store_dir.join("work")).map(|dir| Self { dir })
    }

    /// Makes what is missing. Call it under the store's lock.
    pub(crate) fn prepare(&self, skill_file: &Path, real_home: &Path) -> io::Result<()> {
        if self.mount_point().exists() {
            return Ok(());
        }
        make_private_dir(&self.home(View::Brokered))?;
        // Version 1 kept the private view's home among the skill's caches, and joined its held changes.
        let kept = self.dir.join("kept/new").join(real_home.strip_prefix("/").unwrap_or(real_home));
        if kept.canonicalize().is_ok_and(|real| real == kept) {
            let _ = std::fs::rename(kept, self.home(View::Private));
        }
        make_private_dir(&self.home(View::Private))?;
        for name in ["kept", "temporary", "held", "skill"] {
            remove_tree(&self.dir.join(name))?;
        }
        symlink(skill_file, self.dir.join("skill"))?;
        make_private_dir(&self.mount_point())
    }

    /// The skill's own home. Each view has its own, since each furnishes it in another way.
    pub fn home(&self, view: View) -> PathBuf {
        self.dir.join(if view == View::Private { "private-home" } else { "home" })
    }

    /// Where the private view is built. Removing a mount point waits for its namespace to go, so it stays.
    pub fn mount_point(&self) -> PathBuf {
        self.dir.join("mount-point")
    }

    /// The folder that keeps what the skill has added to the caches of tools, and its lock. `None` while another call has it.
    pub fn take_cache_layers(&self) -> Option<(PathBuf, File)> {
        let dir = self.dir.join("cache-layers");
        let lock = make_private_dir(&dir).and_then(|()| File::open(&dir)).ok()?;
        lock.try_lock().ok().map(|()| (dir, lock))
    }

    pub(crate) fn skill_file(&self) -> Option<PathBuf> {
        self.dir.join("skill").read_link().ok()
    }

    pub(crate) fn calls(&self) -> PathBuf {
        self.dir.join("calls")
    }

    /// Whether a call runs in it, or has left something to recover.
    pub(crate) fn is_in_use(&self) -> bool {
        paths_in(&self.calls()).next().is_some()
    }

    /// The skill's `TMPDIR`, which is made if need be. It lies in the system's, since the path of a Unix socket must be short.
    pub(crate) fn lasting_temp_dir(&self, system_temp_dir: &Path) -> io::Result<PathBuf> {
        let link = self.dir.join("tmp");
        let make = |dir: &Path| DirBuilder::new().mode(0o700).create(dir);
        let is_usable = |dir: &PathBuf| {
            dir.starts_with(system_temp_dir) && (make(dir).is_ok() || is_own_dir(dir))
        };
        if let Some(dir) = link.read_link().ok().filter(is_usable) {
            return std::fs::set_permissions(&dir, std::fs::Permissions::from_mode(0o700))
                .map(|()| dir);
        }
        let name = format!("{SCRATCH_PREFIX}{}", random_id().replace('-', "").split_at(16).0);
        let dir = system_temp_dir.join(name);
        make(&dir)?;
        remove_tree(&link).and_then(|()| symlink(&dir, &link)).map(|()| dir)
    }

    /// The folders that hold its files.
    pub(crate) fn folders(&self) -> impl Iterator<Item = PathBuf> + use<> {
        let temp = self.dir.join("tmp").read_link().ok().filter(|temp| is_own_dir(temp));
        temp.into_iter().chain([self.dir.clone()])
    }

    /// Notes a change that waits for the user, so that later calls can remind of it.
    pub(crate) fn note_held(&self, id: &str) -> io::Result<()> {
        let dir = self.dir.join("waiting");
        make_private_dir(&dir).and_then(|()| symlink(id, dir.join(id)))
    }

    /// One of the skill's changes that is still held.
    pub(crate) fn any_held(&self, store_dir: &Path) -> Option<String> {
        paths_in(&self.dir.join("waiting")).find_map(|note| {
            let header = Header::read(&store_dir.join(note.file_name()?)).ok().flatten();
            let held = header.filter(|header| header.status == Status::Held);
            if held.is_none() {
                let _ = std::fs::remove_file(&note);
            }
            held.map(|header| header.id)
        })
    }
}

pub(crate) fn is_running(call_dir: &Path) -> bool {
    !File::open(call_dir).is_ok_and(|lock| lock.try_lock().is_ok())
}

fn is_own_dir(dir: &Path) -> bool {
    dir.symlink_metadata()
        .is_ok_and(|found| found.is_dir() && found.uid() == rustix::process::geteuid().as_raw())
}
