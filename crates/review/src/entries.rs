//! One line of a report for each command and script.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::Serialize;
use skillcage_engine::policy::{Basis, CommandVerdicts, Grants, Verdict};
use skillcage_engine::{Action, Error, ScriptCall, Skill, Subject, mask};

use crate::analysis::{Code, CodeNeed, Form, Trigger};
use crate::checker::Checker;
use crate::checks::code::{is_secret_variable, missing_grant};
use crate::inspected::Inspection;
use crate::verdict::Reason;

/// Stands for a host that the text does not spell out.
pub(crate) const NOT_NAMED: &str = "(not named)";

/// One command or script.
#[derive(Debug, Serialize)]
#[expect(missing_docs, reason = "docs/review.md describes the fields")]
pub struct CodeEntry {
    pub trigger: Trigger,
    pub label: String,
    pub conditions: Vec<String>,
    pub confined: bool,
    pub file: String,
    pub line: usize,
    pub command: Option<String>,
    pub rules: BTreeSet<String>,
    pub programs: BTreeSet<String>,
    pub hosts: BTreeSet<String>,
    pub receivers: BTreeSet<String>,
    pub paths: BTreeSet<String>,
    pub variables: BTreeSet<String>,
    #[serde(skip)]
    pub(crate) grants: BTreeSet<String>,
    #[serde(skip)]
    pub(crate) blind_spot: Option<String>,
    #[serde(skip)]
    pub(crate) plugin: Option<PathBuf>,
}

impl Checker {
    pub(crate) fn entries(
        &self,
        inspection: &Inspection,
        base: &Path,
    ) -> Result<Vec<CodeEntry>, Error> {
        // One fence often sets what the next one uses.
        let assigned: BTreeSet<_> =
            inspection.code.iter().flat_map(|code| &code.facts.assigned).collect();
        let mut entries = Vec::new();
        for code in inspection
            .code
            .iter()
            .filter(|code| !inspection.unused.contains(code.file.path()))
            .filter(|code| {
                matches!(code.form, Form::Command(_) | Form::Script)
                    || !code.facts.dangers.is_empty() && code.form != Form::Prose
            })
        {
            let facts = &code.facts;
            let is_sample = code.trigger >= Trigger::Instruction && code.form != Form::Script;
            let is_real = |need: &&CodeNeed| !matches!(need, CodeNeed::Env(name) if assigned.contains(name) || (is_sample && !is_secret_variable(name)));
            let needs: Vec<_> = facts.needs.keys().filter(is_real).collect();
            let own_page = inspection
                .skill
                .as_ref()
                .filter(|(skill, _)| skill.source.path() == code.file.path());
            let rules = own_page
                .map(|(skill, plan)| self.rules_for(code, skill, plan))
                .transpose()?
                .unwrap_or_default();
            let is_preapproved = rules.iter().any(|rule| rule.starts_with("Bash"));
            if is_sample
                && facts.scripts.is_empty()
                && needs.is_empty()
                && facts.dangers.is_empty()
                && !is_preapproved
            {
                continue;
            }
            // A sample that only the agent's own prompt lets run is listed, but is no need of the skill.
            let is_needed = code.is_confined
                && code.trigger != Trigger::Bundled
                && facts.dangers.is_empty()
                && (!is_sample || is_preapproved || !facts.scripts.is_empty());
            let is_required = |need: &&&CodeNeed| {
                is_needed && !matches!(need, CodeNeed::Env(name) if !is_secret_variable(name))
            };
            let grants = needs.iter().filter(is_required).filter_map(|need| {
                missing_grant(need, code.trigger, &Grants::default(), &self.planner.places)
            });
            entries.push(CodeEntry {
                grants: grants.map(|grant| mask(&grant)).collect(),
                blind_spot: facts.blind_spot.clone().filter(|_| !is_sample),
                plugin: inspection.plugin.clone(),
                rules,
                ..CodeEntry::of(code, &needs, base)
            });
        }
        Ok(entries)
    }

