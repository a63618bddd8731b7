//! Adds up what the layers ask for, within each ceiling.

use std::collections::BTreeMap;

use skillcage_proxy::HostRule;
use skillcage_sandbox::files::PathPattern;
use skillcage_skill::{InputError, Places, SourceFile};

use crate::document::{self, Allow, Ceiling, GitAccess, LayerFile, NamedGrant};
use crate::grants::{Grants, NEVER_PASSED, host_rule};
use crate::layers::PolicyError;
use crate::pinned::PinnedGrants;
use crate::rule::{Layer, Rule, Source, matches_name};

/// The grants that the layers ask for, before any ceiling.
#[derive(Clone, Debug, Default)]
pub(crate) struct Requests {
    wanted: Vec<(LayerFile, Allow)>,
    definitions: BTreeMap<String, (LayerFile, NamedGrant)>,
    ceilings: Vec<(LayerFile, Ceiling)>,
}

/// `None` for a path within a project that gets no grant, such as the home.
fn granted_path(rule: &Rule, places: &Places) -> Result<Option<PathPattern>, InputError> {
    let (anchor, glob) =
        match rule.text.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')) {
            Some(rest) => (&places.home, rest.trim_start_matches('/')),
            None if rule.text.is_empty() => {
                return Err(rule.source.error("an empty path grants nothing"));
            }
            // Flags have no line.
            None if rule.source.location.line.is_none() => (&places.cwd, rule.text.as_str()),
            None if rule.text.starts_with('/') || places.is_grantable(&places.project) => {
                (&places.project, rule.text.as_str())
            }
            None => return Ok(None),
        };
    let pattern = PathPattern::new(anchor, glob)
        .map_err(|cause| rule.source.error(format!("`{}`: {cause}", rule.text)))?;
    // A link in the project is its author's word, not the operator's.
    Ok(Some(pattern.resolved(places.is_grantable(&places.project).then_some(&places.project))))
}

fn check_definition(grant: &NamedGrant) -> Result<(), String> {
    let placeholders = grant.credentials.iter().map(|credential| &credential.variable);
    let is_settable = |name: &&String| {
        !name.is_empty()
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
            && !NEVER_PASSED.iter().any(|never| matches_name(never, name))
    };
    if let Some(name) =
        grant.set_env.keys().chain(&grant.cache).chain(placeholders).find(|name| !is_settable(name))
    {
        return Err(format!("`{name}` is not a variable that a grant can set"));
    }
    let files = grant.credentials.iter().filter_map(|credential| credential.from_file.as_ref());
    if let Some(path) =
        grant.sockets.iter().chain(files).find(|path| !path.is_absolute() && !path.starts_with("~"))
    {
        return Err(format!("`{}` must be absolute or under `~`", path.display()));
    }
    match grant
        .routes
        .iter()
        .flat_map(|route| route.paths.iter().flatten())
        .find(|path| !path.starts_with('/'))
    {
        Some(path) => Err(format!("the path `{path}` must start with `/`")),
        None => Ok(()),
    }
}

impl Requests {
    pub(crate) fn want(&mut self, file: &LayerFile, allow: Allow) {
        self.wanted.push((file.clone(), allow));
    }

