//! `skillcage changes`, `apply`, `discard` and `undo`: show the stored changes, and apply, drop or take back one of them.

use serde_json::json;
use skillcage_engine::base::InputError;
use skillcage_engine::changes::{Change, Conflicts, Header, Recovery, Status, Storage, Store};
use skillcage_engine::policy::Layer;
use skillcage_engine::{
    Engine, Launcher, Overrides, Pin, Places, conflict_in_words, grant_for, shown_path, summarise,
};
use skillcage_review::approval_of_version;

use crate::args::{Apply, ChangeChoice, Changes, Format, Undo};
use crate::status::{FAILED, FINE, Failure};
use crate::{diff, terminal};

const MAX_NAMED: usize = 20;

fn open(places: &Places) -> Result<Store, Failure> {
    let store = Store::open(places)?;
    Storage::of(places).note_project(&store, &places.project);
    for recovery in store.recover_killed_calls() {
        if let Recovery::Failed(error) = recovery {
            terminal::warning(&format!("what a killed call wrote cannot be stored yet: {error}"));
        }
    }
    if let Some(Err(error)) = &store.resumed {
        terminal::warning(&format!(
            "an `apply` or `undo` that was killed could not be finished: {error}"
        ));
    }
    Ok(store)
}

fn status_word(status: Status) -> String {
    json!(status).as_str().unwrap_or_default().replace('-', " ")
}

/// The one with this id, or else the latest of that status.
fn choose(
    store: &Store,
    id: Option<&str>,
    status: Option<Status>,
    places: &Places,
) -> Result<(Header, Change), Failure> {
    let (headers, errors) = match id {
        Some(id) => (Vec::from_iter(store.header(id)?), Vec::new()),
        None => store.list(),
    };
    errors.iter().for_each(|error| terminal::warning(&error.to_string()));
    let fits = |header: &Header| status.is_none_or(|status| header.status == status);
    let found =
        headers.into_iter().find(|header| id.map_or_else(|| fits(header), |id| header.id == id));
    let message = match (found, id) {
        (Some(header), _) if fits(&header) => return Ok((header.clone(), store.change(&header)?)),
        (Some(header), _) => format!("the change {} is {}", header.id, status_word(header.status)),
        (None, Some(id)) => format!("has no change {id}; `skillcage changes` lists them"),
        (None, None) => format!("has no {} change", status.map(status_word).unwrap_or_default()),
    };
    Err(InputError::in_file(&places.project, message).into())
}

fn title(header: &Header) -> String {
    let (time, command) =
        (header.time.replace('T', " "), header.commands.last().map_or("", String::as_str));
    let paths = format!("{} path{}", header.paths, if header.paths == 1 { "" } else { "s" });
    terminal::line(&format!(
        "{}  {:11}  {time:.16}  {}  {paths}  {command:.60}",
        header.id,
        status_word(header.status),
        header.skill
    )) + "\n"
}

pub fn list(args: &Changes) -> Result<u8, Failure> {
    let places = Places::current()?;
    let store = open(&places)?;
    let Some(id) = &args.id else {
        let (headers, errors) = store.list();
        errors.iter().for_each(|error| terminal::warning(&error.to_string()));
        match args.output.format {
            Format::Json => terminal::print_json(&headers)?,
            Format::Text if headers.is_empty() => {
                terminal::diagnostic("no changes in this project")
            }
            Format::Text => terminal::print(&headers.iter().map(title).collect::<String>())?,
        }
        return Ok(FINE);
    };
    let (header, change) = choose(&store, Some(id), None, &places)?;
    // A pager must not hold up the skills that run meanwhile.
    drop(store);
    match args.output.format {
        Format::Json => {
            terminal::print_json(&json!({"change": header, "paths": diff::json(&change)}))?
        }
        Format::Text => terminal::print(&title(&header))
            .and_then(|()| diff::print(&change, &header.dropped, &places))?,
    }
    Ok(FINE)
}

pub fn apply(launcher: Launcher, args: &Apply) -> Result<u8, Failure> {
    let engine = Engine::new(
        launcher,
        Places::current()?,
        &Overrides { policy: args.policy.clone(), ..Overrides::default() },
    )?;
    let (places, format) = (&engine.places, args.choice.output.format);
    let store = open(places)?;
    if let Some(header) = finished(&store, &args.choice, Status::Applied) {
        return report(header, &Conflicts::new(), format, places);
    }
    let (mut header, change) =
        choose(&store, args.choice.id.as_deref(), Some(Status::Held), places)?;
    engine.check_applying(&change)?;
    if to_spare(&store, &change, args, places)?.is_none() {
        return Ok(FAILED);
    }
    drop(store);
    let pin = args.always.then(|| approval_for(&header, &change, places)).transpose()?;
    if format == Format::Text {
        terminal::print(&title(&header))?;
        match args.consent.yes {
            true => print_summary(&change, places)?,
            false => diff::print(&change, &header.dropped, places)?,
        }
    }
    let approving =
        pin.as_ref().map(|pin| format!(", and approve {} with {}", pin.name, pin.grants));
    if !terminal::confirm(
        &format!("Apply this change{}", approving.unwrap_or_default()),
        args.consent,
    )? {
        return Ok(FAILED);
    }
    let store = reopen(&header, places)?;
    let Some(spared) = to_spare(&store, &change, args, places)? else { return Ok(FAILED) };
    let spared = change.weighty(&engine.apply(
        &store,
        &mut header,
        &change,
        &spared,
        &terminal::show_progress,
    )?);
    pin.map(|pin| engine.approve(Layer::User, pin)).transpose()?;
    report(&header, &spared, format, places)
}

