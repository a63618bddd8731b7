//! What is stored for all projects: measuring it, freeing it, and letting it expire.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use skillcage_base::Places;
use skillcage_files::{Ledger, Stamp, StoredPath, bytes_in, remove_tree};

use crate::change::{Change, Header, Side, Status, first_file, paths_in, read_json, write_json};
use crate::error::{ChangeError, Result};
use crate::store::{KEPT_FOR, Store, is_older_than};
use crate::workspace::{Workspace, is_running};

const PROJECT_FILE: &str = "project.json";
/// The file whose time says when all projects were last looked at.
const EXPIRY_MARK: &str = "expired";
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Whose a store is. The name of its folder is only a digest.
#[derive(Serialize, Deserialize)]
struct ProjectFile {
    version: u32,
    path: StoredPath,
    /// Tells the project again after it has moved.
    folder: Option<Stamp>,
}

/// What is stored for one project.
#[derive(Clone, Debug, Serialize)]
pub struct ProjectStorage {
    /// `None` for one that no call has run in since an earlier release.
    pub project: Option<StoredPath>,
    /// Whether its folder is still there.
    pub exists: bool,
    /// The number of changes that wait for the user.
    pub held_changes: usize,
    /// What those take on the disk.
    pub held_bytes: u64,
    /// The number of other changes.
    pub other_changes: usize,
    /// What the other changes take on the disk.
    pub undo_bytes: u64,
    /// What the skills' homes and temporary folders take.
    pub skill_bytes: u64,
    #[serde(skip)]
    dir: PathBuf,
}

/// How much of a project's storage goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freeing {
    /// The data for `undo`, and the skills' homes.
    AllButHeld,
    /// Everything, held changes included.
    All,
}

/// The stores of all projects.
pub struct Storage {
    root: PathBuf,
}

fn project_file(store_dir: &Path) -> Option<ProjectFile> {
    read_json(&store_dir.join(PROJECT_FILE)).ok().flatten()
}

impl Storage {
    /// The stores of this user.
    pub fn of(places: &Places) -> Self {
        Self { root: Store::root(places) }
    }

    fn store_dirs(&self) -> impl Iterator<Item = PathBuf> + use<> {
        paths_in(&self.root).filter(|dir| dir.is_dir())
    }

    /// Names the project in its store. If the project has moved here, its changes come along.
    pub fn note_project(&self, store: &Store, project: &Path) {
        let (file, folder) = (store.dir.join(PROJECT_FILE), Stamp::at(project));
        if file.exists() {
            return;
        }
        for dir in self.store_dirs().filter(|dir| *dir != store.dir) {
            let has_moved_here = |known: &ProjectFile| {
                folder.as_ref().is_some_and(Stamp::has_birth_time)
                    && known.folder == folder
                    && Stamp::at(&known.path) != folder
            };
            if let Some(known) = project_file(&dir).filter(has_moved_here) {
                // What cannot be moved stays where `storage` shows it.
                let _ =
                    Store::locked(dir).and_then(|old| take_over(&old, store, &known.path, project));
            }
        }
        let _ = write_json(&file, &ProjectFile { version: 1, path: project.into(), folder });
    }

    /// What each project has stored, the largest first.
    pub fn projects(&self) -> Vec<ProjectStorage> {
        let mut projects: Vec<_> = self.store_dirs().filter_map(|dir| measure(dir).ok()).collect();
        projects.sort_by_key(|project| std::cmp::Reverse(project.bytes()));
        projects
    }

    /// Whether it belongs to the project of `places`.
    pub fn is_of(&self, project: &ProjectStorage, places: &Places) -> bool {
        project.dir == Store::dir_of(places)
    }

    /// Leaves what running calls use.
    pub fn free(&self, project: &ProjectStorage, freeing: Freeing) -> Result<()> {
        let store = Store::locked(project.dir.clone())?;
        for dir in store.change_dirs() {
            // One that cannot be read may be held, or be of a later release.
            let is_held = Header::read(&dir)
                .map_or(true, |header| header.is_some_and(|header| header.status == Status::Held));
            if freeing == Freeing::All || !is_held {
                store.discard(&dir.file_name().unwrap_or_default().to_string_lossy())?;
            }
        }
        for workspace in Workspace::all_in(&store.dir) {
            if !paths_in(&workspace.calls()).any(|call| is_running(&call)) {
                remove_workspace(&workspace)?;
            }
        }
        let is_empty =
            store.change_dirs().next().is_none() && Workspace::all_in(&store.dir).next().is_none();
        // A call that waits for the lock would go on in a folder that is gone, and none can start in a deleted project.
        if is_empty && !project.exists {
            remove_tree(&store.dir).map_err(ChangeError::at(&store.dir))?;
        }
        Ok(())
    }

    /// Removes all of a scratch project, in which no call runs any more.
    pub fn forget_project(&self, places: &Places) -> Result<()> {
        let dir = Store::dir_of(places);
        Workspace::all_in(&dir).try_for_each(|workspace| remove_workspace(&workspace))?;
        remove_tree(&dir).map_err(ChangeError::at(&dir))
    }

