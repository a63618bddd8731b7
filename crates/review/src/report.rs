//! What a skill or plugin can do, and how that differs from an earlier version.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Serialize;
use skillcage_engine::policy::{CommandVerdicts, Grants, Verdict};
use skillcage_engine::skill::{Bundle, BundleEntry, Contents};
use skillcage_engine::{
    Action, Error, ScriptCall, Severity, Skill, Subject, mask, pinned_contents,
};

use crate::analysis::{Code, Need, Scope, Trigger, is_script_name};
use crate::check::Checked;
use crate::checks::code;
use crate::finding::Finding;
use crate::formats::ShownFinding;
use crate::inspection::{Checker, Inspection};
use crate::reviewed::Reviewed;
use crate::targets::{Targets, is_foreign_folder};
use crate::trial::Trial;

/// In the order in which a diff shows them.
pub(crate) const CAPABILITY_KINDS: &[&str] =
    &["command", "host", "path", "hook", "server", "variable", "program", "rule"];
const OPAQUE_EXTENSIONS: &[&str] = &[
    "zip", "skill", "tar", "gz", "tgz", "xz", "jar", "whl", "wasm", "so", "pyc", "node", "exe",
    "dylib",
];

/// By kind.
pub type Capabilities = BTreeMap<String, BTreeSet<String>>;

/// The result of `review`.
#[derive(Debug, Serialize)]
#[expect(missing_docs, reason = "docs/review.md describes the fields")]
pub struct Report {
    pub version: u32,
    pub name: String,
    pub source: String,
    pub digest: String,
    pub diff: Option<Diff>,
    pub entries: Vec<Entry>,
    pub not_inspected: Vec<String>,
    pub capabilities: Capabilities,
    pub needed_grants: BTreeSet<String>,
    pub smallest_allowed_tools: BTreeMap<String, Option<BTreeSet<String>>>,
    pub findings: Vec<ShownFinding>,
    pub trial: Option<Vec<Trial>>,
    #[serde(skip)]
    pub contents: Contents,
    /// Whether `check` would fail on it.
    #[serde(skip)]
    pub has_errors: bool,
}

/// One command or script.
#[derive(Debug, Serialize)]
#[expect(missing_docs, reason = "docs/review.md describes the fields")]
pub struct Entry {
    pub trigger: Trigger,
    pub label: String,
    pub confined: bool,
    pub file: String,
    pub line: usize,
    pub command: Option<String>,
    pub rules: BTreeSet<String>,
    pub programs: BTreeSet<String>,
    pub hosts: BTreeSet<String>,
    pub paths: BTreeSet<String>,
    pub variables: BTreeSet<String>,
}

/// What has changed.
#[derive(Debug, Serialize)]
#[expect(missing_docs, reason = "docs/review.md describes the fields")]
pub struct Diff {
    pub against: String,
    pub added: Capabilities,
    pub removed: Capabilities,
    pub files: Vec<String>,
}

impl Checker {
    /// Reads everything in the subject. Runs nothing.
    pub fn review(&self, subject: &Reviewed) -> Result<Report, Error> {
        let root = &subject.root;
        let base = if root.is_dir() { root.as_path() } else { root.parent().unwrap_or(root) };
        let bundle = Bundle::open(root, is_foreign_folder)?;
        let mut inspections = self.inspect_all(subject, &bundle)?;
        let contents = pinned_contents(root, None)?;
        let mut report = Report {
            version: 1,
            name: subject.name.clone(),
            source: subject.source.clone(),
            digest: contents.digest.clone(),
            diff: None,
            entries: Vec::new(),
            not_inspected: opaque_parts(&bundle, subject, &contents),
            capabilities: Capabilities::new(),
            needed_grants: BTreeSet::new(),
            smallest_allowed_tools: BTreeMap::new(),
            findings: Vec::new(),
            trial: None,
            contents,
            has_errors: false,
        };
        let mut checked = Checked { findings: subject.dropped_links.clone(), ..Checked::default() };
        for inspection in &mut inspections {
            checked.findings.append(&mut inspection.findings);
            if let Some((skill, _)) = &inspection.skill {
                report.add(
                    "rule",
                    skill
                        .frontmatter
                        .allowed_tools
                        .iter()
                        .flatten()
                        .map(|entry| entry.text.clone()),
                );
                report
                    .smallest_allowed_tools
                    .insert(skill.name.clone(), crate::fix::smallest_rules(&self.planner, skill)?);
            }
            for code in &inspection.code {
                self.add_entry(&mut report, code, inspection.skill.as_ref(), base)?;
            }
        }
        // Several skills may reach one script, and it keeps the most eager trigger.
        report.entries.sort_by_key(|entry| {
            (entry.trigger, entry.command.is_none(), entry.file.clone(), entry.line)
        });
        let mut scripts = BTreeSet::new();
        report
            .entries
            .retain(|entry| entry.command.is_some() || scripts.insert(entry.file.clone()));
        report.not_inspected.sort();
        report.not_inspected.dedup();

        report.set_findings(checked, base);
        Ok(report)
    }

