//! In the brokered view `HOME` has another path. The project must not come to depend on that one, since
//! the user's own tools do not know it, and the skill can change what is there.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use skillcage_files::{FileRefusal, Operation, in_memory, read_file};

use super::context::Sandbox;
use super::real_files::Caller;
use super::tree::lock;

/// pnpm notes the path of its store here, and refuses to work with any other.
const PNPM_RECORD: &str = "node_modules/.modules.yaml";
/// Tools note in these where they have found a cache or a toolchain.
const RECORDS: &[&str] = &[PNPM_RECORD, "pyvenv.cfg"];
const MAX_RECORD_BYTES: u64 = 64 << 20;

pub(super) fn names_home(file: &Path) -> bool {
    RECORDS.iter().any(|record| file.ends_with(record))
}

/// Whether a job must read this file through [`open_translated`].
pub(super) fn is_translated(sandbox: &Sandbox, file: &Path) -> bool {
    sandbox.private_view.is_none() && file.ends_with(PNPM_RECORD)
}

/// Each path in the skill's home that stands for a real one, and that real one.
fn stand_ins(sandbox: &Sandbox) -> impl Iterator<Item = (PathBuf, &Path)> {
    let caches = sandbox.access.rules.caches.iter().map(|cache| (&cache.in_home, &cache.real));
    let all = caches.chain(&sandbox.spec.home_links).filter(|_| sandbox.private_view.is_none());
    all.map(|(relative, real)| (sandbox.home.join(relative), real.as_path()))
}

/// A copy that names the job's own caches.
pub(super) fn open_translated(sandbox: &Sandbox, file: &Path) -> Result<File, FileRefusal> {
    let mut text = String::from_utf8_lossy(&read_file(file, MAX_RECORD_BYTES)?).into_owned();
    for cache in &sandbox.access.rules.caches {
        text = text.replace(
            &*cache.real.to_string_lossy(),
            &sandbox.home.join(&cache.in_home).to_string_lossy(),
        );
    }
    in_memory(text.as_bytes())
}

/// Call it when a job has ended. A record that cannot be changed stays as the job has left it.
pub(super) fn restore_real_paths(sandbox: &Sandbox, caller: &Caller) {
    let restore = |path: &Path| -> Result<(), FileRefusal> {
        let (opened, mut written) =
            (caller.perform(&Operation::open(path, OFlags::RDWR, 0))?, String::new());
        let Some(file) = opened.file else { return Ok(()) };
        (&file).take(MAX_RECORD_BYTES).read_to_string(&mut written)?;
        let text = stand_ins(sandbox).fold(written.clone(), |text, (own, real)| {
            text.replace(&*own.to_string_lossy(), &real.to_string_lossy())
        });
        if text != written && (written.len() as u64) < MAX_RECORD_BYTES {
            file.write_all_at(text.as_bytes(), 0).and_then(|()| file.set_len(text.len() as u64))?;
        }
        Ok(())
    };
    for path in std::mem::take(&mut lock(&sandbox.writes).naming_home) {
        let _ = restore(&path);
    }
}

/// The target for a new link among the real files.
pub(super) fn real_link_target(sandbox: &Sandbox, target: &Path) -> PathBuf {
    let real =
        stand_ins(sandbox).find_map(|(own, real)| Some(real.join(target.strip_prefix(own).ok()?)));
    real.filter(|real| real.exists()).unwrap_or_else(|| target.to_owned())
}
