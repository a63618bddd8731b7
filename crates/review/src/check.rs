//! Runs every rule over a set of targets.

use std::path::Path;
use std::sync::Arc;

use skillcage_engine::Error;
use skillcage_engine::skill::SourceFile;

use crate::checker::Checker;
use crate::checks::files;
use crate::finding::Finding;
use crate::rules;
use crate::targets::{TargetKind, Targets};

/// The result of a check.
#[derive(Debug, Default)]
pub struct Checked {
    /// The findings, in order of file and position.
    pub findings: Vec<Finding>,
    /// How many skills and commands were read.
    pub skills: usize,
    /// How many findings the policy or a baseline accepts.
    pub accepted: usize,
}

impl Checker {
    /// `progress` hears how many of how many targets are done.
    pub fn check(
        &self,
        targets: &Targets,
        progress: impl Fn(usize, usize) + Sync,
    ) -> Result<Checked, Error> {
        let work = targets.work();
        if !work.is_empty() {
            self.planner.validators()?;
        }
        let parts = skillcage_engine::base::parallel::map(&work, |index, (kind, path)| {
            let inspections = self.inspect(*kind, path, &self.boundary(path))?;
            progress(index + 1, work.len());
            let runs_named = || {
                inspections
                    .iter()
                    .flat_map(|one| &one.code)
                    .any(|code| targets.scripts.contains(code.file.path()))
            };
            let counts = !targets.callers.contains(*path) || runs_named();
            let mut findings: Vec<_> =
                inspections.into_iter().filter(|_| counts).flat_map(|one| one.findings).collect();
            crate::fix::drop_unsafe(&mut findings);
            Ok::<_, Error>((usize::from(counts && *kind == TargetKind::Skill), findings))
        });
        let mut checked = Checked::default();
        for part in parts {
            let (skills, findings) = part?;
            checked.skills += skills;
            checked.findings.extend(findings);
        }
        checked.findings.extend(
            targets.links.iter().filter_map(|link| files::check_link(link, &self.boundary(link))),
        );
        checked.findings.extend(crate::checks::lock::check(&self.planner.places)?);
        self.settle(&mut checked);
        Ok(checked)
    }

    /// Sorts the findings, and drops repeats.
    pub(crate) fn tidy(checked: &mut Checked) {
        let findings = &mut checked.findings;
        findings.sort_by(|a, b| {
            (a.file.path(), a.span.start, &a.rule, b.severity, &a.message).cmp(&(
                b.file.path(),
                b.span.start,
                &b.rule,
                a.severity,
                &b.message,
            ))
        });
        findings.dedup_by(|a, b| {
            // A command can be read both as code and as text.
            let is_same_place = a.span == b.span
                || (a.span.start < b.span.end
                    && rules::named(&a.rule).is_some_and(|rule| rule.sandbox.is_some())
                    && a.severity <= b.severity);
            a.file.path() == b.file.path()
                && is_same_place
                && a.rule == b.rule
                && (a.severity != b.severity || a.help == b.help)
        });
        let mut has_note = false;
        findings.retain(|finding| {
            finding.rule != rules::NOT_A_RESTRICTION.name || !std::mem::replace(&mut has_note, true)
        });
    }

    /// Applies the policy's suppressions.
    fn settle(&self, checked: &mut Checked) {
        let today = skillcage_engine::timestamp();
        let (expired, current): (Vec<_>, Vec<_>) =
            self.planner.policy.suppressions.iter().partition(|one| {
                one.expires.as_deref().is_some_and(|day| day < &today[..day.len()])
            });
        for suppression in expired {
            let Ok(file) =
                SourceFile::read(Path::new(&suppression.source.location.file)).map(Arc::new)
            else {
                continue;
            };
            let message = format!(
                "the suppression of `{}` expired on {}",
                suppression.rule,
                suppression.expires.as_deref().unwrap_or_default()
            );
            checked.findings.push(Finding::new(
                rules::EXPIRED_SUPPRESSION,
                &file,
                file.line_span(suppression.source.location.line.unwrap_or(1)),
                message,
                "remove it, or set a new date",
            ));
        }
        self.weigh(&mut checked.findings);
        Self::tidy(checked);
        let is_accepted = |finding: &mut Finding| {
            current
                .iter()
                .any(|one| one.rule == finding.rule && one.paths.matches(finding.file.path()))
        };
        checked.accepted += checked.findings.extract_if(.., is_accepted).count();
    }
}
