//! Adds approvals to a lock and takes them out, with the record and the trust that go with that.

use skillcage_base::{InputError, Places, SourceFile, Versioned, lock_dir};
use skillcage_policy::{Block, Layer, Objection, Request};

use crate::audit::Event;
use crate::error::Error;
use crate::lock::{Lock, Pin};
use crate::planner::Planner;
use crate::project_grants::{ProjectGrants, main_work_tree};
use crate::provenance::Claim;
use crate::trust::Trust;

/// Whether a lock counts after a change to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum LockTrust {
    /// The lock counts.
    Counts,
    /// The lock is the project's, and has approvals that the user has not accepted.
    NeedsTrust,
}

/// Stands in the log where an approval has a skill's name.
const EVERYDAY: &str = "everyday commands";

impl Planner {
    /// Puts `pin` in the place of any earlier approval of the same thing.
    pub fn approve(&self, layer: Layer, pin: Pin) -> Result<LockTrust, Error> {
        let Pin { name, source, digest, grants, .. } = &pin;
        self.check_approving(&pin)?;
        let lock = &Lock::path(layer, &self.places);
        let add = |lock: &mut Lock| {
            lock.approvals.retain(|earlier| !earlier.is_for_same(&pin, &self.places));
            lock.approvals.push(pin.clone());
            lock.approvals.sort_by(|a, b| (&a.source, &a.skill).cmp(&(&b.source, &b.skill)));
        };
        // No approval counts without its record, and none is recorded that does not fit.
        let mut trial = Lock::read(lock)?;
        add(&mut trial);
        trial.to_file(lock)?;
        self.record([Event::Approval { skill: name, source, digest, grants, lock }])?;
        Ok(change_lock(layer, &self.places, add)?)
    }

    /// Fails if the policy blocks what `pin` approves.
    pub fn check_approving(&self, pin: &Pin) -> Result<(), Error> {
        let claim = Claim::of_added(pin.added_from.as_ref().unwrap_or(&pin.source), None);
        let names_it = |block: &&Block| {
            block.digest() == Some(&pin.digest) || block.names_repository(&claim.address)
        };
        match self.policy.blocks.iter().find(names_it) {
            Some(Block { setting, reason, .. }) => {
                let objection =
                    Objection::Blocked { setting: setting.clone(), why: reason.clone() };
                Err(InputError::in_file(&pin.name, objection).into())
            }
            None => Ok(()),
        }
    }

    /// Adds to the grants of everyday commands, in this project or in all.
    pub fn grant_for_everyday(&self, grants: &Request, is_for_all: bool) -> Result<(), Error> {
        let (lock, project) = (&ProjectGrants::path(&self.places), main_work_tree(&self.places));
        let source = if is_for_all { "every project".into() } else { project.to_string_lossy() };
        self.record([Event::Approval {
            skill: EVERYDAY,
            source: &source,
            digest: "",
            grants,
            lock,
        }])?;
        Ok(ProjectGrants::change(&self.places, is_for_all, |stored| stored.with(grants.clone()))?)
    }

    /// Takes these back, or all of them if `grants` is empty.
    pub fn revoke_for_everyday(&self, grants: &Request, is_for_all: bool) -> Result<(), Error> {
        let is_all = *grants == Request::default();
        let left =
            |stored: Request| if is_all { Request::default() } else { stored.without(grants) };
        ProjectGrants::change(&self.places, is_for_all, left)?;
        self.record([Event::Revocation {
            skill: EVERYDAY,
            lock: &ProjectGrants::path(&self.places),
        }])
    }

    /// Takes out the approvals that `is_meant` picks. `name` is what the user called them.
    pub fn revoke(
        &self,
        layer: Layer,
        name: &str,
        is_meant: impl Fn(&Pin) -> bool,
    ) -> Result<LockTrust, Error> {
        let lock = &Lock::path(layer, &self.places);
        if !Lock::read(lock)?.approvals.iter().any(&is_meant) {
            return Err(InputError::in_file(lock, format!("has no approval of {name}")).into());
        }
        let trust =
            change_lock(layer, &self.places, |lock| lock.approvals.retain(|pin| !is_meant(pin)))?;
        self.record([Event::Revocation { skill: name, lock }]).map(|()| trust)
    }
}

/// The user's own change to a project's lock keeps it trusted, but does not vouch for others' entries.
fn change_lock(
    layer: Layer,
    places: &Places,
    change: impl FnOnce(&mut Lock),
) -> Result<LockTrust, InputError> {
    let path = Lock::path(layer, places);
    if layer == Layer::Project && path.is_symlink() {
        return Err(InputError::in_file(
            &path,
            "is a link, through which another lock could be changed; put the file itself here",
        ));
    }
    let _alone = lock_dir(path.parent().unwrap_or(&path))?;
    let old = SourceFile::read_optional(&path)?;
    let mut lock = Lock::read(&path)?;
    change(&mut lock);
    if layer != Layer::Project {
        return lock.write(&path).map(|()| LockTrust::Counts);
    }
    let trust = Trust::read(places)?;
    if !old.iter().all(|file| trust.covers(file)) {
        return lock.write(&path).map(|()| LockTrust::NeedsTrust);
    }
    let new = lock.to_file(&path)?;
    Trust::accept(places, old.as_slice()).and_then(|()| Trust::accept_next(places, &new))?;
    lock.write(&path)?;
    Trust::accept(places, &[new]).map(|()| LockTrust::Counts)
}
