//! Claude Code's settings files: the keys that bear on skills.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use skillcage_base::InputError;

use crate::client_sandbox::ClientSandbox;
use crate::document::LayerFile;
use crate::machine::Machine;
use crate::policy::{Policy, Switch, Visibility};
use crate::rule::{CommandRule, Layer, ToolRule};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a JSON object")]
struct Settings {
    permissions: Permissions,
    sandbox: ClientSandbox,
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
    pub(crate) fn add_settings(
        &mut self,
        file: &LayerFile,
        machine: Machine<'_>,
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
        if settings.disable_skill_shell_execution && !self.delegating.contains(&file.layer) {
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
        settings.sandbox.restrict(&mut self.grants, file, base_of(file, machine), machine)?;
        self.add_permissions(file, &settings.permissions, machine)
    }

    fn add_permissions(
        &mut self,
        file: &LayerFile,
        permissions: &Permissions,
        machine: Machine<'_>,
    ) -> Result<(), InputError> {
        for rule in file.rules(&["permissions", "allow"], &permissions.allow) {
            let specifier =
                ToolRule::parse(&rule.text).and_then(|parsed| parsed.granted_commands());
            // A rule that cannot be read grants nothing, which is safe.
            if let Some(rule) = specifier.and_then(|specifier| {
                CommandRule::new(rule.clone(), specifier, &BTreeMap::new()).ok()
            }) {
                self.add_allowed(file, rule);
            }
        }
        for (key, items) in [("ask", &permissions.ask), ("deny", &permissions.deny)] {
            for rule in file.rules(&["permissions", key], items) {
                // `install` adds such rules for the client. In a sandbox, skillcage can change nothing.
                if key == "ask" && rule.text.starts_with("Bash(skillcage ") {
                    continue;
                }
                let base = base_of(file, machine);
                let commands = self.grants.restrict_tool(&rule, base, machine, &BTreeMap::new())?;
                if key == "ask" { self.ask.extend(commands) } else { self.deny.extend(commands) }
            }
        }
        Ok(())
    }
}

/// What the client takes a file's paths from.
fn base_of<'a>(file: &'a LayerFile, Machine { places, .. }: Machine<'a>) -> &'a Path {
    match file.layer {
        Layer::Project => &places.project,
        _ => file.file.path().parent().unwrap_or(&places.home),
    }
}
