//! `skillcage approve`: pins a skill or plugin in a lock, together with its grants, or revokes that.

use skillcage_engine::base::InputError;
use skillcage_engine::policy::{ApprovalStatus, Layer, Request, Switch};
use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, SystemTime};

use skillcage_engine::{Engine, Launcher, Lock, LockTrust, Owner, Pin, timestamp};
use skillcage_review::{Checker, Level, Report, Reviewed, ShownFinding, Texts};

use crate::args::{ApprovalFlags, Approve};
use crate::status::{FAILED, FINE, Failure};
use crate::terminal;

const MAX_NAMED_FINDINGS: usize = 5;

/// The steps that `approve`, `add` and `update` share.
pub(super) struct Approving<'a> {
    pub engine: &'a Engine,
    pub flags: &'a ApprovalFlags,
    pub layer: Layer,
}

impl Approving<'_> {
    pub(super) fn pin(&self, subject: &Reviewed, report: &Report) -> Result<Pin, Failure> {
        let places = &self.engine.places;
        let pin = subject.pin(report, self.layer, self.given_grants(), places)?;
        Ok(Pin {
            reason: self.flags.reason.clone(),
            expires_at: self
                .flags
                .expires
                .as_deref()
                .map(end_of_approval)
                .transpose()?
                .or(pin.expires_at.clone()),
            ..pin
        })
    }

    /// Reviews the subject, with a trial if the flags ask for one or the person wants one.
    pub(super) fn review(&self, checker: &Checker, subject: &Reviewed) -> Result<Report, Failure> {
        let report =
            super::review::review(checker, subject, self.flags.run.then_some(self.engine))?;
        let may_ask = !self.flags.run && !self.flags.consent.yes;
        let question = format!(
            "First try {}'s code in the sandbox, with decoy secrets and no real network? [y/N]",
            subject.name
        );
        if may_ask
            && report.has_code()
            && report.verdict.level < Level::Dangerous
            && terminal::ask_for_line(&terminal::line(&question))
                .is_some_and(|answer| answer.trim().to_lowercase().starts_with('y'))
        {
            return super::review::review(checker, subject, Some(self.engine));
        }
        Ok(report)
    }

    pub(super) fn given_grants(&self) -> Request {
        Request::from_flags(&self.flags.policy.overrides(), self.layer, &self.engine.places)
    }

    /// Shows the report first.
    pub(super) fn ask(&self, verb: &str, report: &Report, pin: &Pin) -> Result<bool, Failure> {
        super::review::print(report, self.flags.full)?;
        let dangers =
            report.findings.iter().filter(|finding| Level::of(finding) == Level::Dangerous);
        let open: BTreeSet<_> = dangers
            .map(ShownFinding::id)
            .filter(|id| !self.flags.accept.iter().any(|given| given.starts_with(id)))
            .collect();
        if !open.is_empty() && !self.flags.accept_danger {
            let flags: String =
                open.iter().take(MAX_NAMED_FINDINGS).map(|id| format!(" --accept {id}")).collect();
            terminal::error(&format!(
                "{} is dangerous, and was not approved; `--full` shows each finding. If you have read them and accept them, add{flags}, or --accept-danger for all",
                pin.name
            ));
            return Ok(false);
        }
        let until =
            pin.expires_at.as_ref().map(|time| format!(" until {time}")).unwrap_or_default();
        let beyond = if pin.unconfined {
            ", and let what cannot be confined run UNCONFINED, with your full rights"
        } else {
            ""
        };
        Ok(terminal::confirm(
            &format!(
                "{verb} {} (verdict: {}) with {}{until}{beyond}",
                pin.name,
                report.verdict.level.name(),
                pin.grants
            ),
            self.flags.consent,
        )?)
    }

    pub(super) fn store(&self, pin: Pin, root: &Path) -> Result<(), Failure> {
        warn_if_untrusted(store(
            self.engine,
            self.layer,
            Pin { approved_at: timestamp(), ..pin },
            root,
        )?);
        Ok(())
    }
}

/// `root` is where the approved version lies now.
pub(super) fn store(
    engine: &Engine,
    layer: Layer,
    pin: Pin,
    root: &Path,
) -> Result<LockTrust, Failure> {
    Texts::of(root)?.keep(&pin, &engine.places)?;
    let trust = engine.approve(layer, pin)?;
    if let Some(setting) =
        engine.policy.switched_off(Switch::UserGrants).filter(|_| layer != Layer::Managed)
    {
        terminal::warning(&format!(
            "this approval does not count here, since {setting} leaves approvals to the administrator"
        ));
    }
    let _ = engine.compile_helpers(root).inspect_err(|error| terminal::warning(&error.to_string()));
    Ok(trust)
}

fn end_of_approval(when: &str) -> Result<String, InputError> {
    const LATEST: Duration = Duration::from_secs(1000 * 365 * 24 * 60 * 60);
    let (now, duration) = (
        SystemTime::now(),
        humantime::parse_duration(when).ok().filter(|duration| *duration < LATEST),
    );
    let end = duration
        .map(|duration| now + duration)
        .or_else(|| humantime::parse_rfc3339_weak(&format!("{when} 00:00:00")).ok());
    let end = end.filter(|end| *end > now).ok_or_else(|| {
        InputError::in_file(
            "--expires",
            format!(
                "`{when}` is neither a time such as 90d nor a date to come, such as 2099-01-31"
            ),
        )
    })?;
    Ok(humantime::format_rfc3339_seconds(end).to_string())
}

pub fn run(launcher: Launcher, args: &Approve) -> Result<u8, Failure> {
    // This also refuses a grant that is misspelled or above a ceiling, before anyone is asked.
    let engine = args.approval.policy.engine(launcher)?;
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
    let policy = args.approval.policy.overrides().policy;
    if policy.is_some() {
        terminal::warning(
            "--policy only judges the report; the approval holds the grants given as flags",
        );
    }
    let subject = Reviewed::open(&args.subject, places)?;
    let report = super::review::report(
        &Checker::for_review(places, policy.as_deref())?,
        &subject,
        places,
        args.approval.run.then_some(&engine),
    )?;
    let approving = Approving { engine: &engine, flags: &args.approval, layer };
    let mut pin = approving.pin(&subject, &report)?;
    pin.unconfined |= args.unconfined;
    if !approving.ask("Approve", &report, &pin)? {
        return Ok(FAILED);
    }
    approving.store(pin, &subject.root)?;
    if let ApprovalStatus::Blocked { setting, .. } =
        engine.approval_of(Owner::Path(&subject.root))?.status
    {
        terminal::warning(&format!("this approval does not count, since {setting} blocks it"));
    }
    let path = Lock::path(layer, places);
    terminal::diagnostic(&terminal::line(&format!(
        "approved {} in {}",
        subject.name,
        path.display()
    )));
    Ok(FINE)
}

/// Revokes an approval by name or source, since the skill itself may be gone.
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

pub(super) fn warn_if_untrusted(trust: LockTrust) {
    if trust == LockTrust::NeedsTrust {
        terminal::warning(
            "this lock has approvals that you have not accepted; it counts once you run `skillcage trust`",
        );
    }
}
