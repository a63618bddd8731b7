//! Adds up the layers' files, from the least trusted to the most.

use std::collections::BTreeMap;

use skillcage_base::{InputError, SourceFile};

use crate::ceilings::Ceilings;
use crate::coverage::Coverage;
use crate::document::{Anchor, Document, LayerFile};
use crate::error::PolicyError;
use crate::limits::is_usable;
use crate::machine::Machine;
use crate::mode::ModeSettings;
use crate::policy::{Policy, Switch};
use crate::request::{Overrides, Request};
use crate::rule::{CommandRule, Layer, Rule, Source, ToolRule};
use crate::sources::{Block, PolicyApproval};
use crate::suppressions::Suppression;
use crate::validators::{ValidatorCode, ValidatorEntry};

const PRESETS: &[(&str, &str)] = &[
    ("standard", include_str!("../../../policies/standard.yaml")),
    ("team", include_str!("../../../policies/team.yaml")),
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
    /// skillcage's own policy files.
    pub policies: BTreeMap<Layer, Vec<SourceFile>>,
    /// Claude Code's settings files.
    pub settings: BTreeMap<Layer, Vec<SourceFile>>,
    /// What `--policy` names, which comes on top of the user's policy.
    pub chosen: Option<Chosen>,
    /// A project's file may grant only if it is among these, with the same text.
    pub trusted: Vec<SourceFile>,
}

/// Whether a policy of this name ships with skillcage.
pub fn is_preset(name: &str) -> bool {
    PRESETS.iter().any(|(preset, _)| *preset == name)
}

/// The names of all presets, for messages.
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
        let mut policy = Self {
            trusted: files.trusted,
            timeout_flag: overrides.timeout_seconds,
            ..Self::default()
        };
        // This decides what each lesser layer may do, so it is found out first.
        for file in files.policies.get(&Layer::Managed).into_iter().flatten() {
            if let Some(setting) =
                ending_user_grants(&LayerFile::new(Layer::Managed, file.clone()))?
            {
                policy.switch_off(Switch::Exceptions, setting.clone());
                policy.switch_off(Switch::UserGrants, setting);
            }
        }
        let mut sum = Sum {
            policy,
            requests: Vec::new(),
            modes: ModeSettings::default(),
            is_in_chosen: false,
            machine,
        };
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
                Some(Chosen::File(file)) => {
                    sum.is_in_chosen = true;
                    sum.add_policy_file(layer, file)?;
                    sum.is_in_chosen = false;
                }
                None => {}
            }
            for file in files.settings.remove(&layer).unwrap_or_default() {
                sum.policy.files.push(file.path().to_owned());
                sum.policy.add_settings(&LayerFile::new(layer, file), machine)?;
            }
        }
        sum.add_overrides(overrides)?;
        let Sum { mut policy, requests, modes, .. } = sum;
        modes.settle(&mut policy);
        let mut above_ceiling = Vec::new();
        for (file, request) in &requests {
            let granted = policy.grant(file, request, machine);
            policy.tolerate(granted, &mut above_ceiling)?;
        }
        Ok(Self { above_ceiling, ..policy })
    }

    fn grant(
        &mut self,
        file: &LayerFile,
        request: &Request,
        machine: Machine<'_>,
    ) -> Result<(), PolicyError> {
        // An agent's client passes on its own timeout, and the managed limits bound that.
        let asked = Request { seconds: None, ..request.clone() };
        if file.layer == Layer::User && asked != Request::default() {
            self.require_user_grants(&Rule { text: asked.to_string(), source: file.source(&[]) })?;
        }
        self.ceilings.grant(file, request, &mut self.grants, machine)
    }

    /// The `standard` preset alone.
    pub fn standard(machine: Machine<'_>) -> Result<Self, PolicyError> {
        Self::new(LayerFiles::default(), &Overrides::default(), machine)
    }

    /// This policy's denials, with a short timeout and no grant but for `decoys`, which no ceiling binds.
    pub fn for_trial(&self, decoys: &Request, machine: Machine<'_>) -> Result<Self, PolicyError> {
        let mut grants = self.grants.denials_over(Self::standard(machine)?.grants);
        let file = LayerFile::new(Layer::User, SourceFile::new("the trial", ""));
        Ceilings::default().grant(&file, decoys, &mut grants, machine)?;
        Ok(Self { grants, timeout_flag: None, reported_by: None, ..self.clone() })
    }
}

fn preset_file(name: &str) -> Option<SourceFile> {
    let (_, text) = PRESETS.iter().find(|(preset, _)| *preset == name)?;
    Some(SourceFile::new(format!("<preset {name}>"), text))
}

