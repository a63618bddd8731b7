//! `review` without a subject: every skill and plugin that an agent on this machine would load.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use skillcage_engine::skill::{Plugin, discover_all, discover_plugins};
use skillcage_engine::{ApprovalStatus, Error, Lock, Owner, Planner, Skill, shown_path};

use crate::checker::Checker;
use crate::finding::Finding;
use crate::formats::ShownFinding;
use crate::parts::{Installed, ReportPart};
use crate::report::Report;
use crate::report::Taken;
use crate::reviewed::Reviewed;
use crate::verdict::{Verdict, by_weight};
use skillcage_engine::base::agents::{AGENTS, CLAUDE_CODE};
use skillcage_engine::base::parallel;

enum StockItem {
    Skill(Box<Skill>),
    Plugin(Plugin),
    Unreadable(Finding),
}

/// `approved`, `changed`, `blocked`, `expired` or `none`.
pub fn approval_state(
    planner: &Planner,
    owner: Owner<'_>,
    status: &ApprovalStatus,
) -> Result<&'static str, Error> {
    Ok(match status {
        ApprovalStatus::Approved { .. } => "approved",
        ApprovalStatus::Changed { .. } => "changed",
        ApprovalStatus::Blocked { .. } => "blocked",
        ApprovalStatus::Unapproved => {
            let latest = Lock::latest_approval(
                owner.bundle_root(),
                &skillcage_engine::bundle_name(owner),
                &planner.places,
                |_| true,
            )?;
            if latest.is_some_and(|(_, pin)| pin.has_expired()) { "expired" } else { "none" }
        }
    })
}

impl Checker {
    /// `planner` is the user's, who has the approvals.
    pub fn take_stock(
        &self,
        planner: &Planner,
        progress: impl Fn(usize, usize) + Sync,
    ) -> Result<Report, Error> {
        let places = &planner.places;
        let mut found: BTreeMap<PathBuf, (PathBuf, StockItem)> = discover_plugins(places)?
            .into_iter()
            .map(|plugin| (plugin.root.clone(), (plugin.root.clone(), StockItem::Plugin(plugin))))
            .collect();
        for candidate in discover_all(places)? {
            let (root, one) = match Skill::load(&candidate, places) {
                Ok(skill) => (skill.bundle_root().to_owned(), StockItem::Skill(Box::new(skill))),
                Err(error) => {
                    (candidate.file.clone(), StockItem::Unreadable(Finding::unreadable(&error)))
                }
            };
            found.entry(root).or_insert((candidate.file, one));
        }
        let found: Vec<_> = found.into_iter().collect();
        let mut report = Report {
            version: 1,
            name: "this machine".into(),
            source: places.project.display().to_string(),
            taken: Some(Taken {
                origin: skillcage_engine::Origin::current(places),
                time: skillcage_engine::timestamp(),
            }),
            ..Report::default()
        };
        let reviewed = parallel::map(&found, |index, (root, (listed, one))| {
            progress(index + 1, found.len());
            self.part(planner, root, listed, one).unwrap_or_else(|error| {
                unreadable(
                    root,
                    &Finding::about(crate::rules::UNREADABLE_FILE, root, error.to_string()),
                )
            })
        });
        for (part, findings) in reviewed {
            report.parts.push(part);
            report.findings.extend(findings);
        }
        report
            .parts
            .sort_by_key(|part| std::cmp::Reverse((part.verdict.level, part.verdict.errors)));
        report.findings.sort_by_key(by_weight);
        report.verdict = Verdict::of(&report.findings.iter().collect::<Vec<_>>(), Vec::new());
        report.verdict.level =
            report.parts.first().map_or(report.verdict.level, |worst| worst.verdict.level);
        Ok(report)
    }

    fn part(
        &self,
        planner: &Planner,
        root: &Path,
        listed: &Path,
        found: &StockItem,
    ) -> Result<(ReportPart, Vec<ShownFinding>), Error> {
        let owner = match found {
            StockItem::Skill(skill) => Owner::Skill(skill),
            StockItem::Plugin(plugin) => Owner::Plugin(plugin),
            StockItem::Unreadable(finding) => return Ok(unreadable(root, finding)),
        };
        let (places, name) = (&planner.places, skillcage_engine::bundle_name(owner));
        let mut report = self.review(&Reviewed::installed(&name, root))?;
        let base = if root.is_dir() { root } else { root.parent().unwrap_or(root) };
        report
            .findings
            .iter_mut()
            .for_each(|finding| finding.file = shown_path(&base.join(&finding.file), places));
        let added_from = Lock::latest_approval(root, &name, places, |_| true)?
            .and_then(|(_, pin)| pin.added_from);
        let holder = listed
            .ancestors()
            .find(|dir| {
                ["skills", "skill", "commands", "command"].iter().any(|name| dir.ends_with(name))
            })
            .and_then(Path::parent);
        let agent = AGENTS.iter().find(|agent| holder.is_some_and(|dir| agent.is_its_folder(dir)));
        let installed = Installed {
            agent: agent.map_or(CLAUDE_CODE.name, |agent| agent.name),
            source: added_from.or(owner.plugin().and_then(|plugin| plugin.installed_id.clone())),
            approval: approval_state(planner, owner, &planner.approval_of(owner)?.status)?,
            digest: report.digest,
        };
        let part = ReportPart {
            name,
            path: shown_path(root, places),
            skills: report.smallest_allowed_tools.len(),
            verdict: report.verdict,
            installed: Some(installed),
        };
        Ok((part, report.findings))
    }
}

fn unreadable(root: &Path, finding: &Finding) -> (ReportPart, Vec<ShownFinding>) {
    let (shown, path) = (ShownFinding::of(finding, Path::new("")), root.display().to_string());
    (
        ReportPart {
            name: path.clone(),
            path,
            verdict: Verdict::of(&[&shown], Vec::new()),
            ..ReportPart::default()
        },
        vec![shown],
    )
}
