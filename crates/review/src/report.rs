//! What a skill or plugin can do, and whether to use it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::Serialize;
use skillcage_engine::skill::{Bundle, Contents, Plugin};
use skillcage_engine::{Error, Severity, pinned_contents};

use crate::check::Checked;
use crate::checker::Checker;
use crate::difference::{Capabilities, Diff, Earlier};
use crate::entries::Entry;
use crate::formats::ShownFinding;
use crate::inspection::Inspection;
use crate::marketplace::Marketplace;
use crate::reviewed::Reviewed;
use crate::targets::{Targets, is_foreign_folder};
use crate::trial::Trial;
use crate::verdict::{Reason, Verdict, by_weight};
use crate::{least_privilege, rules};
use skillcage_engine::base::parallel;

const OPAQUE_EXTENSIONS: &[&str] = &[
    "zip", "skill", "tar", "gz", "tgz", "xz", "7z", "jar", "whl", "so", "pyc", "node", "exe",
    "dylib",
];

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
    pub parts: Vec<Part>,
    pub diff: Option<Diff>,
    pub entries: Vec<Entry>,
    pub modules: Vec<crate::modules::Module>,
    pub not_inspected: Vec<String>,
    pub capabilities: Capabilities,
    pub needed_grants: BTreeSet<String>,
    pub smallest_allowed_tools: BTreeMap<String, Option<BTreeSet<String>>>,
    pub findings: Vec<ShownFinding>,
    pub trial: Option<Vec<Trial>>,
    #[serde(skip)]
    pub contents: Contents,
}

/// One plugin, or one skill outside any.
#[derive(Debug, Default, Serialize)]
#[expect(missing_docs, reason = "docs/review.md describes the fields")]
pub struct Part {
    pub name: String,
    pub path: String,
    pub skills: usize,
    pub verdict: Verdict,
    #[serde(flatten)]
    pub installed: Option<Installed>,
}

impl Checker {
    /// Reads everything in the subject. Runs nothing.
    pub fn review(&self, subject: &Reviewed) -> Result<Report, Error> {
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
            not_inspected: opaque_parts(&bundle, subject, &contents),
            modules: crate::modules::in_bundle(&bundle),
            contents,
            ..Report::default()
        };
        let mut checked = Checked { findings: subject.dropped_links.clone(), ..Checked::default() };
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
        let unreadable =
            findings.iter().filter(|(shown, _)| shown.rule == rules::UNREADABLE_FILE.name);
        report
            .not_inspected
            .extend(unreadable.map(|(shown, _)| format!("{}: {}", shown.file, shown.message)));

        let mut parts = Parts::of(&targets, base);
        report.not_inspected.extend(parts.elsewhere.take());
        self.add_skills(&mut report, &inspections, base)?;
        for (shown, finding) in &findings {
            parts.at(finding.plugin.as_deref().unwrap_or(finding.file.path())).findings.push(shown);
        }
        for entry in &report.entries {
            parts
                .at(entry.plugin.as_deref().unwrap_or(&base.join(&entry.file)))
                .gaps
                .extend(entry.as_gap());
        }
        report.not_inspected.sort();
        report.not_inspected.dedup();
        let unread = |note: &String| Reason {
            text: "this was not inspected".into(),
            place: note.clone(),
            sandbox: None,
        };
        for note in report.not_inspected.iter().filter(|note| !note.contains("marketplace.json: "))
        {
            parts
                .at(&base.join(note.split(": ").next().unwrap_or_default()))
                .gaps
                .push(unread(note));
        }
        let gaps = report
            .entries
            .iter()
            .find_map(Entry::as_gap)
            .into_iter()
            .chain(report.not_inspected.first().map(unread));
        report.verdict = Verdict::of(
            &findings.iter().map(|(shown, _)| shown).collect::<Vec<_>>(),
            gaps.collect(),
        );
        report.parts = if subject.is_bundle && targets.marketplaces.is_empty() {
            Vec::new()
        } else {
            parts.rows()
        };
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

#[derive(Default)]
struct Tally<'a> {
    name: String,
    skills: usize,
    findings: Vec<&'a ShownFinding>,
    gaps: Vec<Reason>,
}

/// By folder, or for a lone command by file.
struct Parts<'a> {
    base: &'a Path,
    tallies: BTreeMap<PathBuf, Tally<'a>>,
    /// The note on a marketplace's plugins that lie in other repositories.
    elsewhere: Option<String>,
}

