//! `skillcage review`.

use skillcage_engine::skill::InputError;
use skillcage_engine::{Engine, Launcher, Lock, Overrides, Places, Trust};
use skillcage_review::{Checker, Report, Reviewed};

use crate::args::{Review, ReviewFormat};
use crate::status::{FAILED, FINE, Failure};
use crate::terminal;

pub fn run(launcher: Launcher, args: &Review) -> Result<u8, Failure> {
    let places = Places::current()?;
    let subject = Reviewed::open(&args.subject, &places)?;
    let checker = Checker::for_review(&places, args.policy.as_deref())?;
    let mut report = report(&checker, &subject, &places)?;
    if let Some(earlier) = &args.against {
        let old = checker.review(&Reviewed::open(earlier, &places)?)?;
        report.compare(old.source, &old.capabilities, &old.contents.parts);
    }
    if args.run {
        let engine = Engine::new(
            launcher,
            places,
            &Overrides { policy: args.policy.clone(), ..Overrides::default() },
        )?;
        report.trial = Some(skillcage_agents::block_on(checker.try_out(&engine, &subject))??);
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
pub fn report(checker: &Checker, subject: &Reviewed, places: &Places) -> Result<Report, Failure> {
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
    let trust = Trust::read(places)?;
    if let Some((is_trusted, pin)) =
        Lock::latest_approval(&subject.root, &subject.name, places, |file| trust.covers(file))?
    {
        let whose = if is_trusted { "the approval" } else { "the untrusted project's approval" };
        report.compare(
            format!("{whose} of {}", pin.approved_at.split('T').next().unwrap_or_default()),
            &pin.capabilities,
            &pin.files,
        );
    }
    Ok(report)
}
