//! Puts each path of a preview to [`skillcage_grants::FileRules::classify`].

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use skillcage_base::{Last, resolve};
use skillcage_files::{Access, State};
use skillcage_grants::{ChangeFacts, FileReason, Kind, PathChange, SettledFacts, Shape};

use super::overlay::{WrittenPath, WrittenPaths};
use crate::change::below;
use crate::pages::is_running_page;
use crate::repositories::NestedHooks;

/// Each path's kind, or why it is dropped.
type Kinds = BTreeMap<PathBuf, Result<Kind, FileReason>>;

struct Classifier<'a> {
    access: &'a Access,
    found: &'a WrittenPaths,
    marks: RefCell<HashMap<PathBuf, bool>>,
}

pub(super) fn classify(access: &mut Access, found: &WrittenPaths) -> Kinds {
    let mut nested = NestedHooks::default();
    found.keys().for_each(|path| nested.protect_around(path, &mut access.rules));
    let classifier = Classifier { access, found, marks: RefCell::default() };
    let mut kinds: Kinds =
        found.iter().map(|(path, written)| (path.clone(), classifier.classify(written))).collect();
    let is_gone_dir =
        |written: &WrittenPath| written.entry.before.is_dir() && !written.entry.after.is_dir();
    // A cache goes with the folder around it, as an edit of its own.
    for (dir, _) in found.iter().filter(|(_, written)| is_gone_dir(written)) {
        if kinds.get(dir).is_some_and(|kind| kind.as_ref().is_ok_and(|kind| *kind != Kind::Cache)) {
            let caches: Vec<_> = below(&kinds, dir)
                .filter(|(_, kind)| **kind == Ok(Kind::Cache))
                .map(|(path, _)| path.clone())
                .collect();
            kinds.extend(caches.into_iter().map(|path| (path, Ok(Kind::Edit))));
        }
    }
    // From the deepest up: a folder stays if something in it does, and is not made for what is dropped.
    for (dir, written) in found.iter().rev() {
        let is_new_dir = written.entry.after.is_dir() && !written.entry.before.is_dir();
        let is_entry = |(path, _): &(&PathBuf, _)| path.parent() == Some(dir);
        let inside = || below(&kinds, dir).filter(is_entry).map(|(_, kind)| kind);
        let is_left_out =
            |kind: &&Result<Kind, FileReason>| matches!(kind, Err(_) | Ok(Kind::Cache));
        let kind = if is_gone_dir(written) {
            inside().find(|kind| kind.is_err())
        } else if is_new_dir && inside().all(|kind| is_left_out(&kind)) {
            inside().next()
        } else if is_new_dir && kinds.get(dir) == Some(&Ok(Kind::Cache)) {
            inside().find(|kind| !is_left_out(kind))
        } else {
            None
        };
        if let Some(kind) = kind.cloned() {
            kinds.insert(dir.clone(), kind);
        }
    }
    // Nothing can be put into a folder that is not made.
    for (path, _) in found.iter().filter(|(_, written)| written.entry.after != State::Absent) {
        let parent = path
            .parent()
            .filter(|dir| found.get(*dir).is_some_and(|dir| !dir.entry.before.is_dir()));
        if let Some(Err(reason)) = parent.and_then(|dir| kinds.get(dir)).cloned() {
            kinds.entry(path.clone()).and_modify(|kind| *kind = kind.clone().and(Err(reason)));
        }
    }
    kinds
}

impl Classifier<'_> {
    /// What the call left at `path`, unless it is the real file.
    fn state_in_view(&self, path: &Path) -> Option<&State> {
        self.found.get(path).map(|written| &written.entry.after)
    }

    fn classify(&self, written: &WrittenPath) -> Result<Kind, FileReason> {
        let path = written.entry.path();
        let end;
        let after = match &written.entry.after {
            State::Absent => Shape::Absent,
            State::Dir { .. } => Shape::Dir,
            State::File { mode, .. } => Shape::File { is_executable: mode & 0o111 != 0 },
            State::Link(target) => {
                end = self.end_of_link(path, target);
                Shape::Link { target, end: &end }
            }
            State::Special => Shape::Special,
        };
        match self.access.rules.classify(PathChange { path, before: written.before, after }, self) {
            Ok(_) | Err(FileReason::NotOwned) if written.is_unseen => Err(FileReason::Unseen),
            Ok(Kind::Output) if is_running_page(path, &written.file) => Ok(Kind::Edit),
            kind => kind,
        }
    }

    fn end_of_link(&self, path: &Path, target: &Path) -> PathBuf {
        let mut read_in_view = |link: &Path| match self.state_in_view(link) {
            Some(State::Link(target)) => Some(target.0.clone()),
            Some(_) => None,
            None => link.read_link().ok(),
        };
        // Leading `..` are taken here, since the folders that they leave may be new.
        let (mut base, mut rest) = (path.parent().unwrap_or(path), target);
        while let (Ok(inner), Some(parent)) = (rest.strip_prefix(".."), base.parent()) {
            (base, rest) = (parent, inner);
        }
        let [in_view, on_disk] = [
            resolve(base, rest, Last::Follow, &mut read_in_view),
            resolve(base, rest, Last::Follow, &mut |link: &Path| link.read_link().ok()),
        ]
        .map(|end| end.unwrap_or_else(|_| "/".into()));
        // A link on the way may be one that is never applied.
        let rules = &self.access.rules;
        if rules.in_project(&on_disk) || rules.is_write_granted(&on_disk) {
            in_view
        } else {
            on_disk
        }
    }
}

impl ChangeFacts for Classifier<'_> {
    fn settled(&self) -> &impl SettledFacts {
        self.access
    }

    fn is_marked(&self, dir: &Path, name: &str) -> bool {
        let is_no_dir = self
            .found
            .get(dir)
            .is_some_and(|written| !written.entry.after.is_dir() && !written.entry.before.is_dir());
        !is_no_dir
            && *self.marks.borrow_mut().entry(dir.join(name)).or_insert_with_key(|mark| {
                mark.exists()
                    || (!dir.exists()
                        && self.state_in_view(mark).is_some_and(|state| *state != State::Absent))
            })
    }

    fn is_new(&self, dir: &Path) -> bool {
        self.access.is_new(dir)
    }
}
