//! Adds approvals to a lock and takes them out, with the record and the trust that go with that.

use skillcage_base::{InputError, Places, SourceFile, Versioned};
use skillcage_policy::Layer;

use crate::audit::Event;
use crate::error::Error;
use crate::lock::{Lock, Pin};
use crate::planner::Planner;
use crate::trust::Trust;

/// Whether a lock counts after a change to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum LockTrust {
    /// It does.
    Counts,
    /// It is the project's, and has approvals that the user has not accepted.
    NeedsTrust,
}

impl Planner {
    /// Puts `pin` in the place of any earlier approval of the same thing.
    pub fn approve(&self, layer: Layer, pin: Pin) -> Result<LockTrust, Error> {
        let Pin { name, source, digest, grants, .. } = &pin;
        let lock = &Lock::path(layer, &self.places);
        self.record([Event::Approval { skill: name, source, digest, grants, lock }])?;
        Ok(change_lock(layer, &self.places, |lock| {
            lock.approvals.retain(|earlier| !earlier.is_for_same(&pin, &self.places));
            lock.approvals.push(pin);
            lock.approvals.sort_by(|a, b| (&a.source, &a.skill).cmp(&(&b.source, &b.skill)));
        })?)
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
    let trust = Trust::read(places)?;
    let was_trusted = SourceFile::read_optional(&path)?.is_none_or(|file| trust.covers(&file));
    Lock::update(&path, || Lock::read(&path), change)?;
    match layer {
        Layer::Project if was_trusted => Trust::accept(places, &[SourceFile::read(&path)?])?,
        Layer::Project => return Ok(LockTrust::NeedsTrust),
        _ => {}
    }
    Ok(LockTrust::Counts)
}
