//! What the private view shows at each path. [`super::mounts`] builds it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use skillcage_base::is_within;
use skillcage_files::{Access, layer_of};
use skillcage_grants::system::{DATA_TREES, OUTSIDE_DIR, PROGRAM_TREES, TEMP_DIRS};
use skillcage_grants::{FileRules, PathPattern};

use super::namespaces;
use crate::job::Setup;

/// How a real file or tree is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shown {
    ReadOnly,
    /// Through an overlay, which takes the changes.
    CopyOnWrite,
    /// One file, as a copy in the new root.
    Copy,
    /// The skill's own, and written directly.
    Writable,
}

/// The real paths that are shown. Everything else is the skill's own, or missing.
#[derive(Debug, Default)]
pub(super) struct Layout {
    pub trees: BTreeMap<PathBuf, Shown>,
    /// The writable trees that are overlays on a cache of the user's, each with its upper folder.
    pub caches: BTreeMap<PathBuf, PathBuf>,
    /// Where the skill may make files of its own, in the new root.
    pub own: BTreeSet<PathBuf>,
    /// Where the skill's own home is shown, unless a grant shows the real one.
    pub home: Option<PathBuf>,
    /// In a live call: real folders that are shown only so that what the call makes in them can be found.
    pub unlisted: BTreeSet<PathBuf>,
    /// Granted paths in the home that get a link for as long as they exist.
    pub linked: BTreeSet<PathBuf>,
    /// Secret files, which are shown empty.
    pub emptied: BTreeSet<PathBuf>,
    /// The secret files that the skill has made, which are shown as they were when the call began.
    pub own_secrets: BTreeSet<PathBuf>,
    pub is_live: bool,
    /// Whether reads are left to the mounts and Landlock. Only then are the next three in use.
    pub has_unchecked_reads: bool,
    /// Files that are shown with this content in the place of their own.
    pub substitutes: BTreeMap<PathBuf, Vec<u8>>,
    pub closed_in_proc: Vec<PathBuf>,
    /// Empty folders that take the place of the unlisted ones.
    pub for_late_mounts: BTreeSet<PathBuf>,
    /// Folders that an overlay could not copy up, since their owner or group is unknown in there.
    pub foreign_folders: Vec<PathBuf>,
    /// What is shown as a stand-in that cannot be opened.
    pub closed: BTreeSet<PathBuf>,
    /// What only Landlock closes: git must see a tracked file's real size and times, and a glob is no tree.
    pub holes: BTreeSet<PathBuf>,
}

impl Layout {
    pub(super) fn of(
        access: &Access,
        setup: &Setup,
        sockets: &[PathBuf],
        is_live: bool,
        copies_project: bool,
    ) -> Self {
        let rules = &access.rules;
        let mut layout = Self { own: [rules.home.clone()].into(), is_live, ..Self::default() };
        let temp_dirs = TEMP_DIRS.iter().map(PathBuf::from);
        if is_live {
            layout
                .unlisted
                .extend(temp_dirs.filter(|dir| dir.canonicalize().is_ok_and(|real| real == *dir)));
        } else {
            layout.own.extend(temp_dirs.chain([OUTSIDE_DIR.into()]));
        }
        let changeable = if is_live { Shown::ReadOnly } else { Shown::CopyOnWrite };
        let project = if copies_project { Shown::CopyOnWrite } else { Shown::ReadOnly };
        let system = PROGRAM_TREES
            .iter()
            .chain(DATA_TREES)
            .map(Path::new)
            .filter(|tree| !tree.starts_with("/proc"));
        let bases = rules.allow_read.iter().map(PathPattern::base);
        for tree in system
            .chain(rules.readable_trees())
            .chain(bases)
            .chain(rules.system.iter().chain(sockets).map(PathBuf::as_path))
        {
            layout.add_read_only(tree);
        }
        layout.trees.extend(rules.project.iter().map(|dir| (dir.clone(), project)));
        // Even a git that only reads runs filters, and LFS keeps files there.
        layout.trees.extend(rules.git_dirs.iter().map(|dir| (dir.clone(), changeable)));
        rules
            .allow_write
            .iter()
            .for_each(|grant| layout.add_write_grant(grant.base(), changeable, &rules.home));
        for path in setup.made.iter().filter(|path| {
            !(rules.in_project(path) || (is_live && rules.in_temp_dir(path).is_some()))
        }) {
            let shown = if is_live || path.is_dir() { changeable } else { Shown::Copy };
            layout.trees.entry(path.clone()).or_insert(shown);
        }
        layout.trees.extend(
            rules
                .data_dir
                .iter()
                .map(PathBuf::as_path)
                .chain([setup.temp.as_path()])
                .map(|dir| (dir.to_owned(), Shown::Writable)),
        );
        for cache in rules.caches.iter().filter(|cache| cache.is_in_use) {
            if cache.real.is_dir() && namespaces::check_owner(Some(&cache.real)).is_ok() {
                layout.trees.insert(cache.real.clone(), Shown::Writable);
                layout.caches.insert(cache.real.clone(), layer_of(cache, &setup.cache_layers));
            }
        }
        layout.drop_nested();
        layout.add_closed(access);
        layout.home = Some(rules.home.clone())
            .filter(|home| layout.shown_at(home).is_none() && home.parent().is_some());
        layout
            .foreign_folders
            .extend(access.foreign_folders().iter().filter(|_| copies_project).cloned());
        let is_made = |secret: &&PathBuf| setup.made.iter().any(|made| secret.starts_with(made));
        layout.own_secrets = layout.emptied.iter().filter(is_made).cloned().collect();
        if is_live {
            // The caller knows which version is the skill's, and opens that for it.
            layout.emptied = layout
                .emptied
                .difference(&std::mem::take(&mut layout.own_secrets))
                .cloned()
                .collect();
        }
        layout
    }

