//! Adds up the layers' files, from the least trusted to the most.

use std::collections::BTreeMap;
use std::path::PathBuf;

use skillcage_base::{InputError, SourceFile};

use crate::ceilings::Ceilings;
use crate::coverage::Coverage;
use crate::document::{Anchor, Document, LayerFile};
use crate::error::PolicyError;
use crate::limits::is_usable;
use crate::machine::Machine;
use crate::policy::{Policy, Switch};
use crate::request::{Overrides, Request};
use crate::rule::{CommandRule, Layer, Rule, ToolRule};
use crate::suppressions::Suppression;
use crate::validators::{ValidatorCode, ValidatorEntry};

const PRESETS: &[(&str, &str)] = &[
    ("standard", include_str!("../../../policies/standard.yaml")),
    ("strict", include_str!("../../../policies/strict.yaml")),
    ("wasm-only", include_str!("../../../policies/wasm-only.yaml")),
    ("no-shell", include_str!("../../../policies/no-shell.yaml")),
];
const BUILT_IN_GRANTS: &str = include_str!("../../../policies/grants.yaml");

/// What `--policy` names.
#[derive(Clone, Debug)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Chosen {
    Preset(String),
    File(SourceFile),
}

/// The texts of all layers. Later files of a list come on top.
#[derive(Clone, Debug, Default)]
pub struct LayerFiles {
    /// skillcage's own.
    pub policies: BTreeMap<Layer, Vec<SourceFile>>,
    /// Claude Code's.
    pub settings: BTreeMap<Layer, Vec<SourceFile>>,
    /// On top of the user's policy.
    pub chosen: Option<Chosen>,
    /// A project's file may grant only if it is among these, with the same text.
    pub trusted: Vec<SourceFile>,
}

/// Whether a policy of this name ships with skillcage.
pub fn is_preset(name: &str) -> bool {
    PRESETS.iter().any(|(preset, _)| *preset == name)
}

/// For messages.
pub fn preset_names() -> String {
    PRESETS.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ")
}

impl Policy {
    /// Any file that cannot be understood stops the run.
    pub fn new(
        mut files: LayerFiles,
        overrides: &Overrides,
        machine: Machine<'_>,
    ) -> Result<Self, PolicyError> {
        let policy = Self {
            trusted: files.trusted,
            timeout_flag: overrides.timeout_seconds,
            ..Self::default()
        };
        let mut sum = Sum { policy, requests: Vec::new(), machine };
        sum.add_preset("standard")?;
        sum.add_policy(&LayerFile::new(
            Layer::Preset,
            SourceFile::new("<built-in grants>", BUILT_IN_GRANTS),
        ))?;
        for layer in [Layer::User, Layer::Project, Layer::Managed] {
            for file in files.policies.remove(&layer).unwrap_or_default() {
                sum.add_policy_file(layer, file)?;
            }
            match files.chosen.take() {
                Some(Chosen::Preset(name)) => sum.add_preset(&name)?,
                Some(Chosen::File(file)) => sum.add_policy_file(layer, file)?,
                None => {}
            }
            for file in files.settings.remove(&layer).unwrap_or_default() {
                sum.policy.files.push(file.path().to_owned());
                sum.policy.add_settings(&LayerFile::new(layer, file), machine)?;
            }
        }
        sum.add_overrides(overrides)?;
        let Sum { mut policy, requests, .. } = sum;
        for (file, request) in &requests {
            policy.ceilings.grant(file, request, &mut policy.grants, machine)?;
        }
        Ok(policy)
    }

    /// The `standard` preset alone.
    pub fn standard(machine: Machine<'_>) -> Result<Self, PolicyError> {
        Self::new(LayerFiles::default(), &Overrides::default(), machine)
    }

    /// The same denials, with a short timeout and no grant but for `decoys`, which no ceiling binds.
    pub fn for_trial(&self, decoys: &Request, machine: Machine<'_>) -> Result<Self, PolicyError> {
        let mut grants = self.grants.denials_over(Self::standard(machine)?.grants);
        let file = LayerFile::new(Layer::User, SourceFile::new("the trial", ""));
        Ceilings::default().grant(&file, decoys, &mut grants, machine)?;
        Ok(Self { grants, timeout_flag: None, ..self.clone() })
    }
}

/// Requests wait until every ceiling is known.
struct Sum<'a> {
    policy: Policy,
    requests: Vec<(LayerFile, Request)>,
    machine: Machine<'a>,
}

