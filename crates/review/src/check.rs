//! Runs every rule over a set of targets.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use skillcage_engine::Error;
use skillcage_engine::skill::SourceFile;

use crate::checks::files;
use crate::finding::Finding;
use crate::inspection::Checker;
use crate::rules;
use crate::targets::{Kind, Targets};

/// The result of a check.
#[derive(Debug, Default)]
pub struct Checked {
    /// By file and position.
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
        let next = AtomicUsize::new(0);
        let worker = || -> Result<Checked, Error> {
            let mut checked = Checked::default();
            let mut has_note = false;
            while let Some((index, (kind, path))) = Some(next.fetch_add(1, Ordering::Relaxed))
                .and_then(|index| Some((index, work.get(index)?)))
            {
                let inspection = self.inspect(*kind, path, &self.boundary(path))?;
                if !targets.callers.contains(*path)
                    || inspection.code.iter().any(|code| targets.scripts.contains(code.file.path()))
                {
                    checked.skills += usize::from(*kind == Kind::Skill);
                    let is_wanted = |finding: &Finding| {
                        finding.rule != rules::NOT_A_RESTRICTION.name
                            || !std::mem::replace(&mut has_note, true)
                    };
                    checked.findings.extend(inspection.findings.into_iter().filter(is_wanted));
                }
                progress(index + 1, work.len());
            }
            Ok(checked)
        };
        if !work.is_empty() {
            self.planner.validators()?;
        }
        let threads =
            std::thread::available_parallelism().map_or(1, usize::from).min(work.len().div_ceil(4));
        let parts: Vec<_> = std::thread::scope(|scope| {
            let workers: Vec<_> = (0..threads).map(|_| scope.spawn(worker)).collect();
            workers
                .into_iter()
                .map(|worker| {
                    worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                })
                .collect()
        });
        let mut checked = Checked::default();
        for part in parts {
            let part = part?;
            checked.skills += part.skills;
            checked.findings.extend(part.findings);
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
            a.file.path() == b.file.path()
                && a.span == b.span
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
        Self::tidy(checked);
        let is_accepted = |finding: &mut Finding| {
            current
                .iter()
                .any(|one| one.rule == finding.rule && one.paths.matches(finding.file.path()))
        };
        checked.accepted += checked.findings.extract_if(.., is_accepted).count();
    }
}