/// The place where a managed policy, itself or through its preset, says `user-grants: false`.
fn ending_user_grants(file: &LayerFile) -> Result<Option<Source>, InputError> {
    let document = file.document()?;
    let (key, user_grants) = match document.extends.as_deref().and_then(preset_file) {
        Some(preset) if document.user_grants.is_none() => {
            ("extends", LayerFile::new(Layer::Preset, preset).document()?.user_grants)
        }
        _ => ("user-grants", document.user_grants),
    };
    Ok((user_grants == Some(false)).then(|| file.source(&[key])))
}

/// Requests wait until every ceiling is known.
struct Sum<'a> {
    policy: Policy,
    requests: Vec<(LayerFile, Request)>,
    modes: ModeSettings,
    /// Whether the file that is being added is that of `--policy`.
    is_in_chosen: bool,
    machine: Machine<'a>,
}

impl Sum<'_> {
    fn add_policy_file(&mut self, layer: Layer, file: SourceFile) -> Result<(), InputError> {
        self.policy.files.push(file.path().to_owned());
        self.add_policy(&LayerFile::new(layer, file))
    }

    fn add_preset(&mut self, name: &str) -> Result<(), InputError> {
        let new = preset_file(name)
            .filter(|file| !self.policy.files.iter().any(|known| known == file.path()));
        new.map_or(Ok(()), |file| self.add_policy_file(Layer::Preset, file))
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
        self.add_managed_keys(file, &document)?;
        self.modes.add(file, document.mode, self.is_in_chosen, &mut self.policy, self.machine);
        let approvals = PolicyApproval::all_in(file, &document.approve)?;
        let (policy, places) = (&mut self.policy, self.machine.places);
        let may_grant = policy.may_grant(file);
        if file.layer == Layer::Managed || !may_grant {
            policy.grants.limits.bound(&document.limits, &file.source(&["limits"]));
        }
        // The private view is the stronger, so a project that is not trusted can ask for no other.
        if let Some(view) =
            document.view.filter(|view| may_grant || *view == skillcage_grants::View::Private)
            && policy.view.as_ref().is_none_or(|(_, earlier)| earlier.layer <= file.layer)
        {
            policy.view = Some((view, file.source(&["view"])));
        }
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
        if document.delegated && file.layer != Layer::Project {
            policy.delegating.push(file.layer);
        }
        let request = document.allow.request();
        if !may_grant {
            let asks = [
                ("allow", request != Request::default()),
                ("everyday", document.everyday != Request::default()),
                ("approve", !approvals.is_empty()),
            ];
            for (key, _) in asks.into_iter().filter(|(_, is_there)| *is_there) {
                policy.ignore(file.source(&[key]));
            }
            return Ok(());
        }
        policy.approvals.extend(approvals);
        if document.everyday != Request::default() {
            policy.everyday.push((file.source(&["everyday"]), document.everyday.clone()));
        }
        policy.grants.limits.set(&document.limits);
        policy.finding_rules.add(file, &document, places)?;
        policy.suppressions.extend(Suppression::all_in(file, &document.suppress, places)?);
        self.requests.push((file.clone(), request));
        document
            .grants
            .into_iter()
            .try_for_each(|(name, grant)| policy.ceilings.define(file, name, grant))
    }

    fn add_managed_keys(
        &mut self,
        file: &LayerFile,
        document: &Document,
    ) -> Result<(), InputError> {
        let keys = [
            ("syslog", document.syslog.is_some()),
            ("otlp", document.otlp.is_some()),
            ("user-grants", document.user_grants.is_some() && file.layer != Layer::Preset),
        ];
        if let Some((key, _)) =
            keys.iter().find(|(_, is_set)| *is_set && file.layer != Layer::Managed)
        {
            return Err(file
                .source(&[key])
                .error(format!("only a managed policy can set `{key}`")));
        }
        let is_address =
            |endpoint: &str| endpoint.starts_with("http://") || endpoint.starts_with("https://");
        if document.otlp.as_ref().is_some_and(|collector| !is_address(&collector.endpoint)) {
            return Err(file
                .source(&["otlp", "endpoint"])
                .error("the endpoint must start with https:// or http://"));
        }
        self.policy.syslog = document.syslog.clone().or(self.policy.syslog.take());
        self.policy.collector = document.otlp.clone().or(self.policy.collector.take());
        Ok(())
    }

    fn add_restrictions(
        &mut self,
        file: &LayerFile,
        document: &Document,
    ) -> Result<(), InputError> {
        let exceptions = match document.exceptions {
            Some(_) => (Switch::Exceptions, "exceptions", document.exceptions),
            None => (Switch::Exceptions, "unapproved-skills", document.unapproved_skills),
        };
        self.policy.blocks.extend(Block::all_in(file, &document.block)?);
        let switches = [
            exceptions,
            (Switch::UnconfinedShell, "confine-all", Some(!document.confine_all)),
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
