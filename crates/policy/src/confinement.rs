//! Turns grants, and what was found on the user's machine, into the description of a sandbox.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use skillcage_base::{Places, path_key};
use skillcage_grants::{
    DenyPattern, FileRules, HostRules, MirrorLogin, SandboxSpec, ToolCache, WriteMode,
};

use crate::github::{self, Remote};
use crate::grants::Grants;
use crate::machine::Machine;

/// Under `~/.config`: what starts programs at login, besides the shell's own files.
const PROTECTED_IN_CONFIG: &[&str] = &["autostart", "environment.d", "fish", "git", "systemd"];
/// Between them these reach OpenSSL, curl, git, Go, Python, Node, Deno, cargo and the AWS tools.
const CA_VARIABLES: &[&str] = &[
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "npm_config_cafile",
];

/// What the caller has found on this machine. Paths have no links.
#[derive(Clone, Debug, Default)]
pub struct Surroundings {
    /// The project's git directories.
    pub git_dirs: Vec<PathBuf>,
    /// The links on the way to what is readable, each with its target as written.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// Toolchains, git's configuration, and what runs WASM helpers.
    pub readable: Vec<PathBuf>,
    /// The real paths of the owner's WASM helpers.
    pub helpers: BTreeSet<PathBuf>,
    /// Trees of which only the world-readable files may be read.
    pub system: Vec<PathBuf>,
    /// What the user's own tools run unasked.
    pub runs_later: Vec<PathBuf>,
    /// git's configuration files that hold a token.
    pub filtered: BTreeSet<PathBuf>,
    /// The project's files that a link above it names as a secret, and in a trial the user's real files.
    pub closed: Vec<DenyPattern>,
    /// The project's remote, if it is on a host that a GitHub grant may name.
    pub remote: Option<Remote>,
    /// Variables that point package managers at the user's mirrors.
    pub mirror_env: BTreeMap<String, String>,
    /// The user's logins for those mirrors.
    pub mirror_logins: Vec<MirrorLogin>,
    /// Whether a person can be asked during the run.
    pub has_person: bool,
    /// Whether the commands name a protected path that does not exist. Only the broker can show them its draft.
    pub names_new_protected_path: bool,
    /// Whether the commands name a `.env` file.
    pub names_dotenv: bool,
    /// skillcage's own executable.
    pub executable: Option<PathBuf>,
    /// Where no checkout can have brought a cache with it.
    pub cache_dir: Option<PathBuf>,
    /// Links for the private `HOME`, by relative path.
    pub home_links: BTreeMap<PathBuf, PathBuf>,
    /// The caches of the user's tools.
    pub caches: Vec<ToolCache>,
    /// The settings of the user's tools, for the private `HOME`.
    pub tool_settings: BTreeMap<PathBuf, String>,
    /// git's settings, for the private `HOME` of the brokered view.
    pub home_files: BTreeMap<PathBuf, String>,
}

/// What a plan has settled about its sandbox.
#[derive(Clone, Debug)]
pub(crate) struct Confinement {
    pub grants: Grants,
    pub owner_name: String,
    pub owner_path: PathBuf,
    pub bundle_root: PathBuf,
    /// For an everyday command: what it reads in the place of a bundle of its own.
    pub active_bundles: Option<Vec<PathBuf>>,
    /// What lies in the bundle, and its approval does not pin.
    pub unpinned: Vec<PathBuf>,
    /// A tree that is all the owner's.
    pub data_dir: Option<PathBuf>,
    pub policy_files: Vec<PathBuf>,
    pub creates_in_project: bool,
    pub creates_in_temp: bool,
    pub is_trial: bool,
    pub is_agents_shell: bool,
    pub only_reads: bool,
    /// Whether it may run for as long as the user works.
    pub is_lasting: bool,
    pub helper_runner: Vec<String>,
    pub required_view: Option<skillcage_grants::View>,
}

