//! `skillcage storage`: shows what is stored for each project, or frees it.

use skillcage_engine::changes::{Freeing, ProjectStorage, Storage};
use skillcage_engine::{Places, shown_path};

use crate::args::{self, Format};
use crate::status::{FAILED, FINE, Failure};
use crate::terminal;

fn size(bytes: u64) -> String {
    match bytes {
        ..0x10_0000 => format!("{} KiB", bytes.div_ceil(1 << 10)),
        0x10_0000..0x4000_0000 => format!("{} MiB", bytes >> 20),
        _ => format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30)),
    }
}

fn row(project: &ProjectStorage, places: &Places) -> String {
    let from_root = Places { cwd: "/".into(), ..places.clone() };
    let name = project
        .project
        .as_ref()
        .map_or("(a project that is not known)".into(), |path| shown_path(path, &from_root));
    format!(
        "{:>9}  {name}{}\n           {} held in {}, {} to undo in {}, {} in skills' own folders\n",
        size(project.bytes()),
        if project.exists { "" } else { " (deleted)" },
        project.held_changes,
        size(project.held_bytes),
        project.other_changes,
        size(project.undo_bytes),
        size(project.skill_bytes),
    )
}

pub fn run(args: &args::StorageArgs) -> Result<u8, Failure> {
    let places = Places::current()?;
    let storage = Storage::of(&places);
    let mut projects = storage.projects();
    if args.free && !args.all {
        projects.retain(|project| !project.exists || storage.is_of(project, &places));
    }
    match args.output.format {
        Format::Json if !args.free => terminal::print_json(&projects)?,
        Format::Text if projects.is_empty() => terminal::diagnostic("nothing is stored"),
        Format::Text => terminal::print(
            &projects.iter().map(|project| row(project, &places)).collect::<String>(),
        )?,
        Format::Json => {}
    }
    if !args.free {
        return Ok(FINE);
    }
    let held = if args.held { "held changes, " } else { "" };
    if !projects.is_empty()
        && !terminal::confirm(
            &format!("Remove the {held}data for undo and skills' own folders of these projects"),
            args.consent,
        )?
    {
        return Ok(FAILED);
    }
    let total =
        |projects: &[ProjectStorage]| projects.iter().map(ProjectStorage::bytes).sum::<u64>();
    let before = total(&storage.projects());
    let freeing = if args.held { Freeing::All } else { Freeing::AllButHeld };
    projects.iter().try_for_each(|project| storage.free(project, freeing))?;
    let freed = before.saturating_sub(total(&storage.projects()));
    match args.output.format {
        Format::Json => terminal::print_json(&serde_json::json!({"freed_bytes": freed}))?,
        Format::Text => terminal::diagnostic(&format!("freed {}", size(freed))),
    }
    Ok(FINE)
}
