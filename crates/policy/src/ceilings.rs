//! Turns requests into grants, within each ceiling.

use std::collections::BTreeMap;

use skillcage_base::{InputError, expand_home, strip_home};
use skillcage_grants::{HostRule, Route};

use crate::document::{Anchor, Ceiling, GitAccess, LayerFile, NamedGrant};
use crate::error::PolicyError;
use crate::grants::{Grants, NEVER_PASSED, host_rule};
use crate::machine::Machine;
use crate::path_rules::granted_path;
use crate::request::{List, Request};
use crate::rule::{Layer, Rule, matches_name};

type Bound = (LayerFile, Ceiling);

/// The named grants that the layers define, and their ceilings.
#[derive(Clone, Debug, Default)]
pub(crate) struct Ceilings {
    definitions: BTreeMap<String, (LayerFile, NamedGrant)>,
    bounds: Vec<Bound>,
}

impl Ceilings {
    /// A name keeps the meaning that its most trusted definition gives it.
    pub(crate) fn define(
        &mut self,
        file: &LayerFile,
        name: String,
        mut grant: NamedGrant,
    ) -> Result<(), InputError> {
        let invalid = |cause: String| file.source(&["grants", &name]).error(cause);
        if let Some(host) = grant.github_write.clone().or(grant.github_read.clone()) {
            crate::github::expand(&mut grant, &host).map_err(invalid)?;
        }
        for credential in &mut grant.credentials {
            let is_whole = |text: &String| {
                text.parse::<HostRule>().is_ok_and(|host| host.covers(&credential.host))
            };
            if !grant.network.iter().any(is_whole) {
                credential.routes.clone_from(&grant.routes);
            }
        }
        if let Some(problem) = problem_in(&grant) {
            return Err(invalid(problem));
        }
        match self.definitions.get(&name).map(|(earlier, _)| earlier.layer) {
            Some(Layer::Preset) => return Err(invalid(format!("`{name}` is a built-in grant"))),
            Some(layer) if layer > file.layer => {}
            _ => drop(self.definitions.insert(name, (file.clone(), grant))),
        }
        Ok(())
    }

    pub(crate) fn add(&mut self, file: &LayerFile, ceiling: Ceiling) {
        self.bounds.push((file.clone(), ceiling));
    }

    /// A preset is where an administrator starts from, so its ceilings do not bind their own grants.
    fn binding(&self, asking: &LayerFile) -> impl Iterator<Item = &Bound> {
        let is_managed = asking.layer == Layer::Managed;
        self.bounds.iter().filter(move |(file, _)| !(is_managed && file.layer == Layer::Preset))
    }

    /// Adds what `file` asks for to `grants`. Anything above a ceiling stops the run.
    pub(crate) fn grant(
        &self,
        file: &LayerFile,
        request: &Request,
        grants: &mut Grants,
        machine: Machine<'_>,
    ) -> Result<(), PolicyError> {
        let granting = Granting { bounds: self.binding(file).collect(), machine };
        granting.add_lists(file, &["allow"], request, grants)?;
        for rule in file.rules(&["allow", "grants"], &request.grants) {
            self.definition(&rule)?;
            granting.check(&rule, List::Grants, |limit| Ok(limit.text == rule.text))?;
            self.grant_named(file, &rule, grants, machine)?;
        }
        for rule in file.rules(&["allow", "sockets"], &request.sockets) {
            // No list of a ceiling can bound what the server behind a socket does.
            granting.require_no_ceiling(&rule, &List::ALL)?;
            let places = machine.places;
            let base = if file.anchor == Anchor::Project { &places.project } else { &places.cwd };
            grants.sockets.push(expand_home(&rule.text, &places.home, base));
        }
        grants.limits.set_seconds(request.seconds);
        Ok(())
    }

