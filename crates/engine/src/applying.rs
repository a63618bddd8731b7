//! Applies, undoes and discards changes for a person, within the ceilings and on the record.

use std::collections::BTreeSet;
use std::path::Path;

use skillcage_base::Places;
use skillcage_changes::{Change, Conflicts, Header, Progress, Store, claim_applied};
use skillcage_grants::Kind;
use skillcage_policy::{Layer, Overrides, Request};

use crate::audit::{Event, RecordedWrite};
use crate::error::Error;
use crate::globs::literal_glob;
use crate::planner::Planner;
use crate::policy_files::machine;

/// With more files than this in it, a folder is named instead.
const MAX_FILES_NAMED: usize = 1;
const MAX_GRANTS: usize = 3;

impl Planner {
    /// Fails if a ceiling or a deny rule forbids any of it.
    pub fn check_applying(&self, change: &Change) -> Result<(), Error> {
        for (path, kind) in change.needs() {
            let mut denials =
                self.policy.grants.deny_write.iter().chain(&self.policy.grants.deny_read);
            if let Some(deny) = denials.find(|deny| deny.closes(path)) {
                return Err(skillcage_base::InputError::in_file(
                    path,
                    format!("is denied by {}", deny.rule),
                )
                .into());
            }
            self.policy.check_applying(path, kind, machine(&self.places))?;
        }
        Ok(())
    }

    /// Applies all but `spared`. Gives those paths, and any that changed in the last moment.
    pub fn apply(
        &self,
        store: &Store,
        header: &mut Header,
        change: &Change,
        spared: &Conflicts,
        progress: Progress<'_>,
    ) -> Result<Conflicts, Error> {
        self.check_applying(change)?;
        self.record_change("apply", header, change, spared)?;
        let spared = store.apply(header, change, spared, progress)?;
        claim_applied(&self.places, header, change, &spared)?;
        Ok(spared)
    }

    /// Gives the paths that stay as they are.
    pub fn undo(
        &self,
        store: &Store,
        header: &mut Header,
        change: &Change,
        progress: Progress<'_>,
    ) -> Result<Conflicts, Error> {
        let spared = store.conflicts_of_undoing(change)?;
        self.record_change("undo", header, change, &spared)?;
        Ok(store.undo(header, change, &spared, progress)?)
    }

    /// Gives whether there was such a change.
    pub fn discard(&self, store: &Store, id: &str, skill: &str) -> Result<bool, Error> {
        let was_there = store.discard(id)?;
        self.record(was_there.then_some(Event::Change {
            id,
            skill,
            action: "discard",
            written: Vec::new(),
            written_count: 0,
        }))?;
        Ok(was_there)
    }

    fn record_change(
        &self,
        action: &str,
        header: &Header,
        change: &Change,
        spared: &Conflicts,
    ) -> Result<(), Error> {
        self.record([Event::Change {
            id: &header.id,
            skill: &header.skill,
            action,
            written: RecordedWrite::list(change, spared),
            written_count: header.paths.saturating_sub(spared.len()),
        }])
    }
}

/// The least that would have applied these paths unasked, as flags with absolute paths.
pub(crate) fn smallest_grant<'a>(
    paths: impl Iterator<Item = (&'a Path, Kind)>,
    places: &Places,
) -> Overrides {
    let (mut edits, mut named, mut grants) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    let mut build_files = BTreeSet::new();
    for (path, kind) in paths {
        match kind {
            Kind::Git => _ = grants.insert("git-write"),
            Kind::Edit | Kind::Output if path.starts_with(&places.project) => {
                edits.insert(path);
            }
            Kind::Build if path.starts_with(&places.project) => _ = build_files.insert(path),
            Kind::Cache => {}
            _ => _ = named.insert(path),
        }
    }
    if edits.len() > MAX_FILES_NAMED {
        let depth = places.project.components().count();
        edits = edits
            .iter()
            .filter_map(|path| {
                path.ancestors().find(|above| above.components().count() == depth + 1)
            })
            .collect();
    }
    edits.extend(build_files);
    if edits.len() > MAX_GRANTS {
        edits.clear();
        grants.insert("project-write");
    }
    Overrides {
        allow_write: edits
            .iter()
            .chain(&named)
            .map(|path| literal_glob(&path.display().to_string()))
            .collect(),
        grants: grants.into_iter().map(str::to_owned).collect(),
        ..Overrides::default()
    }
}

/// The least that would have applied this change unasked, as an approval keeps it.
pub fn grant_for(change: &Change, places: &Places) -> Request {
    let mut grant = smallest_grant(change.needs(), places);
    for path in &mut grant.allow_write {
        *path = Path::new(path)
            .strip_prefix(&places.project)
            .map_or(path.clone(), |rest| rest.display().to_string());
    }
    Request::from_flags(
        &grant,
        Layer::User,
        &Places { cwd: places.project.clone(), ..places.clone() },
    )
}
