//! Takes what a call has changed in the brokered view off the real disk again, by its journal.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use skillcage_files::{Journal, Saved, State};

use crate::change::{Change, PathEntry, Side};
use crate::error::{ChangeError, Result};
use crate::layer::Staged;
use crate::transfer::Transfer;

/// Leaves the disk as the call found it, but for `spared`, and gives what the call had made of it.
pub(crate) fn withdraw(
    dir: &Path,
    spared: &BTreeSet<PathBuf>,
) -> Result<BTreeMap<PathBuf, Staged>> {
    let journal = Journal::open(dir).map_err(ChangeError::at(dir))?;
    // A list that is there already is from a withdrawal that was killed, and the disk no longer tells.
    let mut change = Change::open(dir.to_owned())?;
    if change.entries.is_empty() {
        for Saved { path, before, .. } in
            journal.saved().filter(|saved| !spared.contains(&saved.path.0))
        {
            unlock_dir(&path.0);
            let after = State::at(&path.0).map_err(ChangeError::at(&path.0))?;
            let entry = PathEntry::new(&path.0, before.clone(), after);
            change.entries.extend((!entry.is_no_change()).then(|| (path.0.clone(), entry)));
        }
        if change.entries.is_empty() {
            return Ok(BTreeMap::new());
        }
        change.save()?;
    }
    // Taking a file away hides that it had other names.
    let is_linked = |path: &&PathBuf| {
        skillcage_files::Entry::at(path).is_ok_and(|entry| entry.is_hard_linked())
    };
    let linked: BTreeSet<_> = change.entries.keys().filter(is_linked).cloned().collect();
    let late = Transfer::new(&change, Side::Old).run(&BTreeSet::new(), &|_, _| {})?;
    let owned: BTreeSet<_> =
        journal.saved().filter(|saved| saved.was_owned).map(|saved| &saved.path.0).collect();
    let mut found = BTreeMap::new();
    for mut staged in change.staged().filter(|staged| !late.contains(&staged.entry.path.0)) {
        let path = staged.entry.path.0.clone();
        (staged.was_owned, staged.is_hard_linked) = (owned.contains(&path), linked.contains(&path));
        found.insert(path, staged);
    }
    Ok(found)
}

/// The call may have locked a folder of its own, and what is in it must still be found.
fn unlock_dir(path: &Path) {
    if let Ok(State::Dir { mode }) = State::quickly_at(path)
        && mode & 0o500 != 0o500
    {
        let _ = std::fs::set_permissions(
            path,
            std::os::unix::fs::PermissionsExt::from_mode(mode | 0o500),
        );
    }
}

/// Puts the skill's temporary files back for a call, which takes them away again at its end.
pub(crate) fn restore(kept: &Change, dir: &Path) -> Result<()> {
    let transfer = Transfer::new(kept, Side::New);
    let mut spared = transfer.conflicts()?;
    spared.extend(kept.entries.keys().filter(|path| path.symlink_metadata().is_ok()).cloned());
    let inside: Vec<_> = kept
        .entries
        .keys()
        .filter(|path| path.ancestors().any(|above| spared.contains(above)))
        .cloned()
        .collect();
    spared.extend(inside);
    let mut journal = Journal::open(dir).map_err(ChangeError::at(dir))?;
    for entry in kept.entries().filter(|entry| !spared.contains(entry.path())) {
        journal
            .append(Saved { path: entry.path.clone(), before: State::Absent, was_owned: false })
            .map_err(ChangeError::at(dir))?;
    }
    transfer.run(&spared, &|_, _| {}).map(drop)
}
