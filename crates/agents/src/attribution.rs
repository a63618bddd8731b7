//! Finds the skills and plugins whose files a command line names.

use std::path::{Path, PathBuf};

use skillcage_engine::base::agents::AGENTS;
use skillcage_engine::base::{expand_home, real_path};
use skillcage_engine::policy::Everyday;
use skillcage_engine::skill::{Candidate, Plugin, SkillKind, discover_all, discover_plugins};
use skillcage_engine::{Error, Owner, Places, Planner, Skill};

/// Whose a command is.
#[derive(Clone)]
pub enum Cause {
    /// The command is a skill's.
    Skill(Box<Skill>),
    /// The command is a plugin's, outside its skills.
    Plugin(Plugin),
    /// The command names a folder of skills, or a skill that cannot be read.
    Folder(PathBuf),
    /// The command is the project's, since it is no skill's own code.
    Everyday(Box<Everyday>),
}

impl Cause {
    /// The cause whose [`Owner::path`] is `path`.
    pub fn at(path: &Path, planner: &Planner) -> Self {
        let plugin = path
            .is_dir()
            .then(|| Plugin::loaded_from(path, &planner.places).ok().flatten())
            .flatten();
        let skill =
            || planner.load(&path.display().to_string()).ok().map(Box::new).map(Self::Skill);
        plugin.map(Self::Plugin).or_else(skill).unwrap_or_else(|| Self::Folder(path.to_owned()))
    }

    /// The owner, as the policy knows it.
    pub fn owner(&self) -> Owner<'_> {
        match self {
            Self::Skill(skill) => Owner::Skill(skill),
            Self::Plugin(plugin) => Owner::Plugin(plugin),
            Self::Folder(path) => Owner::Path(path),
            Self::Everyday(everyday) => Owner::Everyday(everyday),
        }
    }
}

/// Without quotes, and with the directories that its variables stand for.
fn plain(line: &str, places: &Places) -> String {
    let line = line.replace("\\\n", "").replace(['"', '\'', '\\'], "");
    let known = [
        ("CLAUDE_CONFIG_DIR", places.claude_dir()),
        ("CLAUDE_PROJECT_DIR", places.project.clone()),
        ("PWD", places.cwd.clone()),
    ];
    known.iter().fold(line, |line, (name, dir)| {
        let dir = dir.display().to_string();
        line.replace(&format!("${{{name}}}"), &dir).replace(&format!("${name}"), &dir)
    })
}

/// Each word as a path, from the current directory and from each directory that the line changes to.
pub(crate) fn named_paths(line: &str, places: &Places) -> Vec<PathBuf> {
    const MAX_DIRECTORIES: usize = 8;
    let line = plain(line, places);
    let words = line
        .split(|c: char| c.is_whitespace() || ";&|<>()`=,:".contains(c))
        .filter(|word| !word.is_empty());
    let (mut dirs, mut paths, mut before) =
        (vec![places.cwd.clone()], vec![places.cwd.clone()], "");
    for word in words.collect::<Vec<_>>() {
        let spelled = dirs.iter().map(|dir| expand_home(word, &places.home, dir));
        let spelled: Vec<_> =
            spelled.filter(|path| word.contains('/') || path.symlink_metadata().is_ok()).collect();
        if matches!(before, "cd" | "pushd" | "-C") && dirs.len() < MAX_DIRECTORIES {
            dirs.extend(spelled.last().cloned());
        }
        paths.extend(spelled.into_iter().flat_map(|path| [real_path(&path), path]));
        before = word;
    }
    paths.sort();
    paths.dedup();
    paths
}

/// The skills whose `SKILL.md` a call names, and so may show to the model.
pub(crate) fn skills_read_by(input: &serde_json::Value, planner: &Planner) -> Vec<Skill> {
    let places = &planner.places;
    let named =
        |key: &str| input[key].as_str().filter(|text| text.to_lowercase().contains("skill.md"));
    let mut files = named("command").map(|line| named_paths(line, places)).unwrap_or_default();
    let given = ["file_path", "filePath", "path"].into_iter().filter_map(named);
    files.extend(given.map(|path| expand_home(path, &places.home, &places.cwd)));
    files.retain(|file| file.file_name().is_some_and(|name| name.eq_ignore_ascii_case("SKILL.md")));
    files.iter().filter_map(|file| planner.load(&file.display().to_string()).ok()).collect()
}

/// However the line would use them. `plugin_roots` are those that the client has loaded.
pub(crate) fn named_causes(
    planner: &Planner,
    line: &str,
    plugin_roots: &[PathBuf],
) -> Result<Vec<Cause>, Error> {
    let places = &planner.places;
    let (paths, text) = (named_paths(line, places), plain(line, places));
    let is_named = |root: &Path| {
        // A path with a space in it is no one word.
        let spellings =
            [Some(root), root.strip_prefix(&places.home).ok(), root.strip_prefix(&places.cwd).ok()];
        let spellings = spellings.into_iter().flatten().filter_map(Path::to_str);
        // In a project that is a skill, every path would count.
        !places.project.starts_with(root)
            && (paths.iter().any(|path| path.starts_with(root))
                || spellings.filter(|root| root.contains(' ')).any(|root| text.contains(root)))
    };
    let has_program = |root: &Path| {
        let mut words = text
            .split([';', '&', '|', '(', '`', '\n'])
            .flat_map(|command| command.split_whitespace());
        root.join("bin").is_dir()
            && words.any(|word| !word.contains('/') && root.join("bin").join(word).is_file())
    };
    let skill_dir = |candidate: Candidate| {
        (SkillKind::of(&candidate.file) == SkillKind::Skill)
            .then(|| candidate.file.parent().map(real_path))?
    };
    let mut roots: Vec<_> = discover_plugins(places)?
        .into_iter()
        .map(|plugin| plugin.root)
        .chain(plugin_roots.iter().map(|root| real_path(root)))
        .collect();
    roots.retain(|root| is_named(root) || has_program(root));
    roots.extend(
        discover_all(places)?.into_iter().filter_map(skill_dir).filter(|dir| is_named(dir)),
    );
    if roots.is_empty() {
        roots.extend(
            paths
                .iter()
                .filter_map(|path| undiscovered_root(path))
                .filter(|root| !places.project.starts_with(root)),
        );
    }
    roots.dedup();
    Ok(roots.iter().map(|root| Cause::at(root, planner)).collect())
}

/// The folder that owns a path in a folder of skills that is not this project's own, or a path with a wildcard or variable in it.
fn undiscovered_root(path: &Path) -> Option<PathBuf> {
    let is_skills_folder = |dir: &&Path| {
        let mut folders = AGENTS
            .iter()
            .filter(|agent| agent.has_skills)
            .flat_map(|agent| [agent.folder, agent.in_home]);
        folders.any(|folder| dir.ends_with(Path::new(folder).join("skills")))
    };
    let folder = path.ancestors().find(is_skills_folder).filter(|folder| folder.is_dir())?;
    let inside = path.strip_prefix(folder).ok()?.iter().next().map(|name| folder.join(name));
    match inside {
        Some(dir) if dir.is_dir() => Some(real_path(&dir)),
        // A plain name that is not there yet is the user's new skill.
        Some(dir) if !dir.to_string_lossy().contains(['*', '?', '[', '{', '$']) => None,
        _ => Some(real_path(folder)),
    }
}
