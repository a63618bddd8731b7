//! Claude Code's settings files: the keys that bear on skills.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use skillcage_sandbox::files::PathPattern;
use skillcage_skill::{InputError, Places};

use crate::document::LayerFile;
use crate::layers::{Policy, Switch};
use crate::rule::{CommandRule, Layer, Rule, ToolRule};

/// A value of `skillOverrides`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Visibility {
    /// As the skill says.
    On,
    /// The model sees its name but no description.
    NameOnly,
    /// The model does not see it.
    UserInvocableOnly,
    /// Nobody may invoke it.
    Off,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a JSON object")]
struct Settings {
    permissions: Permissions,
    disable_skill_shell_execution: bool,
    allow_managed_permission_rules_only: bool,
    skill_overrides: BTreeMap<String, Visibility>,
    enabled_plugins: BTreeMap<String, serde_json::Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object with allow, ask and deny lists")]
struct Permissions {
    allow: Vec<String>,
    ask: Vec<String>,
    deny: Vec<String>,
}

impl Policy {
    /// `delegated` says that this layer switched the client's own execution off for skillcage's sake.
    pub(crate) fn add_settings(
        &mut self,
        file: &LayerFile,
        delegated: bool,
        places: &Places,
    ) -> Result<(), InputError> {
        let settings: Settings = if file.file.text().trim().is_empty() {
            Settings::default()
        } else {
            file.file.json()?
        };
        // serde would also read a list as an object, by position.
        if let Ok(whole) = file.file.json::<serde_json::Value>()
            && (whole.is_array() || whole["permissions"].is_array())
        {
            return Err(file
                .source(&["permissions"])
                .error("expected a JSON object, and found a list"));
        }
        if settings.disable_skill_shell_execution && !delegated {
            self.switch_off(Switch::Shell, file.source(&["disableSkillShellExecution"]));
        }
        if settings.allow_managed_permission_rules_only && file.layer == Layer::Managed {
            self.switch_off(
                Switch::UnmanagedRules,
                file.source(&["allowManagedPermissionRulesOnly"]),
            );
        }
        let source = file.source(&["skillOverrides"]);
        for (name, visibility) in settings.skill_overrides {
            // A project can hide a skill further, but not bring back one that the user hid.
            let only_tightens = !self.may_grant(file);
            if !only_tightens
                || self.visibility.get(&name).is_none_or(|(earlier, _)| *earlier < visibility)
            {
                self.visibility.insert(name, (visibility, source.clone()));
            }
        }
        let source = file.source(&["enabledPlugins"]);
        for (id, enabled) in settings.enabled_plugins {
            if enabled == false {
                self.disabled_plugins.insert(id, source.clone());
            } else if self.may_grant(file) {
                self.disabled_plugins.remove(&id);
            }
        }
        for rule in file.rules(&["permissions", "allow"], &settings.permissions.allow) {
            let specifier =
                ToolRule::parse(&rule.text).and_then(|parsed| parsed.granted_commands());
            // A rule that cannot be read grants nothing, which is safe.
            if let Some(rule) = specifier.and_then(|specifier| {
                CommandRule::new(rule.clone(), specifier, &BTreeMap::new()).ok()
            }) {
                self.add_allowed(file, rule);
            }
        }
        for (key, items) in
            [("ask", &settings.permissions.ask), ("deny", &settings.permissions.deny)]
        {
            for rule in file.rules(&["permissions", key], items) {
                let base = if file.layer == Layer::Project {
                    &places.project
                } else {
                    file.file.path().parent().unwrap_or(&places.home)
                };
                let commands = self.grants.restrict_tool(&rule, base, places, &BTreeMap::new())?;
                if key == "ask" { self.ask.extend(commands) } else { self.deny.extend(commands) }
            }
        }
        Ok(())
    }
}

/// What a `Read` or `Edit` rule closes. `base` is what a single leading `/` stands for.
///
/// Where the client's reading depends on the directory that it was started in, both are closed.
pub(crate) fn restricted_paths(
    rule: &Rule,
    specifier: &str,
    base: &Path,
    places: &Places,
) -> Result<Vec<PathPattern>, InputError> {
    let specifier =
        specifier.strip_suffix('/').filter(|rest| !rest.is_empty()).unwrap_or(specifier);
    let any_depth = format!("**/{specifier}");
    let (anchors, glob): (Vec<&Path>, &str) = if let Some(rest) = specifier.strip_prefix("//") {
        (vec![Path::new("/")], rest)
    } else if let Some(rest) =
        specifier.strip_prefix("~/").or(specifier.strip_prefix('~').filter(|rest| rest.is_empty()))
    {
        (vec![&places.home], rest)
    } else if let Some(rest) = specifier.strip_prefix('/') {
        // People write this for an absolute path, too.
        let could_be_absolute =
            !rest.starts_with('*') && !rest.is_empty() && rule.source.layer != Layer::Project;
        (could_be_absolute.then_some(Path::new("/")).into_iter().chain([base]).collect(), rest)
    } else if !specifier.trim_end_matches("/**").contains('/')
        && !matches!(specifier.trim_end_matches("/**"), "." | "..")
    {
        (vec![&places.project], &any_depth)
    } else {
        (vec![&places.cwd, &places.project], specifier)
    };
    let mut patterns = Vec::new();
    for anchor in anchors.into_iter().map(PathBuf::from) {
        let pattern = PathPattern::new(&anchor, glob)
            .map_err(|cause| rule.source.error(format!("`{}`: {cause}", rule.text)))?;
        for form in [pattern.resolved(None), pattern] {
            if !patterns.contains(&form) {
                patterns.push(form);
            }
        }
    }
    Ok(patterns)
}