impl Sum<'_> {
    fn add_policy_file(&mut self, layer: Layer, file: SourceFile) -> Result<(), InputError> {
        self.policy.files.push(file.path().to_owned());
        self.add_policy(&LayerFile::new(layer, file))
    }

    fn add_preset(&mut self, name: &str) -> Result<(), InputError> {
        let label = PathBuf::from(format!("<preset {name}>"));
        let preset = PRESETS.iter().find(|(preset, _)| *preset == name);
        let new = preset.filter(|_| !self.policy.files.contains(&label));
        new.map_or(Ok(()), |(_, text)| {
            self.add_policy_file(Layer::Preset, SourceFile::new(label, text))
        })
    }

    fn add_policy(&mut self, file: &LayerFile) -> Result<(), InputError> {
        let document = file.document()?;
        if let Some(name) = &document.extends {
            if !is_preset(name) {
                let message =
                    format!("there is no preset `{name}`; the presets are {}", preset_names());
                return Err(file.source(&["extends"]).error(message));
            }
            self.add_preset(name)?;
        }
        self.add_restrictions(file, &document)?;
        let (policy, places) = (&mut self.policy, self.machine.places);
        let may_grant = policy.may_grant(file);
        if file.layer == Layer::Managed || !may_grant {
            policy.grants.limits.bound(&document.limits, &file.source(&["limits"]));
        }
        if document.syslog.is_some() && file.layer != Layer::Managed {
            return Err(file
                .source(&["syslog"])
                .error("only a managed policy can send records to syslog"));
        }
        // The private view is the stronger, so a project that is not trusted can ask for no other.
        if let Some(view) =
            document.view.filter(|view| may_grant || *view == skillcage_grants::View::Private)
            && policy.view.as_ref().is_none_or(|(_, earlier)| earlier.layer <= file.layer)
        {
            policy.view = Some((view, file.source(&["view"])));
        }
        policy.syslog = document.syslog.clone().or(policy.syslog.take());
        for rule in command_rules(file, "allow", &document.allow.commands)? {
            policy.add_allowed(file, rule);
        }
        for validator in ValidatorEntry::all_in(file, &document.validators, places)? {
            // A validator sees all output, and what it hides could be what a person should see.
            match may_grant || matches!(validator.code, ValidatorCode::BuiltIn(_)) {
                true => policy.validators.push(validator),
                false => policy.ignore(validator.source),
            }
        }
        let request = document.allow.request();
        if !may_grant {
            if request != Request::default() {
                policy.ignore(file.source(&["allow"]));
            }
            return Ok(());
        }
        policy.grants.limits.set(&document.limits);
        policy.finding_rules.add(file, &document, places)?;
        policy.suppressions.extend(Suppression::all_in(file, &document.suppress, places)?);
        policy
            .delegating
            .extend((document.delegated && file.layer != Layer::Project).then_some(file.layer));
        self.requests.push((file.clone(), request));
        document
            .grants
            .into_iter()
            .try_for_each(|(name, grant)| policy.ceilings.define(file, name, grant))
    }

    fn add_restrictions(
        &mut self,
        file: &LayerFile,
        document: &Document,
    ) -> Result<(), InputError> {
        let switches = [
            (Switch::Shell, "shell", document.shell),
            (Switch::Native, "native", document.native),
            (Switch::UnapprovedSkills, "unapproved-skills", document.unapproved_skills),
            (Switch::BroadRules, "broad-rules", document.broad_rules),
            (Switch::NewFiles, "new-files", document.new_files),
            (Switch::BundledScripts, "bundled-scripts", document.bundled_scripts),
        ];
        for (switch, key, _) in switches.into_iter().filter(|(_, _, value)| *value == Some(false)) {
            self.policy.switch_off(switch, file.source(&[key]));
        }
        self.policy.ask.extend(command_rules(file, "ask", &document.ask.commands)?);
        self.policy.deny.extend(command_rules(file, "deny", &document.deny.commands)?);
        self.policy.grants.deny(file, &document.deny, self.machine)?;
        self.policy.program_lists.extend(
            document.programs.clone().map(|programs| (file.source(&["programs"]), programs)),
        );
        if let Some(commands) = &document.ceiling.commands {
            self.policy.command_ceilings.push((
                file.source(&["ceiling", "commands"]),
                Coverage::ceiling(command_rules(file, "ceiling", commands)?),
            ));
        }
        self.policy.ceilings.add(file, document.ceiling.clone());
        self.policy
            .grants
            .limits
            .bound(&document.ceiling.limits, &file.source(&["ceiling", "limits"]));
        Ok(())
    }

    fn add_overrides(&mut self, overrides: &Overrides) -> Result<(), InputError> {
        let file = SourceFile::new("the command line", "");
        let file = LayerFile { layer: Layer::User, file, anchor: Anchor::CurrentDirectory };
        if overrides.timeout_seconds.is_some_and(|seconds| !is_usable(seconds)) {
            return Err(file
                .source(&[])
                .error("the timeout must be above zero and below a billion seconds"));
        }
        for rule in command_rules(&file, "allow", &overrides.allow_command)? {
            self.policy.add_allowed(&file, rule);
        }
        self.requests.push((file, overrides.request()));
        Ok(())
    }
}

/// In a policy file the `Bash(…)` around a pattern is optional.
pub(crate) fn command_rules(
    file: &LayerFile,
    section: &str,
    items: &[String],
) -> Result<Vec<CommandRule>, InputError> {
    let compile = |rule: Rule| {
        let is_tool_rule = rule.text.starts_with(|c: char| c.is_ascii_uppercase())
            && (rule.text == "Bash"
                || rule
                    .text
                    .split(['(', '='])
                    .next()
                    .is_some_and(|tool| rule.text[tool.len()..].starts_with('(')));
        let specifier = if is_tool_rule {
            ToolRule::parse(&rule.text).and_then(|parsed| parsed.granted_commands())
        } else {
            Some(rule.text.trim())
        };
        let malformed = || {
            rule.source.error(format!(
                "`{}` is not a command pattern such as `git push *` or `Bash(git push *)`",
                rule.text
            ))
        };
        CommandRule::new(
            rule.clone(),
            specifier.filter(|specifier| !specifier.is_empty()).ok_or_else(malformed)?,
            &BTreeMap::new(),
        )
    };
    file.rules(&[section, "commands"], items).into_iter().map(compile).collect()
}
