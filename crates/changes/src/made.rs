//! Remembers what a skill has made, so that it may replace its output and read what it could not otherwise.

use std::path::{Path, PathBuf};

use skillcage_base::Places;
use skillcage_files::{Ledger, Stamp, State};
use skillcage_grants::{FileRules, Kind};

use crate::change::{Change, Header, PathEntry, paths_in, read_json, write_json};
use crate::conflicts::Conflicts;
use crate::error::{ChangeError, Result};

/// Each of these costs a preview a mount.
const MAX_MADE: usize = 32;
/// No more files than this are checked when a call starts.
const MAX_MADE_FILES: usize = 2000;

pub(crate) struct Made<'a> {
    pub rules: &'a FileRules,
}

impl Made<'_> {
    /// The list lies with the ledger, since an approval changes nothing about what the skill has made.
    fn file(&self) -> Option<PathBuf> {
        Some(self.rules.ledger.as_ref()?.with_extension("newest"))
    }

    fn list(&self) -> Vec<PathBuf> {
        self.file().and_then(|file| read_json(&file).ok()?).unwrap_or_default()
    }

    /// Whether a new file must be remembered, for the skill to read or replace it later.
    pub(crate) fn is_worth_claiming(&self, path: &Path, kind: Kind) -> bool {
        kind == Kind::Output || self.is_out_of_sight(path)
    }

    fn is_out_of_sight(&self, path: &Path) -> bool {
        match self.rules.project.as_ref().and_then(|project| path.strip_prefix(project).ok()) {
            Some(relative) => {
                skillcage_grants::secrets::has_secret_path(relative.as_os_str().as_encoded_bytes())
            }
            None => !self.rules.is_write_granted(path) && self.rules.git_path(path).is_none(),
        }
    }

    /// Records what an applied change has created.
    pub(crate) fn claim_change(&self, change: &Change, spared: &Conflicts) -> Result<()> {
        let is_claimed = |entry: &&PathEntry| {
            (entry.before == State::Absent || entry.kind == Kind::Output)
                && !spared.contains_key(entry.path())
                && self.is_worth_claiming(entry.path(), entry.kind)
        };
        let version = |entry: &PathEntry| {
            let stamp = Stamp::at(entry.path())?;
            entry.after.is_at(entry.path()).ok()?.then(|| (entry.path().to_owned(), stamp))
        };
        self.claim(change.entries().filter(is_claimed).filter_map(version).collect())
    }

    /// Records these versions as the skill's.
    pub(crate) fn claim(&self, files: Vec<(PathBuf, Stamp)>) -> Result<()> {
        let Some((dir, list_file)) = self.rules.ledger.as_ref().zip(self.file()) else {
            return Ok(());
        };
        let mut tops: Vec<PathBuf> = Vec::new();
        for (path, _) in
            files.iter().filter(|(path, _)| self.is_out_of_sight(path) && path.to_str().is_some())
        {
            if tops.last().is_none_or(|top| !path.starts_with(top)) {
                tops.push(path.clone());
            }
        }
        Ledger::open(Some(dir)).claim(files).map_err(ChangeError::at(dir))?;
        if tops.is_empty() {
            return Ok(());
        }
        let _lock = skillcage_base::lock_dir(dir);
        let mut earlier = self.list();
        earlier.retain(|path| path.symlink_metadata().is_ok());
        // What lies in a folder of the skill's makes that folder the newest.
        let mut newest: Vec<PathBuf> = Vec::new();
        let in_place_of = |top: &PathBuf| {
            earlier.iter().find(|known| top.starts_with(known)).unwrap_or(top).clone()
        };
        for path in tops.iter().map(in_place_of).chain(earlier.iter().cloned()) {
            if newest.len() < MAX_MADE && !newest.contains(&path) {
                newest.push(path);
            }
        }
        write_json(&list_file, &newest)
    }

    /// The newest of those files and folders, as far as they are still wholly the skill's.
    pub(crate) fn still_own(&self) -> Vec<PathBuf> {
        let mut listed = self.list();
        let (mut ledger, mut budget) = (Ledger::open(self.rules.ledger.as_deref()), MAX_MADE_FILES);
        listed.retain(|top| {
            let mut pending = vec![top.clone()];
            while let Some(path) = pending.pop() {
                budget = budget.saturating_sub(1);
                if budget == 0 || path.is_symlink() || !ledger.owns(&path) {
                    return false;
                }
                // Whoever puts a file into the skill's folder in `/tmp` means it for the skill.
                if temp_folder_of(self.rules, &path.join("any")).is_none() {
                    pending.extend(paths_in(&path));
                }
            }
            top.canonicalize().is_ok_and(|real| real == *top)
                && self.rules.check_read_denials(top).is_ok()
        });
        listed
    }
}

/// Records what the user has applied as the skill's own.
pub fn claim_applied(
    places: &Places,
    header: &Header,
    change: &Change,
    spared: &Conflicts,
) -> Result<()> {
    let rules = FileRules {
        home: places.home.clone(),
        project: places.granted_project().map(Path::to_owned),
        ledger: Some(places.ledger_dir(&header.skill_file)),
        ..FileRules::default()
    };
    Made { rules: &rules }.claim_change(change, spared)
}

/// The folder at the top of `/tmp` that `path` lies in.
pub(crate) fn temp_folder_of<'a>(rules: &FileRules, path: &'a Path) -> Option<&'a Path> {
    let depth = rules.in_temp_dir(path)?.iter().count();
    let folder = path.ancestors().nth(depth.checked_sub(1).filter(|above| *above > 0)?)?;
    Some(folder).filter(|folder| !is_named_after_user(rules, folder))
}

/// The user's own programs look for a folder of such a name, and put their files into it.
fn is_named_after_user(rules: &FileRules, folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let user = std::env::var("USER").unwrap_or_default();
    let id = rustix::process::geteuid().as_raw().to_string();
    let home = rules.home.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with('.')
        || name
            .rsplit(['-', '_', '.'])
            .next()
            .is_some_and(|end| [user.as_str(), &id, &home].contains(&end))
}
