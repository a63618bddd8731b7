//! The directories that a run depends on, gathered once so that nothing else reads the
//! process's environment.

use crate::disk::Disk;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::agents::{AgentPaths, CLAUDE_CODE};
use crate::credentials;
use crate::source::InputError;

/// Never a project, although a command may start there.
const SYSTEM_DIRECTORIES: &[&str] = &["/dev", "/etc", "/proc", "/run", "/sys"];

const NO_HOME: &str = "/nonexistent/home";

/// Where a run starts and where its configuration lives. Paths are absolute, without links.
#[derive(Clone, Debug)]
pub struct Places {
    /// Where commands start.
    pub cwd: PathBuf,
    /// The user's home directory.
    pub home: PathBuf,
    /// The git work tree around `cwd`, or else `cwd`.
    pub project: PathBuf,
    /// The caller's environment.
    pub env: BTreeMap<String, String>,
    /// Where the administrator's files are: `/etc`, unless an embedding program changes it.
    pub managed_root: PathBuf,
    /// Where the user's credentials are kept, under each name that they have.
    pub credentials: Vec<PathBuf>,
}

impl Places {
    /// The places of this process.
    pub fn current() -> Result<Self, InputError> {
        let cwd = std::env::current_dir()
            .map_err(|error| InputError::in_file("the current directory", error))?;
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        let home = std::env::home_dir().filter(|home| home.is_absolute());
        let home =
            home.ok_or_else(|| InputError::in_file("$HOME", "must be set to an absolute path"))?;
        Self::new(&cwd, &home, std::env::vars_os().filter_map(text).collect())
    }

    /// The places of a run that starts in `cwd`.
    pub fn new(cwd: &Path, home: &Path, env: BTreeMap<String, String>) -> Result<Self, InputError> {
        let cwd = cwd.canonicalize().map_err(|error| InputError::in_file(cwd, error))?;
        let home = home.canonicalize().unwrap_or_else(|_| home.to_owned());
        if let Some(path) = [&cwd, &home].into_iter().find(|path| path.to_str().is_none()) {
            return Err(InputError::in_file(path, "the name of this directory is not UTF-8"));
        }
        let project = work_tree_around(&cwd);
        let credentials = credential_paths(&home, &env);
        Ok(Self { cwd, home, project, env, managed_root: "/etc".into(), credentials })
    }

    /// These places for an agent whose session is about `root`, so that `cd` changes no rule.
    pub fn in_session_at(mut self, root: &Path) -> Result<Self, InputError> {
        let project = work_tree_around(
            &root.canonicalize().map_err(|error| InputError::in_file(root, error))?,
        );
        // The agent keeps work trees of its own below this protected folder.
        let is_agents_own = self.project.starts_with(project.join(CLAUDE_CODE.folder));
        if self.cwd.starts_with(&project) && self.is_grantable(&project) && !is_agents_own {
            self.project = project;
        }
        Ok(self)
    }

    /// The same project for nobody in particular, so that no personal or managed file has a say.
    pub fn without_user(&self) -> Self {
        let cache = self.directory("XDG_CACHE_HOME", ".cache").display().to_string();
        Self {
            cwd: self.project.clone(),
            home: NO_HOME.into(),
            project: self.project.clone(),
            env: BTreeMap::from([("XDG_CACHE_HOME".to_owned(), cache)]),
            managed_root: NO_HOME.into(),
            credentials: credential_paths(Path::new(NO_HOME), &BTreeMap::new()),
        }
    }

    /// Whether all of `dir` can be opened to a skill without opening the home or a credential.
    pub fn is_grantable(&self, dir: &Path) -> bool {
        let overlaps =
            |credential: &PathBuf| dir.starts_with(credential) || credential.starts_with(dir);
        let is_system = SYSTEM_DIRECTORIES.iter().any(|system| dir.starts_with(system))
            && !dir.starts_with("/dev/shm")
            && !dir.starts_with("/run/media");
        !self.home.starts_with(dir) && !is_system && !self.credentials.iter().any(overlaps)
    }