/// `None`, after saying why, if nothing may be applied.
fn to_spare(
    store: &Store,
    change: &Change,
    args: &Apply,
    places: &Places,
) -> Result<Option<Conflicts>, Failure> {
    let conflicts = store.conflicts_of_applying(change)?;
    let weighty = change.weighty(&conflicts);
    let is_all_spared = change.writes().all(|(path, ..)| conflicts.contains_key(&path));
    if weighty.is_empty() || (args.skip_conflicts && !is_all_spared) {
        return Ok(Some(conflicts));
    }
    name_paths(&weighty, "", places);
    let or_else = if is_all_spared { "" } else { ", or add --skip-conflicts to apply the rest" };
    terminal::error(&format!("nothing was applied; run the skill again{or_else}"));
    Ok(None)
}

/// An approval of the very version that made the change.
fn approval_for(header: &Header, change: &Change, places: &Places) -> Result<Pin, Failure> {
    Ok(approval_of_version(
        &header.skill_file,
        header.digest.as_deref(),
        grant_for(change, places),
        places,
    )?)
}

pub fn undo(launcher: Launcher, args: &Undo) -> Result<u8, Failure> {
    let engine = Engine::new(launcher, Places::current()?, &Overrides::default())?;
    let (places, format) = (&engine.places, args.choice.output.format);
    let store = open(places)?;
    if let Some(header) = finished(&store, &args.choice, Status::Undone) {
        return report(header, &Conflicts::new(), format, places);
    }
    let (mut header, change) =
        choose(&store, args.choice.id.as_deref(), Some(Status::Applied), places)?;
    drop(store);
    if format == Format::Text {
        terminal::print(&title(&header)).and_then(|()| print_summary(&change, places))?;
    }
    if !terminal::confirm("Take this change back", args.consent)? {
        return Ok(FAILED);
    }
    let spared =
        engine.undo(&reopen(&header, places)?, &mut header, &change, &terminal::show_progress)?;
    report(&header, &change.weighty(&spared), format, places)
}

pub fn discard(launcher: Launcher, args: &ChangeChoice) -> Result<u8, Failure> {
    let engine = Engine::new(launcher, Places::current()?, &Overrides::default())?;
    let store = open(&engine.places)?;
    let known = store.list().0.into_iter().find(|header| {
        args.id.as_ref().map_or(header.status == Status::Held, |id| header.id == *id)
    });
    // One that is damaged has an id and no header.
    let id = args.id.clone().or(known.as_ref().map(|header| header.id.clone())).unwrap_or_default();
    if !engine.discard(&store, &id, known.as_ref().map_or("", |header| &header.skill))? {
        return choose(&store, args.id.as_deref(), Some(Status::Held), &engine.places)
            .map(|_| FAILED);
    }
    match args.output.format {
        Format::Json => terminal::print_json(&json!({"id": id, "status": "discarded"}))?,
        Format::Text => terminal::diagnostic(&format!("discarded {id}")),
    }
    Ok(FINE)
}

/// Whoever repeats a command that was killed means that one, and not the next change.
fn finished<'a>(store: &'a Store, choice: &ChangeChoice, status: Status) -> Option<&'a Header> {
    store.resumed.as_ref()?.as_ref().ok().filter(|header| {
        header.status == status && choice.id.as_ref().is_none_or(|id| *id == header.id)
    })
}

/// Someone else may have applied or undone the change while the question stood.
fn reopen(header: &Header, places: &Places) -> Result<Store, Failure> {
    let store = open(places)?;
    choose(&store, Some(&header.id), Some(header.status), places).map(|_| store)
}

fn print_summary(change: &Change, places: &Places) -> std::io::Result<()> {
    summarise(change, places).iter().try_for_each(|line| terminal::print(&format!("  {line}\n")))
}

fn name_paths(conflicts: &Conflicts, ending: &str, places: &Places) {
    for (path, conflict) in conflicts.iter().take(MAX_NAMED) {
        terminal::diagnostic(&format!(
            "{} {}{ending}",
            shown_path(path, places),
            conflict_in_words(*conflict)
        ));
    }
    if conflicts.len() > MAX_NAMED {
        terminal::diagnostic(&format!("and {} more", conflicts.len() - MAX_NAMED));
    }
}

fn report(
    header: &Header,
    spared: &Conflicts,
    format: Format,
    places: &Places,
) -> Result<u8, Failure> {
    if format == Format::Json {
        let spared: Vec<_> = spared.keys().map(|path| path.display().to_string()).collect();
        terminal::print_json(&json!({"id": header.id, "status": header.status, "spared": spared}))?;
    } else {
        name_paths(spared, ", and stays as it is", places);
        if !spared.is_empty() {
            terminal::diagnostic(&format!(
                "`skillcage changes {}` still shows the other version",
                header.id
            ));
        }
        terminal::diagnostic(&format!("{} {}", status_word(header.status), header.id));
    }
    Ok(FINE)
}
