//! `skillcage approve`.

use skillcage_engine::base::InputError;
use skillcage_engine::policy::{Layer, Request};

use skillcage_engine::{Engine, Launcher, Lock, LockTrust, Pin, timestamp};
use skillcage_review::{Checker, Reviewed};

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
    let subject = Reviewed::open(&args.subject, places)?;
    let overrides = args.policy.overrides();
    let checker = Checker::for_review(places, overrides.policy.as_deref())?;
    let report = super::review::report(&checker, &subject, places)?;
    let mut pin =
        subject.pin(&report, layer, Request::from_flags(&overrides, layer, places), places)?;
    pin.unconfined |= args.unconfined;
    terminal::print(&report.text())?;
    let beyond = if pin.unconfined {
        ", and let what cannot be confined run UNCONFINED, with your full rights"
    } else {
        ""
    };
    if !terminal::confirm(
        &format!("Approve {} with {}{beyond}", pin.name, pin.grants),
        args.consent,
    )? {
        return Ok(FAILED);
    }
    warn_if_untrusted(engine.approve(layer, Pin { approved_at: timestamp(), ..pin })?);
    let path = Lock::path(layer, places);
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
    let found = Reviewed::open(subject, places).ok().filter(|_| !subject.contains("://"));
    let path = Lock::path(layer, places);
    let is_at_place = |pin: &Pin| {
        pin.source == subject
            || places.project.join(&pin.source) == places.cwd.join(subject)
            || found.as_ref().is_some_and(|found| {
                pin.is_about(&found.root, &found.name, places)
                    && (found.skill.as_os_str().is_empty() || pin.skill == found.skill)
            })
    };
    let approvals = Lock::read(&path)?.approvals;
    let namesakes: Vec<_> =
        approvals.iter().filter(|pin| pin.name == subject).map(|pin| pin.source.as_str()).collect();
    let goes_by_name = found.is_none() && !approvals.iter().any(is_at_place);
    // A skill of that name that still lies elsewhere is another project's.
    let is_meant = |pin: &Pin| {
        is_at_place(pin)
            || (goes_by_name
                && pin.name == subject
                && (pin.anywhere || !places.project.join(&pin.source).exists()))
    };
    if goes_by_name
        && !namesakes.is_empty()
        && approvals.iter().filter(|pin| is_meant(pin)).count() != 1
    {
        return Err(InputError::in_file(
            &path,
            format!(
                "{subject} is not here; name the approval by its place: {}",
                namesakes.join(", ")
            ),
        )
        .into());
    }
    warn_if_untrusted(engine.revoke(layer, subject, is_meant)?);
    terminal::diagnostic(&terminal::line(&format!("revoked {subject} in {}", path.display())));
    Ok(FINE)
}

fn warn_if_untrusted(trust: LockTrust) {
    if trust == LockTrust::NeedsTrust {
        terminal::warning(
            "this lock has approvals that you have not accepted; it counts once you run `skillcage trust`",
        );
    }
}
