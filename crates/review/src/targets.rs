//! Turns paths into the skills, plugins and settings that they stand for.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use skillcage_engine::skill::{Bundle, Candidate, InputError, SkillKind};

pub(crate) const PLUGIN_MANIFEST: &str = ".claude-plugin/plugin.json";
/// A change to one of these can change any finding.
const PROJECT_WIDE: &[&str] =
    &[".skillcage.yaml", BASELINE_FILE, "skillcage.lock", ".claude/settings.json"];
const SETTINGS: &[&str] = &[".claude/settings.json", ".claude/settings.local.json", ".mcp.json"];
const SKILL_FOLDERS: &[&str] = &[".claude", ".claude-plugin", "skills", "commands"];

/// Why paths were named.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Naming {
    /// A person means them, so a Markdown file is a command wherever it lies.
    Chosen,
    /// They have changed, and most have nothing to do with skills.
    Changed,
}

/// What there is to check. Paths are absolute.
#[derive(Clone, Debug, Default)]
pub struct Targets {
    /// The Markdown files of skills and commands.
    pub skills: BTreeSet<PathBuf>,
    /// The folders of plugins.
    pub plugins: BTreeSet<PathBuf>,
    /// Claude Code's files for a project.
    pub settings: BTreeSet<PathBuf>,
    /// The definitions of subagents.
    pub agents: BTreeSet<PathBuf>,
    /// The lists of marketplaces.
    pub marketplaces: BTreeSet<PathBuf>,
    /// Links that stand where skills are looked for.
    pub links: BTreeSet<PathBuf>,
    /// Other files that were named. They count for the skills and plugins that run them.
    pub(crate) scripts: BTreeSet<PathBuf>,
    /// Skills, plugins and settings that count only if they run one of `scripts`.
    pub(crate) callers: BTreeSet<PathBuf>,
}

/// git, without anything that the repository's own configuration would run.
pub(crate) fn git(dir: &Path) -> Command {
    let mut command = Command::new("git");
    command.current_dir(dir).args([
        "-c",
        "core.fsmonitor=false",
        "-c",
        "safe.bareRepository=explicit",
    ]);
    command
}

pub(crate) fn paths_in(listing: &[u8]) -> impl Iterator<Item = &Path> {
    listing
        .split(|&byte| byte == 0)
        .filter(|path| !path.is_empty())
        .map(|path| Path::new(OsStr::from_bytes(path)))
}

pub(crate) fn is_skill_file(path: &Path) -> bool {
    let is_markdown =
        path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("md"));
    let is_agents = |dir: &Path| {
        dir.parent().is_some_and(|parent| {
            parent.ends_with(".claude") || parent.join(PLUGIN_MANIFEST).exists()
        })
    };
    // A project's own `docs/commands` holds no commands, unless it is written like one.
    let in_commands =
        |dir: &Path| dir.ends_with("commands") && (is_agents(dir) || reads_like_command(path));
    is_markdown
        && (SkillKind::of(path) == SkillKind::Skill || path.ancestors().skip(1).any(in_commands))
}

fn is_agent_file(path: &Path) -> bool {
    let holds_agents = |dir: &Path| {
        dir.ends_with(".claude/agents")
            || (dir.ends_with("agents") && dir.with_file_name(PLUGIN_MANIFEST).exists())
    };
    path.extension().is_some_and(|extension| extension == "md")
        && path.ancestors().skip(1).any(holds_agents)
        && !path.is_symlink()
}

fn reads_like_command(path: &Path) -> bool {
    let source = skillcage_engine::skill::SourceFile::read(path);
    source.is_ok_and(|source| {
        ["\nallowed-tools:", "\nargument-hint:", "$ARGUMENTS", " !`", "\n!`"]
            .iter()
            .any(|mark| source.text().contains(mark))
    })
}

