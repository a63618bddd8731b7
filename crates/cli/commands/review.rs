//! `skillcage review`.

use skillcage_engine::policy::Layer;
use skillcage_engine::skill::InputError;
use skillcage_engine::{Engine, Launcher, Lock, Overrides, Places};
use skillcage_review::{Checker, Report, Subject};

use crate::args::{Review, ReviewFormat};
use crate::status::{FAILED, FINE, Failure};
use crate::terminal;

pub fn run(launcher: Launcher, args: &Review) -> Result<u8, Failure> {
    let places = Places::current()?;
    let subject = Subject::open(&args.subject, &places)?;
    let checker = Checker::for_review(launcher, &places, args.policy.as_deref())?;
    let mut report = report(&checker, &subject, &places)?;
    if let Some(earlier) = &args.against {
        let old = checker.review(&Subject::open(earlier, &places)?)?;
        report.compare(old.source, &old.capabilities, &old.contents.parts);
    }
    if args.run {
        let engine = Engine::new(
            launcher,
            places,
            &Overrides { policy: args.policy.clone(), ..Overrides::default() },
        )?;
        report.trial = Some(super::block_on(checker.try_out(&engine, &subject))??);
    }
    match args.format {
        ReviewFormat::Text => terminal::print(&report.text()),
        ReviewFormat::Json => terminal::print_json(&report),
        ReviewFormat::Markdown => terminal::print(&report.markdown()),
        ReviewFormat::Html => terminal::print(&report.html()),
    }?;
    Ok(if report.has_errors { FAILED } else { FINE })
}

/// With the diff against the latest approval, if there is one.
pub fn report(checker: &Checker, subject: &Subject, places: &Places) -> Result<Report, Failure> {
    let mut report = checker.review(subject)?;
    if !subject.is_bundle
        && report.smallest_allowed_tools.is_empty()
        && report.entries.is_empty()
        && report.findings.is_empty()
    {
        return Err(
            InputError::in_file(&subject.source, "holds no skill, command or plugin").into()
        );
    }
    // A project's lock is only its own word, until the user has trusted it.
    let trust = skillcage_engine::Trust::read(places)?;
    let mut pins = Vec::new();
    for layer in [Layer::Managed, Layer::User, Layer::Project] {
        let path = Lock::path(layer, places);
        let is_trusted = layer != Layer::Project
            || skillcage_engine::skill::SourceFile::read(&path)
                .is_ok_and(|file| trust.covers(&file));
        let about = Lock::read(&path)?
            .approvals
            .into_iter()
            .filter(|pin| pin.is_about(&subject.root, &subject.name, places));
        pins.extend(about.map(|pin| (is_trusted, pin)));
    }
    if let Some((is_trusted, pin)) =
        pins.iter().max_by_key(|(is_trusted, pin)| (*is_trusted, &pin.approved_at))
    {
        let whose = if *is_trusted { "the approval" } else { "the untrusted project's approval" };
        report.compare(
            format!("{whose} of {}", pin.approved_at.split('T').next().unwrap_or_default()),
            &pin.capabilities,
            &pin.files,
        );
    }
    Ok(report)
}
