//! What the sandbox may read, write, reach and see.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use skillcage_base::InputError;
use skillcage_grants::{Credential, DenyPattern, HostRule, HostRules, Limits, PathPattern};

use crate::document::{Deny, LayerFile};
use crate::limits::{LimitKey, LimitSettings};
use crate::machine::Machine;
use crate::path_rules::denied_paths;
use crate::rule::{CommandRule, Rule, Source, ToolRule, matches_name};

/// Variables that would make bash run something other than the line that was checked.
pub(crate) const NEVER_PASSED: &[&str] = &[
    "BASH*",
    "CDPATH",
    "ENV",
    "GLOBIGNORE",
    "IFS",
    "POSIXLY_CORRECT",
    "PS4",
    "SHELLOPTS",
    "TEXTDOMAIN*",
];
const TRIAL_SECONDS: f64 = 10.0;

/// The sum of all layers' grants and denials.
#[derive(Clone, Debug, Default)]
pub struct Grants {
    /// What may be read beyond the default.
    pub read: Vec<PathPattern>,
    /// What may be written beyond the default.
    pub write: Vec<PathPattern>,
    /// The paths that are closed: they may be neither read nor written.
    pub deny_read: Vec<DenyPattern>,
    /// The paths that may not be written.
    pub deny_write: Vec<DenyPattern>,
    /// The hosts that may be reached.
    pub hosts: HostRules,
    /// The tokens that the proxy puts in.
    pub credentials: Vec<Credential>,
    /// The Unix sockets that may be connected to.
    pub sockets: Vec<PathBuf>,
    /// Variables that each name a directory that persists for the skill.
    pub caches: BTreeSet<String>,
    /// Variables with fixed values.
    pub set_env: BTreeMap<String, String>,
    /// Whether git's data may be written.
    pub writes_git: bool,
    /// Whether commits may be signed.
    pub signs_commits: bool,
    /// The hosts of `github-read` and `github-write`.
    pub(crate) github_hosts: BTreeSet<String>,
    pub(crate) writable_github_hosts: BTreeSet<String>,
    /// The named grants in force.
    pub named: BTreeSet<String>,
    pub(crate) env: Vec<String>,
    pub(crate) deny_env: Vec<String>,
    pub(crate) limits: LimitSettings,
}

impl Grants {
    /// Whether `project-write` is among them.
    pub fn writes_project(&self) -> bool {
        self.named.contains("project-write")
    }

    /// Whether the user's browser may be shown pages or servers.
    pub fn reaches_browser(&self) -> bool {
        self.named.contains("open-pages") || self.named.contains("open-ports")
    }

    /// Whether this variable passes into the sandbox.
    pub fn passes_env(&self, name: &str) -> bool {
        let matches = |pattern: &String| matches_name(pattern, name);
        self.env.iter().any(matches)
            && !self.deny_env.iter().any(matches)
            && !self
                .credentials
                .iter()
                .flat_map(|credential| &credential.from_env)
                .any(|source| source == name)
            && !NEVER_PASSED.iter().any(|never| matches_name(never, name))
    }

    /// Two grants of the same token make one, with the routes of both.
    pub(crate) fn add_credential(&mut self, credential: &Credential) {
        let is_same = |known: &&mut Credential| {
            !known.routes.is_empty()
                && !credential.routes.is_empty()
                && Credential { routes: known.routes.clone(), ..credential.clone() } == **known
        };
        match self.credentials.iter_mut().find(is_same) {
            Some(known) => known.routes.extend(credential.routes.iter().cloned()),
            None => self.credentials.push(credential.clone()),
        }
    }

    /// The limits of each command.
    pub fn limits(&self) -> Limits {
        self.limits.limits()
    }

    /// The setting that keeps a limit from being raised, if one does.
    pub fn limit_bound_by(&self, key: LimitKey) -> Option<&Source> {
        self.limits.bound_by(key)
    }

    /// `base`, with these denials and the lower of the limits.
    pub(crate) fn denials_over(&self, base: Self) -> Self {
        let mut limits = self.limits.clone();
        limits.set_seconds(Some(limits.get(LimitKey::Seconds).min(TRIAL_SECONDS)));
        let hosts = HostRules { deny: self.hosts.deny.clone(), ..HostRules::default() };
        Self {
            deny_read: self.deny_read.clone(),
            deny_write: self.deny_write.clone(),
            deny_env: self.deny_env.clone(),
            hosts,
            limits,
            ..base
        }
    }

    pub(crate) fn deny(
        &mut self,
        file: &LayerFile,
        deny: &Deny,
        machine: Machine<'_>,
    ) -> Result<(), InputError> {
        for (key, items, list) in [
            ("read", &deny.read, &mut self.deny_read),
            ("write", &deny.write, &mut self.deny_write),
        ] {
            for rule in file.rules(&["deny", key], items) {
                let specifier = if rule.text.starts_with('/') {
                    format!("/{}", rule.text)
                } else {
                    rule.text.clone()
                };
                list.extend(denied_paths(&rule, &specifier, &machine.places.project, machine)?);
            }
        }
        for rule in file.rules(&["deny", "network"], &deny.network) {
            self.hosts.deny.push((host_rule(&rule)?, rule.to_string()));
        }
        self.deny_env.extend(deny.env.iter().cloned());
        Ok(())
    }

    /// Applies a deny or ask rule in Claude Code's syntax. One about commands is given back.
    pub(crate) fn restrict_tool(
        &mut self,
        rule: &Rule,
        base: &Path,
        machine: Machine<'_>,
        variables: &BTreeMap<String, String>,
    ) -> Result<Option<CommandRule>, InputError> {
        let malformed = || {
            rule.source.error(format!(
                "`{}` is not `Tool` or `Tool(pattern)`, so it would restrict nothing",
                rule.text
            ))
        };
        let parsed = ToolRule::parse(&rule.text).ok_or_else(malformed)?;
        if let Some(specifier) = parsed.specifier.filter(|specifier| !specifier.is_empty()) {
            if parsed.restricts("Read") {
                self.deny_read.extend(denied_paths(rule, specifier, base, machine)?);
            } else if parsed.restricts("Edit") || parsed.restricts("Write") {
                self.deny_write.extend(denied_paths(rule, specifier, base, machine)?);
            } else if let Some(domain) =
                specifier.strip_prefix("domain:").filter(|_| parsed.restricts("WebFetch"))
            {
                let host = domain.trim().parse().map_err(|cause| rule.source.error(cause))?;
                self.hosts.deny.push((host, rule.to_string()));
            }
        }
        parsed
            .restricted_commands()
            .map(|specifier| CommandRule::new(rule.clone(), specifier, variables))
            .transpose()
    }
}

pub(crate) fn host_rule(rule: &Rule) -> Result<HostRule, InputError> {
    rule.text.parse().map_err(|cause| rule.source.error(cause))
}
