//! What a skill or plugin can do, and whether to use it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::Serialize;
use skillcage_engine::skill::{Bundle, Contents};
use skillcage_engine::{Error, Severity, pinned_contents};

use crate::check::Checked;
use crate::checker::Checker;
use crate::difference::{Capabilities, Diff, Earlier};
use crate::entries::{CodeEntry, NOT_NAMED};
use crate::formats::ShownFinding;
use crate::inspected::Inspection;
use crate::parts::Parts;
use crate::reviewed::Reviewed;
use crate::targets::{Targets, is_foreign_folder};
use crate::trial::Trial;
use crate::verdict::{Reason, Verdict, by_weight};
use crate::{Finding, Level, ReportPart, least_privilege, rules, unread};
use skillcage_engine::base::parallel;

/// The result of `review`.
#[derive(Debug, Default, Serialize)]
#[expect(missing_docs, reason = "docs/review.md describes the fields")]
pub struct Report {
    pub version: u32,
    pub name: String,
    pub source: String,
    pub commit: Option<String>,
    pub digest: String,
    pub verdict: Verdict,
    pub parts: Vec<ReportPart>,
    pub diff: Option<Diff>,
    pub entries: Vec<CodeEntry>,
    pub modules: Vec<crate::modules::Module>,
    pub not_inspected: Vec<String>,
    pub capabilities: Capabilities,
    pub needed_grants: BTreeSet<String>,
    pub withheld_grants: BTreeSet<String>,
    pub smallest_allowed_tools: BTreeMap<String, Option<BTreeSet<String>>>,
    pub findings: Vec<ShownFinding>,
    pub trial: Option<Vec<Trial>>,
    #[serde(flatten)]
    pub taken: Option<Taken>,
    #[serde(skip)]
    pub contents: Contents,
}

impl Checker {
    /// Reads everything in the subject. Runs nothing.
    pub fn review(&self, subject: &Reviewed) -> Result<Report, Error> {
        self.review_with(subject, Vec::new(), Vec::new())
    }

    /// `evidence` is what a trial has found.
    pub(crate) fn review_with(
        &self,
        subject: &Reviewed,
        evidence: Vec<Finding>,
        untried: Vec<(PathBuf, String)>,
    ) -> Result<Report, Error> {
        let root = &subject.root;
        let base = if root.is_dir() { root.as_path() } else { root.parent().unwrap_or(root) };
        let bundle = Bundle::open(root, is_foreign_folder)?;
        let targets = Targets::in_bundle(&bundle, root);
        let mut inspections = self.inspect_all(subject, &bundle, &targets)?;
        let contents = pinned_contents(root, None)?;
        let mut report = Report {
            version: 1,
            name: subject.name.clone(),
            source: subject.source.clone(),
            commit: subject.commit.clone(),
            digest: contents.digest.clone(),
            modules: crate::modules::in_bundle(&bundle),
            contents,
            ..Report::default()
        };
        let mut checked = Checked {
            findings: [subject.dropped_links.clone(), evidence].concat(),
            ..Checked::default()
        };
        for inspection in &mut inspections {
            inspection
                .findings
                .iter_mut()
                .for_each(|finding| finding.plugin.clone_from(&inspection.plugin));
            checked.findings.append(&mut inspection.findings);
        }
        // A reviewer sees what the project has accepted, too.
        self.weigh(&mut checked.findings);
        Self::tidy(&mut checked);
        checked.findings.retain(|finding| finding.severity > Severity::Note);
        let mut findings: Vec<_> = checked
            .findings
            .iter()
            .map(|finding| (ShownFinding::of(finding, base), finding))
            .collect();
        findings.sort_by_key(|(shown, _)| by_weight(shown));
        self.add_skills(&mut report, &inspections, base)?;
        let mut unread = unread::in_files(&bundle, subject, &report.contents);
        unread.extend(untried);
        unread.extend(
            parallel::map(&inspections, |_, one| unread::in_prose(one)).into_iter().flatten(),
        );
        let unreadable = findings
            .iter()
            .filter(|(shown, _)| shown.rule == rules::UNREADABLE_FILE.name && !shown.unused);
        unread.extend(
            unreadable.map(|(shown, _)| (shown.file.clone().into(), shown.message.clone())),
        );
        report.conclude(Parts::of(&targets, base), &findings, unread, base);
        if subject.is_bundle && report.parts.len() <= 2 && targets.marketplaces.is_empty() {
            report.parts.clear();
        }
        report.findings = findings.into_iter().map(|(shown, _)| shown).collect();
        Ok(report)
    }

