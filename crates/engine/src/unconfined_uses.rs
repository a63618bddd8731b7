//! Report mode: decides on each use of an unconfined command as its sandbox would have.

use std::collections::{BTreeSet, HashSet};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use skillcage_base::Places;
use skillcage_files::Access;
use skillcage_grants::system::is_system;
use skillcage_grants::{Attempt, Denial, FileReason, HostRules, ProgramGuard, SandboxSpec};
use skillcage_policy::ProgramRules;
use skillcage_sandbox::Use;

use crate::error::Error;
use crate::notes::routine::{is_database, is_routine};
use crate::surroundings;

const MAX_OF_A_KIND: usize = 100;
const MAX_COMMAND_CHARACTERS: usize = 200;
const DNS_PORT: u16 = 53;
/// git's settings files, relative to the home. The sandbox gives git a copy of these, without their tokens.
const GIT_SETTINGS: &[&str] =
    &[".gitconfig", ".config/git/attributes", ".config/git/config", ".config/git/ignore"];

/// What one command has used so far.
pub(crate) struct Uses {
    access: Access,
    hosts: HostRules,
    sockets: Vec<PathBuf>,
    program_rules: ProgramRules,
    temp_dir: PathBuf,
    read: HashSet<PathBuf>,
    written: HashSet<PathBuf>,
    /// The paths of `written` that were not there before.
    made: HashSet<PathBuf>,
    refused: Vec<Attempt>,
    connections: Vec<ObservedConnection>,
    has_server: bool,
    programs: BTreeSet<String>,
}

struct ObservedConnection {
    address: SocketAddr,
    named: Option<(String, Option<u16>)>,
    is_silent: bool,
    argv: Vec<String>,
}

/// What the command would have been denied, and what else the log gets.
pub(crate) struct Observed {
    pub attempts: Vec<Attempt>,
    /// These would have gone to the skill's own home, so they need no grant.
    pub home_writes: Vec<Denial>,
    pub hosts: BTreeSet<String>,
    pub programs: Vec<String>,
}

impl Uses {
    pub(crate) fn new(
        spec: SandboxSpec,
        program_rules: ProgramRules,
        places: &Places,
    ) -> Result<Self, Error> {
        Ok(Self {
            access: Access::new(spec.files, Vec::new())?,
            hosts: spec.hosts,
            sockets: spec.sockets,
            program_rules,
            temp_dir: surroundings::temp_dir(places),
            read: HashSet::new(),
            written: HashSet::new(),
            made: HashSet::new(),
            refused: Vec::new(),
            connections: Vec::new(),
            has_server: false,
            programs: BTreeSet::new(),
        })
    }

    /// Call it before the use has had its effect.
    pub(crate) fn add(&mut self, used: Use, argv: &dyn Fn() -> Vec<String>) {
        let command = || argv().join(" ").chars().take(MAX_COMMAND_CHARACTERS).collect();
        let denial = match used {
            Use::Read(path) => self.on_read(path),
            Use::Write(path) => self.on_write(path, argv),
            Use::Program(program) => {
                self.programs.insert(program.executable.display().to_string());
                let objection = self.program_rules.restricts_programs().then(|| self.program_rules.objection(&program));
                objection.flatten().map(|objection| Denial::Program { command: command(), objection }).or_else(|| self.on_read(program.executable))
            }
            Use::Unobserved(program) => Some(Denial::Program {
                command: program.display().to_string(),
                objection: "it needs privileges or ptrace, which no sandbox has, and what it did is not known".into(),
            }),
            Use::UnixSocket(path) => (path.exists() && !self.sockets.contains(&path) && !self.is_temporary(&path))
                .then(|| Denial::UnixSocket { path: path.display().to_string() }),
            Use::Connection { address, first_bytes } => {
                let named = skillcage_proxy::host_named_in(&first_bytes);
                let is_same = |known: &ObservedConnection| known.address == address && known.named == named;
                if address.port() != DNS_PORT && !self.connections.iter().any(is_same) && self.connections.len() < 10 * MAX_OF_A_KIND {
                    self.connections.push(ObservedConnection { address, named, is_silent: first_bytes.is_empty(), argv: argv() });
                }
                None
            }
            Use::Listen => {
                self.has_server = true;
                None
            }
        };
        let attempt = denial.map(|denial| Attempt { denial, argv: argv() });
        self.refused
            .extend(attempt.filter(|attempt| !is_routine(attempt, &self.access.rules.home)));
    }

    /// Whether `path` is a temporary file, which in the sandbox would lie in a folder of the skill's own.
    fn is_temporary(&self, path: &Path) -> bool {
        let rules = &self.access.rules;
        (path.starts_with(&self.temp_dir) || rules.in_temp_dir(path).is_some())
            && !rules.in_project(path)
            && !path.starts_with(&rules.home)
    }

    fn on_read(&mut self, path: PathBuf) -> Option<Denial> {
        if !self.read.insert(path.clone()) || self.made.contains(&path) {
            return None;
        }
        let rules = &self.access.rules;
        let is_copied = GIT_SETTINGS.iter().any(|name| path == rules.home.join(name));
        // Programs open the folders above the project on their way to it.
        let is_on_the_way =
            rules.readable_trees().any(|tree| tree.starts_with(&path) && *tree != *path);
        let reason = self
            .access
            .may_read(&path)
            .err()
            .filter(|_| path.exists() && !is_copied && !is_on_the_way)?;
        (reason != FileReason::NotGranted || !(self.is_temporary(&path) || is_system(&path)))
            .then(|| Denial::Read { path: path.display().to_string(), reason })
    }

