//! `skillcage restore`: installs exactly the versions that the locks pin.

use std::path::Path;

use skillcage_engine::base::{InputError, real_path};
use skillcage_engine::policy::Layer;
use skillcage_engine::{Engine, Launcher, Lock, Overrides, Pin, Places, pinned_contents};
use skillcage_review::{Checker, Level, Reviewed};

use super::add::{is_plain_place, parse, worst_status};
use crate::status::{FAILED, FINE, Failure};
use crate::terminal::{self, Consent};

/// The only folders of a project that its lock can have a skill put into.
const SKILL_FOLDERS: [&str; 2] = [".claude/skills", ".agents/skills"];

pub fn run(launcher: Launcher, consent: Consent) -> Result<u8, Failure> {
    let engine = Engine::new(launcher, Places::current()?, &Overrides::default())?;
    let mut pins = Vec::new();
    for layer in [Layer::Project, Layer::User] {
        let approvals = Lock::read(&Lock::path(layer, &engine.places))?.approvals;
        pins.extend(
            approvals.into_iter().filter(|pin| pin.added_from.is_some()).map(|pin| (layer, pin)),
        );
    }
    if pins.is_empty() {
        terminal::diagnostic("no lock pins anything that `skillcage add` has installed");
    }
    Ok(worst_status(pins.iter().map(|(layer, pin)| restore(&engine.places, *layer, pin, consent))))
}

fn restore(places: &Places, layer: Layer, pin: &Pin, consent: Consent) -> Result<u8, Failure> {
    let root = real_path(&places.project.join(&pin.source));
    let is_in_skills = SKILL_FOLDERS
        .iter()
        .any(|folder| root.parent() == Some(&real_path(&places.project.join(folder))));
    if !is_plain_place(pin, &root)
        || (layer == Layer::Project && !(is_in_skills && root.starts_with(&places.project)))
    {
        return Err(InputError::in_file(
            &pin.source,
            "is no place for a skill, so it is not restored",
        )
        .into());
    } else if root.exists() {
        return check_present(pin, &root);
    }
    let mut source = parse(pin.added_from.as_deref().unwrap_or_default(), places)?;
    source.reference = pin.commit.clone().unwrap_or(source.reference);
    let subject = Reviewed::fetch_bundle(&source, places)?;
    let report = Checker::for_review(places, None)?.review(&subject)?;
    if !report.contents.has_digest(&pin.digest) {
        return Err(InputError::in_file(
            &subject.source,
            "does not have the digest that the lock pins, and was not installed",
        )
        .into());
    }
    // Nobody has seen what a lock that is not trusted pins.
    let counts = pin.counts(layer, places)?;
    if !counts {
        super::review::print(&report, false)?;
        if report.verdict.level == Level::Dangerous {
            terminal::error(&format!(
                "{} is dangerous, and is restored only after `skillcage trust`",
                pin.name
            ));
            return Ok(FAILED);
        }
    }
    if !terminal::confirm(&format!("Install {} from {}", pin.name, subject.source), consent)? {
        return Ok(FAILED);
    }
    subject.install(&report.digest, &root, |_| false)?;
    let until = if counts { "" } else { "; its approval counts after `skillcage trust`" };
    terminal::diagnostic(&terminal::line(&format!(
        "restored {} in {}{until}",
        pin.name,
        root.display()
    )));
    Ok(FINE)
}

fn check_present(pin: &Pin, root: &Path) -> Result<u8, Failure> {
    let contents = pinned_contents(root, None)?;
    if !contents.has_digest(&pin.digest) {
        let files = contents.changed_since(&pin.files).join(", ");
        return Err(InputError::in_file(
            root,
            format!("differs from the lock in {files}; move the folder away first"),
        )
        .into());
    }
    terminal::diagnostic(&terminal::line(&format!("{} is as the lock pins it", pin.name)));
    Ok(FINE)
}
