//! Finds what must be closed outside the project, before a call whose reads nobody checks one by one.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::Access;
use serde::{Deserialize, Serialize};
use skillcage_base::{FileStamp, cache_file, sha256_hex};
use skillcage_grants::FileRules;
use skillcage_grants::secrets::is_tool_settings;
use skillcage_grants::system::DATA_TREES;

/// The folders nearest the top are checked for changes at each call. All of a usual `/etc` is among them.
const MAX_STAMPED_FOLDERS: usize = 600;
/// A change of mode leaves no trace in a folder, so the result is found anew after this long.
const MAX_AGE: Duration = Duration::from_secs(60);
/// Where the walk takes long, its result lasts this many times as long instead.
const AGE_PER_WALKING_TIME: u32 = 1000;
/// A toolchain has its settings no further down, as in `.nvm/versions/node/v22/lib/node_modules/npm`.
const MAX_TOOLCHAIN_DEPTH: usize = 6;
/// In a toolchain, folders of these names hold only programs, libraries and packages.
#[rustfmt::skip]
const WITHOUT_SETTINGS: &[&str] = &[
    ".git", "bin", "cache", "downloads", "include", "jmods", "lib64", "libexec", "man", "pkg", "plugins", "sdk", "share", "shared", "shims", "src", "test",
];

/// What the user can read there, and a skill must not.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct SystemSurvey {
    /// The system's files and folders that are not open to everyone.
    pub private: Vec<PathBuf>,
    /// The toolchains' settings, which may hold a token.
    pub settings: Vec<PathBuf>,
    stamps: Vec<(PathBuf, FileStamp)>,
    valid_until: Option<SystemTime>,
}

impl SystemSurvey {
    /// An earlier call's result serves for as long as it holds.
    pub fn of(rules: &FileRules) -> Self {
        let is_cache = |tree: &&PathBuf| rules.caches.iter().any(|cache| cache.real == **tree);
        let toolchains: Vec<_> = rules.toolchains.iter().filter(|tree| !is_cache(tree)).collect();
        let key = sha256_hex(format!("{toolchains:?} {:?}", rules.home).as_bytes());
        let file =
            rules.listings.as_ref().map(|file| file.with_file_name(format!("system-{key:.16}")));
        let kept =
            file.as_ref().and_then(|file| serde_json::from_slice(&cache_file::read(file)?).ok());
        if let Some(kept) = kept.filter(Self::still_holds) {
            return kept;
        }
        let (began, mut survey) = (SystemTime::now(), Self::default());
        survey.walk_system(&rules.home);
        survey.walk_toolchains(toolchains);
        let lifetime = MAX_AGE.max(began.elapsed().unwrap_or_default() * AGE_PER_WALKING_TIME);
        survey.valid_until = Some(began + lifetime);
        if let Some(file) =
            file.filter(|_| survey.stamps.iter().all(|(_, stamp)| stamp.is_older_than(began)))
        {
            let _ = serde_json::to_vec(&survey).map(|bytes| cache_file::write(&file, &bytes));
        }
        survey
    }

    fn still_holds(&self) -> bool {
        self.valid_until.is_some_and(|end| SystemTime::now() < end)
            && self.stamps.iter().all(|(dir, stamp)| FileStamp::at(dir) == Some(*stamp))
    }

    /// `count` is the number of folders that this walk has listed.
    fn list(
        &mut self,
        dir: &Path,
        count: &mut usize,
    ) -> impl Iterator<Item = std::fs::DirEntry> + use<> {
        *count += 1;
        if let Some(stamp) = FileStamp::at(dir).filter(|_| *count <= MAX_STAMPED_FOLDERS) {
            self.stamps.push((dir.to_owned(), stamp));
        }
        dir.read_dir().into_iter().flatten().flatten()
    }

    /// The kernel's own files are for root or for all.
    fn walk_system(&mut self, home: &Path) {
        let is_kernels = |tree: &&&str| tree.starts_with("/proc") || tree.starts_with("/sys");
        let mut pending: VecDeque<_> =
            DATA_TREES.iter().filter(|tree| !is_kernels(tree)).map(PathBuf::from).collect();
        let mut count = 0;
        while let Some(path) = pending.pop_front() {
            let Some(found) =
                path.symlink_metadata().ok().filter(|found| !found.is_symlink() && path != home)
            else {
                continue;
            };
            let can = |access| rustix::fs::access(&path, access).is_ok();
            let public_bits = if found.is_dir() { 0o005 } else { 0o004 };
            if found.mode() & public_bits != public_bits {
                if can(Access::READ_OK)
                    || (found.is_dir() && found.mode() & 0o001 == 0 && can(Access::EXEC_OK))
                {
                    self.private.push(path);
                }
            } else if found.is_dir() {
                let entries = self.list(&path, &mut count);
                pending.extend(
                    entries
                        .filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()))
                        .map(|entry| entry.path()),
                );
            }
        }
    }

    fn walk_toolchains(&mut self, roots: Vec<&PathBuf>) {
        let mut pending: VecDeque<_> = roots.into_iter().map(|root| (root.clone(), 0)).collect();
        let mut count = 0;
        while let Some((dir, depth)) = pending.pop_front() {
            if depth == 0 && (!dir.is_dir() || !may_hold_settings(&dir)) {
                continue;
            }
            for entry in self.list(&dir, &mut count) {
                let (path, is_dir) =
                    (entry.path(), entry.file_type().is_ok_and(|kind| kind.is_dir()));
                if is_dir && depth < MAX_TOOLCHAIN_DEPTH && may_hold_settings(&path) {
                    pending.push_back((path, depth + 1));
                } else if !is_dir && is_tool_settings(entry.file_name().as_encoded_bytes()) {
                    self.settings.push(path);
                }
            }
        }
    }
}

/// Whether a toolchain may keep settings in `dir`. Of all the libraries, only npm keeps settings with itself.
fn may_hold_settings(dir: &Path) -> bool {
    let mut names = dir.iter().rev().map(OsStr::to_str);
    match [names.next(), names.next(), names.next()].map(Option::flatten) {
        [name, Some("lib"), _] => name == Some("node_modules"),
        [name, Some("node_modules"), _] => name == Some("npm"),
        [_, _, Some("node_modules")] => false,
        [name, ..] => name.is_some_and(|name| !WITHOUT_SETTINGS.contains(&name)),
    }
}
