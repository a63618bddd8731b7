//! `skillcage add`, `update` and `remove`: fetch, review, install and approve skills and plugins, and take them away again.

use std::path::{Component, Path, PathBuf};

use skillcage_agents::claude_code;
use skillcage_agents::others::{self, Agent};
use skillcage_engine::base::{path_key, real_path, replace_private_file};
use skillcage_engine::changes::Storage;
use skillcage_engine::policy::Layer;
use skillcage_engine::skill::InputError;
use skillcage_engine::{Engine, Launcher, Lock, Overrides, Pin, Places, pinned_contents};
use skillcage_review::{
    Checker, Earlier, Offers, RemoteSource, Report, Reviewed, Texts, uninstall,
};

use super::approve::{Approving, warn_if_untrusted};
use crate::args::{Add, Remove, Update};
use crate::status::{FAILED, FINE, Failure};
use crate::terminal;

pub(super) fn parse(source: &str, places: &Places) -> Result<RemoteSource, InputError> {
    RemoteSource::parse(source, &places.cwd).ok_or_else(|| InputError::in_file(source, "is not OWNER/REPO, no git URL, and no .zip, .skill or .tgz file; for a folder, use `skillcage approve`"))
}

pub fn add(launcher: Launcher, args: &Add) -> Result<u8, Failure> {
    let engine = args.approval.policy.engine(launcher)?;
    let places = &engine.places;
    let checker = Checker::for_review(places, args.approval.policy.overrides().policy.as_deref())?;
    let mut offers = Offers::fetch(&parse(&args.source, places)?)?;
    let chosen = super::choosing::choose(&mut offers, args, &checker, places)?;
    offers.load(&chosen)?;
    let layer = if args.project { Layer::Project } else { Layer::User };
    let approving = Approving { engine: &engine, flags: &args.approval, layer };
    if !chosen.is_empty() && !is_protected(&args.agent, &engine) {
        terminal::warning(&format!(
            "{0} is not connected to skillcage, so what you add runs there UNCONFINED; run `skillcage install {0}` first",
            args.agent
        ));
    }
    let each = chosen
        .iter()
        .map(|offer| add_one(&approving, &checker, &offers.take(offer, places)?, args));
    Ok(worst_status(each))
}

fn is_protected(agent: &str, engine: &Engine) -> bool {
    match Agent::ALL.into_iter().find(|other| other.name() == agent) {
        Some(other) => others::install::check(other, &engine.places).is_some(),
        None => claude_code::protection::check(engine).is_some(),
    }
}

/// Reports each failure, and gives the worst status. One item that fails must not hold back the others.
pub(super) fn worst_status(results: impl Iterator<Item = Result<u8, Failure>>) -> u8 {
    let status = |failure: Failure| {
        failure.report();
        failure.status()
    };
    results.map(|result| result.unwrap_or_else(status)).max().unwrap_or(FINE)
}

fn add_one(
    approving: &Approving<'_>,
    checker: &Checker,
    subject: &Reviewed,
    args: &Add,
) -> Result<u8, Failure> {
    let places = &approving.engine.places;
    if subject.is_plugin() && args.agent != "claude-code" {
        let message = "is a plugin, which only Claude Code loads; name its skills with --skill";
        return Err(InputError::in_file(&subject.source, message).into());
    }
    let home = match (args.agent.as_str(), args.project) {
        ("claude-code", false) => places.claude_dir(),
        ("claude-code", true) => places.project.join(".claude"),
        (_, false) => places.home.join(".agents"),
        (_, true) => places.project.join(".agents"),
    };
    let target = home.join("skills").join(&subject.name);
    if target.symlink_metadata().is_ok()
        && !is_left_unapproved(&target, &unapproved_digest(&target, places))
    {
        return Err(InputError::in_file(
            &target,
            format!(
                "is there already; `skillcage update {}` updates what `add` installed",
                subject.name
            ),
        )
        .into());
    }
    install(approving, subject, &approving.review(checker, subject)?, &target, None)
}