    /// Each skill, plugin and settings file, and last the files that belong to none of them.
    pub(crate) fn inspect_all(
        &self,
        subject: &Reviewed,
        bundle: &Bundle,
        targets: &Targets,
    ) -> Result<Vec<Inspection>, Error> {
        let boundary = if subject.is_remote() || (subject.root.is_dir() && !subject.is_bundle) {
            subject.root.clone()
        } else {
            self.boundary(&subject.root)
        };
        let found =
            parallel::map(&targets.work(), |_, (kind, path)| self.inspect(*kind, path, &boundary));
        let mut inspections: Vec<_> =
            found.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect();
        inspections.push(self.inspect_loose_files(bundle, targets, &inspections, &boundary)?);
        Ok(inspections)
    }

    fn add_skills(
        &self,
        report: &mut Report,
        inspections: &[Inspection],
        base: &Path,
    ) -> Result<(), Error> {
        let described = parallel::map(inspections, |_, inspection| {
            let smallest = inspection.skill.as_ref().map(|(skill, _)| {
                least_privilege::smallest_rules(&self.planner, skill, &inspection.code)
            });
            Ok::<_, Error>((smallest.transpose()?, self.entries(inspection, base)?))
        });
        for (inspection, described) in inspections.iter().zip(described) {
            let (smallest, entries) = described?;
            if let Some(((skill, _), smallest)) = inspection.skill.as_ref().zip(smallest) {
                report.add(
                    "rule",
                    skill
                        .frontmatter
                        .allowed_tools
                        .iter()
                        .flatten()
                        .map(|entry| entry.text.clone()),
                );
                let path = skill.source.path();
                let key = if report.smallest_allowed_tools.contains_key(&skill.name) {
                    path.strip_prefix(base).unwrap_or(path).display().to_string()
                } else {
                    skill.name.clone()
                };
                report.smallest_allowed_tools.insert(key, smallest);
            }
            entries.into_iter().for_each(|entry| report.add_entry(entry));
        }
        // Several skills may reach one script, and it keeps the most eager trigger.
        report.entries.sort_by_key(|entry| {
            (entry.trigger, entry.command.is_none(), entry.file.clone(), entry.line)
        });
        let mut scripts = BTreeSet::new();
        report
            .entries
            .retain(|entry| entry.command.is_some() || scripts.insert(entry.file.clone()));
        Ok(())
    }
}

