//! Turns what was reviewed into an approval.

use std::path::Path;

use skillcage_engine::policy::{Layer, Request};
use skillcage_engine::skill::InputError;
use skillcage_engine::{Error, Lock, Pin, Places, timestamp};

use crate::checker::Checker;
use crate::report::Report;
use crate::reviewed::Reviewed;

/// The address that the user commits under, or else their account.
fn approver(places: &Places) -> Option<String> {
    let email =
        crate::staged::output(crate::targets::git(Path::new("/")).args(["config", "user.email"]))
            .unwrap_or_default();
    Some(String::from_utf8_lossy(&email).trim().to_owned())
        .filter(|email| !email.is_empty())
        .or_else(|| places.env.get("USER").cloned())
}

impl Reviewed {
    /// The approval of just what `report` shows, for the lock of `layer`.
    pub fn pin(
        &self,
        report: &Report,
        layer: Layer,
        grants: Request,
        places: &Places,
    ) -> Result<Pin, InputError> {
        let refuse = |message| Err(InputError::in_file(&self.source, message));
        let anywhere = self.is_remote() || layer == Layer::Managed;
        let source = match self.root.strip_prefix(&places.project) {
            _ if !self.is_bundle => {
                return refuse("is not one skill or one plugin; approve each by its own path");
            }
            _ if anywhere || layer == Layer::User => self.source.clone(),
            Ok(relative) => Path::new(".").join(relative).display().to_string(),
            Err(_) => {
                return refuse("lies outside the project, so the project's lock cannot pin it");
            }
        };
        let mut pin = Pin {
            name: self.name.clone(),
            source,
            anywhere,
            skill: self.skill.clone(),
            digest: report.digest.clone(),
            approved_at: timestamp(),
            approved_by: approver(places),
            reason: None,
            expires_at: None,
            added_from: None,
            commit: self.commit.clone(),
            grants,
            unconfined: false,
            capabilities: report.capabilities.clone(),
            files: report.contents.parts.clone(),
        };
        // Approving an update must not silently drop what the skill needs.
        let is_earlier = |other: &Pin| {
            other.is_for_same(&pin, places)
                && (!anywhere || other.source.split('#').next() == pin.source.split('#').next())
        };
        let earlier =
            Lock::read(&Lock::path(layer, places))?.approvals.into_iter().find(is_earlier);
        if let Some(earlier) = earlier
            && !earlier.has_expired()
            && earlier.counts(layer, places)?
        {
            pin.expires_at = earlier.expires_at;
            pin.grants = earlier.grants.with(pin.grants);
            (pin.added_from, pin.commit) = if earlier.digest == pin.digest {
                (earlier.added_from, pin.commit.or(earlier.commit))
            } else {
                (None, pin.commit)
            };
            pin.unconfined = earlier.unconfined && earlier.digest == pin.digest;
        }
        Ok(pin)
    }
}

/// The approval that "always" stands for: of the very version at `path` that had this digest.
pub fn approval_of_version(
    path: &Path,
    digest: Option<&str>,
    grants: Request,
    places: &Places,
) -> Result<Pin, Error> {
    let subject = Reviewed::open(&path.display().to_string(), places)?;
    let report = Checker::for_review(places, None)?.review(&subject)?;
    if digest != Some(&report.digest) {
        return Err(InputError::in_file(
            path,
            "may have changed since it ran; look at it with `skillcage approve`",
        )
        .into());
    }
    let pin = subject.pin(&report, Layer::User, grants, places)?;
    crate::Texts::of(&subject.root)?.keep(&pin, places)?;
    Ok(pin)
}
