//! What git needs outside the work tree: its directories, and the user's configuration.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use skillcage_skill::{Places, SourceFile};

use super::real;

const MAX_CONFIG_FILES: usize = 32;

#[derive(Default)]
pub(super) struct Repository {
    /// This work tree's git directory, then the one that all work trees share.
    pub dirs: Vec<PathBuf>,
    /// Hook directories and included configuration.
    pub runs_later: Vec<PathBuf>,
}

impl Repository {
    pub(super) fn of(project: &Path, places: &Places) -> Self {
        let dot_git = project.join(".git");
        let dirs = match dot_git.symlink_metadata() {
            Ok(metadata) if metadata.is_dir() => vec![dot_git],
            _ => linked_dirs(project, &dot_git)
                .filter(|dirs| dirs.iter().all(|dir| places.is_grantable(dir)))
                .unwrap_or_default(),
        };
        let mut runs_later = Vec::new();
        for dir in &dirs {
            let config = text(&dir.join("config")).unwrap_or_default();
            runs_later.extend(
                values(&config, "hookspath")
                    .chain(values(&config, "fsmonitor"))
                    .map(|path| expand(path, project, places)),
            );
            runs_later.extend(values(&config, "path").map(|path| expand(path, dir, places)));
        }
        Self { dirs, runs_later: runs_later.iter().map(|path| real(path)).collect() }
    }
}

/// A `.git` file can point anywhere, so the directory must point back at this work tree.
fn linked_dirs(project: &Path, dot_git: &Path) -> Option<Vec<PathBuf>> {
    let git_dir =
        project.join(text(dot_git)?.strip_prefix("gitdir:")?.trim()).canonicalize().ok()?;
    let leads_to = |path: &str, expected: &Path| {
        git_dir.join(path.trim()).canonicalize().is_ok_and(|found| found == expected)
    };
    if let Some(back) = text(&git_dir.join("gitdir")) {
        let common =
            git_dir.parent().filter(|parent| parent.ends_with("worktrees"))?.parent()?.to_owned();
        // The author of the project could have made this directory, if it lies inside.
        let is_genuine = leads_to(&back, dot_git)
            && (!git_dir.starts_with(project) || common.starts_with(project));
        return (is_genuine && common.join("objects").is_dir())
            .then(|| vec![git_dir.clone(), common]);
    }
    let is_submodule =
        values(&text(&git_dir.join("config"))?, "worktree").any(|path| leads_to(path, project));
    (is_submodule || git_dir.starts_with(project)).then(|| vec![git_dir.clone()])
}

#[derive(Default)]
pub(super) struct UserConfig {
    /// The configuration with all that it includes, and its ignore and attribute files.
    pub files: Vec<PathBuf>,
    /// Where git looks for them under the private `HOME`.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// Copies that take a link's place.
    pub rewritten: BTreeMap<PathBuf, String>,
    pub runs_later: Vec<PathBuf>,
}

impl UserConfig {
    pub(super) fn read(places: &Places) -> Self {
        let xdg = places.directory("XDG_CONFIG_HOME", ".config").join("git");
        let global = places.directory("GIT_CONFIG_GLOBAL", ".gitconfig");
        let mut config = Self::default();
        let mut pending = vec![
            (Some(PathBuf::from(".gitconfig")), global),
            (Some(".config/git/config".into()), xdg.join("config")),
        ];
        for name in ["ignore", "attributes"] {
            config.add(Some(Path::new(".config/git").join(name)), &xdg.join(name), places);
        }
        let in_home = |path: &Path| path.strip_prefix(&places.home).ok().map(Path::to_owned);
        while let Some((relative, path)) =
            pending.pop().filter(|_| config.files.len() < MAX_CONFIG_FILES)
        {
            let Some(content) =
                config.add(relative.clone(), &path, places).then(|| text(&path)).flatten()
            else {
                continue;
            };
            let named = |key| {
                values(&content, key)
                    .map(|value| expand(value, path.parent().unwrap_or(&path), places))
                    .collect::<Vec<_>>()
            };
            pending
                .extend(named("path").into_iter().map(|included| (in_home(&included), included)));
            for file in [named("excludesfile"), named("attributesfile"), named("template")].concat()
            {
                config.add(in_home(&file), &file, places);
            }
            config.runs_later.extend(
                values(&content, "hookspath")
                    .map(|hooks| real(&expand(hooks, &places.project, places))),
            );
            // These conditions compare real paths, which no link under the private `HOME` can satisfy.
            let home = places.home.display();
            let anchored = content
                .replace("gitdir:~/", &format!("gitdir:{home}/"))
                .replace("gitdir/i:~/", &format!("gitdir/i:{home}/"));
            config.rewritten.extend(
                relative.filter(|_| anchored != content).map(|relative| (relative, anchored)),
            );
        }
        config
    }

    fn add(&mut self, relative: Option<PathBuf>, path: &Path, places: &Places) -> bool {
        let Some(real) = path
            .is_file()
            .then(|| real(path))
            .filter(|real| places.is_grantable(real) && !self.files.contains(real))
        else {
            return false;
        };
        let is_plain = |relative: &PathBuf| {
            relative.components().all(|part| matches!(part, std::path::Component::Normal(_)))
        };
        self.links.extend(relative.filter(is_plain).map(|relative| (relative, real.clone())));
        self.files.push(real);
        true
    }
}

fn text(path: &Path) -> Option<String> {
    SourceFile::read_optional(path).ok().flatten().map(|file| file.text().to_owned())
}

/// The values of a key, in whichever section.
fn values<'a>(config: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    let settings = config.lines().filter_map(|line| {
        line.rsplit_once(']')
            .filter(|_| line.trim_start().starts_with('['))
            .map_or(line, |(_, rest)| rest)
            .split_once('=')
    });
    settings.filter(move |(name, _)| name.trim().eq_ignore_ascii_case(key)).filter_map(
        |(_, value)| match value.trim().strip_prefix('"') {
            Some(quoted) => quoted.split('"').next(),
            None => value.split(['#', ';']).next().map(str::trim),
        },
    )
}

fn expand(path: &str, base: &Path, places: &Places) -> PathBuf {
    path.strip_prefix("~/").map_or_else(|| base.join(path), |rest| places.home.join(rest))
}