impl Report {
    /// Sets the verdict, the rows and what was not inspected. `unread` is by path, with the reason.
    fn conclude<'a>(
        &mut self,
        mut parts: Parts<'a>,
        findings: &'a [(ShownFinding, &Finding)],
        mut unread: Vec<(PathBuf, String)>,
        base: &Path,
    ) {
        let is_module =
            |entry: &&CodeEntry| self.modules.iter().any(|module| module.file == entry.file);
        let blind = self.entries.iter().filter(|entry| !is_module(entry));
        unread.extend(
            blind.filter_map(|entry| Some((entry.file.clone().into(), entry.blind_spot.clone()?))),
        );
        let unread: BTreeMap<_, _> =
            unread.into_iter().rev().map(|(path, why)| (base.join(path), why)).collect();
        let mut gaps = Vec::new();
        for entry in &self.entries {
            let path = entry.plugin.clone().unwrap_or(base.join(&entry.file));
            gaps.extend(
                entry.as_gap().into_iter().chain(entry.as_upload()).map(|gap| (path.clone(), gap)),
            );
        }
        let mut has_unread = false;
        for (path, why) in unread {
            let place = format!("{}: {why}", path.strip_prefix(base).unwrap_or(&path).display());
            self.not_inspected.push(place.clone());
            if parts.holds(&path) {
                has_unread = true;
                gaps.push((
                    path,
                    Reason { text: "this was not inspected".into(), place, ..Reason::default() },
                ));
            }
        }
        for (path, gap) in &gaps {
            parts.at(path).gaps.push(gap.clone());
        }
        let mut gaps: Vec<_> = gaps.into_iter().map(|(_, gap)| gap).collect();
        if parts.elsewhere > 0 {
            let place = format!(
                ".claude-plugin/marketplace.json: {} of its plugins lie elsewhere; review each by its own URL",
                parts.elsewhere
            );
            self.not_inspected.push(place.clone());
            gaps.push(Reason { text: "this was not fetched".into(), place, ..Reason::default() });
        }
        for (shown, finding) in findings.iter().filter(|(shown, _)| !shown.unused) {
            parts.at(finding.plugin.as_deref().unwrap_or(finding.file.path())).findings.push(shown);
        }
        let mut kinds = BTreeSet::new();
        gaps.retain(|gap| kinds.insert(gap.text.clone()));
        self.verdict =
            Verdict::of(&findings.iter().map(|(shown, _)| shown).collect::<Vec<_>>(), gaps);
        self.parts = parts.rows();
        self.withhold_grants(
            findings.iter().filter_map(|(shown, _)| shown.host.as_deref()).collect(),
            has_unread,
        );
    }

    /// A host that may get data of unknown origin is never recommended. Nor is anything for a dangerous subject.
    fn withhold_grants(&mut self, suspects: BTreeSet<&str>, has_unread: bool) {
        let receives = |entry: &CodeEntry, host: &str| {
            entry.receivers.contains(host)
                || (entry.receivers.contains(NOT_NAMED) && entry.hosts.contains(host))
        };
        let is_withheld = |grant: &String| match grant.strip_prefix("--allow-net ") {
            _ if self.verdict.level == Level::Dangerous => true,
            Some("HOST") => {
                has_unread || self.entries.iter().any(|entry| !entry.receivers.is_empty())
            }
            Some(host) => {
                has_unread
                    || suspects.contains(host)
                    || self.entries.iter().any(|entry| receives(entry, host))
            }
            None => false,
        };
        (self.withheld_grants, self.needed_grants) =
            std::mem::take(&mut self.needed_grants).into_iter().partition(is_withheld);
    }

    /// Whether a trial would have anything to run.
    pub fn has_code(&self) -> bool {
        self.entries.iter().any(|entry| entry.trigger.runs_by_itself() || entry.command.is_none())
    }

    /// Sets [`Report::diff`]. `root` is where this version lies.
    pub fn compare(
        &mut self,
        earlier: &Earlier<'_>,
        root: &Path,
    ) -> Result<(), skillcage_engine::base::InputError> {
        Diff::of(earlier, &self.capabilities, &self.contents, root)
            .map(|diff| self.diff = Some(diff))
    }

    fn add(&mut self, kind: &str, items: impl Iterator<Item = String>) {
        for item in items {
            self.capabilities.entry(kind.to_owned()).or_default().insert(item);
        }
    }

    fn add_entry(&mut self, mut entry: CodeEntry) {
        self.needed_grants.append(&mut entry.grants);
        let (kind, command) = entry.capability();
        self.add(kind, command.into_iter());
        for (kind, items) in [
            ("host", &entry.hosts),
            ("path", &entry.paths),
            ("variable", &entry.variables),
            ("program", &entry.programs),
        ] {
            self.add(kind, items.iter().cloned());
        }
        self.entries.push(entry);
    }
}

/// Where and when stock was taken.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Taken {
    #[serde(flatten)]
    pub(crate) origin: skillcage_engine::Origin,
    pub(crate) time: String,
}