impl<'a> Parts<'a> {
    fn of(targets: &Targets, base: &'a Path) -> Self {
        let named = |name: String| Tally { name, ..Tally::default() };
        let (mut tallies, mut remote) = (BTreeMap::new(), Vec::new());
        for marketplace in
            targets.marketplaces.iter().filter_map(|path| Marketplace::read(path, base).ok())
        {
            for listing in marketplace.listings {
                let mut tally = tallies
                    .remove(&listing.key(&marketplace.root))
                    .map_or(named(listing.name.clone()), |earlier: Tally<'_>| {
                        named(format!("{}, {}", earlier.name, listing.name))
                    });
                if listing.folder.is_none() {
                    tally.gaps.push(Reason {
                        text: "it lies elsewhere, and was not fetched".into(),
                        place: "marketplace.json".into(),
                        sandbox: None,
                    });
                    remote.push(listing.name.clone());
                }
                tallies.insert(listing.key(&marketplace.root), tally);
            }
        }
        let plugins = targets.plugins.iter().filter_map(|root| Plugin::at(root).ok().flatten());
        for plugin in plugins {
            tallies.entry(plugin.root).or_insert(named(plugin.name));
        }
        let elsewhere = (!remote.is_empty()).then(|| format!(".claude-plugin/marketplace.json: {} of its plugins lie elsewhere; review each by its own URL", remote.len()));
        let mut parts = Self { base, tallies, elsewhere };
        for file in &targets.skills {
            let own = file
                .parent()
                .filter(|_| file.file_stem().is_some_and(|stem| stem.eq_ignore_ascii_case("skill")))
                .unwrap_or(file);
            if !file.ancestors().any(|dir| parts.tallies.contains_key(dir)) {
                parts.tallies.insert(
                    own.to_owned(),
                    named(own.file_stem().unwrap_or_default().to_string_lossy().into_owned()),
                );
            }
            parts.at(file).skills += 1;
        }
        parts
    }

    fn at(&mut self, path: &Path) -> &mut Tally<'a> {
        let key = path.ancestors().find(|dir| self.tallies.contains_key(*dir)).unwrap_or(self.base);
        self.tallies
            .entry(key.to_owned())
            .or_insert_with(|| Tally { name: "(other files)".into(), ..Tally::default() })
    }

    fn rows(self) -> Vec<Part> {
        let row = |(path, mut tally): (PathBuf, Tally<'_>)| {
            tally.gaps.dedup_by(|one, other| one.text == other.text);
            let path = path.strip_prefix(self.base).unwrap_or(&path).display().to_string();
            Part {
                name: tally.name,
                path,
                skills: tally.skills,
                verdict: Verdict::of(&tally.findings, tally.gaps),
                installed: None,
            }
        };
        let mut rows: Vec<_> = self.tallies.into_iter().map(row).collect();
        rows.sort_by_key(|row| std::cmp::Reverse((row.verdict.level, row.verdict.errors)));
        rows
    }
}

fn opaque_parts(bundle: &Bundle, subject: &Reviewed, contents: &Contents) -> Vec<String> {
    let is_opaque = |path: &&PathBuf| {
        path.extension()
            .is_some_and(|extension| OPAQUE_EXTENSIONS.iter().any(|known| extension == *known))
    };
    let files = bundle
        .entries
        .iter()
        .map(|(path, _)| path)
        .filter(is_opaque)
        .map(|path| format!("{}: an archive or compiled code", path.display()));
    let folders = contents
        .parts
        .keys()
        .filter_map(|part| Path::new(part).ancestors().filter(|dir| is_foreign_folder(dir)).last());
    let folders = folders.map(|dir| format!("{}: installed or generated code", dir.display()));
    files
        .chain(folders)
        .chain(
            subject
                .submodules
                .iter()
                .map(|name| format!("{name}: a submodule, which was not fetched")),
        )
        .collect()
}

impl Report {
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

    fn add_entry(&mut self, mut entry: Entry) {
        let start = format!("{}: ", entry.file);
        let is_noted = |notes: &[String]| {
            notes.iter().any(|note| note.starts_with(&start))
                || self.modules.iter().any(|module| module.file == entry.file)
        };
        let note = entry.blind_spot.take().filter(|_| !is_noted(&self.not_inspected));
        self.not_inspected.extend(note.map(|why| start + &why));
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

/// How a skill or plugin stands on this machine.
#[derive(Debug, Serialize)]
#[expect(missing_docs, reason = "docs/review.md describes the fields")]
pub struct Installed {
    pub agent: &'static str,
    pub source: Option<String>,
    pub approval: &'static str,
    pub digest: String,
}
