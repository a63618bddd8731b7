//! The policy together with one subject's own rules and approvals.

use std::collections::BTreeMap;

use skillcage_base::{Location, SourceFile};
use skillcage_skill::{Origin, Skill, ToolEntry};

use crate::coverage::Coverage;
use crate::document::LayerFile;
use crate::error::PolicyError;
use crate::grants::Grants;
use crate::layers::command_rules;
use crate::machine::Machine;
use crate::pattern::PatternPart;
use crate::policy::{Policy, Switch, Visibility};
use crate::request::Request;
use crate::rule::{CommandRule, Layer, Rule, Source, ToolRule, open_interpreter};
use crate::subject::{Action, CallKind, Subject};

pub(crate) struct SubjectRules<'a> {
    pub policy: &'a Policy,
    pub subject: Subject<'a>,
    pub machine: Machine<'a>,
    /// The values of `${CLAUDE_…}`.
    pub variables: &'a BTreeMap<String, String>,
    /// The policy's and the approvals', less what the skill gives up.
    pub grants: Grants,
    pub allowed: Coverage,
    /// Rules that would count but for a setting.
    pub ignored: Vec<(Source, Coverage)>,
    pub deny: Vec<CommandRule>,
    /// In report mode: the grants that would have stopped the run.
    pub above_ceiling: Vec<PolicyError>,
}

impl<'a> SubjectRules<'a> {
    pub(crate) fn new(
        policy: &'a Policy,
        subject: Subject<'a>,
        variables: &'a BTreeMap<String, String>,
        approved: &[(Source, Request)],
        machine: Machine<'a>,
    ) -> Result<Self, PolicyError> {
        let filled = |rules: &[CommandRule]| {
            rules.iter().map(|rule| rule.with_variables(variables)).collect::<Vec<_>>()
        };
        let mut rules = Self {
            policy,
            subject,
            machine,
            variables,
            grants: policy.grants.clone(),
            allowed: Coverage { rules: Vec::new(), read_only: true, bundled_scripts: false },
            ignored: Vec::new(),
            deny: filled(&policy.deny),
            above_ceiling: policy.above_ceiling.clone(),
        };
        let mut approved_commands = Vec::new();
        for (lock, request) in approved {
            let file = LayerFile::new(lock.layer, SourceFile::new(&lock.location.file, ""));
            let granted = policy.ceilings.grant(&file, request, &mut rules.grants, machine);
            policy.tolerate(granted, &mut rules.above_ceiling)?;
            approved_commands.extend(command_rules(&file, "allow", &request.commands)?);
        }
        rules.grants.limits.set_seconds(policy.timeout_flag);
        if let Action::Server(_) = subject.action {
            rules.grants.limits.lift_for_server();
        }
        if let Some(skill) = subject.owner.skill() {
            rules.add_allowed_tools(skill);
        }
        let restricting = subject.owner.everyday().into_iter().flat_map(|own| &own.restricting);
        for skill in subject.owner.skill().into_iter().chain(restricting) {
            rules.add_disallowed_tools(skill)?;
        }
        rules
            .allowed
            .rules
            .extend(filled(&policy.allow).into_iter().chain(filled(&approved_commands)));
        rules.allowed.bundled_scripts = rules.covers_bundled_scripts();
        rules.set_aside_ignored_rules();
        if let Action::AgentCall(_) | Action::Hook(_) | Action::Server(_) | Action::Trial(_) =
            subject.action
        {
            let source = Source { layer: Layer::Preset, location: Location::file("<built in>") };
            rules.allowed.rules.push(CommandRule::new(
                Rule { text: "Bash".into(), source },
                "*",
                variables,
            )?);
        }
        Ok(rules)
    }

    /// The setting that forbids invoking the skill, if one does.
    pub(crate) fn hidden_by(&self) -> Option<&'a Source> {
        let (visibility, source) = self.policy.visibility(self.subject.owner.skill()?)?;
        (visibility == Visibility::Off).then_some(source)
    }

    fn add_allowed_tools(&mut self, skill: &Skill) {
        let granted = |entry: &ToolEntry| {
            CommandRule::new(
                rule_of(skill, entry),
                ToolRule::parse(&entry.text)?.granted_commands()?,
                self.variables,
            )
            .ok()
        };
        self.allowed.rules =
            skill.frontmatter.allowed_tools.iter().flatten().filter_map(granted).collect();
    }

    fn add_disallowed_tools(&mut self, skill: &Skill) -> Result<(), PolicyError> {
        for entry in &skill.frontmatter.disallowed_tools {
            let project = &self.machine.places.project;
            let commands = self.grants.restrict_tool(
                &rule_of(skill, entry),
                project,
                self.machine,
                self.variables,
            )?;
            // A skill that injects commands and gives up all of Bash means the agent's calls.
            let is_meant = |rule: &CommandRule| {
                self.subject.kind() == CallKind::ScriptCall || !rule.pattern.is_blanket()
            };
            self.deny.extend(commands.filter(is_meant));
        }
        Ok(())
    }

    fn covers_bundled_scripts(&self) -> bool {
        let frontmatter = self.subject.owner.skill().map(|skill| &skill.frontmatter);
        let is_wanted = match self.subject.action {
            Action::ClientCall(_) => true,
            Action::ScriptCall(_) => {
                frontmatter.is_none_or(|fields| fields.allowed_tools.is_none())
            }
            _ => false,
        };
        is_wanted
            && frontmatter.is_none_or(|fields| fields.problem.is_none())
            && self.policy.switched_off(Switch::BundledScripts).is_none()
    }

    fn set_aside_ignored_rules(&mut self) {
        let allowed = &mut self.allowed;
        if let Some(setting) = self.policy.switched_off(Switch::UnmanagedRules) {
            let is_managed_skill =
                self.subject.owner.skill().is_some_and(|skill| skill.origin == Origin::Managed);
            let is_unmanaged = |rule: &mut CommandRule| match rule.rule.source.layer {
                Layer::Managed => false,
                Layer::Skill => !is_managed_skill,
                _ => true,
            };
            let rules = allowed.rules.extract_if(.., is_unmanaged).collect();
            self.ignored.push((setting.clone(), Coverage { rules, ..*allowed }));
            allowed.bundled_scripts &= is_managed_skill;
        }
        if let Some(setting) = self.policy.switched_off(Switch::BroadRules) {
            let is_broad = |rule: &mut CommandRule| {
                let program = rule.pattern.words.first();
                program.is_none_or(|first| first.first() == Some(&PatternPart::Star))
                    || open_interpreter(&rule.pattern.spelled).is_some()
            };
            let rules = allowed.rules.extract_if(.., is_broad).collect();
            self.ignored.push((setting.clone(), Coverage { rules, ..*allowed }));
        }
    }
}

fn rule_of(skill: &Skill, entry: &ToolEntry) -> Rule {
    let location = skill.source.location(entry.span.start);
    Rule { text: entry.text.clone(), source: Source { layer: Layer::Skill, location } }
}
