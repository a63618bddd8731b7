//! What lasts between the calls of one skill in one project, and the folder of each call.

use std::collections::BTreeSet;
use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};

use skillcage_base::{Places, make_private_dir, path_key, random_id};
use skillcage_files::remove_tree;
use skillcage_grants::system::SCRATCH_PREFIX;
use skillcage_grants::{FileRules, Kind};

use crate::brokered;
use crate::change::{Change, Header, Status};
use crate::error::{ChangeError, Result};
use crate::store::{KEPT_FOR, Store, is_older_than};

/// Where a sandbox finds what it starts from, and leaves what it changes.
#[derive(Clone, Debug)]
pub struct CallPaths {
    /// For the overlays' upper folders, or the journal.
    pub dir: PathBuf,
    /// The brokered view's `HOME`.
    pub home: PathBuf,
    /// `TMPDIR`.
    pub temp: PathBuf,
    /// What is held, then what is kept. Each has its files by their absolute paths.
    pub layers: Vec<PathBuf>,
}

/// One call, from before its sandbox starts until its changes are settled.
pub struct Call {
    /// For the sandbox.
    pub paths: CallPaths,
    /// Held paths for which the user's newer version is shown instead.
    pub overtaken: Vec<PathBuf>,
    /// The changes that now hold what killed calls had left on the real disk.
    pub recovered: Vec<String>,
    pub(crate) store_dir: PathBuf,
    pub(crate) workspace: PathBuf,
    /// What a change of this call would be stored under.
    pub(crate) header: Header,
    pub(crate) rules: FileRules,
    /// By the file system's clock.
    pub(crate) start: (i64, i64),
    /// Tells later calls that this one is alive.
    _lock: File,
}

impl Call {
    /// `approved` is the digest of the approval that the skill runs under: nothing passes into one.
    pub fn begin(
        places: &Places,
        header: Header,
        approved: Option<&str>,
        rules: &FileRules,
        temp_dir: &Path,
    ) -> Result<Self> {
        let store_dir = Store::dir_of(places);
        let workspace = store_dir
            .join("work")
            .join(path_key(&header.skill_file.join(approved.unwrap_or_default())));
        let dir = workspace.join("calls").join(&header.id);
        // No other call may find the folder before it is locked.
        let store = Store::at(store_dir.clone())?;
        let open = || {
            make_private_dir(&dir).and_then(|()| make_private_dir(&workspace.join("home")))?;
            let lock = File::open(&dir)?;
            lock.lock()?;
            Ok((lock.metadata()?, lock))
        };
        let (made, _lock) = open().map_err(ChangeError::at::<io::Error>(&workspace))?;
        let temp = lasting_temp_dir(&workspace, temp_dir).map_err(ChangeError::at(temp_dir))?;
        let paths = CallPaths { dir, home: workspace.join("home"), temp, layers: Vec::new() };
        let start = (made.ctime(), made.ctime_nsec());
        let mut call = Self {
            paths,
            overtaken: Vec::new(),
            recovered: Vec::new(),
            store_dir,
            workspace,
            header,
            rules: rules.clone(),
            start,
            _lock,
        };
        call.recovered = store.clear_dead_calls()?;

        call.refresh_layers()?;
        Ok(call)
    }

    /// Removes the call's folder, and the skill's `TMPDIR` if nothing is in it and no call needs it.
    pub(crate) fn end(self) -> Result<()> {
        remove_tree(&self.paths.dir).map_err(ChangeError::at(&self.paths.dir))?;
        let _store = Store::at(self.store_dir.clone())?;
        if self.workspace.join("calls").read_dir().is_ok_and(|mut calls| calls.next().is_none()) {
            let _ = std::fs::remove_dir(&self.paths.temp);
        }
        Ok(())
    }

    /// The change that this skill has held in this project.
    pub(crate) fn held(&self) -> Result<Option<(Header, Change)>> {
        let Ok(id) = self.workspace.join("held").read_link() else { return Ok(None) };
        let dir = self.store_dir.join(id);
        let header = Header::read(&dir)?.filter(|header| header.status == Status::Held);
        header.map(|header| Ok((header, Change::open(dir)?))).transpose()
    }

    /// Caches that cannot be read are simply gone.
    pub(crate) fn kept(&self, name: &str) -> Result<Change> {
        let dir = self.workspace.join(name);
        Change::open(dir.clone()).or_else(|_| {
            remove_tree(&dir).map_err(ChangeError::at(&dir)).and_then(|()| Change::open(dir))
        })
    }

