//! The directories that a run depends on, gathered once so that nothing else reads the
//! process's environment.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::source::InputError;

/// Directories of the home that hold credentials.
const CREDENTIAL_PATHS: &[&str] = &[
    ".aws",
    ".azure",
    ".claude.json",
    ".claude/.credentials.json",
    ".codex/auth.json",
    ".config/gcloud",
    ".config/gh",
    ".config/git/credentials",
    ".config/op",
    ".cargo/credentials.toml",
    ".docker",
    ".git-credentials",
    ".gnupg",
    ".kube",
    ".local/share/keyrings",
    ".mozilla",
    ".netrc",
    ".npmrc",
    ".password-store",
    ".pypirc",
    ".ssh",
    ".terraform.d",
];

/// Never a project, although a command may start there.
const SYSTEM_DIRECTORIES: &[&str] = &["/dev", "/etc", "/proc", "/run", "/sys"];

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
}

impl Places {
    /// Those of this process.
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

    /// Those of a run that starts in `cwd`.
    pub fn new(cwd: &Path, home: &Path, env: BTreeMap<String, String>) -> Result<Self, InputError> {
        let cwd = cwd.canonicalize().map_err(|error| InputError::in_file(cwd, error))?;
        let home = home.canonicalize().unwrap_or_else(|_| home.to_owned());
        if let Some(path) = [&cwd, &home].into_iter().find(|path| path.to_str().is_none()) {
            return Err(InputError::in_file(path, "the name of this directory is not UTF-8"));
        }
        let is_work_tree =
            |dir: &&Path| dir.join(".git/HEAD").exists() || dir.join(".git").is_file();
        let project = cwd.ancestors().find(is_work_tree).unwrap_or(&cwd).to_owned();
        Ok(Self { cwd, home, project, env, managed_root: "/etc".into() })
    }

    /// Whether all of `dir` can be opened to a skill without opening the home or a credential.
    pub fn is_grantable(&self, dir: &Path) -> bool {
        self.grantable()(dir)
    }

    /// [`Self::is_grantable`], for many directories.
    pub fn grantable(&self) -> impl Fn(&Path) -> bool {
        let credentials: Vec<_> = self.credential_paths().collect();
        move |dir| {
            let overlaps =
                |credential: &PathBuf| dir.starts_with(credential) || credential.starts_with(dir);
            !self.home.starts_with(dir)
                && !SYSTEM_DIRECTORIES.iter().any(|system| {
                    dir.starts_with(system)
                        && !dir.starts_with("/dev/shm/")
                        && !dir.starts_with("/run/media")
                })
                && !credentials.iter().any(overlaps)
        }
    }

    /// Whether the project's root is a skill's folder, so that its files are that skill's own word.
    pub fn project_is_a_skill(&self) -> bool {
        crate::Candidate::at(&self.project).is_ok()
    }

    /// Where the user's credentials are kept.
    pub fn credential_paths(&self) -> impl Iterator<Item = PathBuf> {
        // `check` has no home, and asks this for every skill.
        let has_home = self.home.exists();
        CREDENTIAL_PATHS.iter().map(|path| self.home.join(path)).flat_map(move |path| {
            let target =
                (has_home && path.is_symlink()).then(|| path.canonicalize().ok()).flatten();
            [path].into_iter().chain(target)
        })
    }

    /// Makes the sandbox work as it would on an older kernel, with the same guarantees.
    pub fn max_landlock_abi(&self) -> Option<u32> {
        self.env.get("SKILLCAGE_MAX_LANDLOCK_ABI")?.parse().ok()
    }

    /// Claude Code's directory for the user.
    pub fn claude_dir(&self) -> PathBuf {
        self.directory("CLAUDE_CONFIG_DIR", ".claude")
    }

    /// Claude Code's directory for the administrator.
    pub fn managed_claude_dir(&self) -> PathBuf {
        self.managed_root.join("claude-code")
    }

    /// skillcage's directory for the administrator.
    pub fn managed_dir(&self) -> PathBuf {
        self.managed_root.join("skillcage")
    }

    /// The user's policy.
    pub fn config_dir(&self) -> PathBuf {
        self.directory("XDG_CONFIG_HOME", ".config").join("skillcage")
    }

    /// What skillcage records.
    pub fn state_dir(&self) -> PathBuf {
        self.directory("XDG_STATE_HOME", ".local/state").join("skillcage")
    }

    /// What skillcage can make again.
    pub fn cache_dir(&self) -> PathBuf {
        self.directory("XDG_CACHE_HOME", ".cache").join("skillcage")
    }

    /// What skillcage keeps for plugins.
    pub fn data_dir(&self) -> PathBuf {
        self.directory("XDG_DATA_HOME", ".local/share").join("skillcage")
    }

    /// The absolute path in `variable`, or else `default` under the home.
    pub fn directory(&self, variable: &str, default: &str) -> PathBuf {
        let set = self.env.get(variable).map(PathBuf::from).filter(|path| path.is_absolute());
        set.unwrap_or_else(|| self.home.join(default))
    }
}