    /// A name keeps the meaning that its most trusted definition gives it.
    pub(crate) fn define(
        &mut self,
        file: &LayerFile,
        name: String,
        mut grant: NamedGrant,
    ) -> Result<(), InputError> {
        let invalid = |cause: String| file.source(&["grants", &name]).error(cause);
        if let Some(host) = grant.github_read.clone() {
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
        check_definition(&grant).map_err(invalid)?;
        match self.definitions.get(&name).map(|(earlier, _)| earlier.layer) {
            Some(Layer::Preset) => {
                return Err(file
                    .source(&["grants", &name])
                    .error(format!("`{name}` is a built-in grant")));
            }
            Some(layer) if layer > file.layer => {}
            _ => drop(self.definitions.insert(name, (file.clone(), grant))),
        }
        Ok(())
    }

    pub(crate) fn cap(&mut self, file: &LayerFile, ceiling: Ceiling) {
        self.ceilings.push((file.clone(), ceiling));
    }

    /// Adds every request to `grants`. One above a ceiling stops the run.
    pub(crate) fn settle(&self, grants: &mut Grants, places: &Places) -> Result<(), PolicyError> {
        self.add_all(&self.wanted, grants, places)
    }

    /// Adds an approval's grants, within the same ceilings.
    pub(crate) fn add_pinned(
        &self,
        lock: &Source,
        pinned: &PinnedGrants,
        grants: &mut Grants,
        places: &Places,
    ) -> Result<(), PolicyError> {
        let file =
            LayerFile { layer: lock.layer, file: SourceFile::new(&lock.location.file, "\n") };
        let PinnedGrants { read, write, network, env, grants: named, seconds } = pinned.clone();
        grants.set_limits(
            &document::Limits {
                seconds: seconds.filter(|seconds| *seconds > 0.0 && *seconds < 1e9),
                ..Default::default()
            },
            true,
        );
        self.add_all(
            &[(file, Allow { read, write, network, env, grants: named, ..Allow::default() })],
            grants,
            places,
        )
    }

    fn add_all(
        &self,
        wanted: &[(LayerFile, Allow)],
        grants: &mut Grants,
        places: &Places,
    ) -> Result<(), PolicyError> {
        for (file, allow) in wanted {
            let lists = [&allow.read, &allow.write, &allow.network, &allow.env];
            self.grant(grants, file, &["allow"], lists, &|_| false, places)?;
            for rule in file.rules(&["allow", "grants"], &allow.grants) {
                self.grant_named(grants, &rule, places)?;
            }
        }
        self.ceilings.iter().for_each(|(_, ceiling)| grants.set_limits(&ceiling.limits, false));
        Ok(())
    }

    fn grant_named(
        &self,
        grants: &mut Grants,
        rule: &Rule,
        places: &Places,
    ) -> Result<(), PolicyError> {
        let known = || self.definitions.keys().cloned().collect::<Vec<_>>().join(", ");
        let unknown = || {
            rule.source.error(format!(
                "there is no grant `{}`; the known ones are {}",
                rule.text,
                known()
            ))
        };
        let (file, grant) = self.definitions.get(&rule.text).ok_or_else(unknown)?;
        self.check(
            rule,
            "grants",
            |ceiling| &ceiling.grants,
            &|_| false,
            |limit| Ok(limit.text == rule.text),
        )?;
        // A ceiling that lists a grant vouches for it, unless a lesser layer says what it means.
        let is_vouched = |(capping, ceiling): &(LayerFile, Ceiling)| {
            ceiling.grants.is_some() && (file.layer == Layer::Preset || file.layer >= capping.layer)
        };
        if grant.git == Some(GitAccess::Write) {
            let is_capped = |capping: &(LayerFile, Ceiling)| {
                capping.1.grants.is_some() || capping.1.write.is_some()
            };
            if let Some((capping, _)) =
                self.ceilings.iter().find(|capping| is_capped(capping) && !is_vouched(capping))
            {
                return Err(PolicyError::AboveCeiling {
                    grant: rule.clone(),
                    ceiling: capping.source(&["ceiling"]),
                });
            }
            grants.writes_git = true;
        }
        // No list of a ceiling can bound these, so any such list must vouch for the grant.
        if !(grant.credentials.is_empty()
            && grant.sockets.is_empty()
            && grant.set_env.is_empty()
            && grant.cache.is_empty())
        {
            let is_capped = |(_, ceiling): &(LayerFile, Ceiling)| {
                [&ceiling.grants, &ceiling.read, &ceiling.write, &ceiling.network, &ceiling.env]
                    .iter()
                    .any(|list| list.is_some())
            };
            if let Some((capping, _)) =
                self.ceilings.iter().find(|capping| is_capped(capping) && !is_vouched(capping))
            {
                return Err(PolicyError::AboveCeiling {
                    grant: rule.clone(),
                    ceiling: capping.source(&["ceiling"]),
                });
            }
        }
        for route in &grant.routes {
            self.check(
                rule,
                "network",
                |ceiling| &ceiling.network,
                &is_vouched,
                |limit| Ok(host_rule(limit)?.covers(&route.host)),
            )?;
        }
        if grants.named.insert(rule.text.clone()) {
            grants.hosts.routes.extend(grant.routes.iter().cloned());
            grants.credentials.extend(grant.credentials.iter().cloned());
            grants.sockets.extend(
                grant
                    .sockets
                    .iter()
                    .map(|path| places.home.join(path.strip_prefix("~").unwrap_or(path))),
            );
            grants.caches.extend(grant.cache.iter().cloned());
            grants.set_env.extend(grant.set_env.clone());
        }
        self.grant(
            grants,
            file,
            &["grants", &rule.text],
            [&grant.read, &grant.write, &grant.network, &grant.env],
            &is_vouched,
            places,
        )
    }

    fn grant(
        &self,
        grants: &mut Grants,
        file: &LayerFile,
        keys: &[&str],
        [read, write, network, env]: [&Vec<String>; 4],
        is_exempt: &dyn Fn(&(LayerFile, Ceiling)) -> bool,
        places: &Places,
    ) -> Result<(), PolicyError> {
        let rules = |key, items| file.rules(&[keys, &[key]].concat(), items);
        for (key, items, list) in
            [("read", read, &mut grants.read), ("write", write, &mut grants.write)]
        {
            for rule in rules(key, items) {
                let Some(pattern) = granted_path(&rule, places)? else { continue };
                let covers = |limit: &Rule| {
                    Ok(granted_path(limit, places)?.is_some_and(|limit| limit.covers(&pattern)))
                };
                self.check(
                    &rule,
                    key,
                    |ceiling| if key == "read" { &ceiling.read } else { &ceiling.write },
                    is_exempt,
                    covers,
                )?;
                // What may be written may be read.
                if key == "write" && !pattern.base().starts_with(&places.project) {
                    self.check(
                        &rule,
                        "read",
                        |ceiling| if ceiling.write.is_none() { &ceiling.read } else { &None },
                        is_exempt,
                        covers,
                    )?;
                }
                list.push(pattern);
            }
        }
        for rule in rules("network", network) {
            let host = host_rule(&rule)?;
            self.check(
                &rule,
                "network",
                |ceiling| &ceiling.network,
                is_exempt,
                |limit| Ok(host_rule(limit)?.covers(&host)),
            )?;
            grants.hosts.allow.push(host);
        }
        for rule in rules("env", env) {
            if rule.text.is_empty()
                || !rule
                    .text
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"_*".contains(&byte))
            {
                return Err(rule
                    .source
                    .error(format!("`{}` is not the name of a variable", rule.text))
                    .into());
            }
            if keys != ["allow"] || file.layer != Layer::Preset {
                self.check(
                    &rule,
                    "env",
                    |ceiling| &ceiling.env,
                    is_exempt,
                    |limit| Ok(matches_name(&limit.text, &rule.text)),
                )?;
            }
            grants.env.push(rule.text);
        }
        Ok(())
    }

    fn check(
        &self,
        rule: &Rule,
        key: &str,
        list: impl Fn(&Ceiling) -> &Option<Vec<String>>,
        is_exempt: &dyn Fn(&(LayerFile, Ceiling)) -> bool,
        covers: impl Fn(&Rule) -> Result<bool, InputError>,
    ) -> Result<(), PolicyError> {
        for (file, ceiling) in self.ceilings.iter().filter(|capping| !is_exempt(capping)) {
            let Some(limits) = list(ceiling) else { continue };
            let covering: Result<Vec<_>, _> =
                file.rules(&["ceiling", key], limits).iter().map(&covers).collect();
            if !covering?.contains(&true) {
                return Err(PolicyError::AboveCeiling {
                    grant: rule.clone(),
                    ceiling: file.source(&["ceiling", key]),
                });
            }
        }
        Ok(())
    }
}