    /// Where the real file has changed, the user's version wins.
    fn refresh_layers(&mut self) -> Result<()> {
        let in_git = |change: &Change, path: &Path| {
            change
                .entries
                .get(path)
                .is_some_and(|entry| entry.kind == Kind::Git || entry.objection.is_some())
        };
        let mut held_dirs = BTreeSet::new();
        if let Some((_, mut held)) = self.held()? {
            let mut stale = held.stale_paths();
            self.overtaken = stale.iter().cloned().collect();
            if stale.iter().any(|path| in_git(&held, path)) {
                stale.extend(held.entries.keys().filter(|path| in_git(&held, path)).cloned());
            }
            if !stale.is_empty() {
                held.set_aside(&stale).and_then(|()| held.save())?;
            }
            self.paths.layers.push(held.tree());
            held_dirs.extend(held.entries.into_keys());
        }
        let mut kept = self.kept("kept")?;
        let has_no_folder = |path: &&PathBuf| {
            path.parent().is_some_and(|dir| {
                !kept.entries.contains_key(dir) && !held_dirs.contains(dir) && !dir.is_dir()
            })
        };
        let mut stale = kept.stale_paths();
        stale.extend(kept.entries.keys().filter(has_no_folder).cloned());
        // The skill's home is its own, whatever the real one holds.
        stale.retain(|path| {
            self.rules.in_project(path)
                || self.rules.in_temp_dir(path).is_some()
                || self.rules.allow_write.iter().any(|grant| grant.matches(path))
        });
        // Half of a cache is worse than none.
        if let Some(project) = self
            .rules
            .project
            .clone()
            .filter(|project| stale.iter().any(|path| path.starts_with(project)))
        {
            stale.insert(project);
        }
        if !stale.is_empty() {
            kept.forget(&stale).and_then(|()| kept.save())?;
        }
        self.paths.layers.push(kept.tree());
        Ok(())
    }

    /// For the brokered view, which has no layers: puts the skill's files in `/tmp` back.
    pub fn restore_temporary_files(&self) -> Result<()> {
        if !self.workspace.join("temporary").exists() {
            return Ok(());
        }
        let _store = Store::at(self.store_dir.clone())?;
        let kept = self.kept("temporary")?;
        brokered::restore(&kept, &self.paths.dir)?;
        remove_tree(&kept.dir).map_err(ChangeError::at(&kept.dir))
    }
}

impl Header {
    /// For a change that a call may make.
    pub fn new(
        skill: &str,
        skill_file: &Path,
        digest: Option<String>,
        commands: Vec<String>,
    ) -> Self {
        Self {
            version: crate::change::VERSION,
            id: random_id().chars().take(8).collect(),
            status: Status::Held,
            time: skillcage_base::timestamp(),
            skill: skill.to_owned(),
            skill_file: skill_file.to_owned(),
            digest,
            commands,
            interrupted: false,
            paths: 0,
            bytes: 0,
        }
    }
}

impl Store {
    /// Takes back what a killed skillcage has left on the real disk, and removes what is old.
    /// Gives the ids of the changes that hold it.
    pub fn clear_dead_calls(&self) -> Result<Vec<String>> {
        let mut ids = Vec::new();
        let entries =
            |dir: PathBuf| dir.read_dir().into_iter().flatten().flatten().map(|found| found.path());
        for workspace in entries(self.dir.join("work")) {
            let is_unused = is_older_than(&workspace.join("calls"), KEPT_FOR);
            for dir in entries(workspace.join("calls"))
                .filter(|dir| File::open(dir).is_ok_and(|lock| lock.try_lock().is_ok()))
            {
                let mut staged = brokered::withdraw(&dir, &BTreeSet::new())?;
                // The rules that it ran under are gone with it.
                staged.values_mut().for_each(|staged| staged.entry.kind = Kind::Protected);
                if !staged.is_empty() {
                    // The user may have edited those files since, so what was taken back is held.
                    let header = Header {
                        interrupted: true,
                        paths: staged.len(),
                        ..Header::new("(killed)", Path::new(""), None, Vec::new())
                    };
                    let mut change = Change::open(self.dir.join(&header.id))?;
                    change
                        .absorb(staged.into_values())
                        .and_then(|()| change.save())
                        .and_then(|()| header.save(&change.dir))?;
                    ids.push(header.id);
                }
                remove_tree(&dir).map_err(ChangeError::at(&dir))?;
            }
            if is_unused && entries(workspace.join("calls")).next().is_none() {
                let temp = workspace.join("tmp").read_link().ok().filter(|temp| is_own_dir(temp));
                let _ = temp.iter().chain([&workspace]).try_for_each(|dir| remove_tree(dir));
            }
        }
        Ok(ids)
    }
}

fn is_own_dir(dir: &Path) -> bool {
    dir.symlink_metadata()
        .is_ok_and(|found| found.is_dir() && found.uid() == rustix::process::geteuid().as_raw())
}

/// It lies in the system's, since the path of a Unix socket must be short.
fn lasting_temp_dir(workspace: &Path, temp_dir: &Path) -> io::Result<PathBuf> {
    let link = workspace.join("tmp");
    let make = |dir: &Path| DirBuilder::new().mode(0o700).create(dir);
    let is_usable =
        |dir: &PathBuf| dir.starts_with(temp_dir) && (make(dir).is_ok() || is_own_dir(dir));
    if let Some(dir) = link.read_link().ok().filter(is_usable) {
        return std::fs::set_permissions(&dir, std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .map(|()| dir);
    }
    let dir =
        temp_dir.join(format!("{SCRATCH_PREFIX}{}", random_id().replace('-', "").split_at(16).0));
    make(&dir)?;
    remove_tree(&link).and_then(|()| symlink(&dir, &link)).map(|()| dir)
}