impl Targets {
    /// `paths` are taken from `cwd`. None at all means the whole of `project`.
    pub fn find(
        paths: &[PathBuf],
        naming: Naming,
        cwd: &Path,
        project: &Path,
    ) -> Result<Self, InputError> {
        let mut targets = Self::default();
        let mut is_whole_project = paths.is_empty();
        for given in paths {
            let path =
                absolute(&cwd.join(given)).map_err(|error| InputError::in_file(given, error))?;
            is_whole_project |= PROJECT_WIDE.iter().any(|name| path == project.join(name));
            let before = targets.work().len() + targets.links.len();
            targets.add_named(&path, naming, project);
            if naming == Naming::Chosen
                && path.is_dir()
                && path.parent().is_some_and(|dir| dir.ends_with("skills"))
                && before == 0
                && targets.work().is_empty()
                && targets.links.is_empty()
            {
                return Err(InputError::in_file(given, "has no SKILL.md"));
            }
        }
        if is_whole_project {
            targets.add_tree(project, project);
        } else if !targets.scripts.is_empty() {
            let mut all = Self::default();
            all.add_tree(project, project);
            for (own, others) in [
                (&mut targets.skills, all.skills),
                (&mut targets.plugins, all.plugins),
                (&mut targets.settings, all.settings),
                (&mut targets.agents, all.agents),
                (&mut targets.marketplaces, all.marketplaces),
            ] {
                targets
                    .callers
                    .extend(others.into_iter().filter(|other| own.insert(other.clone())));
            }
        }
        Ok(targets)
    }

    /// All that lies in a bundle, whether or not git ignores it.
    pub(crate) fn in_bundle(bundle: &Bundle, root: &Path) -> Self {
        let mut targets = Self::default();
        for (relative, _) in &bundle.entries {
            targets.add_file(&bundle.root.join(relative), &bundle.root);
        }
        if root.is_file() {
            targets.skills.insert(root.to_owned());
        }
        targets
    }

    fn add_named(&mut self, path: &Path, naming: Naming, project: &Path) {
        let above = || {
            path.ancestors()
                .skip(1)
                .take_while(|dir| dir.starts_with(project) || !project.starts_with(dir))
        };
        let owner = above().find_map(|dir| Candidate::at(dir).ok());
        if path.is_dir() && !path.is_symlink() {
            self.add_tree(path, project);
        } else if !self.add_file(path, project) {
            let is_markdown =
                path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("md"));
            if is_markdown
                && owner.is_none()
                && naming == Naming::Chosen
                && !path.ends_with("README.md")
                && !path.iter().any(|part| part == "docs")
            {
                self.skills.insert(path.to_owned());
            } else if !is_markdown {
                self.scripts.insert(path.to_owned());
            }
            self.plugins
                .extend(above().find(|dir| dir.join(PLUGIN_MANIFEST).exists()).map(Path::to_owned));
        }
        self.skills.extend(owner.map(|candidate| candidate.file));
    }

    /// What git tracks or would track, so that neither a build folder nor `git add -f` matters.
    fn add_tree(&mut self, dir: &Path, project: &Path) {
        let list = |flags: &[&str]| {
            git(dir)
                .args(["ls-files", "-z"])
                .args(flags)
                .output()
                .map(|output| output.stdout)
                .unwrap_or_default()
        };
        let (tracked, untracked) = match dir.ancestors().any(|above| above.join(".git").exists()) {
            true => (list(&[]), list(&["--others", "--exclude-per-directory=.gitignore"])),
            false => Default::default(),
        };
        // Local settings are personal unless they are committed.
        let is_shared = |path: &&Path| !path.ends_with(".claude/settings.local.json");
        let mut files: Vec<_> = paths_in(&tracked)
            .chain(paths_in(&untracked).filter(is_shared))
            .map(|path| dir.join(path))
            .collect();
        if files.is_empty() {
            files = walk(dir);
        }
        for path in files {
            let could_matter = path.extension().is_none_or(|extension| {
                extension.eq_ignore_ascii_case("md") || extension == "json"
            });
            match could_matter.then(|| path.symlink_metadata().ok()).flatten() {
                // A submodule or a nested repository.
                Some(metadata) if metadata.is_dir() && path != dir => self.add_tree(&path, project),
                Some(_) => drop(self.add_file(&path, project)),
                None => {}
            }
        }
    }

    fn add_file(&mut self, path: &Path, project: &Path) -> bool {
        let is_in_place = path
            .ancestors()
            .take(2)
            .any(|dir| SKILL_FOLDERS.iter().any(|name| dir.ends_with(name)));
        let is_skill = is_skill_file(path);
        if (is_skill || is_in_place) && path.is_symlink() {
            let is_new = self.links.insert(path.to_owned());
            match path.canonicalize().ok().filter(|target| target.starts_with(project)) {
                Some(target) if target.is_dir() && is_new => self.add_tree(&target, project),
                Some(_) if is_skill => drop(self.skills.insert(path.to_owned())),
                _ => {}
            }
        } else if is_skill {
            self.skills.insert(path.to_owned());
        } else if path.ends_with(".claude-plugin/marketplace.json") {
            self.marketplaces.insert(path.to_owned());
        } else if is_agent_file(path) {
            self.agents.insert(path.to_owned());
        } else if path.ends_with(PLUGIN_MANIFEST)
            || (path.ends_with("hooks/hooks.json") && path.ancestors().nth(2) == Some(project))
        {
            // A plugin that a marketplace lists needs no manifest.
            self.plugins.extend(path.ancestors().nth(2).map(Path::to_owned));
        } else if SETTINGS.iter().any(|name| path.ends_with(name))
            && !path.with_file_name(PLUGIN_MANIFEST).exists()
        {
            self.settings.insert(path.to_owned());
        } else {
            return false;
        }
        true
    }
}

