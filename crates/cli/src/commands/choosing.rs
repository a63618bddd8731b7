//! Which of a source's skills and plugins `add` installs.

use skillcage_engine::Places;
use skillcage_engine::base::InputError;
use skillcage_review::{Checker, Offer, Offers, columns};

use crate::args::Add;
use crate::status::Failure;
use crate::terminal;

const MAX_DESCRIPTION_CHARACTERS: usize = 70;

/// Nothing, if the user only wants the list or chooses nothing from it.
pub(super) fn choose(
    offers: &mut Offers,
    args: &Add,
    checker: &Checker,
    places: &Places,
) -> Result<Vec<Offer>, Failure> {
    let mut names = args.skill.clone();
    if args.all {
        return Ok(offers
            .all
            .iter()
            .filter(|offer| offer.is_here() && !offer.is_in_plugin)
            .cloned()
            .collect());
    } else if let Some(obvious) = offers.obvious().filter(|_| names.is_empty() && !args.list) {
        return Ok(vec![obvious]);
    } else if names.is_empty() {
        print_list(offers, checker, places)?;
        if args.list {
            return Ok(Vec::new());
        }
        let message = format!(
            "holds {} skills and plugins; name some with --skill NAME, or take --all",
            offers.all.len()
        );
        let answer = (!args.approval.consent.yes)
            .then(|| terminal::ask_for_line("Names to add, with spaces between them"))
            .flatten();
        names = answer
            .ok_or_else(|| InputError::in_file(skillcage_engine::mask(&args.source), message))?
            .split([' ', '\t', '\n', ','])
            .filter(|name| !name.is_empty())
            .map(str::to_owned)
            .collect();
    }
    let mut chosen = Vec::new();
    for name in names.iter().flat_map(|name| offers.members_of(name)).collect::<Vec<_>>() {
        let offer = offers.named(&name, places)?;
        if !chosen.contains(&offer) {
            chosen.push(offer);
        }
    }
    Ok(chosen)
}

fn print_list(offers: &mut Offers, checker: &Checker, places: &Places) -> Result<(), Failure> {
    let all = offers.all.clone();
    offers.load(&all)?;
    let mut rows = vec![["NAME", "KIND", "VERDICT", "DESCRIPTION"].map(str::to_owned).to_vec()];
    for (offer, done) in all.iter().zip(1..) {
        terminal::show_progress(done, all.len());
        let (kind, verdict, description) = match offer.is_here().then(|| offers.take(offer, places))
        {
            None => {
                ("plugin", "", "in another repository; it is reviewed when you add it".to_owned())
            }
            Some(Err(error)) => ("skill", "", error.message),
            Some(Ok(subject)) => {
                let kind = if subject.is_plugin() { "plugin" } else { "skill" };
                (kind, checker.review(&subject)?.verdict.level.name(), subject.description(places))
            }
        };
        let description = description.split_whitespace().collect::<Vec<_>>().join(" ");
        rows.push(vec![
            offer.name.clone(),
            kind.into(),
            verdict.into(),
            description.chars().take(MAX_DESCRIPTION_CHARACTERS).collect(),
        ]);
    }
    Ok(terminal::print(&(columns(rows.iter()).join("\n") + "\n"))?)
}