fn install(
    approving: &Approving<'_>,
    subject: &Reviewed,
    report: &Report,
    target: &Path,
    earlier: Option<&Pin>,
) -> Result<u8, Failure> {
    let places = &approving.engine.places;
    let verb = if earlier.is_some() { "Update and approve" } else { "Install and approve" };
    let placed = Reviewed::installed(&subject.name, &real_path(target));
    let mut pin = Pin {
        added_from: Some(subject.source.clone()),
        commit: subject.commit.clone(),
        ..approving.pin(&placed, report)?
    };
    // What another skill of this name was once granted is not this one's.
    if report.diff.is_none() {
        pin.grants = approving.given_grants();
    }
    approving.engine.check_approving(&pin)?;
    if !approving.ask(verb, report, &pin)? {
        return Ok(FAILED);
    }
    // The user may have edited it while the question stood.
    earlier.map(|earlier| require_unedited(earlier, target, places)).transpose()?;
    let mark = installing_mark(target, places);
    let unapproved = unapproved_digest(target, places);
    replace_private_file(&mark, report.digest.as_bytes())?;
    let is_as_installed = |root: &Path| match earlier {
        Some(pin) => edits_in(pin, root, &unapproved).is_ok_and(|edits| edits.is_none()),
        None => is_left_unapproved(root, &unapproved),
    };
    let root = subject.install(&report.digest, target, is_as_installed)?;
    approving.store(pin, &root)?;
    let _ = std::fs::remove_file(mark);
    let commit =
        subject.commit.as_ref().map(|commit| format!(", at commit {commit}")).unwrap_or_default();
    terminal::diagnostic(&terminal::line(&format!(
        "installed {} in {}{commit}",
        subject.name,
        target.display()
    )));
    Ok(FINE)
}

pub(super) fn is_plain_place(pin: &Pin, root: &Path) -> bool {
    Path::new(&pin.source).components().all(|part| part != Component::ParentDir)
        && root.ends_with(&pin.name)
}

/// What `add` has installed for this user and this project, or those of them that have this name.
fn added(name: Option<&str>, places: &Places) -> Result<Vec<(Layer, Pin, PathBuf)>, InputError> {
    let mut found = Vec::new();
    for layer in [Layer::Project, Layer::User] {
        for pin in Lock::read(&Lock::path(layer, places))?
            .approvals
            .into_iter()
            .filter(|pin| pin.added_from.is_some())
        {
            let root = real_path(&places.project.join(&pin.source));
            // A project's lock is anyone's word, and must not choose what is fetched, replaced or removed.
            let is_in_place = is_plain_place(&pin, &root)
                && (layer == Layer::User
                    || (root.starts_with(&places.project) && pin.counts(layer, places)?));
            let is_meant = name.is_none_or(|name| {
                pin.name == name
                    || places.cwd.join(name).canonicalize().is_ok_and(|path| path == root)
            });
            if is_in_place && is_meant {
                found.push((layer, pin, root));
            }
        }
    }
    match (name, found.len()) {
        (Some(name), 0) => Err(InputError::in_file(
            name,
            "was not installed by `skillcage add`, or was approved again after an edit; a teammate's lock counts after `skillcage trust`",
        )),
        (Some(name), 2..) => {
            let paths: Vec<_> =
                found.iter().map(|(_, _, root)| root.display().to_string()).collect();
            Err(InputError::in_file(
                name,
                format!("is installed more than once; name one by its path: {}", paths.join(", ")),
            ))
        }
        _ => Ok(found),
    }
}

/// Holds the digest of a version from when it is installed until it is approved, which a kill may prevent.
fn installing_mark(root: &Path, places: &Places) -> PathBuf {
    places.state_dir().join("installing").join(path_key(&real_path(root)))
}

fn unapproved_digest(root: &Path, places: &Places) -> String {
    std::fs::read_to_string(installing_mark(root, places)).unwrap_or_default()
}

/// Whether `root` is just what a killed `add` has left.
fn is_left_unapproved(root: &Path, unapproved: &str) -> bool {
    !unapproved.is_empty()
        && !root.join(".git").exists()
        && pinned_contents(root, None).is_ok_and(|contents| contents.digest == unapproved)
}

