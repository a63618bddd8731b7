//! `skillcage approve`.

use std::path::Path;

use serde_json::json;
use skillcage_engine::policy::{Layer, PinnedGrants};
use skillcage_engine::skill::{InputError, SourceFile};
use skillcage_engine::{Engine, Launcher, Lock, Pin, Places, Trust, Versioned, timestamp};
use skillcage_review::{Checker, Subject};

use crate::args::Approve;
use crate::status::{FAILED, FINE, Failure};
use crate::terminal;

pub fn run(launcher: Launcher, args: &Approve) -> Result<u8, Failure> {
    // This also refuses a grant that is misspelled or above a ceiling, before anyone is asked.
    let engine = args.policy.engine(launcher)?;
    let places = &engine.places;
    let layer = if args.project {
        Layer::Project
    } else if args.managed {
        Layer::Managed
    } else {
        Layer::User
    };
    if args.revoke {
        return revoke(&engine, layer, &args.subject);
    }
    if args.policy.overrides().policy.is_some() {
        terminal::warning(
            "--policy only judges the report; the approval holds the grants given as flags",
        );
    }
    let subject = Subject::open(&args.subject, places)?;
    if !subject.is_bundle {
        return Err(InputError::in_file(
            &subject.source,
            "is not one skill or one plugin; approve each by its own path",
        )
        .into());
    }
    let anywhere = subject.is_remote() || layer == Layer::Managed;
    let source = match subject.root.strip_prefix(&places.project) {
        _ if anywhere || layer == Layer::User => subject.source.clone(),
        Ok(relative) => Path::new(".").join(relative).display().to_string(),
        Err(_) => {
            return Err(InputError::in_file(
                &subject.source,
                "lies outside the project, so the project's lock cannot pin it",
            )
            .into());
        }
    };
    let overrides = args.policy.overrides();
    let report = super::review::report(
        &Checker::for_review(launcher, places, overrides.policy.as_deref())?,
        &subject,
        places,
    )?;

    let path = Lock::path(layer, places);
    let is_same = |pin: &Pin| {
        pin.skill == subject.skill
            && pin.anywhere == anywhere
            && pin.is_about(&subject.root, &subject.name, places)
    };
    let given = PinnedGrants::from_flags(&overrides, layer == Layer::Project, places);
    // Approving an update must not silently drop what the skill needs.
    let earlier = Lock::read(&path)?
        .approvals
        .into_iter()
        .find(|pin| is_same(pin) && pin.source.split('#').next() == source.split('#').next())
        .map(|pin| pin.grants);
    let grants = if given == PinnedGrants::default() { earlier.unwrap_or_default() } else { given };
    terminal::print(&report.text())?;
    if !terminal::confirm(&format!("Approve {} with {grants}", subject.name), args.yes)? {
        return Ok(FAILED);
    }

    engine.record(vec![json!({"event": "approval", "skill": subject.name, "source": source, "digest": report.digest, "grants": grants, "lock": path})])?;
    let pin = Pin {
        name: subject.name.clone(),
        source,
        anywhere,
        skill: subject.skill.clone(),
        digest: report.digest,
        approved_at: timestamp(),
        grants,
        capabilities: report.capabilities,
        files: report.contents.parts,
    };
    change_lock(layer, places, |lock| {
        lock.approvals.retain(|pin| !is_same(pin));
        lock.approvals.push(pin);
        lock.approvals.sort_by(|a, b| (&a.source, &a.skill).cmp(&(&b.source, &b.skill)));
    })?;
    terminal::diagnostic(&terminal::line(&format!(
        "approved {} in {}",
        subject.name,
        path.display()
    )));
    Ok(FINE)
}

/// By name or source, since the skill itself may be gone.
fn revoke(engine: &Engine, layer: Layer, subject: &str) -> Result<u8, Failure> {
    let places = &engine.places;
    let found = Subject::open(subject, places).ok().filter(|_| !subject.contains("://"));
    let is_meant = |pin: &Pin| {
        let is_found =
            found.as_ref().is_some_and(|found| pin.is_about(&found.root, &found.name, places));
        is_found
            || pin.name == subject
            || pin.source == subject
            || places.project.join(&pin.source) == places.cwd.join(subject)
    };
    let path = Lock::path(layer, places);
    if !Lock::read(&path)?.approvals.iter().any(is_meant) {
        return Err(InputError::in_file(path, format!("has no approval of {subject}")).into());
    }
    change_lock(layer, places, |lock| lock.approvals.retain(|pin| !is_meant(pin)))?;
    engine.record(vec![json!({"event": "revocation", "skill": subject, "lock": path})])?;
    terminal::diagnostic(&terminal::line(&format!("revoked {subject} in {}", path.display())));
    Ok(FINE)
}

/// The user's own change to a project's lock keeps it trusted, but does not vouch for others' entries.
fn change_lock(
    layer: Layer,
    places: &Places,
    change: impl FnOnce(&mut Lock),
) -> Result<(), InputError> {
    let path = Lock::path(layer, places);
    let trust = Trust::read(places)?;
    let was_trusted = SourceFile::read_optional(&path)?.is_none_or(|file| trust.covers(&file));
    Lock::update(&path, || Lock::read(&path), change)?;
    match (layer, was_trusted) {
        (Layer::Project, true) => Trust::accept(places, &[SourceFile::read(&path)?]),
        (Layer::Project, false) => {
            terminal::warning(
                "this lock has approvals that you have not accepted; it counts once you run `skillcage trust`",
            );
            Ok(())
        }
        _ => Ok(()),
    }
}
