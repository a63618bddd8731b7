//! One call, from before its sandbox starts until its writes are settled.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use skillcage_base::{Places, make_private_dir};
use skillcage_files::{Access, remove_tree};
use skillcage_grants::FileRules;

use crate::change::{Change, Header, Status, new_id, paths_in};
use crate::error::{ChangeError, Result};
use crate::live::{LiveEnd, LiveFiles};
use crate::made::Made;
use crate::preview::{self, PreviewEnd};
use crate::settlement::Settlement;
use crate::storage::Storage;
use crate::store::Store;
use crate::transfer::Progress;
use crate::workspace::{Workspace, is_running};

/// What became of a call whose skillcage was killed.
#[derive(Debug)]
pub enum Recovery {
    /// The call's writes are on the disk, or held, as this change.
    Stored(Header),
    /// The recovery failed, and will be tried again.
    Failed(ChangeError),
}

/// The folders of one call, from its start until its writes are settled.
pub struct Call {
    /// The folder for the overlays' upper folders, or for the journal.
    pub dir: PathBuf,
    /// The folder that the call gets as `TMPDIR`.
    pub temp: PathBuf,
    /// What lasts between the skill's calls.
    pub workspace: Workspace,
    /// What the skill has made outside its grants, and may still read.
    pub made: Vec<PathBuf>,
    /// A change of the skill that is still held, and that this call does not see.
    pub unseen: Option<String>,
    /// The calls of the project that were killed before this one.
    pub recovered: Vec<Recovery>,
    storage: Storage,
    store_dir: PathBuf,
    /// What a change of this call would be stored under.
    header: Header,
    /// When it began, by the file system's clock.
    pub start: (i64, i64),
    /// Tells other calls that this one is alive.
    _lock: File,
}

impl Call {
    /// `approved` is the digest of the approval that the skill runs under.
    pub fn begin(
        places: &Places,
        header: Header,
        approved: Option<&str>,
        rules: &FileRules,
        system_temp_dir: &Path,
    ) -> Result<Self> {
        // No other call may find the folder before it is locked.
        let store = Store::open(places)?;
        let storage = Storage::of(places);
        storage.note_project(&store, &places.project);
        let recovered = store.recover_killed_calls();
        let workspace = Workspace::of(&store.dir, &header.skill_file, approved);
        let dir = workspace.calls().join(&header.id);
        let open = || {
            workspace.prepare(&header.skill_file, &places.home)?;
            make_private_dir(&dir)?;
            let lock = File::open(&dir)?;
            lock.lock()?;
            Ok((lock.metadata()?, lock))
        };
        let (made, _lock) = open().map_err(ChangeError::at::<io::Error>(&workspace.dir))?;
        Ok(Self {
            temp: workspace
                .lasting_temp_dir(system_temp_dir)
                .map_err(ChangeError::at(system_temp_dir))?,
            made: Made { rules }.still_own(),
            unseen: workspace.any_held(&store.dir),
            recovered,
            storage,
            store_dir: store.dir.clone(),
            workspace,
            dir,
            header,
            start: (made.ctime(), made.ctime_nsec()),
            _lock,
        })
    }

    /// What carries out the writes of a live call.
    pub fn live_files(&self, access: Access) -> LiveFiles {
        LiveFiles::new(access, &self.dir, self.header.clone())
    }

    /// Stores what a live call has done. Call it when nothing of the call runs any more.
    pub fn settle_live(self, files: &LiveFiles, was_interrupted: bool) -> Settlement {
        let header = Header { interrupted: was_interrupted, ..self.header.clone() };
        let settled = match files.finish() {
            Ok(end) if end.applied.is_empty() && end.held.is_empty() => {
                Ok(Settlement { remarks: end.remarks, ..Settlement::default() })
            }
            end => end.and_then(|end| {
                Store::at(self.store_dir.clone())?.add_live(&self.workspace, header, end)
            }),
        };
        match settled {
            Ok(settlement) => self.end(settlement),
            // The folder stays, with all that was saved, and the next command tries again.
            Err(failure) => Settlement { failure: Some(failure), ..Settlement::default() },
        }
    }