/// The files in which `root` differs both from the approval and from the digest `unapproved`.
fn edits_in(pin: &Pin, root: &Path, unapproved: &str) -> Result<Option<String>, InputError> {
    let contents = root.exists().then(|| pinned_contents(root, None)).transpose()?;
    let edited = contents
        .filter(|contents| !contents.has_digest(&pin.digest) && contents.digest != unapproved);
    Ok(edited
        .map(|contents| contents.changed_since(&pin.files).join(", "))
        .or(root.join(".git").exists().then(|| ".git".into())))
}

/// The user's own edits would be lost.
fn require_unedited(pin: &Pin, root: &Path, places: &Places) -> Result<(), InputError> {
    let unapproved = unapproved_digest(root, places);
    match edits_in(pin, root, &unapproved)? {
        Some(files) => Err(InputError::in_file(
            root,
            format!("has changes of your own in {files}; move the folder away first"),
        )),
        None => Ok(()),
    }
}

pub fn update(launcher: Launcher, args: &Update) -> Result<u8, Failure> {
    let engine = args.approval.policy.engine(launcher)?;
    let checker =
        Checker::for_review(&engine.places, args.approval.policy.overrides().policy.as_deref())?;
    let all = added(args.skill.as_deref(), &engine.places)?;
    if all.is_empty() {
        terminal::diagnostic(
            "`skillcage add` has installed nothing here; a teammate's lock counts after `skillcage trust`",
        );
    }
    Ok(worst_status(all.into_iter().map(|(layer, pin, root)| {
        let approving = Approving { engine: &engine, flags: &args.approval, layer };
        update_one(&approving, &checker, &pin, &root, args.to.as_deref())
    })))
}

fn update_one(
    approving: &Approving<'_>,
    checker: &Checker,
    pin: &Pin,
    root: &Path,
    to: Option<&str>,
) -> Result<u8, Failure> {
    let places = &approving.engine.places;
    require_unedited(pin, root, places)?;
    let mut source = parse(pin.added_from.as_deref().unwrap_or_default(), places)?;
    source.reference = to.map_or(source.reference, str::to_owned);
    let mut subject = Reviewed::fetch_bundle(&source, places)?;
    subject.name.clone_from(&pin.name);
    let mut report = approving.review(checker, &subject)?;
    if report.contents.has_digest(&pin.digest) && root.exists() && to.is_none() {
        terminal::diagnostic(&terminal::line(&format!("{} is up to date", pin.name)));
        return Ok(FINE);
    }
    let texts = if root.exists() { Texts::of(root)? } else { Texts::of_approval(pin, places) };
    report.compare(
        &Earlier {
            name: "the installed version".into(),
            capabilities: &pin.capabilities,
            files: &pin.files,
            texts,
        },
        &subject.root,
    )?;
    install(approving, &subject, &report, root, Some(pin))
}

pub fn remove(launcher: Launcher, args: &Remove) -> Result<u8, Failure> {
    let engine = Engine::new(launcher, Places::current()?, &Overrides::default())?;
    for (layer, pin, root) in added(Some(&args.skill), &engine.places)? {
        // A folder that the user has moved away and linked back is theirs, so only the link goes.
        let place = engine.places.project.join(&pin.source);
        let is_link = place.is_symlink();
        let require_nothing_lost =
            || if is_link { Ok(()) } else { require_unedited(&pin, &root, &engine.places) };
        require_nothing_lost()?;
        let what = if is_link {
            format!("the link {}", place.display())
        } else {
            root.display().to_string()
        };
        if !terminal::confirm(&format!("Remove {what} and its approval"), args.consent)? {
            return Ok(FAILED);
        }
        require_nothing_lost()?;
        if is_link || root.exists() {
            uninstall(if is_link { &place } else { &root })?;
        }
        Storage::of(&engine.places).forget_skills_in(&root)?;
        warn_if_untrusted(engine.revoke(layer, &pin.name, |other| other.source == pin.source)?);
        terminal::diagnostic(&terminal::line(&format!("removed {}", pin.name)));
    }
    Ok(FINE)
}
