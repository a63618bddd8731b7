//! Findings that a policy adds: its denials, its patterns, and its demand for approvals.

use std::path::Path;
use std::sync::Arc;

use regex::{Regex, RegexBuilder};
use skillcage_engine::policy::{Objection, PatternRule, Switch};
use skillcage_engine::skill::{InputError, SourceFile};
use skillcage_engine::{ApprovalStatus, Error, Owner, Planner, bundle_name};

use crate::analysis::{Code, CodeNeed, Trigger};
use crate::finding::Finding;
use crate::rules;

const MAX_COMPILED_BYTES: usize = 4 << 20;
const MAX_MATCHES_PER_FILE: usize = 100;

pub(crate) struct Pattern(Regex, PatternRule);

impl Pattern {
    pub(crate) fn compile(rule: &PatternRule) -> Result<Self, InputError> {
        let regex = RegexBuilder::new(&rule.regex)
            .multi_line(true)
            .crlf(true)
            .size_limit(MAX_COMPILED_BYTES)
            .build();
        let fault = |cause: &str| InputError {
            location: rule.source.location.clone(),
            message: format!("the pattern `{}` {cause}", rule.name),
        };
        match regex {
            Err(error) => Err(fault(&format!(
                "is not a regular expression: {}",
                error.to_string().lines().next_back().unwrap_or_default()
            ))),
            Ok(regex) if regex.is_match("") => Err(fault("matches empty text, and so everywhere")),
            Ok(_) if rules::named(&rule.name).is_some() => {
                Err(fault("has the name of a built-in rule"))
            }
            Ok(regex) => Ok(Self(regex, rule.clone())),
        }
    }

    pub(crate) fn check<'a>(&'a self, file: &'a Arc<SourceFile>) -> impl Iterator<Item = Finding> {
        let Self(regex, rule) = self;
        let applies = rule.files.as_ref().is_none_or(|files| files.matches(file.path()));
        let found =
            regex.find_iter(if applies { file.text() } else { "" }).take(MAX_MATCHES_PER_FILE);
        found.map(|found| {
            let finding = Finding::new(
                rules::DENIED_BY_POLICY,
                file,
                found.range(),
                &rule.message,
                &rule.help,
            );
            Finding { rule: rule.name.clone(), ..finding.at(rule.severity) }
        })
    }
}

/// An injection's own commands have their verdicts already.
pub(crate) fn check_denials(
    code: &Code,
    planner: &Planner,
    folder: &Path,
) -> Result<Vec<Finding>, Error> {
    let finding = |span: &std::ops::Range<usize>, message: String| {
        Finding::new(
            rules::DENIED_BY_POLICY,
            &code.file,
            span.clone(),
            message,
            rules::DENIED_BY_POLICY.remedy,
        )
    };
    let mut findings = Vec::new();
    for (words, span) in code
        .facts
        .commands
        .iter()
        .filter(|_| code.trigger != Trigger::Injection || code.command().is_none())
    {
        let objection: Option<Objection> = planner.objection_to_command(folder, words)?;
        findings.extend(
            objection.map(|objection| finding(span, format!("this command is {objection}"))),
        );
    }
    for (need, span) in &code.facts.needs {
        if let CodeNeed::Network(Some(target)) = need {
            let (host, port) = target
                .split_once(':')
                .map_or((target.as_str(), None), |(host, port)| (host, port.parse().ok()));
            let denial = planner.policy.grants.hosts.denial(host, port.or(Some(443)));
            findings.extend(
                denial.map(|rule| finding(span, format!("the host {host} is denied by {rule}"))),
            );
        }
    }
    Ok(findings)
}

/// A skill that has changed since its approval is `lock-drift`.
pub(crate) fn check_approval(
    owner: Owner<'_>,
    file: &Arc<SourceFile>,
    planner: &Planner,
) -> Result<Option<Finding>, Error> {
    let Some(setting) = planner.policy.switched_off(Switch::UnapprovedSkills) else {
        return Ok(None);
    };
    let root = owner.bundle_root();
    let path = root.strip_prefix(&planner.places.project).unwrap_or(root);
    Ok(matches!(planner.approval_of(owner)?.status, ApprovalStatus::Unapproved).then(|| {
        let message = format!(
            "`{}` has no approval that is valid today, which {setting} requires",
            bundle_name(owner)
        );
        Finding::new(
            rules::UNAPPROVED_SKILL,
            file,
            file.line_span(1),
            message,
            format!("run `skillcage approve --project ./{}`", path.display()),
        )
    }))
}
