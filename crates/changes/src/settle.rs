//! The end of a call: its changes are kept, dropped, and applied or held as a whole.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::DirEntry;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use skillcage_files::{Entry, Ledger, State, copy_file, remove_tree};
use skillcage_grants::{Denial, Kind, View};

use crate::brokered;
use crate::change::{Change, Header, PathEntry, Status, below};
use crate::error::{ChangeError, Result};
use crate::git_check::GitCheck;
use crate::git_import::{import, repository_of};
use crate::layer::Staged;
use crate::overlay::Scan;
use crate::sorter::Sorter;
use crate::store::Store;
use crate::transfer::{Conflicts, Progress};
use crate::workspace::Call;

const MAX_COMMANDS: usize = 20;

/// How a call ended.
pub struct CallEnd {
    /// The one that it ran in.
    pub view: View,
    /// In the private view: each overlay's root, with its upper folder.
    pub overlays: Vec<(PathBuf, PathBuf)>,
    /// Whether it was killed, or stopped at a limit.
    pub was_interrupted: bool,
    /// In the brokered view: whether a part of its change was refused.
    pub was_refused: bool,
    /// In the brokered view: its files that someone else has written to meanwhile.
    pub written_by_others: BTreeSet<PathBuf>,
}

/// What became of a call's changes.
#[derive(Debug, Default)]
pub struct Settlement {
    /// With all that this skill had held before, if it was joined to that.
    pub change: Option<(Header, Change)>,
    /// What must never reach the disk.
    pub dropped: Vec<Denial>,
    /// The top paths of what is kept for the skill, in the project and in `/tmp`.
    pub kept: Vec<PathBuf>,
    /// Why a change that the grants allow was held all the same.
    pub failure: Option<ChangeError>,
}

type Found = BTreeMap<PathBuf, Staged>;

/// Tools keep their own files under hidden names, so any other was meant for the user.
fn is_visible_in(home: &Path, path: &Path) -> bool {
    path.parent() == Some(home)
        && path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b"."))
}

impl Call {
    /// Call it when nothing of the call runs any more.
    pub fn settle(self, end: &CallEnd, progress: Progress<'_>) -> Result<Settlement> {
        let has_upper_files = end
            .overlays
            .iter()
            .any(|(_, upper)| upper.read_dir().map_or(true, |mut names| names.next().is_some()));
        let has_changes = has_upper_files || self.paths.dir.join("journal.jsonl").exists();
        let mut settled = match has_changes {
            true => self.settle_changes(&Store::at(self.store_dir.clone())?, end, progress)?,
            false => Settlement::default(),
        };
        if end.view == View::Brokered {
            settled.kept.extend(self.new_in_own_home());
        }
        self.end().map(|()| settled)
    }

    /// Of the brokered view, by the names that they would have in the real home.
    fn new_in_own_home(&self) -> Vec<PathBuf> {
        let is_new = |entry: &DirEntry| {
            is_visible_in(&self.paths.home, &entry.path())
                && entry.metadata().is_ok_and(|found| {
                    !found.is_symlink() && (found.ctime(), found.ctime_nsec()) >= self.start
                })
        };
        let entries = self.paths.home.read_dir().into_iter().flatten().flatten();
        entries.filter(is_new).map(|entry| self.rules.home.join(entry.file_name())).collect()
    }

