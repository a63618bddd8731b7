//! `skillcage review`: gives a verdict on a skill or plugin, or on all that are installed.

use skillcage_engine::skill::InputError;
use skillcage_engine::{Engine, Launcher, Lock, Overrides, Places, Trust};
use skillcage_review::{Checker, Colours, Detail, Earlier, Report, Reviewed, Texts};

use crate::args::{Review, ReviewFormat};
use crate::status::Failure;
use crate::terminal;

pub fn run(launcher: Launcher, args: &Review) -> Result<u8, Failure> {
    let places = Places::current()?;
    let checker = Checker::for_review(&places, args.policy.as_deref())?;
    let engine = || {
        Engine::new(
            launcher,
            places.clone(),
            &Overrides { policy: args.policy.clone(), ..Overrides::default() },
        )
    };
    let report = match &args.subject {
        None => checker.take_stock(&*engine()?, terminal::show_progress)?,
        Some(subject) => {
            let subject = Reviewed::open(subject, &places)?;
            let trying = args.run.then(engine).transpose()?;
            let mut report = report(&checker, &subject, &places, trying.as_ref())?;
            if let Some(earlier) = &args.against {
                let earlier = Reviewed::open(earlier, &places)?;
                let (old, texts) = (checker.review(&earlier)?, Texts::of(&earlier.root)?);
                report.compare(
                    &Earlier {
                        name: old.source,
                        capabilities: &old.capabilities,
                        files: &old.contents.parts,
                        texts,
                    },
                    &subject.root,
                )?;
            }
            report
        }
    };
    match args.format {
        ReviewFormat::Text if report.digest.is_empty() && report.parts.is_empty() => {
            terminal::print("No agent has a skill or plugin here.\n")
        }
        ReviewFormat::Text => print(&report, args.full),
        ReviewFormat::Json => terminal::print_json(&report),
        ReviewFormat::Markdown => terminal::print(&report.markdown(detail(args.full))),
        ReviewFormat::Html => terminal::print(&report.html()),
    }?;
    Ok(args.fail_on.status(
        report.findings.iter().filter(|finding| !finding.unused).map(|finding| finding.severity),
    ))
}

fn detail(is_full: bool) -> Detail {
    if is_full { Detail::Full } else { Detail::Short }
}

/// Reviews the subject. With `trying`, that engine also runs a trial.
pub fn review(
    checker: &Checker,
    subject: &Reviewed,
    trying: Option<&Engine>,
) -> Result<Report, Failure> {
    Ok(match trying {
        Some(engine) => skillcage_agents::block_on(checker.review_with_trial(engine, subject))??,
        None => checker.review(subject)?,
    })
}

pub fn print(report: &Report, is_full: bool) -> std::io::Result<()> {
    terminal::print(&report.text(
        detail(is_full),
        if terminal::has_colour(&std::io::stdout()) { Colours::On } else { Colours::Off },
    ))
}

/// Reviews the subject, and adds the diff against the latest approval if there is one.
pub fn report(
    checker: &Checker,
    subject: &Reviewed,
    places: &Places,
    trying: Option<&Engine>,
) -> Result<Report, Failure> {
    let mut report = review(checker, subject, trying)?;
    if !subject.is_bundle
        && report.smallest_allowed_tools.is_empty()
        && report.entries.is_empty()
        && report.findings.is_empty()
        && report.parts.is_empty()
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
        let by = pin.approved_by.as_ref().map(|name| format!(" by {name}")).unwrap_or_default();
        let name =
            format!("{whose} of {}{by}", pin.approved_at.split('T').next().unwrap_or_default());
        report.compare(
            &Earlier {
                name,
                capabilities: &pin.capabilities,
                files: &pin.files,
                texts: Texts::of_approval(&pin, places),
            },
            &subject.root,
        )?;
    }
    Ok(report)
}