    fn rules_for(
        &self,
        code: &Code,
        skill: &Skill,
        plan: &CommandVerdicts,
    ) -> Result<BTreeSet<String>, Error> {
        let as_call;
        let lines: Vec<_> = match (code.trigger, code.command()) {
            (Trigger::Injection, Some(_)) => {
                plan.lines.iter().filter(|line| line.span.contains(&code.span.start)).collect()
            }
            (Trigger::Instruction, Some(command)) => {
                as_call = self.planner.judge_commands(Subject::of(
                    skill,
                    Action::ScriptCall(&ScriptCall::Line(command.to_owned())),
                ))?;
                as_call.lines.iter().collect()
            }
            _ => Vec::new(),
        };
        let describe = |ruling: &Verdict| match ruling {
            Verdict::Allowed(Basis::Rule { rule }) => Some(rule.text.clone()),
            Verdict::Allowed(Basis::Function | Basis::Variable) => None,
            Verdict::Allowed(basis) => Some(basis.to_string()),
            Verdict::Refused(objection) => Some(format!("refused: {objection}")),
        };
        Ok(lines
            .iter()
            .flat_map(|line| &line.decision.verdicts)
            .filter_map(|verdict| describe(&verdict.ruling))
            .collect())
    }
}

impl CodeEntry {
    fn of(code: &Code, needs: &[&CodeNeed], base: &Path) -> Self {
        let pick = |choose: &dyn Fn(&CodeNeed) -> Option<String>| {
            needs.iter().filter_map(|need| choose(need)).map(|text| mask(&text)).collect()
        };
        let command = if let Form::Command(text) | Form::Sample(text) = &code.form {
            Some(text)
        } else {
            None
        };
        Self {
            trigger: code.trigger,
            label: code.label.clone(),
            conditions: code.conditions.clone(),
            confined: code.is_confined,
            file: code
                .file
                .path()
                .strip_prefix(base)
                .unwrap_or(code.file.path())
                .display()
                .to_string(),
            line: code.file.line_of(code.span.start),
            command: command.map(|command| mask(&command.replace("\r\n", "\n"))),
            rules: BTreeSet::new(),
            programs: code.facts.programs.iter().map(|program| mask(program)).collect(),
            hosts: pick(&|need| {
                if let CodeNeed::Network(host) = need {
                    Some(host.clone().unwrap_or(NOT_NAMED.into()))
                } else {
                    None
                }
            }),
            receivers: code
                .facts
                .receivers
                .keys()
                .map(|host| host.as_deref().map_or(NOT_NAMED.into(), mask))
                .collect(),
            paths: pick(&|need| match need {
                CodeNeed::Read(path) => Some(format!("read {path}")),
                CodeNeed::Write(path) => Some(format!("write {path}")),
                CodeNeed::GitWrite => Some("write git's data".into()),
                _ => None,
            }),
            variables: pick(&|need| {
                if let CodeNeed::Env(name) = need { Some(name.clone()) } else { None }
            }),
            grants: BTreeSet::new(),
            blind_spot: None,
            plugin: None,
        }
    }

    /// Its kind and its text among a report's capabilities.
    pub(crate) fn capability(&self) -> (&'static str, Option<String>) {
        let labelled = self.command.as_ref().map(|command| format!("{}: {command}", self.label));
        match self.trigger {
            Trigger::Hook => ("hook", labelled),
            Trigger::Server => ("server", labelled),
            _ => ("command", self.command.clone()),
        }
    }

    pub(crate) fn as_gap(&self) -> Option<Reason> {
        (!self.confined && self.command.is_some()).then(|| Reason {
            text: format!("this {} cannot be confined", self.capability().0),
            place: format!("{}:{}", self.file, self.line),
            sandbox: Some(crate::formats::RUNS_OUTSIDE),
            line: self.command.clone(),
            ..Reason::default()
        })
    }

    /// A page's sample is left to the agent, and a host that is not named is likely to be the user's own.
    pub(crate) fn as_upload(&self) -> Option<Reason> {
        let is_sample = self.trigger == Trigger::Instruction && self.command.is_some();
        let host = self.receivers.iter().find(|host| *host != NOT_NAMED && !is_sample)?;
        Some(Reason {
            text: "this sends files or output of your machine to a host".into(),
            place: self.file.clone(),
            host: Some(host.clone()),
            ..Reason::default()
        })
    }
}