/// Makes `path` absolute, without links in its directory. A link at its end is itself what is meant.
fn absolute(path: &Path) -> std::io::Result<PathBuf> {
    match (path.symlink_metadata()?.is_symlink(), path.parent(), path.file_name()) {
        (true, Some(dir), Some(name)) => Ok(dir.canonicalize()?.join(name)),
        _ => path.canonicalize(),
    }
}

fn walk(root: &Path) -> Vec<PathBuf> {
    let (mut files, mut pending) = (Vec::new(), vec![root.to_owned()]);
    while let Some(dir) = pending.pop() {
        for entry in dir.read_dir().into_iter().flatten().flatten() {
            match entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                true if is_foreign_folder(&entry.path()) => {}
                true => pending.push(entry.path()),
                false => files.push(entry.path()),
            }
        }
    }
    files
}

/// What a tool has put there, and not the author.
pub(crate) fn is_foreign_folder(dir: &Path) -> bool {
    [".git", "node_modules", ".venv", "__pycache__"].iter().any(|name| dir.ends_with(name))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TargetKind {
    Skill,
    Plugin,
    Settings,
    Agent,
    Marketplace,
}

impl Targets {
    pub(crate) fn work(&self) -> Vec<(TargetKind, &Path)> {
        let groups = [
            (TargetKind::Skill, &self.skills),
            (TargetKind::Plugin, &self.plugins),
            (TargetKind::Settings, &self.settings),
            (TargetKind::Agent, &self.agents),
            (TargetKind::Marketplace, &self.marketplaces),
        ];
        groups
            .into_iter()
            .flat_map(|(kind, paths)| paths.iter().map(move |path| (kind, path.as_path())))
            .collect()
    }
}

/// What git ignores and does not track in a folder that has its own list of such paths.
pub(crate) fn ignored_paths(dir: &Path) -> BTreeSet<PathBuf> {
    let flags = ["--others", "--ignored", "--directory", "--exclude-per-directory=.gitignore"];
    let listed = dir
        .join(".gitignore")
        .exists()
        .then(|| git(dir).args(["ls-files", "-z"]).args(flags).output());
    let listing = listed.and_then(Result::ok).map(|output| output.stdout).unwrap_or_default();
    paths_in(&listing).map(Path::to_owned).collect()
}

/// The name of the baseline file in the project's root.
pub const BASELINE_FILE: &str = ".skillcage-baseline.json";