    /// Each skill, plugin and settings file, and last the files that belong to none of them.
    pub(crate) fn inspect_all(
        &self,
        subject: &Reviewed,
        bundle: &Bundle,
    ) -> Result<Vec<Inspection>, Error> {
        let boundary = if subject.is_remote() || (subject.root.is_dir() && !subject.is_bundle) {
            subject.root.clone()
        } else {
            self.boundary(&subject.root)
        };
        let targets = Targets::in_bundle(bundle, &subject.root);
        let mut inspections: Vec<_> = targets
            .work()
            .into_iter()
            .map(|(kind, path)| self.inspect(kind, path, &boundary))
            .collect::<Result<_, _>>()?;
        let findings = self.check_loose_files(bundle, &targets, &boundary)?;
        let scope = Scope::new(None, Some(&bundle.root), &boundary);
        let is_reached = |path: &Path| {
            inspections
                .iter()
                .flat_map(|inspection| &inspection.code)
                .any(|code| code.file.path() == path)
        };
        let scripts = bundle.entries.iter().filter(|(path, entry)| matches!(entry, BundleEntry::File { executable, .. } if is_script_name(path) || (*executable && path.extension().is_none())));
        let code = scope.follow(
            Vec::new(),
            scripts
                .map(|(path, _)| bundle.root.join(path))
                .filter(|path| !is_reached(path))
                .collect::<Vec<_>>(),
        );
        inspections.push(self.with_code(
            Inspection { findings, ..Inspection::default() },
            code,
            &scope,
            Some(&bundle.root),
        )?);
        Ok(inspections)
    }

    fn add_entry(
        &self,
        report: &mut Report,
        code: &Code,
        skill: Option<&(Skill, CommandVerdicts)>,
        base: &Path,
    ) -> Result<(), Error> {
        let file =
            code.file.path().strip_prefix(base).unwrap_or(code.file.path()).display().to_string();
        let facts = &code.facts;
        let is_sample = code.trigger == Trigger::Instruction && code.command.is_some();
        if let Some(why) = facts.blind_spot.as_ref().filter(|_| !is_sample)
            && !report.not_inspected.contains(&opaque_note(&file))
        {
            report.not_inspected.push(format!("{file}: {why}"));
        }
        let rules = skill.map(|(skill, plan)| self.rules_for(code, skill, plan)).transpose()?;
        let entry = Entry::of(code, file, rules.unwrap_or_default());
        // A block that only the agent's own prompt lets run is no capability of the skill.
        if is_sample
            && facts.scripts.is_empty()
            && !entry.rules.iter().any(|rule| rule.starts_with("Bash"))
        {
            return Ok(());
        }
        if entry.confined && code.trigger != Trigger::Bundled {
            report.needed_grants.extend(
                facts
                    .needs
                    .keys()
                    .filter_map(|need| {
                        code::missing_grant(
                            need,
                            code.trigger,
                            &Grants::default(),
                            &self.planner.places,
                        )
                    })
                    .map(|grant| mask(&grant)),
            );
        }
        let kind = match code.trigger {
            Trigger::Hook => "hook",
            Trigger::Server => "server",
            _ => "command",
        };
        report.add(
            kind,
            entry.command.iter().map(|command| {
                if entry.confined { command.clone() } else { format!("{}: {command}", entry.label) }
            }),
        );
        for (kind, items) in [
            ("host", &entry.hosts),
            ("path", &entry.paths),
            ("variable", &entry.variables),
            ("program", &entry.programs),
        ] {
            report.add(kind, items.iter().cloned());
        }
        report.entries.push(entry);
        Ok(())
    }

