//! Keeps the view of a call with unchecked reads in step with what the caller has written for it.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use rustix::io::Errno;
use skillcage_files::{FileRefusal, Operation};

use super::super::context::Sandbox;
use super::super::real_files::Caller;
use super::super::tree::lock;
use super::super::view::outside;
use super::request::{BrokeredCall, link_text};

impl BrokeredCall<'_> {
    /// Call it after the caller has changed `real`, or its draft.
    pub(super) fn update_view(&self, real: &Path, is_draft: bool) {
        update_view(self.sandbox, &self.broker.caller, real, is_draft);
    }

    /// A draft lands when its path is next used, and the broker hears of no read.
    pub(super) fn update_drafts(&self) {
        let drafts = std::mem::take(&mut lock(&self.sandbox.writes).open_drafts);
        for draft in drafts {
            self.update_view(&draft, true);
            // A draft whose content has landed may still be open, and get more.
            let writes = &mut *lock(&self.sandbox.writes);
            let is_gits = self.sandbox.access.rules.git_path(&draft).is_some();
            if !is_gits && !writes.shown_late.contains(&draft) {
                writes.open_drafts.insert(draft);
            }
        }
    }
}

/// Shows at `real` what the caller would give for it.
pub(in super::super) fn update_view(
    sandbox: &Sandbox,
    caller: &Caller,
    real: &Path,
    is_draft: bool,
) {
    let Some((mounts, view)) = sandbox.late_mounts.as_ref().zip(sandbox.private_view.as_ref())
    else {
        return;
    };
    let is_in_root = view.shown_at(real).is_none();
    let (was_shown, is_within_shown) = {
        let shown = &lock(&sandbox.writes).shown_late;
        (
            shown.contains(real),
            !shown.is_empty() && real.ancestors().skip(1).any(|above| shown.contains(above)),
        )
    };
    // git reads its own files only after it has published them.
    let needs_mount = was_shown
        || view.substitutes.contains_key(real)
        || (is_in_root && !is_within_shown)
        || (is_draft && sandbox.access.rules.git_path(real).is_none());
    if !needs_mount {
        return;
    }
    let is_in_root = is_in_root && !is_within_shown;
    let source = source_of(caller, real).filter(|source| is_in_root || source != real);
    let is_in_home = is_in_root && view.is_in_own_home(real);
    let is_shown = mounts.show(
        &if is_in_home { outside(real) } else { real.to_owned() },
        is_in_root,
        source.as_deref(),
    );
    let shown = &mut lock(&sandbox.writes).shown_late;
    if is_shown && source.is_some() {
        shown.insert(real.to_owned())
    } else {
        shown.remove(real)
    };
}

/// Where the content is that the call may read at this path.
fn source_of(caller: &Caller, real: &Path) -> Option<PathBuf> {
    match caller.perform(&Operation::open(real, OFlags::RDONLY, 0)) {
        Ok(opened) if opened.is_draft => link_text(opened.file?.as_fd()).ok(),
        Ok(_) | Err(FileRefusal::Os(Errno::LOOP)) => Some(real.to_owned()),
        Err(_) => caller
            .perform(&Operation::CheckSocket { path: real.into() })
            .ok()
            .map(|_| real.to_owned()),
    }
}

/// Before a job starts, shows what the skill has made earlier, and the granted files that lie in no tree of the view.
pub(in super::super) fn show_earlier_files(sandbox: &Sandbox, caller: &Caller) {
    let Some(view) =
        sandbox.private_view.as_ref().filter(|_| sandbox.is_live && sandbox.late_mounts.is_some())
    else {
        return;
    };
    let granted = sandbox.access.rules.allow_write.iter().map(|grant| grant.base());
    for path in sandbox.made.iter().map(PathBuf::as_path).chain(granted) {
        if view.shown_at(path).is_none() && !lock(&sandbox.writes).shown_late.contains(path) {
            update_view(sandbox, caller, path, false);
        }
    }
}