    /// Removes the homes of the skills in `bundle`, in every project.
    pub fn forget_skills_in(&self, bundle: &Path) -> Result<()> {
        for dir in self.store_dirs() {
            let store = Store::locked(dir)?;
            for workspace in
                Workspace::all_in(&store.dir).filter(|workspace| !workspace.is_in_use())
            {
                if workspace.skill_file().is_some_and(|file| file.starts_with(bundle)) {
                    remove_workspace(&workspace)?;
                }
            }
        }
        Ok(())
    }

    /// Removes what has not been used for long, and all of a project that has been gone as long.
    pub(crate) fn expire_once_a_day(&self) {
        let mark = self.root.join(EXPIRY_MARK);
        let last = mark.metadata().and_then(|found| found.modified());
        if last.is_ok_and(|last| SystemTime::now().duration_since(last).is_ok_and(|age| age < DAY))
            || std::fs::File::create(&mark)
                .and_then(|file| file.set_modified(SystemTime::now()))
                .is_err()
        {
            return;
        }
        for store in self.store_dirs().filter_map(|dir| Store::locked(dir).ok()) {
            expire(&store);
        }
        for ledger in paths_in(&self.root.with_file_name("created")).filter(|dir| dir.is_dir()) {
            let _ = Ledger::tidy(&ledger);
        }
    }
}

impl ProjectStorage {
    /// All that it takes on the disk.
    pub fn bytes(&self) -> u64 {
        self.held_bytes + self.undo_bytes + self.skill_bytes
    }
}

fn expire(store: &Store) {
    let is_gone = project_file(&store.dir).is_none_or(|known| !known.path.exists());
    let was_untouched = is_older_than(&store.dir, KEPT_FOR);
    for workspace in Workspace::all_in(&store.dir) {
        let is_running = || paths_in(&workspace.calls()).any(|call| is_running(&call));
        if is_older_than(&workspace.calls(), KEPT_FOR)
            && (is_gone || !workspace.is_in_use())
            && !is_running()
        {
            let _ = remove_workspace(&workspace);
        }
    }
    let is_unused = Workspace::all_in(&store.dir).next().is_none()
        && store.change_dirs().all(|dir| is_older_than(&dir, KEPT_FOR))
        && was_untouched;
    if is_gone && is_unused {
        let _ = remove_tree(&store.dir);
    } else {
        store.prune();
    }
}

fn remove_workspace(workspace: &Workspace) -> Result<()> {
    workspace.folders().try_for_each(|dir| remove_tree(&dir).map_err(ChangeError::at(&dir)))
}

fn measure(dir: PathBuf) -> Result<ProjectStorage> {
    let store = Store::locked(dir.clone())?;
    let project = project_file(&dir).map(|known| known.path);
    let mut measured = ProjectStorage {
        exists: project.as_ref().is_none_or(|project| project.exists()),
        project,
        held_changes: 0,
        held_bytes: 0,
        other_changes: 0,
        undo_bytes: 0,
        skill_bytes: Workspace::all_in(&dir)
            .flat_map(|workspace| workspace.folders())
            .map(|dir| bytes_in(&dir))
            .sum(),
        dir,
    };
    for change in store.change_dirs() {
        let is_held = Header::read(&change)
            .ok()
            .flatten()
            .is_some_and(|header| header.status == Status::Held);
        let (count, bytes) = if is_held {
            (&mut measured.held_changes, &mut measured.held_bytes)
        } else {
            (&mut measured.other_changes, &mut measured.undo_bytes)
        };
        *count += 1;
        *bytes += bytes_in(&change);
    }
    Ok(measured)
}

/// Moves the changes of a project that was at `from`, and is now at `to`.
fn take_over(old: &Store, new: &Store, from: &Path, to: &Path) -> Result<()> {
    let moved = |path: &Path| -> StoredPath {
        path.strip_prefix(from).map_or(path.to_owned(), |rest| to.join(rest)).as_path().into()
    };
    for header in old.list().0 {
        let earlier = old.change(&header)?;
        let mut change = Change::empty(earlier.dir.clone());
        let mut renames = Vec::new();
        for mut entry in earlier.entries().cloned() {
            let path = moved(entry.path());
            renames.extend(
                [Side::Old, Side::New]
                    .map(|side| (earlier.file(&entry, side), side.file(&change.dir, &path))),
            );
            renames.push((first_file(&change.dir, entry.path()), first_file(&change.dir, &path)));
            (entry.path, entry.moved_to) = (path, entry.moved_to.as_deref().map(moved));
            change.insert(entry);
        }
        for mut part in earlier.git().iter().cloned() {
            renames.push((
                earlier.objects_for(&part.git_dir),
                change.objects_for(&moved(&part.git_dir)),
            ));
            part.git_dir = moved(&part.git_dir);
            change.git.push(part);
        }
        for (stored, place) in renames.iter().filter(|(stored, _)| stored.exists()) {
            std::fs::rename(stored, place).map_err(ChangeError::at(stored))?;
        }
        change.save()?;
        std::fs::rename(&change.dir, new.dir.join(&header.id))
            .map_err(ChangeError::at(&change.dir))?;
    }
    let file = old.dir.join(PROJECT_FILE);
    write_json(&file, &ProjectFile { version: 1, path: from.into(), folder: None })
}