    fn rules_for(
        &self,
        code: &Code,
        skill: &Skill,
        plan: &CommandVerdicts,
    ) -> Result<BTreeSet<String>, Error> {
        let as_call = match (code.trigger, &code.command) {
            (Trigger::Injection, Some(_)) => None,
            (Trigger::Instruction, Some(command)) => Some(self.planner.judge_commands(
                Subject::of(skill, Action::ScriptCall(&ScriptCall::Line(command.clone()))),
            )?),
            _ => return Ok(BTreeSet::new()),
        };
        let lines = as_call.as_ref().map_or_else(
            || {
                plan.lines
                    .iter()
                    .filter(|line| line.span.contains(&code.span.start))
                    .collect::<Vec<_>>()
            },
            |plan| plan.lines.iter().collect(),
        );
        let describe = |ruling: &Verdict| match ruling {
            Verdict::Allowed(skillcage_engine::policy::Basis::Rule { rule }) => {
                Some(rule.text.clone())
            }
            Verdict::Allowed(
                skillcage_engine::policy::Basis::Function
                | skillcage_engine::policy::Basis::Variable,
            ) => None,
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

fn opaque_note(file: &str) -> String {
    format!("{file}: an archive or compiled code")
}

fn is_opaque(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| OPAQUE_EXTENSIONS.iter().any(|known| extension == *known))
}

fn opaque_parts(bundle: &Bundle, subject: &Reviewed, contents: &Contents) -> Vec<String> {
    let files = bundle
        .entries
        .iter()
        .filter(|(path, _)| is_opaque(path))
        .map(|(path, _)| opaque_note(&path.to_string_lossy()));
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
    fn set_findings(&mut self, mut checked: Checked, base: &Path) {
        // A reviewer sees what the project has accepted, too.
        Checker::tidy(&mut checked);
        let unreadable = checked
            .findings
            .iter()
            .filter(|finding| finding.rule == crate::rules::UNREADABLE_FILE.name);
        self.not_inspected.extend(
            unreadable.map(|finding| format!("{}: {}", finding.path(base), finding.message)),
        );
        self.has_errors =
            checked.findings.iter().any(|finding| finding.severity == Severity::Error);
        checked.findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
        self.findings = checked
            .findings
            .iter()
            .filter(|finding| finding.severity > Severity::Note)
            .map(|finding: &Finding| ShownFinding::of(finding, base))
            .collect();
    }

    fn add(&mut self, kind: &str, items: impl Iterator<Item = String>) {
        for item in items {
            self.capabilities.entry(kind.to_owned()).or_default().insert(item);
        }
    }

    /// Sets [`Report::diff`] from an earlier version's capabilities and files.
    pub fn compare(
        &mut self,
        against: String,
        capabilities: &Capabilities,
        files: &BTreeMap<String, String>,
    ) {
        let only_in = |one: &Capabilities, other: &Capabilities| -> Capabilities {
            let missing = |(kind, items): (&String, &BTreeSet<String>)| {
                (kind.clone(), other.get(kind).map_or(items.clone(), |known| items - known))
            };
            one.iter().map(missing).filter(|(_, items)| !items.is_empty()).collect()
        };
        let (added, removed) =
            (only_in(&self.capabilities, capabilities), only_in(capabilities, &self.capabilities));
        self.diff =
            Some(Diff { against, added, removed, files: self.contents.changed_since(files) });
    }
}

impl Entry {
    fn of(code: &Code, file: String, rules: BTreeSet<String>) -> Self {
        let facts = &code.facts;
        let pick = |choose: &dyn Fn(&Need) -> Option<String>| {
            facts.needs.keys().filter_map(choose).map(|text| mask(&text)).collect::<BTreeSet<_>>()
        };
        Self {
            trigger: code.trigger,
            label: code.label.clone(),
            confined: !matches!(code.trigger, Trigger::Hook | Trigger::Server),
            line: code.file.line_of(code.span.start),
            command: code.command.as_deref().map(|command| mask(&command.replace("\r\n", "\n"))),
            rules,
            programs: facts.programs.iter().map(|program| mask(program)).collect(),
            hosts: pick(&|need| {
                if let Need::Network(host) = need {
                    Some(host.clone().unwrap_or("(not named)".into()))
                } else {
                    None
                }
            }),
            paths: pick(&|need| match need {
                Need::Read(path) => Some(format!("read {path}")),
                Need::Write(path) => Some(format!("write {path}")),
                Need::GitWrite => Some("write git's data".into()),
                _ => None,
            }),
            variables: pick(&|need| {
                if let Need::Env(name) = need { Some(name.clone()) } else { None }
            }),
            file,
        }
    }
}
