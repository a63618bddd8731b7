//! The `sandbox` key of Claude Code's settings. Its denials count, whether or not that sandbox is on.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use skillcage_base::{InputError, expand_home, strip_home};
use skillcage_grants::{DenyPattern, PathPattern};

use crate::document::LayerFile;
use crate::grants::{Grants, host_rule};
use crate::machine::Machine;
use crate::path_rules::denied_paths;
use crate::rule::Rule;

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object")]
pub(crate) struct ClientSandbox {
    filesystem: Filesystem,
    network: Network,
    credentials: Credentials,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Filesystem {
    allow_read: Vec<String>,
    deny_read: Vec<String>,
    deny_write: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Network {
    denied_domains: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Credentials {
    files: Vec<Named>,
    env_vars: Vec<Named>,
}

/// Whether the client denies it or masks it, a command never sees the real value.
#[derive(Deserialize)]
#[serde(untagged, expecting = "a text, or an object with `path` or `name`")]
enum Named {
    Text(String),
    Object {
        #[serde(alias = "path")]
        name: String,
    },
}

fn names(entries: Vec<Named>) -> Vec<String> {
    entries.into_iter().map(|(Named::Text(name) | Named::Object { name })| name).collect()
}

impl ClientSandbox {
    /// `base` is what the client takes this file's relative paths from.
    pub(crate) fn restrict(
        self,
        grants: &mut Grants,
        file: &LayerFile,
        base: &Path,
        machine: Machine<'_>,
    ) -> Result<(), InputError> {
        let Self { filesystem, network, credentials } = self;
        let places = machine.places;
        // People mean the project by a relative path, also in their own settings.
        let closed_by = |key: &str, items: &[String]| {
            let of_rule = |rule: Rule| {
                let specifier = match rule.text.as_str() {
                    text if strip_home(Path::new(text)).is_some() => text.to_owned(),
                    text if text.starts_with('/') => format!("/{text}"),
                    text => format!("/./{text}"),
                };
                let mut bases = vec![base, &places.project];
                bases.dedup();
                bases
                    .iter()
                    .map(|base| denied_paths(&rule, &specifier, base, machine))
                    .collect::<Vec<_>>()
            };
            let lists = file.rules(&["sandbox", key], items).into_iter().flat_map(of_rule);
            lists.collect::<Result<Vec<_>, _>>().map(|lists| lists.concat())
        };
        let reopened = filesystem.allow_read.iter();
        let reopened: Vec<_> = reopened
            .map(|path| machine.disk.real_path(&expand_home(path, &places.home, base)))
            .collect();
        for denial in closed_by("denyRead", &filesystem.deny_read)? {
            grants.deny_read.extend(without(denial, &reopened, machine));
        }
        grants.deny_read.extend(closed_by("files", &names(credentials.files))?);
        grants.deny_write.extend(closed_by("denyWrite", &filesystem.deny_write)?);
        for rule in file.rules(&["sandbox", "deniedDomains"], &network.denied_domains) {
            grants.hosts.deny.push((host_rule(&rule)?, rule.to_string()));
        }
        grants.deny_env.extend(names(credentials.env_vars));
        Ok(())
    }
}

/// A denied folder with `allowRead` paths inside it is denied as all that lies beside those.
fn without(denial: DenyPattern, reopened: &[PathBuf], machine: Machine<'_>) -> Vec<DenyPattern> {
    let base = denial.pattern.base();
    if !denial.pattern.is_tree()
        || !reopened.iter().any(|path| path.starts_with(base) && path != base)
    {
        return vec![denial];
    }
    let inside = machine.disk.entries(base).into_iter().filter(|entry| !reopened.contains(entry));
    inside
        .filter_map(|entry| PathPattern::new(&entry, "").ok())
        .flat_map(|pattern| {
            without(DenyPattern { pattern, rule: denial.rule.clone() }, reopened, machine)
        })
        .collect()
}
