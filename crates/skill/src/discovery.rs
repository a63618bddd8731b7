//! Finds skills and commands where agents look for them, and decides which one wins a name.
//!
//! Reads the folders of the project, the user, the administrator and the installed plugins, and writes nothing.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use skillcage_base::agents::{AGENTS, CLAUDE_CODE};
use skillcage_base::{InputError, Places};

use crate::candidate::{Candidate, Origin, entries, file_name, skill_file_in};
use crate::plugin::Plugin;
use crate::skill::Skill;

const MAX_COMMAND_DEPTH: usize = 8;

/// The folders of one owner that hold skills and commands.
struct Root {
    origin: Origin,
    prefix: String,
    skills: Vec<PathBuf>,
    commands: Vec<PathBuf>,
}

impl Root {
    fn at(origin: Origin, dir: &Path) -> Self {
        let in_dir = |names: [&str; 2]| {
            // OpenCode also takes the singular.
            let count = if file_name(dir).ends_with("opencode") { 2 } else { 1 };
            names.iter().take(count).map(|name| dir.join(name)).collect()
        };
        Self {
            origin,
            prefix: String::new(),
            skills: in_dir(["skills", "skill"]),
            commands: in_dir(["commands", "command"]),
        }
    }

    fn of(plugin: &Plugin) -> Self {
        let mut root =
            Self { prefix: format!("{}:", plugin.name), ..Self::at(Origin::Plugin, &plugin.root) };
        let (skills, commands) = plugin.declared_paths();
        root.skills.extend(skills);
        root.commands.extend(commands);
        root
    }
}

/// Every skill that a name can invoke. Of two with the same name, the one with precedence stays.
pub fn discover(places: &Places) -> Result<Vec<Candidate>, InputError> {
    let mut found = discover_all(places)?;
    let mut names = HashSet::new();
    found.retain(|candidate| names.insert(candidate.name.clone()));
    Ok(found)
}

/// Every skill, including those that lose their name to another, since another agent may prefer them.
pub fn discover_all(places: &Places) -> Result<Vec<Candidate>, InputError> {
    let mut roots = claude_roots(places);
    roots.extend(discover_plugins(places)?.iter().map(Root::of));
    let mut found = candidates_in(&roots);
    // Codex and OpenCode also look in folders that only group skills.
    let mut others = other_roots(places);
    for root in &mut others {
        let groups = root
            .skills
            .iter()
            .flat_map(|dir| entries(dir))
            .filter(|dir| skill_file_in(dir).is_none());
        root.skills.extend(groups.collect::<Vec<_>>());
    }
    found.extend(candidates_in(&others));
    let mut files = HashSet::new();
    found.retain(|candidate| files.insert(candidate.file.clone()));
    Ok(found)
}

/// The installed plugins, and each skill's folder that has a plugin's manifest.
pub fn discover_plugins(places: &Places) -> Result<Vec<Plugin>, InputError> {
    let mut plugins = Plugin::installed(places)?;
    let folders =
        claude_roots(places).into_iter().flat_map(|root| root.skills).flat_map(|dir| entries(&dir));
    let folders = folders.filter(|dir| dir.join(crate::plugin::MANIFEST).exists());
    plugins.extend(folders.filter_map(|dir| Plugin::at(&dir.canonicalize().ok()?).ok()?));
    Ok(plugins)
}

/// The skills and commands of one plugin.
pub fn discover_in_plugin(plugin: &Plugin) -> Vec<Candidate> {
    candidates_in(&[Root::of(plugin)])
}

/// The skills of `.claude` folders below the project, which a client picks up as it reads files there.
pub fn discover_nested(places: &Places) -> Vec<Candidate> {
    let (mut pending, mut roots) = (vec![places.project.clone()], Vec::new());
    while let Some(dir) = pending.pop() {
        for entry in dir.read_dir().into_iter().flatten().flatten() {
            if entry.file_name() == ".claude" {
                roots.push(Root::at(Origin::Project, &entry.path()));
            }
            if entry.file_name() != ".git" && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                pending.push(entry.path());
            }
        }
    }
    candidates_in(&roots)
}