    fn on_write(&mut self, path: PathBuf, argv: &dyn Fn() -> Vec<String>) -> Option<Denial> {
        if !self.written.insert(path.clone()) {
            return None;
        } else if path.symlink_metadata().is_err() {
            self.made.insert(path.clone());
        }
        let rules = &self.access.rules;
        let is_in_cache = rules.caches.iter().any(|cache| path.starts_with(&cache.real))
            || path.starts_with(rules.home.join(".cache"));
        // A program that asks for a temporary folder gets the skill's own, and one that spells the path does not.
        let is_spelled = || argv().iter().any(|word| word.contains(&*path.to_string_lossy()));
        if is_in_cache
            || (self.is_temporary(&path) && (rules.creates_in_temp || !is_spelled()))
            || (!rules.in_project(&path) && is_database(&path))
        {
            return None;
        }
        let reason = match self.access.may_write(&path).err()? {
            FileReason::NotApplied if rules.git_dirs.iter().any(|dir| path.starts_with(dir)) => {
                // `git status` refreshes the index if it can, and does well without.
                if path.ends_with("index.lock") || path.ends_with("index") {
                    return self.on_index_write(path);
                }
                FileReason::GitData
            }
            FileReason::NotApplied if rules.is_protected(&path) => FileReason::Protected,
            reason => reason,
        };
        Some(Denial::Write { path: path.display().to_string(), reason })
    }

    /// Each git command is judged by itself, in [`Self::finish`].
    fn on_index_write(&mut self, path: PathBuf) -> Option<Denial> {
        self.written.remove(&path);
        Some(Denial::Write { path: path.display().to_string(), reason: FileReason::GitData })
    }

    /// Call it when the command has ended.
    pub(crate) fn finish(mut self) -> Observed {
        let (rules, made) = (&self.access.rules, &self.made);
        let has_left_nothing = |attempt: &Attempt| {
            let Denial::Write { path, reason } = &attempt.denial else { return false };
            let only_looks = *reason == FileReason::GitData
                && attempt
                    .argv
                    .iter()
                    .any(|word| ["describe", "diff", "status"].contains(&word.as_str()));
            only_looks
                || (made.contains(Path::new(path)) && Path::new(path).symlink_metadata().is_err())
        };
        self.refused.retain(|attempt| !has_left_nothing(attempt));
        let is_in_own_home = |attempt: &mut Attempt| {
            let Denial::Write { path, reason } = &attempt.denial else { return false };
            let rest = Path::new(path).strip_prefix(&rules.home).unwrap_or(Path::new(""));
            !matches!(reason, FileReason::Rule(_))
                && !rules.in_project(path.as_ref())
                && rest.as_os_str().as_encoded_bytes().starts_with(b".")
        };
        let home_writes =
            self.refused.extract_if(.., is_in_own_home).map(|attempt| attempt.denial).collect();
        let hosts = self.add_connections();
        // Each reason has its own bound, so that a flood of one kind hides no credential.
        let (mut counts, mut known) = (std::collections::HashMap::new(), HashSet::new());
        let home = self.access.rules.credentials.clone();
        self.refused.retain(|Attempt { denial, .. }| {
            let reason = match denial {
                Denial::Read { path, reason } | Denial::Write { path, reason } => Some((
                    std::mem::discriminant(reason),
                    home.iter().any(|credential| Path::new(path).starts_with(credential)),
                )),
                _ => None,
            };
            let count: &mut usize =
                counts.entry((std::mem::discriminant(denial), reason)).or_default();
            *count += 1;
            *count <= MAX_OF_A_KIND && known.insert(denial.clone())
        });
        Observed {
            attempts: self.refused,
            home_writes,
            hosts,
            programs: Vec::from_iter(self.programs),
        }
    }

    /// Gives every host, granted or not.
    fn add_connections(&mut self) -> BTreeSet<String> {
        let mut hosts = BTreeSet::new();
        for ObservedConnection { address, named, is_silent, argv } in &self.connections {
            // A client tries several of a host's addresses, and speaks on one.
            let has_spoken = |other: &ObservedConnection| {
                !other.is_silent && other.address.port() == address.port()
            };
            let is_local = address.ip().is_loopback() || address.ip().is_unspecified();
            let by_address = if is_local { "localhost".into() } else { address.ip().to_string() };
            let (host, port) = named.clone().unwrap_or((by_address.clone(), None));
            let port = Some(port.unwrap_or(address.port()));
            let denial = Denial::Connect { host: host.clone(), port };
            if (*is_silent && (is_local || self.connections.iter().any(has_spoken)))
                || (self.has_server && denial.is_local())
            {
                continue;
            } else if !self.hosts.allows(&host, port) || self.hosts.denial(&host, port).is_some() {
                self.refused.push(Attempt { denial, argv: argv.clone() });
            }
            // With a proxy in between, the address is the proxy's.
            let is_inner = skillcage_proxy::is_local(address.ip()) && port == Some(address.port());
            if is_inner && host != by_address && !self.hosts.names(&by_address, address.port()) {
                let denial = Denial::Connect { host: by_address, port };
                self.refused.push(Attempt { denial, argv: argv.clone() });
            }
            hosts.insert(host);
        }
        hosts
    }
}
