//! Puts each path of a call to [`skillcage_grants::FileRules::sort`], and lets folders follow what is in them.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use skillcage_base::{Last, resolve};
use skillcage_files::{Access, State, holds_secret};
use skillcage_git::Repository;
use skillcage_grants::secrets::has_secret_name;
use skillcage_grants::{FileReason, FileRules, Kind, Ownership, PathChange, Shape, SortingFacts};

use crate::change::{Change, below};
use crate::layer::Staged;

pub(crate) struct Sorter<'a> {
    pub access: Access,
    found: &'a BTreeMap<PathBuf, Staged>,
    layers: [&'a Change; 2],
    marks: RefCell<HashMap<PathBuf, bool>>,
}

/// A path's kind, or why it is dropped, and whether it only follows others.
pub(crate) type Sorted = (Result<Kind, FileReason>, bool);

impl<'a> Sorter<'a> {
    /// `layers` are what the call started from.
    pub(crate) fn new(
        rules: &FileRules,
        found: &'a BTreeMap<PathBuf, Staged>,
        layers: [&'a Change; 2],
    ) -> Self {
        let mut rules = rules.clone();
        // A repository inside the project has hooks of its own.
        let dirs: BTreeSet<_> = found
            .keys()
            .flat_map(|path| path.ancestors().skip(1))
            .filter(|dir| rules.in_project(dir))
            .collect();
        let is_about_project = !dirs.is_empty();
        for repository in dirs.into_iter().filter_map(Repository::at) {
            let paths = repository
                .config(&rules.home)
                .map(|config| config.paths_that_run(&repository.work_tree, &rules.home));
            let is_project = rules.project.as_ref() == Some(&repository.work_tree);
            rules.protected.extend(
                paths
                    .unwrap_or_else(|_| vec![repository.work_tree])
                    .into_iter()
                    .filter(|_| !is_project),
            );
        }
        let access = if is_about_project {
            Access::new(rules, Vec::new())
        } else {
            Access::without_survey(rules)
        };
        Self { access, found, layers, marks: RefCell::default() }
    }

    /// What the call left at `path`, unless it is the real file.
    fn state_in_view(&self, path: &Path) -> Option<&State> {
        let earlier = || {
            self.layers
                .iter()
                .find_map(|layer| layer.entries.get(path).filter(|entry| !entry.set_aside))
        };
        self.found.get(path).map(|staged| &staged.entry).or_else(earlier).map(|entry| &entry.after)
    }

    pub(crate) fn sort_all(&self) -> BTreeMap<PathBuf, Sorted> {
        let mut sorted: BTreeMap<_, Sorted> = self
            .found
            .iter()
            .map(|(path, staged)| (path.clone(), (self.sort(staged), false)))
            .collect();
        let is_gone_dir =
            |staged: &Staged| staged.entry.before.is_dir() && !staged.entry.after.is_dir();
        // A cache goes with the folder around it.
        for (dir, _) in self.found.iter().filter(|(_, staged)| is_gone_dir(staged)) {
            if let Some((Ok(kind), false)) =
                sorted.get(dir).cloned().filter(|(kind, _)| *kind != Ok(Kind::Cache))
            {
                let inside: Vec<_> = below(&sorted, dir)
                    .filter(|(_, (kind, _))| *kind == Ok(Kind::Cache))
                    .map(|(path, _)| path.clone())
                    .collect();
                sorted.extend(inside.into_iter().map(|path| (path, (Ok(kind), false))));
            }
        }
        // From the deepest up: for each folder, the weightiest kind in it and a reason why something stays.
        let mut contents: HashMap<&Path, (Option<Kind>, Option<FileReason>)> = HashMap::new();
        for (path, staged) in self.found.iter().rev() {
            let Some(own) = sorted.get_mut(path) else { continue };
            let (weightiest, dropped) = contents.remove(path.as_path()).unwrap_or_default();
            let is_new_dir = staged.entry.before == State::Absent && staged.entry.after.is_dir();
            match (weightiest, dropped) {
                (_, Some(reason)) if is_gone_dir(staged) => *own = (Err(reason), true),
                (Some(kind), _)
                    if is_new_dir
                        || (is_gone_dir(staged)
                            && staged.entry.after == State::Absent
                            && kind != Kind::Cache) =>
                {
                    *own = (Ok(kind), true)
                }
                (None, Some(reason)) if is_new_dir => *own = (Err(reason), true),
                _ => {}
            }
            let above = contents.entry(path.parent().unwrap_or(path)).or_default();
            match &own.0 {
                Ok(kind) => above.0 = above.0.max(Some(*kind)),
                Err(reason) => above.1 = Some(reason.clone()),
            }
        }
        // Nothing can be put into a folder that is not made.
        for (dir, _) in self
            .found
            .iter()
            .filter(|(_, staged)| staged.entry.after.is_dir() && !staged.entry.before.is_dir())
        {
            if let Some((Err(reason), _)) = sorted.get(dir).cloned() {
                let inside: Vec<_> = below(&sorted, dir)
                    .filter(|(_, (kind, _))| kind.is_ok())
                    .map(|(path, _)| path.clone())
                    .collect();
                sorted.extend(inside.into_iter().map(|path| (path, (Err(reason.clone()), true))));
            }
        }
        sorted
    }

    fn sort(&self, staged: &Staged) -> Result<Kind, FileReason> {
        let path = staged.entry.path();
        let before = match staged.entry.before {
            State::Absent => Ownership::Absent,
            _ if staged.was_owned => Ownership::Owned,
            _ => Ownership::Foreign,
        };
        let mut read_link = |link: &Path| match self.state_in_view(link) {
            Some(State::Link(target)) => Some(target.0.clone()),
            Some(_) => None,
            None => link.read_link().ok(),
        };
        let end;
        let after = match &staged.entry.after {
            State::Absent => Shape::Absent,
            State::Dir { .. } => Shape::Dir,
            State::File { mode, .. } => Shape::File {
                is_executable: mode & 0o111 != 0,
                is_hard_linked: staged.is_hard_linked,
            },
            State::Link(target) => {
                // Leading `..` are taken here, since the folders that they leave may be new.
                let (mut base, mut rest) = (path.parent().unwrap_or(path), target.0.as_path());
                while let (Ok(inner), Some(parent)) = (rest.strip_prefix(".."), base.parent()) {
                    (base, rest) = (parent, inner);
                }
                let [in_view, on_disk] = [
                    resolve(base, rest, Last::Follow, &mut read_link),
                    resolve(base, rest, Last::Follow, &mut |link: &Path| link.read_link().ok()),
                ]
                .map(|end| end.unwrap_or_else(|_| "/".into()));
                // A link on the way may be one that is never applied.
                let rules = &self.access.rules;
                let is_inside = rules.in_project(&on_disk)
                    || rules.allow_write.iter().any(|grant| grant.matches(&on_disk));
                end = if is_inside { in_view } else { on_disk };
                Shape::Link { target: &target.0, end: &end }
            }
            State::Special => Shape::Special,
        };
        self.access.rules.sort(PathChange { path, before, after }, self)
    }
}

impl SortingFacts for Sorter<'_> {
    fn is_secret(&self, path: &Path) -> bool {
        match self.found.get(path) {
            Some(staged) if staged.entry.after.is_dir() && staged.entry.before == State::Absent => {
                false
            }
            Some(staged)
                if staged.entry.before == State::Absent
                    && path.extension().is_some_and(|found| found == "pem") =>
            {
                has_secret_name(staged.file.file_name().unwrap_or_default().as_encoded_bytes())
                    && holds_secret(&staged.file)
            }
            _ => self.access.is_or_would_be_secret(path),
        }
    }

    fn is_marked(&self, dir: &Path, name: &str) -> bool {
        if self.state_in_view(dir).is_some_and(|state| !state.is_dir())
            && !self.found.get(dir).is_some_and(|staged| staged.entry.before.is_dir())
        {
            return false;
        }
        *self.marks.borrow_mut().entry(dir.join(name)).or_insert_with_key(|mark| {
            mark.exists()
                || (!dir.exists()
                    && self.state_in_view(mark).is_some_and(|state| *state != State::Absent))
        })
    }

    fn is_new(&self, dir: &Path) -> bool {
        !dir.exists()
    }

    fn was_git_dir(&self, dir: &Path) -> bool {
        *self.marks.borrow_mut().entry(dir.join("HEAD")).or_insert_with_key(|head| head.is_file())
    }

    fn is_program(&self, path: &Path) -> bool {
        Access::is_program(path)
    }
}