    /// A tree around the home or `/tmp` is shown by its parts, which leaves room for the skill's own.
    fn add_read_only(&mut self, tree: &Path) {
        if ["/proc", "/dev"]
            .iter()
            .any(|made| tree.starts_with(made) && !tree.starts_with("/dev/shm"))
        {
        } else if self.own.iter().any(|own| own.starts_with(tree)) {
            tree.read_dir()
                .into_iter()
                .flatten()
                .flatten()
                .for_each(|entry| self.add_read_only(&entry.path()));
        } else if tree.symlink_metadata().is_ok() {
            self.trees.insert(tree.to_owned(), Shown::ReadOnly);
        }
    }

    fn add_write_grant(&mut self, base: &Path, changeable: Shown, home: &Path) {
        let is_real_dir =
            |dir: &&Path| dir.canonicalize().is_ok_and(|real| real == **dir) && dir.is_dir();
        let Some(dir) = base.ancestors().find(is_real_dir) else { return };
        if dir == base || self.shown_at(dir).is_some() {
            self.trees.insert(dir.to_owned(), changeable);
            return;
        }
        let is_in_home = dir.starts_with(home) && home.parent().is_some();
        if is_in_home {
            self.linked.insert(base.to_owned());
        }
        if self.is_live {
            let is_fit = is_in_home || !home.starts_with(dir);
            if is_fit {
                self.unlisted.insert(if is_in_home { outside(dir) } else { dir.to_owned() });
            }
            return;
        }
        // The new root takes new names as it is, and holds the system too.
        if !is_in_home && dir.parent().is_some() {
            self.own.insert(dir.to_owned());
        }
        if base.parent() == Some(dir) && base.symlink_metadata().is_ok_and(|found| found.is_file())
        {
            self.trees.insert(base.to_owned(), Shown::Copy);
        }
    }

    /// What lies in a tree that is shown at least as openly needs no mount of its own.
    fn drop_nested(&mut self) {
        for (path, shown) in std::mem::take(&mut self.trees) {
            let is_covered = match (self.shown_at(&path), shown) {
                (None, _) | (_, Shown::Writable) => false,
                (Some(Shown::ReadOnly), _) => shown == Shown::ReadOnly,
                (Some(_), _) => true,
            };
            if !is_covered {
                self.trees.insert(path, shown);
            }
        }
    }

    fn add_closed(&mut self, access: &Access) {
        let rules = &access.rules;
        let credentials = rules
            .credentials
            .iter()
            .filter(|path| rules.is_closed_credential(path, &rules.allow_read));
        for path in access.closed_paths().chain(credentials).chain(&rules.never_granted) {
            let is_inside_closed = || path.ancestors().any(|above| self.closed.contains(above));
            if self.shown_at(path).is_none()
                || is_inside_closed()
                || !path.canonicalize().is_ok_and(|real| real == *path)
            {
                continue;
            } else if rules.readable_trees().any(|tree| tree.starts_with(path))
                || access.was_in_index(path)
            {
                self.holes.insert(path.clone());
            } else if access.secrets().contains(path) {
                self.emptied.insert(path.clone());
            } else {
                self.closed.insert(path.clone());
            }
        }
        let in_part = |tree: &&PathBuf| !is_wholly_readable(rules, tree);
        let partly: Vec<_> = self
            .trees
            .iter()
            .filter(|(_, shown)| **shown != Shown::Writable)
            .map(|(tree, _)| tree)
            .filter(in_part)
            .cloned()
            .collect();
        self.holes.extend(
            partly.into_iter().filter(|tree| self.own.iter().any(|own| tree.starts_with(own))),
        );
    }

    /// `None` where the view has nothing real.
    pub(super) fn shown_at(&self, path: &Path) -> Option<Shown> {
        // The innermost tree comes last.
        self.trees.iter().rev().find(|(tree, _)| is_within(path, tree)).map(|(_, shown)| *shown)
    }

    /// Whether it lies in the skill's own home, and in nothing that is shown there.
    pub(super) fn is_in_own_home(&self, path: &Path) -> bool {
        self.home.as_ref().is_some_and(|home| is_within(path, home))
            && matches!(self.shown_at(path), None | Some(Shown::Copy))
    }

    /// Whether all that is there is the skill's own.
    pub(super) fn is_own(&self, path: &Path) -> bool {
        self.shown_at(path).is_none() && self.own.iter().any(|own| is_within(path, own))
    }

    pub(super) fn is_writable(&self, path: &Path) -> bool {
        self.shown_at(path).map_or_else(|| self.is_own(path), |shown| shown != Shown::ReadOnly)
    }
}

/// Where the private view has a real path of the home, whose own place holds the skill's files.
pub(super) fn outside(real: &Path) -> PathBuf {
    Path::new(OUTSIDE_DIR).join(real.strip_prefix("/").unwrap_or(real))
}

/// The real path that a path of the view stands for.
pub(super) fn inside(path: &Path) -> PathBuf {
    path.strip_prefix(OUTSIDE_DIR).map_or(path.to_owned(), |rest| Path::new("/").join(rest))
}

fn is_wholly_readable(rules: &FileRules, tree: &Path) -> bool {
    let written = rules.allow_write.iter().filter(|grant| grant.is_tree()).map(PathPattern::base);
    rules.readable_trees().chain(written).any(|readable| tree.starts_with(readable))
}