    /// Fails if a ceiling would not let this change be granted. `rule` names it, for the message.
    pub(crate) fn check_write(
        &self,
        rule: &Rule,
        path: Option<&std::path::Path>,
        machine: Machine<'_>,
    ) -> Result<(), PolicyError> {
        let Some(path) = path else {
            let vouches = |(_, ceiling): &&Bound| {
                ceiling.grants.iter().flatten().any(|name| name == "git-write")
            };
            let granting = Granting {
                bounds: self.bounds.iter().filter(|bound| !vouches(bound)).collect(),
                machine,
            };
            return granting.require_no_ceiling(rule, &[List::Grants, List::Write]);
        };
        let in_project = path.starts_with(&machine.places.project);
        let vouches = |(_, ceiling): &&Bound| {
            in_project && ceiling.grants.iter().flatten().any(|name| name == "project-write")
        };
        let granting = Granting {
            bounds: self.bounds.iter().filter(|bound| !vouches(bound)).collect(),
            machine,
        };
        granting.check(rule, List::Write, |limit| {
            Ok(granted_path(limit, Anchor::Project, machine)?
                .is_some_and(|limit| limit.matches(path)))
        })
    }

    fn definition(&self, rule: &Rule) -> Result<&(LayerFile, NamedGrant), PolicyError> {
        self.definitions.get(&rule.text).ok_or_else(|| {
            let known = self.definitions.keys().cloned().collect::<Vec<_>>().join(", ");
            rule.source
                .error(format!("there is no grant `{}`; the known ones are {known}", rule.text))
                .into()
        })
    }

    fn grant_named(
        &self,
        asking: &LayerFile,
        rule: &Rule,
        grants: &mut Grants,
        machine: Machine<'_>,
    ) -> Result<(), PolicyError> {
        let (file, grant) = self.definition(rule)?;
        // A ceiling that lists a grant vouches for it, unless a lesser layer says what it means.
        let is_vouched = |(capping, ceiling): &&Bound| {
            ceiling.grants.is_some() && (file.layer == Layer::Preset || file.layer >= capping.layer)
        };
        let granting = Granting {
            bounds: self.binding(asking).filter(|bound| !is_vouched(bound)).collect(),
            machine,
        };
        if grant.git == Some(GitAccess::Write) {
            granting.require_no_ceiling(rule, &[List::Grants, List::Write])?;
            grants.writes_git = true;
        }
        // No list of a ceiling can bound these, so any such list must vouch for the grant.
        if !(grant.credentials.is_empty()
            && grant.sockets.is_empty()
            && grant.set_env.is_empty()
            && grant.cache.is_empty()
            && !grant.signs_commits
            && !["open-pages", "open-ports"].contains(&rule.text.as_str()))
        {
            granting.require_no_ceiling(rule, &List::ALL)?;
        }
        for route in &grant.routes {
            granting
                .check(rule, List::Network, |limit| Ok(host_rule(limit)?.covers(&route.host)))?;
        }
        if grants.named.insert(rule.text.clone()) {
            let home = &machine.places.home;
            grants.hosts.routes.extend(grant.routes.iter().cloned());
            grant.credentials.iter().for_each(|credential| grants.add_credential(credential));
            grants.signs_commits |= grant.signs_commits;
            grants
                .github_hosts
                .extend(grant.github_write.iter().chain(&grant.github_read).cloned());
            grants.writable_github_hosts.extend(grant.github_write.clone());
            grants.sockets.extend(grant.sockets.iter().map(|path| expand_home(path, home, home)));
            grants.caches.extend(grant.cache.iter().cloned());
            grants.set_env.extend(grant.set_env.clone());
        }
        granting.add_lists(file, &["grants", &rule.text], &grant.request(), grants)
    }
}

/// The ceilings that bind one request.
struct Granting<'a> {
    bounds: Vec<&'a Bound>,
    machine: Machine<'a>,
}

