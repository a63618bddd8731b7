//! What the sandbox may read, write, reach and see.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use skillcage_proxy::{Credential, HostRule, HostRules};
use skillcage_sandbox::Limits;
use skillcage_sandbox::files::{DenyPattern, PathPattern};
use skillcage_skill::{InputError, Places};

use crate::document::{self, Deny, LayerFile};
use crate::rule::{CommandRule, Rule, ToolRule, matches_name};
use crate::settings::restricted_paths;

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
const TRIAL_SECONDS: f64 = 20.0;
const BYTES_PER_MIB: f64 = (1 << 20) as f64;

/// The sum of all layers' grants and denials.
#[derive(Clone, Debug, Default)]
pub struct Grants {
    /// Beyond the default.
    pub read: Vec<PathPattern>,
    /// Beyond the default.
    pub write: Vec<PathPattern>,
    /// Closed to reading and writing.
    pub deny_read: Vec<DenyPattern>,
    /// Closed to writing.
    pub deny_write: Vec<DenyPattern>,
    /// The network.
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
    /// The named grants in force.
    pub named: BTreeSet<String>,
    pub(crate) env: Vec<String>,
    deny_env: Vec<String>,
    limits: [f64; 7],
}

impl Grants {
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

    /// For each command.
    pub fn limits(&self) -> Limits {
        let [seconds, processes, memory, written, ..] = self.limits;
        let bytes = |mib: f64| (mib * BYTES_PER_MIB) as u64;
        Limits {
            time: Duration::from_secs_f64(seconds),
            processes: processes as u64,
            memory_bytes: bytes(memory),
            written_bytes: bytes(written),
        }
    }

    /// For each command.
    pub fn output_bytes(&self) -> u64 {
        (self.limits[4] * BYTES_PER_MIB) as u64
    }

    /// For each WASM helper: its memory in bytes, and its fuel.
    pub fn wasm_limits(&self) -> (u64, u64) {
        let [.., memory, fuel] = self.limits;
        ((memory * BYTES_PER_MIB) as u64, (fuel * 1e6) as u64)
    }

    /// `base`, with these denials and the lower of the limits.
    pub(crate) fn denials_over(&self, base: Self) -> Self {
        let mut limits = self.limits;
        limits[0] = limits[0].min(TRIAL_SECONDS);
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

    pub(crate) fn set_limits(&mut self, limits: &document::Limits, may_raise: bool) {
        for (current, new) in self.limits.iter_mut().zip(limits.values()) {
            *current = new.filter(|new| may_raise || new < current).unwrap_or(*current);
        }
    }

    pub(crate) fn deny(
        &mut self,
        file: &LayerFile,
        deny: &Deny,
        places: &Places,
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
                list.extend(deny_patterns(&rule, &specifier, &places.project, places)?);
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
        places: &Places,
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
                self.deny_read.extend(deny_patterns(rule, specifier, base, places)?);
            } else if parsed.restricts("Edit") || parsed.restricts("Write") {
                self.deny_write.extend(deny_patterns(rule, specifier, base, places)?);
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

fn deny_patterns(
    rule: &Rule,
    specifier: &str,
    base: &Path,
    places: &Places,
) -> Result<Vec<DenyPattern>, InputError> {
    let patterns = restricted_paths(rule, specifier, base, places)?;
    Ok(patterns
        .into_iter()
        .map(|pattern| DenyPattern { pattern, rule: rule.to_string() })
        .collect())
}

pub(crate) fn host_rule(rule: &Rule) -> Result<HostRule, InputError> {
    rule.text.parse().map_err(|cause| rule.source.error(cause))
}
