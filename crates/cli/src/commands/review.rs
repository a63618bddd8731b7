//! `skillcage review`.

use skillcage_engine::skill::InputError;
use skillcage_engine::{Engine, Launcher, Lock, Overrides, Places, Trust};
use skillcage_review::{Checker, Colours, Earlier, Report, Reviewed, Texts};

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
            let mut report = report(&checker, &subject, &places)?;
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
            if args.run {
                report.trial =
                    Some(skillcage_agents::block_on(checker.try_out(&engine()?, &subject))??);
            }
            report
        }
    };
    match args.format {
        ReviewFormat::Text if report.digest.is_empty() && report.parts.is_empty() => {
            terminal::print("No agent has a skill or plugin here.\n")
        }
        ReviewFormat::Text => print(&report),
        ReviewFormat::Json => terminal::print_json(&report),
        ReviewFormat::Markdown => terminal::print(&report.markdown()),
        ReviewFormat::Html => terminal::print(&report.html()),
    }?;
    Ok(args.fail_on.status(report.findings.iter().map(|finding| finding.severity)))
}

pub fn print(report: &Report) -> std::io::Result<()> {
    terminal::print(&report.text(if terminal::has_colour(&std::io::stdout()) {
        Colours::On
    } else {
        Colours::Off
    }))
}

/// With the diff against the latest approval, if there is one.
pub fn report(checker: &Checker, subject: &Reviewed, places: &Places) -> Result<Report, Failure> {
    let mut report = checker.review(subject)?;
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