    fn settle_changes(
        &self,
        store: &Store,
        end: &CallEnd,
        progress: Progress<'_>,
    ) -> Result<Settlement> {
        let mut held = self.held()?;
        let mut kept = self.kept(if end.view == View::Private { "kept" } else { "temporary" })?;
        let nothing = Change { dir: PathBuf::new(), entries: BTreeMap::new() };
        let shown = held
            .as_ref()
            .filter(|_| end.view == View::Private)
            .map_or(&nothing, |(_, change)| change);
        let mut found = match end.view {
            View::Brokered => brokered::withdraw(&self.paths.dir, &end.written_by_others)?,
            View::Private => self.scan(end, [shown, &kept])?,
        };
        let mut settlement = Settlement::default();
        let git_dirs = self.sort(&mut found, [shown, &kept], &mut settlement)?;
        let (caches, mut changes): (Found, Found) =
            found.into_iter().partition(|(_, staged)| staged.entry.kind == Kind::Cache);
        let is_held = |path: &Path| shown.entries.contains_key(path);
        changes.retain(|path, staged| !staged.entry.is_no_change() || is_held(path));
        let builds_on_held = changes.iter().any(|(path, staged)| {
            path.ancestors().any(is_held)
                || below(&shown.entries, path).next().is_some()
                || (staged.entry.kind == Kind::Git
                    && shown
                        .entries()
                        .any(|entry| entry.kind == Kind::Git || entry.objection.is_some()))
        });
        self.keep(&mut kept, caches, &changes, &git_dirs, end.view, &mut settlement)?;
        if changes.is_empty() {
            return Ok(settlement);
        }
        let mut header = Header { interrupted: end.was_interrupted, ..self.header.clone() };
        let mut change = Change::open(store.dir.join(&header.id))?;
        let mut is_granted = false;
        if let Some(earlier) = held.take_if(|_| builds_on_held) {
            (header, change) = join(earlier, &header, changes.into_values())?;
        } else {
            change.absorb(changes.into_values())?;
        }
        if end.was_refused {
            header.status = Status::RolledBack;
        } else {
            self.check_git(&mut change, &git_dirs)?;
            is_granted = !header.interrupted
                && change.entries().any(|entry| !entry.follows)
                && change.entries().all(|entry| {
                    entry.follows || self.rules.applies_unasked(entry.path(), entry.kind)
                });
        }
        if let Some(earlier) = held
            .filter(|_| !is_granted && header.status == Status::Held && end.view == View::Private)
        {
            let own = change;
            (header, change) = join(earlier, &header, own.staged())?;
            remove_tree(&own.dir).map_err(ChangeError::at(&own.dir))?;
        }
        if change.entries.is_empty() {
            return store.discard(&header.id).map(|_| settlement);
        }
        self.store(&mut header, &change)?;
        if is_granted {
            settlement.failure = store
                .to_spare(&change, Conflicts::Refuse)
                .and_then(|spared| store.apply(&mut header, &change, &spared, progress))
                .err();
        }
        self.finish(&header, &change)?;
        store.prune();
        Ok(Settlement { change: Some((header, change)), ..settlement })
    }

    fn scan(&self, end: &CallEnd, layers: [&Change; 2]) -> Result<Found> {
        let pending = layers
            .iter()
            .flat_map(|layer| layer.entries.keys())
            .map(|path| (path.clone(), ()))
            .collect();
        let ledger = Ledger::read(self.rules.ledger.as_deref());
        let mut scan = Scan { pending, start: self.start, ledger: &ledger, found: Found::new() };
        end.overlays.iter().try_for_each(|(root, upper)| scan.add(root, upper))?;
        // A directory that was only copied for what is in it.
        let is_only_a_parent = |entry: &PathEntry| {
            entry.after.is_dir()
                && entry.is_no_change()
                && layers.iter().all(|layer| !layer.entries.contains_key(entry.path()))
        };
        scan.found.retain(|_, staged| !is_only_a_parent(&staged.entry));
        Ok(scan.found)
    }