impl Confinement {
    pub(crate) fn sandbox(&self, found: &Surroundings, machine: Machine<'_>) -> SandboxSpec {
        let files = self.file_rules(found, machine);
        let granted = files.allow_read.iter().chain(&files.allow_write).map(|grant| grant.base());
        let trees = files.readable.iter().chain(&files.project).chain(&files.data_dir);
        let mut home_links = home_links(trees.map(PathBuf::as_path).chain(granted), machine);
        home_links.extend(found.home_links.clone());
        home_links.retain(|_, real| files.caches.iter().all(|cache| cache.real != *real));
        home_links.extend(self.personal_link(machine));
        home_links.extend(found.executable.clone().map(|own| (SandboxSpec::BROWSER.into(), own)));
        let from_variable =
            machine.places.prefers_brokered_view().then_some(skillcage_grants::View::Brokered);
        let hosts = HostRules { asks: found.has_person, ..self.grants_in(found).hosts };
        let has_proxy = hosts.needs_proxy();
        let ca_variables = CA_VARIABLES.iter().filter(|_| has_proxy);
        // Lines that only read see the real files either way, and a preview spares them git's locks.
        // Only what is really in the project's repository is signed or pushed, and a browser sees only real files.
        let is_judged_outside =
            self.grants.signs_commits || !self.grants.writable_github_hosts.is_empty();
        let may_write = (is_judged_outside && self.grants.writes_git)
            || self.grants.reaches_browser()
            || self.grants.writes_project()
            || (self.active_bundles.is_some() && found.has_person);
        let is_live = self.is_lasting || (may_write && !self.only_reads && !self.is_trial);
        SandboxSpec {
            required_view: self.required_view.or(from_variable),
            write_mode: if is_live { WriteMode::Live } else { WriteMode::Preview },
            links: found.links.clone(),
            files,
            home_links,
            tool_settings: found.tool_settings.clone(),
            home_files: found.home_files.clone(),
            home_variables: ca_variables
                .map(|name| (name.to_string(), SandboxSpec::CA_FILE.into()))
                .collect(),
            sockets: self.grants.sockets.iter().map(|path| machine.disk.real_path(path)).collect(),
            hosts,
            is_agents_shell: self.is_agents_shell,
            only_reads: self.only_reads,
            helpers: found.helpers.clone(),
            helper_runner: self.helper_runner.clone(),
            limits: self.grants.limits(),
            checks_each_read: self.is_trial
                || self.is_lasting
                || self.grants.reaches_browser()
                || (is_live && found.names_new_protected_path),
            asks_about_dotenv: self.active_bundles.is_some()
                && found.has_person
                && (!self.only_reads || found.names_dotenv),
            records_reads: self.is_trial,
            max_landlock_abi: machine.places.max_landlock_abi(),
        }
    }

    /// The grants, with what depends on the project's remote.
    pub(crate) fn grants_in(&self, found: &Surroundings) -> Grants {
        let mut grants = self.grants.clone();
        found.remote.as_ref().and_then(|remote| github::add_writing(&mut grants, remote));
        grants
    }