    /// Applies or holds what a preview has written. Call it when nothing of the call runs any more.
    pub fn settle_preview(self, end: PreviewEnd, progress: Progress<'_>) -> Settlement {
        let mut settlement = Settlement::default();
        settlement.failure = self.hold_or_apply(end, progress, &mut settlement).err();
        self.end(settlement)
    }

    fn hold_or_apply(
        &self,
        end: PreviewEnd,
        progress: Progress<'_>,
        settlement: &mut Settlement,
    ) -> Result<()> {
        let mut header = Header { interrupted: end.was_interrupted, ..self.header.clone() };
        let preview::Collected { mut change, rules, touched } =
            preview::collect(end, &self.dir, self.start, settlement)?;
        let is_granted = !header.interrupted
            && settlement.dropped.is_empty()
            && change.objections().next().is_none()
            && change.needs().all(|(path, kind)| rules.applies_unasked(path, kind));
        if !change.is_empty() {
            let store = Store::at(self.store_dir.clone())?;
            header.dropped = preview::dropped_paths(settlement);
            store.add(&mut header, &mut change)?;
            let mut apply = || {
                let mut spared = store.conflicts_of_applying(&change)?;
                if change.weighty(&spared).is_empty() {
                    spared = store.apply(&mut header, &change, &spared, progress)?;
                    Made { rules: &rules }.claim_change(&change, &spared)?;
                }
                settlement.conflicts = change.weighty(&spared);
                Ok(())
            };
            let applied = if is_granted { apply() } else { Ok(()) };
            if header.status != Status::Applied {
                let _ = self.workspace.note_held(&header.id);
                settlement.held = Some((header, change));
                return applied;
            }
            settlement.applied = Some((header, change));
            applied?;
        }
        preview::apply_times(&touched, is_granted, &rules, settlement);
        Ok(())
    }

    /// Removes the call's folder, and the skill's `TMPDIR` if nothing is in it and no call needs it.
    fn end(self, settlement: Settlement) -> Settlement {
        let _ = remove_tree(&self.dir);
        if let Ok(_store) = Store::locked(self.store_dir.clone())
            && !self.workspace.is_in_use()
        {
            let _ = std::fs::remove_dir(&self.temp);
        }
        self.storage.expire_once_a_day();
        settlement
    }
}

impl Store {
    fn add_live(&self, workspace: &Workspace, header: Header, end: LiveEnd) -> Result<Settlement> {
        let add = |mut header: Header, mut change: Change| {
            if change.is_empty() {
                return Ok(None);
            }
            self.add(&mut header, &mut change).map(|()| Some((header, change)))
        };
        let mut settlement = Settlement { remarks: end.remarks, ..Settlement::default() };
        // The applied change goes last, since a journal whose saved files are gone could not be read again.
        settlement.held = add(Header { id: new_id(), ..header.clone() }, end.held)?;
        if let Some((header, _)) = &settlement.held {
            let _ = workspace.note_held(&header.id);
        }
        settlement.applied = add(Header { status: Status::Applied, ..header }, end.applied)?;
        Ok(settlement)
    }

    /// Stores what killed calls have written, so that it can be undone. It takes nothing back.
    pub fn recover_killed_calls(&self) -> Vec<Recovery> {
        let mut recoveries = Vec::new();
        for workspace in Workspace::all_in(&self.dir) {
            for dir in paths_in(&workspace.calls()).filter(|dir| !is_running(dir)) {
                match self.recover(&workspace, &dir) {
                    Ok(stored) => recoveries.extend(stored.into_iter().map(Recovery::Stored)),
                    Err(error) => recoveries.push(Recovery::Failed(error)),
                }
            }
        }
        recoveries
    }

    fn recover(&self, workspace: &Workspace, dir: &Path) -> Result<Vec<Header>> {
        let is_stored = dir.file_name().is_some_and(|id| self.dir.join(id).exists());
        let mut stored = Vec::new();
        if !is_stored && let Some((header, files)) = LiveFiles::of_killed_call(dir)? {
            let header = Header { interrupted: true, ..header };
            let settlement = self.add_live(workspace, header, files.finish()?)?;
            stored.extend(
                [settlement.applied, settlement.held]
                    .into_iter()
                    .flatten()
                    .map(|(header, _)| header),
            );
        }
        remove_tree(dir).map_err(ChangeError::at(dir))?;
        Ok(stored)
    }
}