    /// Gives each entry its kind, and takes out those that are dropped. Gives the git directories that are touched.
    fn sort(
        &self,
        found: &mut Found,
        layers: [&Change; 2],
        settlement: &mut Settlement,
    ) -> Result<BTreeSet<PathBuf>> {
        let sorter = Sorter::new(&self.rules, found, layers);
        let sorted = sorter.sort_all();
        let split = |path: &PathBuf| {
            sorter
                .access
                .rules
                .split_git_path(path, &sorter)
                .map(|(dir, relative)| (path.clone(), (dir, relative.to_owned())))
        };
        let in_git: BTreeMap<_, _> = found.keys().filter_map(split).collect();
        for (path, (kind, follows)) in sorted {
            let Some(staged) = found.get_mut(&path) else { continue };
            match kind {
                Ok(Kind::Cache) => staged.entry.kind = Kind::Cache,
                Ok(kind) => {
                    (staged.entry.kind, staged.entry.follows) = (kind, follows);
                    read_contents(staged).map_err(ChangeError::at(&path))?;
                }
                Err(reason) => {
                    let is_noted = !follows
                        && !staged.entry.is_no_change()
                        && staged.entry.after != State::Special;
                    settlement.dropped.extend(
                        is_noted
                            .then(|| Denial::Write { path: path.display().to_string(), reason }),
                    );
                    found.remove(&path);
                }
            }
        }
        let mut by_dir: BTreeMap<_, BTreeMap<_, _>> = BTreeMap::new();
        for (path, staged) in found.iter_mut() {
            if let Some((dir, relative)) = in_git.get(path) {
                by_dir.entry(dir.clone()).or_default().insert(relative.clone(), staged);
            }
        }
        by_dir.iter_mut().try_for_each(|(dir, files)| import(dir, files))?;
        Ok(by_dir.into_keys().collect())
    }

    fn keep(
        &self,
        kept: &mut Change,
        mut caches: Found,
        changes: &Found,
        git_dirs: &BTreeSet<PathBuf>,
        view: View,
        settlement: &mut Settlement,
    ) -> Result<()> {
        let rules = &self.rules;
        let is_lasting = |path: &Path| {
            if view == View::Private {
                !git_dirs.iter().any(|dir| path.starts_with(dir))
            } else {
                rules.in_temp_dir(path).is_some()
            }
        };
        caches.retain(|path, staged| is_lasting(path) && staged.entry.after != State::Special);
        for (path, staged) in &mut caches {
            // There the real file was never shown, so the skill's own is all that there is.
            if !rules.in_project(path)
                && (staged.entry.after == State::Absent || rules.in_temp_dir(path).is_none())
            {
                staged.entry.before = State::Absent;
            }
            staged.entry.raced = false;
        }
        let is_told = |path: &&PathBuf| {
            let is_top = path.parent().is_none_or(|dir| !caches.contains_key(dir));
            let is_new = caches.get(*path).is_some_and(|staged| {
                staged.entry.after != State::Absent && !staged.entry.is_no_change()
            });
            is_new
                && view == View::Private
                && (is_visible_in(&rules.home, path)
                    || is_top && (rules.in_project(path) || rules.in_temp_dir(path).is_some()))
        };
        settlement.kept = caches.keys().filter(is_told).cloned().collect();
        // The private view hides the real `/tmp`, and the skill must still see its output there.
        for (path, staged) in changes
            .iter()
            .filter(|(path, _)| view == View::Private && rules.in_temp_dir(path).is_some())
        {
            let mut entry = PathEntry { kind: Kind::Cache, ..staged.entry.clone() };
            let file = self.paths.dir.join(skillcage_base::path_key(path));
            if let State::File { .. } = entry.after {
                Entry::at(&staged.file)
                    .and_then(|from| Ok((from, Entry::at(&file)?)))
                    .map_err(Into::into)
                    .and_then(|(from, to)| copy_file(&from, &to))
                    .map_err(ChangeError::at(path))?;
            }
            entry.before = State::Absent;
            caches.insert(
                path.clone(),
                Staged { entry, file, was_owned: false, is_hard_linked: false },
            );
        }
        let replaced: BTreeSet<_> = changes
            .iter()
            .filter(|(path, staged)| {
                kept.entries.contains_key(*path) && !staged.entry.after.is_dir()
            })
            .map(|(path, _)| path.clone())
            .collect();
        if caches.is_empty() && replaced.is_empty() {
            return Ok(());
        }
        kept.forget(&replaced)?;
        kept.absorb(caches.into_values())?;
        for (path, staged) in changes {
            kept.entries
                .entry(path.clone())
                .and_modify(|entry| entry.before = staged.entry.after.clone());
        }
        kept.save()
    }