    fn file_rules(&self, found: &Surroundings, Machine { places, disk }: Machine<'_>) -> FileRules {
        let bundle = Some(&self.bundle_root)
            .filter(|root| places.is_grantable(root))
            .unwrap_or(&self.owner_path);
        let bundles: Vec<_> = match &self.active_bundles {
            Some(active) => active.iter().filter(|root| places.is_grantable(root)).collect(),
            None => vec![bundle],
        };
        // A grant means the real folder.
        let is_granted = |cache: &&ToolCache| {
            let usual = places.home.join(&cache.in_home);
            let holds = |base: &Path| cache.real.starts_with(base) || usual.starts_with(base);
            self.grants.read.iter().any(|grant| holds(grant.base()))
                || self
                    .grants
                    .write
                    .iter()
                    .any(|grant| holds(grant.base()) || grant.base().starts_with(&cache.real))
        };
        let caches: Vec<_> =
            found.caches.iter().filter(|cache| !is_granted(cache)).cloned().collect();
        let tools = found.readable.iter().chain(caches.iter().map(|cache| &cache.real));
        let readable: Vec<_> = tools.clone().chain(bundles).cloned().collect();
        let toolchains = tools.chain(&found.system).cloned().collect();
        let config = places.directory("XDG_CONFIG_HOME", ".config");
        let in_home = [places.home.join(".config"), config].into_iter().flat_map(|config| {
            let real = disk.real_path(&config);
            PROTECTED_IN_CONFIG.iter().map(move |name| {
                let path = real.join(name);
                if disk.read_link(&path).is_some() { disk.real_path(&path) } else { path }
            })
        });
        let mut protected: BTreeSet<_> =
            found.runs_later.iter().chain(&readable).cloned().chain(in_home).collect();
        protected.insert(disk.real_path(&places.claude_dir()));
        // A skill may be the project itself, or lie above it, and still has to write its results there.
        protected.retain(|path| !places.project.starts_with(path));
        let policy_files = self.policy_files.iter().filter(|file| file.is_absolute()).cloned();
        let reserved =
            own_dirs(places).into_iter().chain(policy_files).map(|path| disk.real_path(&path));
        let listings = found
            .cache_dir
            .as_ref()
            .map(|dir| dir.join("listings").join(path_key(&places.project)));
        FileRules {
            home: places.home.clone(),
            project: places.granted_project().map(Path::to_owned),
            readable,
            system: found.system.clone(),
            credentials: places.credentials.clone(),
            allow_read: self.grants.read.clone(),
            deny_read: self.grants.deny_read.iter().chain(&found.closed).cloned().collect(),
            allow_write: self.grants.write.clone(),
            deny_write: self.grants.deny_write.clone(),
            data_dir: self.data_dir.as_ref().map(|dir| disk.real_path(dir)),
            writes_project: self.grants.writes_project(),
            creates_in_project: self.creates_in_project,
            creates_in_temp: self.creates_in_temp,
            git_dirs: found.git_dirs.clone(),
            writes_git: self.grants.writes_git,
            toolchains,
            caches,
            never_granted: self
                .unpinned
                .iter()
                .cloned()
                .chain([disk.real_path(&places.state_dir())])
                .collect(),
            filtered: found.filtered.clone(),
            protected,
            reserved: reserved.chain(found.executable.clone()).collect(),
            ledger: (!self.is_trial).then(|| places.ledger_dir(&self.owner_path)),
            listings: listings.filter(|_| !self.is_trial),
        }
    }

    /// Skills call their own scripts as `~/.claude/skills/NAME/…`, which may be a link to anywhere.
    fn personal_link(&self, Machine { places, disk }: Machine<'_>) -> Option<(PathBuf, PathBuf)> {
        let relative = Path::new(".claude/skills").join(Path::new(&self.owner_name).file_name()?);
        let target = disk.existing(&places.home.join(&relative))?;
        (target == self.bundle_root).then_some((relative, target))
    }
}

fn own_dirs(places: &Places) -> [PathBuf; 6] {
    [
        places.config_dir(),
        places.state_dir(),
        places.cache_dir(),
        places.data_dir(),
        places.managed_dir(),
        places.managed_claude_dir(),
    ]
}

/// Lets `~/…` reach what is granted under the real home.
fn home_links<'a>(
    granted: impl Iterator<Item = &'a Path>,
    Machine { places, disk }: Machine<'_>,
) -> BTreeMap<PathBuf, PathBuf> {
    let home = &places.home;
    let paths = granted.flat_map(|path| {
        if home.starts_with(path) { disk.entries(home) } else { vec![path.to_owned()] }
    });
    paths.filter_map(|path| Some((path.strip_prefix(home).ok()?.to_owned(), path))).collect()
}