fn candidates_in(roots: &[Root]) -> Vec<Candidate> {
    let mut found = Vec::new();
    for Root { origin, prefix, skills, .. } in roots {
        let skill = |dir: PathBuf| {
            Some(Candidate {
                name: format!("{prefix}{}", file_name(&dir)),
                origin: *origin,
                file: skill_file_in(&dir)?,
            })
        };
        // A manifest may name one skill's own folder.
        let own = skills.iter().skip(1).filter(|_| *origin == Origin::Plugin).cloned();
        found.extend(skills.iter().flat_map(|dir| entries(dir)).chain(own).filter_map(skill));
    }
    // Any skill beats a command of the same name.
    for Root { origin, prefix, commands, .. } in roots {
        for path in commands.iter().filter(|path| path.exists()) {
            let paths = if path.is_file() { vec![path.clone()] } else { entries(path) };
            find_commands(
                paths,
                prefix,
                *origin,
                &mut path.canonicalize().into_iter().collect(),
                &mut found,
            );
        }
    }
    found
}

/// Loads the skill that a command-line argument means: a path, a name, or a frontmatter `name`.
pub fn resolve(argument: &str, places: &Places) -> Result<Skill, InputError> {
    let path = places.cwd.join(argument);
    let by_path = || {
        let mut candidate = Candidate::at(&path)?;
        let file = candidate.file.canonicalize().unwrap_or_default();
        let holds_it = |root: &Root| {
            root.skills
                .iter()
                .chain(&root.commands)
                .any(|dir| dir.canonicalize().is_ok_and(|dir| file.starts_with(dir)))
        };
        let mut roots = claude_roots(places).into_iter().chain(other_roots(places));
        candidate.origin = roots.find(holds_it).map_or(Origin::Path, |root| root.origin);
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

fn project_dirs(places: &Places) -> impl Iterator<Item = &Path> {
    places.cwd.ancestors().take_while(|dir| dir.starts_with(&places.project))
}

fn claude_roots(places: &Places) -> Vec<Root> {
    let operators = [
        Root::at(Origin::Managed, &places.managed_claude_dir().join(".claude")),
        Root::at(Origin::Personal, &places.claude_dir()),
    ];
    let project = project_dirs(places).map(|dir| Root::at(Origin::Project, &dir.join(".claude")));
    operators.into_iter().chain(project).collect()
}

fn other_roots(places: &Places) -> Vec<Root> {
    let others =
        || AGENTS.iter().filter(|agent| agent.has_skills && agent.name != CLAUDE_CODE.name);
    let project = project_dirs(places).flat_map(|dir| others().map(|agent| dir.join(agent.folder)));
    [Root::at(Origin::Managed, &places.managed_root.join("codex"))]
        .into_iter()
        .chain(others().map(|agent| Root::at(Origin::Personal, &places.dir_of(agent))))
        .chain(project.map(|dir| Root::at(Origin::Project, &dir)))
        .collect()
}

fn find_commands(
    paths: Vec<PathBuf>,
    prefix: &str,
    origin: Origin,
    seen: &mut HashSet<PathBuf>,
    found: &mut Vec<Candidate>,
) {
    for path in paths {
        let name = format!("{prefix}{}", file_name(&path));
        if path.is_dir() {
            if prefix.matches(':').count() < MAX_COMMAND_DEPTH
                && path.canonicalize().is_ok_and(|dir| seen.insert(dir))
            {
                find_commands(entries(&path), &format!("{name}:"), origin, seen, found);
            }
        } else if let Some(name) = name.strip_suffix(".md") {
            found.push(Candidate { name: name.to_owned(), origin, file: path });
        }
    }
}