    /// What fails the check needs a person's word.
    fn check_git(&self, change: &mut Change, git_dirs: &BTreeSet<PathBuf>) -> Result<()> {
        for repository in git_dirs.iter().map(|dir| repository_of(dir)) {
            let is_its = |entry: &PathEntry| {
                entry.kind == Kind::Git
                    && repository.dirs().iter().any(|dir| entry.path().starts_with(dir))
            };
            if !change.entries().any(is_its) {
                continue;
            }
            let scratch =
                tempfile::tempdir_in(&self.paths.dir).map_err(ChangeError::at(&self.paths.dir))?;
            let mut rules = self.rules.clone();
            rules.protected.extend(
                repository.config(&rules.home).iter().flat_map(|config| {
                    config.paths_that_run(&repository.work_tree, &self.rules.home)
                }),
            );
            if let Err(objection) = (GitCheck {
                change,
                repository: &repository,
                rules: &rules,
                scratch: scratch.path(),
            })
            .run()
            {
                for entry in
                    change.entries.values_mut().filter(|entry| is_its(entry) && !entry.follows)
                {
                    (entry.kind, entry.objection) = (Kind::Protected, Some(objection.to_string()));
                }
            }
        }
        Ok(())
    }

    fn store(&self, header: &mut Header, change: &Change) -> Result<()> {
        header.paths = change.entries.len();
        header.bytes =
            change.entries().map(|entry| entry.before.size().max(entry.after.size())).sum();
        header.time = skillcage_base::timestamp();
        change.save().and_then(|()| header.save(&change.dir))
    }

    fn finish(&self, header: &Header, change: &Change) -> Result<()> {
        let link = self.workspace.join("held");
        match (header.status, &self.rules.ledger) {
            (Status::Held, _) => remove_tree(&link)
                .and_then(|()| std::os::unix::fs::symlink(&header.id, &link))
                .map_err(ChangeError::at(&link)),
            (Status::Applied, Some(ledger))
                if change.entries().any(|entry| entry.kind == Kind::Output) =>
            {
                let is_as_left = |entry: &&PathEntry| {
                    entry.kind == Kind::Output && entry.after.is_at(entry.path()).unwrap_or(false)
                };
                Ledger::claim(ledger, change.entries().filter(is_as_left).map(PathEntry::path))
                    .map_err(|error| ChangeError::other(ledger, error.message))
            }
            _ => Ok(()),
        }
    }
}

/// Adds a call's entries to what its skill has held already.
fn join(
    (mut header, mut change): (Header, Change),
    call: &Header,
    staged: impl Iterator<Item = Staged>,
) -> Result<(Header, Change)> {
    header.interrupted |= call.interrupted;
    header.commands.extend(call.commands.iter().cloned());
    header.commands.drain(..header.commands.len().saturating_sub(MAX_COMMANDS));
    header.digest = header.digest.filter(|digest| Some(digest) == call.digest.as_ref());
    change.absorb(staged).map(|()| (header, change))
}

/// What may be applied is known by its content, and never has a set-ID bit.
fn read_contents(staged: &mut Staged) -> std::io::Result<()> {
    let entry = &mut staged.entry;
    if let State::File { mode, .. } = entry.after {
        if mode & 0o6000 != 0 {
            std::fs::set_permissions(
                &staged.file,
                std::os::unix::fs::PermissionsExt::from_mode(mode & 0o777),
            )?;
        }
        entry.after = State::at(&staged.file)?;
    }
    if let State::File { .. } = entry.before {
        entry.raced |= !entry.before.is_at(entry.path())?;
        entry.before = State::at(entry.path())?;
    }
    Ok(())
}
