//! Lets a skill work from the caches of the user's tools, while all that it writes there stays its own.
//!
//! The private view lays an overlay on each cache. The brokered view has no mounts, so there the skill's
//! own folder gets a copy of each file just before a program looks for it.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, mkdirat, renameat, symlinkat, unlinkat};
use skillcage_grants::ToolCache;

use crate::access::Access;
use crate::entry::Entry;
use crate::refusal::FileRefusal;
use crate::trees::copy_file;

/// The sandbox never hears of `lstat`, so a folder this small is copied as soon as a program comes near it.
const SMALL_FOLDER_BYTES: u64 = 1 << 20;
const SMALL_FOLDER_FILES: usize = 32;

/// Where an overlay keeps what the skill has added to this cache.
pub fn layer_of(cache: &ToolCache, layers: &Path) -> PathBuf {
    layers.join(skillcage_base::path_key(&cache.real))
}

/// Takes out of a layer's folder what hides a file of the user's, which would hide its later versions too.
pub fn uncover_users_files(cache: &ToolCache, layers: &Path, folder: &Path) {
    let Ok(relative) = folder.strip_prefix(&cache.real) else { return };
    let in_layer = layer_of(cache, layers).join(relative);
    for found in in_layer.read_dir().into_iter().flatten().flatten() {
        if folder.join(found.file_name()).symlink_metadata().is_ok() {
            let path = found.path();
            let _ = Entry::at(&path)
                .and_then(|entry| unlinkat(&entry.dir, entry.name, AtFlags::empty()));
        }
    }
}

/// What one sandbox in the brokered view has copied. Nothing is copied twice, so what a job removes stays away.
#[derive(Debug, Default)]
pub struct CacheCopies {
    seen: HashSet<PathBuf>,
    entered: HashSet<PathBuf>,
    listed: HashSet<PathBuf>,
}

/// One cache, with the skill's own folder for it.
struct Pair<'a> {
    real: &'a Path,
    own: PathBuf,
    access: &'a Access,
}

impl CacheCopies {
    /// Call it before a job uses `path`. A copy that fails only leaves the tool without that file.
    pub fn bring(&mut self, path: &Path, is_listing: bool, home: &Path, access: &Access) {
        let Ok(in_home) = path.strip_prefix(home) else { return };
        let mut caches = access.rules.caches.iter();
        let Some((cache, relative)) =
            caches.find_map(|cache| Some((cache, in_home.strip_prefix(&cache.in_home).ok()?)))
        else {
            return;
        };
        let pair = Pair { real: &cache.real, own: home.join(&cache.in_home), access };
        let mut reached = PathBuf::new();
        for name in relative {
            self.enter(&pair, &reached, false);
            reached.push(name);
            self.copy(&pair, &reached);
        }
        self.enter(&pair, &reached, is_listing);
    }

    /// Makes a folder's subfolders and links, and its files too if they are few or will be listed.
    fn enter(&mut self, pair: &Pair<'_>, folder: &Path, is_listing: bool) {
        let done = if is_listing { &mut self.listed } else { &mut self.entered };
        if !done.insert(pair.own.join(folder)) {
            return;
        }
        let entries = pair.real.join(folder).read_dir().into_iter().flatten().flatten();
        let (files, others): (Vec<_>, Vec<_>) =
            entries.partition(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()));
        let size = |entry: &std::fs::DirEntry| entry.metadata().map_or(0, |file| file.len());
        let is_wanted = is_listing
            || (files.len() <= SMALL_FOLDER_FILES
                && files.iter().map(size).sum::<u64>() <= SMALL_FOLDER_BYTES);
        for entry in others.iter().chain(files.iter().filter(|_| is_wanted)) {
            self.copy(pair, &folder.join(entry.file_name()));
        }
    }

    fn copy(&mut self, pair: &Pair<'_>, relative: &Path) {
        if self.seen.insert(pair.own.join(relative)) {
            let _ = pair.copy(relative);
        }
    }
}

impl Pair<'_> {
    /// A file that the user's tool has changed since takes the place of the skill's.
    fn copy(&self, relative: &Path) -> Result<(), FileRefusal> {
        let (real, own) = (self.real.join(relative), self.own.join(relative));
        let found = real.symlink_metadata()?;
        let is_outdated = |copy: std::fs::Metadata| {
            !found.is_dir()
                && (copy.ctime(), copy.ctime_nsec()) < (found.mtime(), found.mtime_nsec())
        };
        if !own.symlink_metadata().map_or(true, is_outdated) {
            return Ok(());
        }
        self.access.may_read(&real).map_err(FileRefusal::read(&real))?;
        let (source, target) = (Entry::at(&real)?, Entry::at(&own)?);
        if found.is_dir() {
            return Ok(mkdirat(&target.dir, target.name, Mode::RWXU)?);
        }
        // The skill's other calls must never find half of a file.
        let staged = own.with_file_name(format!(".tmp{}", skillcage_base::random_id()));
        let staged = Entry::at(&staged)?;
        if let Ok(link) = real.read_link() {
            let link =
                link.strip_prefix(self.real).map_or(link.clone(), |rest| self.own.join(rest));
            symlinkat(&link, &staged.dir, staged.name)?;
        } else if found.is_file() {
            copy_file(&source, &staged)?;
        }
        Ok(renameat(&staged.dir, staged.name, &target.dir, target.name)?)
    }
}
