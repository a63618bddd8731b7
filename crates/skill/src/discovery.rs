//! Where Claude Code looks for skills, and which one wins a name.

use std::collections::HashSet;
use std::path::{Path, PathBuf};



use crate::plugin::Plugin;
use crate::skill::Skill;
use crate::candidate::{Candidate, Origin, entries, file_name, skill_file_in};
use skillcage_base::InputError;
use skillcage_base::Places;

const MAX_COMMAND_DEPTH: usize = 8;









/// Every skill that a name can invoke. Of two with the same name, the one with precedence stays.
pub fn discover(places: &Places) -> Result<Vec<Candidate>, InputError> {
    let mut roots = roots(places);
    let plugins = Plugin::installed(places)?;
    roots.extend(
        plugins
            .into_iter()
            .map(|plugin| (Origin::Plugin, format!("{}:", plugin.name), plugin.root)),
    );

    let mut found = candidates_in(&roots);
    let mut names = HashSet::new();
    found.retain(|candidate| names.insert(candidate.name.clone()));
    Ok(found)
}

/// The skills of `.claude` folders below the project, which a client picks up as it reads files there.
pub fn discover_nested(places: &Places) -> Vec<Candidate> {
    let (mut pending, mut roots) = (vec![places.project.clone()], Vec::new());
    while let Some(dir) = pending.pop() {
        for entry in dir.read_dir().into_iter().flatten().flatten() {
            if entry.file_name() == ".claude" {
                roots.push((Origin::Project, String::new(), entry.path()));
            }
            if entry.file_name() != ".git" && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                pending.push(entry.path());
            }
        }
    }
    candidates_in(&roots)
}

fn candidates_in(roots: &[(Origin, String, PathBuf)]) -> Vec<Candidate> {
    let mut found = Vec::new();
    for (origin, prefix, root) in roots {
        let skill = |dir: PathBuf| {
            Some(Candidate {
                name: format!("{prefix}{}", file_name(&dir)),
                origin: *origin,
                file: skill_file_in(&dir)?,
            })
        };
        found.extend(entries(&root.join("skills")).into_iter().filter_map(skill));
    }
    // Any skill beats a command of the same name.
    for (origin, prefix, root) in roots {
        find_commands(&root.join("commands"), prefix, *origin, &mut HashSet::new(), &mut found);
    }
    found
}

/// Loads the skill that a command-line argument means: a path, a name, or a frontmatter `name`.
pub fn resolve(argument: &str, places: &Places) -> Result<Skill, InputError> {
    let path = places.cwd.join(argument);
    let by_path = || {
        let mut candidate = Candidate::at(&path)?;
        let under = |(_, _, root): &(Origin, String, PathBuf)| {
            let file = candidate.file.canonicalize().unwrap_or_default();
            ["skills", "commands"]
                .iter()
                .any(|dir| root.join(dir).canonicalize().is_ok_and(|dir| file.starts_with(dir)))
        };
        candidate.origin =
            roots(places).into_iter().find(under).map_or(Origin::Path, |root| root.0);
        Skill::load(&candidate, places)
    };
    // A bare word is a name first, so that a folder in a project cannot pose as a personal skill.
    if argument.contains('/') && path.exists() {
        return by_path();
    }
    let name = argument.strip_prefix('/').unwrap_or(argument);
    let candidates = discover(places)?;
    if let Some(candidate) = candidates.iter().find(|candidate| candidate.name == name) {
        return Skill::load(candidate, places);
    }
    if path.exists() {
        return by_path();
    }
    let has_alias = |skill: &Skill| {
        let qualified =
            |alias: &str| skill.plugin.as_ref().map(|plugin| format!("{}:{alias}", plugin.name));
        skill
            .frontmatter
            .text("name")
            .is_some_and(|alias| alias == name || qualified(&alias).as_deref() == Some(name))
    };
    let mut skills = candidates.iter().filter_map(|candidate| Skill::load(candidate, places).ok());
    skills.find(has_alias).ok_or_else(|| {
        InputError::in_file(
            argument,
            "no such file, folder or skill name; `skillcage list` shows the names",
        )
    })
}

fn roots(places: &Places) -> Vec<(Origin, String, PathBuf)> {
    let project = places.cwd.ancestors().take_while(|dir| dir.starts_with(&places.project));
    [
        (Origin::Managed, places.managed_claude_dir().join(".claude")),
        (Origin::Personal, places.claude_dir()),
    ]
    .into_iter()
    .chain(project.map(|dir| (Origin::Project, dir.join(".claude"))))
    .map(|(origin, root)| (origin, String::new(), root))
    .collect()
}

fn find_commands(
    dir: &Path,
    prefix: &str,
    origin: Origin,
    seen: &mut HashSet<PathBuf>,
    found: &mut Vec<Candidate>,
) {
    if prefix.matches(':').count() > MAX_COMMAND_DEPTH
        || !dir.canonicalize().is_ok_and(|dir| seen.insert(dir))
    {
        return;
    }
    for path in entries(dir) {
        let name = format!("{prefix}{}", file_name(&path));
        if path.is_dir() {
            find_commands(&path, &format!("{name}:"), origin, seen, found);
        } else if let Some(name) = name.strip_suffix(".md") {
            found.push(Candidate { name: name.to_owned(), origin, file: path });
        }
    }
}