    /// The project, unless it holds the home or credentials, or belongs to the system.
    pub fn granted_project(&self) -> Option<&Path> {
        self.is_grantable(&self.project).then_some(&self.project)
    }

    /// Makes the sandbox work as it would on an older kernel, with the same guarantees.
    pub fn max_landlock_abi(&self) -> Option<u32> {
        self.env.get("SKILLCAGE_MAX_LANDLOCK_ABI")?.parse().ok()
    }

    /// Whether the environment asks for the brokered view.
    pub fn prefers_brokered_view(&self) -> bool {
        self.env.get("SKILLCAGE_VIEW").is_some_and(|view| view == "brokered")
    }

    /// Claude Code's directory for the user.
    pub fn claude_dir(&self) -> PathBuf {
        self.dir_of(&CLAUDE_CODE)
    }

    /// An agent's directory for the user.
    pub fn dir_of(&self, agent: &AgentPaths) -> PathBuf {
        agent.users_dir(&self.home, &self.env)
    }

    /// Claude Code's directory for the administrator.
    pub fn managed_claude_dir(&self) -> PathBuf {
        self.managed_root.join("claude-code")
    }

    /// skillcage's directory for the administrator.
    pub fn managed_dir(&self) -> PathBuf {
        self.managed_root.join("skillcage")
    }

    /// The folder of the user's policy.
    pub fn config_dir(&self) -> PathBuf {
        self.directory("XDG_CONFIG_HOME", ".config").join("skillcage")
    }

    /// The folder for what skillcage records.
    pub fn state_dir(&self) -> PathBuf {
        self.directory("XDG_STATE_HOME", ".local/state").join("skillcage")
    }

    /// The record of what the skill with this file has made.
    pub fn ledger_dir(&self, skill_file: &Path) -> PathBuf {
        crate::paths::real_path(&self.state_dir())
            .join("created")
            .join(crate::digest::path_key(skill_file))
    }

    /// What skillcage can make again.
    pub fn cache_dir(&self) -> PathBuf {
        self.directory("XDG_CACHE_HOME", ".cache").join("skillcage")
    }

    /// What skillcage keeps for plugins.
    pub fn data_dir(&self) -> PathBuf {
        self.directory("XDG_DATA_HOME", ".local/share").join("skillcage")
    }

    /// Whether the project could have brought this file with it, however a variable spells the way there.
    pub fn is_in_checkout(&self, path: &Path, disk: &dyn Disk) -> bool {
        disk.real_path(path).starts_with(&self.project)
            && (self.granted_project().is_some() || self.project.join(".git").exists())
    }

    /// The absolute path in `variable`, or else `default` under the home.
    pub fn directory(&self, variable: &str, default: &str) -> PathBuf {
        let set = self.env.get(variable).map(PathBuf::from).filter(|path| path.is_absolute());
        set.unwrap_or_else(|| self.home.join(default))
    }
}

/// Outside a repository, that is `dir` itself.
fn work_tree_around(dir: &Path) -> PathBuf {
    let is_work_tree = |dir: &&Path| dir.join(".git/HEAD").is_file() || dir.join(".git").is_file();
    dir.ancestors().find(is_work_tree).unwrap_or(dir).to_owned()
}

/// Each where it is usually kept, where a variable moves it, and where links lead from there.
fn credential_paths(home: &Path, env: &BTreeMap<String, String>) -> Vec<PathBuf> {
    let moved = |usual: &'static str| {
        credentials::MOVED_BY.iter().filter_map(move |(variable, folder)| {
            let set = Path::new(env.get(*variable)?);
            let path = set.join(Path::new(usual).strip_prefix(folder).ok()?);
            (set.is_absolute() && path.exists()).then(|| path.components().collect())
        })
    };
    let mut paths: Vec<PathBuf> = credentials::IN_HOME
        .iter()
        .flat_map(|usual| moved(usual).chain([home.join(usual)]))
        .collect();
    let targets: Vec<_> = paths
        .iter()
        .filter(|path| path.exists())
        .filter_map(|path| path.canonicalize().ok())
        .collect();
    paths.extend(targets);
    paths.sort();
    paths.dedup();
    paths
}