impl Granting<'_> {
    /// `keys` is where the request stands in `file`.
    fn add_lists(
        &self,
        file: &LayerFile,
        keys: &[&str],
        request: &Request,
        grants: &mut Grants,
    ) -> Result<(), PolicyError> {
        let rules = |list: List| file.rules(&[keys, &[list.key()]].concat(), request.list(list));
        for (list, granted) in [(List::Read, &mut grants.read), (List::Write, &mut grants.write)] {
            for rule in rules(list) {
                let Some(pattern) = granted_path(&rule, file.anchor, self.machine)? else {
                    continue;
                };
                let covers = |limit: &Rule| {
                    Ok(granted_path(limit, Anchor::Project, self.machine)?
                        .is_some_and(|limit| limit.covers(&pattern)))
                };
                self.check(&rule, list, covers)?;
                // What may be written may be read.
                if list == List::Write && !pattern.base().starts_with(&self.machine.places.project)
                {
                    let bounds =
                        self.bounds.iter().copied().filter(|(_, ceiling)| ceiling.write.is_none());
                    Self { bounds: bounds.collect(), machine: self.machine }.check(
                        &rule,
                        List::Read,
                        covers,
                    )?;
                }
                granted.push(pattern);
            }
        }
        for rule in rules(List::Network) {
            let host = host_rule(&rule)?;
            self.check(&rule, List::Network, |limit| Ok(host_rule(limit)?.covers(&host)))?;
            grants.hosts.allow.push(host);
        }
        for rule in file.rules(&[keys, &["download"]].concat(), &request.download) {
            let host = host_rule(&rule)?;
            self.check(&rule, List::Network, |limit| Ok(host_rule(limit)?.covers(&host)))?;
            grants.hosts.routes.push(Route::download(host));
        }
        for rule in rules(List::Env) {
            if !is_variable_name(&rule.text.replace('*', "_")) {
                return Err(rule
                    .source
                    .error(format!("`{}` is not the name of a variable", rule.text))
                    .into());
            } else if keys != ["allow"] || file.layer != Layer::Preset {
                self.check(&rule, List::Env, |limit| Ok(matches_name(&limit.text, &rule.text)))?;
            }
            grants.env.push(rule.text);
        }
        Ok(())
    }

    fn check(
        &self,
        rule: &Rule,
        list: List,
        covers: impl Fn(&Rule) -> Result<bool, InputError>,
    ) -> Result<(), PolicyError> {
        let keys = ["ceiling", list.key()];
        for (file, ceiling) in &self.bounds {
            let Some(limits) = ceiling.list(list) else { continue };
            let covering: Result<Vec<_>, _> =
                file.rules(&keys, limits).iter().map(&covers).collect();
            if !covering?.contains(&true) {
                return Err(PolicyError::AboveCeiling {
                    grant: Box::new(rule.clone()),
                    ceiling: file.source(&keys),
                });
            }
        }
        Ok(())
    }

    fn require_no_ceiling(&self, rule: &Rule, lists: &[List]) -> Result<(), PolicyError> {
        let has_one =
            |(_, ceiling): &&&Bound| lists.iter().any(|list| ceiling.list(*list).is_some());
        self.bounds.iter().find(has_one).map_or(Ok(()), |(file, _)| {
            Err(PolicyError::AboveCeiling {
                grant: Box::new(rule.clone()),
                ceiling: file.source(&["ceiling"]),
            })
        })
    }
}

fn is_variable_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn problem_in(grant: &NamedGrant) -> Option<String> {
    let placeholders = grant.credentials.iter().map(|credential| &credential.variable);
    let is_settable = |name: &&String| {
        is_variable_name(name) && !NEVER_PASSED.iter().any(|never| matches_name(never, name))
    };
    if let Some(name) =
        grant.set_env.keys().chain(&grant.cache).chain(placeholders).find(|name| !is_settable(name))
    {
        return Some(format!("`{name}` is not a variable that a grant can set"));
    }
    let files = grant.credentials.iter().filter_map(|credential| credential.from_file.as_ref());
    if let Some(path) = grant
        .sockets
        .iter()
        .chain(files)
        .find(|path| !path.is_absolute() && strip_home(path).is_none())
    {
        return Some(format!("`{}` must be absolute or under `~`", path.display()));
    }
    let mut paths = grant.routes.iter().flat_map(|route| route.paths.iter().flatten());
    paths
        .find(|path| !path.starts_with('/'))
        .map(|path| format!("the path `{path}` must start with `/`"))
}
