//! What a report tells a person, in order, before it is set as text, Markdown or HTML.

use std::collections::BTreeSet;

use crate::analysis::Trigger;
use crate::difference::Capabilities;
use crate::entries::CodeEntry;
use crate::formats::ShownFinding;
use crate::parts::ReportPart;
use crate::report::Report;
use crate::trial::Trial;
use crate::verdict::Level;

/// In the order in which a diff shows them.
const CAPABILITY_KINDS: &[&str] =
    &["command", "host", "path", "hook", "server", "variable", "program", "rule"];
const MAX_SAMPLE_LINES: usize = 12;
/// The label of a row that holds a unified diff.
pub(crate) const DIFF: &str = "diff";

/// The rows of a short report's table.
const MAX_SHORT_ROWS: usize = 10;
const MAX_SHORT_VALUES: usize = 6;

/// How much a report shows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// The verdict, its reasons, what has changed, and what to do.
    Short,
    /// The whole report.
    Full,
}

/// Headings and labels are this file's own words. Titles, values and cells may be the skill's.
pub(crate) struct Section {
    pub heading: &'static str,
    pub items: Vec<Item>,
    /// Its first row names the columns.
    pub table: Vec<OutlineRow>,
    /// Whether a page shows only its heading at first.
    pub is_folded: bool,
}

pub(crate) struct OutlineRow {
    pub level: Level,
    pub cells: Vec<String>,
    /// The id of its main finding.
    pub link: Option<String>,
}

pub(crate) struct Item {
    /// The id of the item's finding.
    pub id: Option<String>,
    /// The id of the finding that it sums up.
    pub link: Option<String>,
    pub title: String,
    pub level: Level,
    pub rows: Vec<(&'static str, Vec<String>)>,
}

fn item(
    title: impl Into<String>,
    level: Level,
    rows: impl IntoIterator<Item = (&'static str, Vec<String>)>,
) -> Item {
    Item {
        id: None,
        link: None,
        title: title.into(),
        level,
        rows: rows.into_iter().filter(|(_, values)| !values.is_empty()).collect(),
    }
}

fn each<T: ToString>(items: impl IntoIterator<Item = T>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).filter(|text| !text.is_empty()).collect()
}

fn joined(items: &BTreeSet<String>) -> Vec<String> {
    each([each(items).join(", ")])
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn entry_item(entry: &CodeEntry) -> Item {
    let label = &entry.label;
    let what = match (entry.trigger, entry.command.is_some()) {
        (Trigger::Injection, true) => "injection".into(),
        (Trigger::Injection, false) => "script, run by an injection".into(),
        (Trigger::Hook, true) => format!("hook {label}"),
        (Trigger::Hook, false) => format!("script, run by the hook {label}"),
        (Trigger::Server, true) => format!("server {label}"),
        (Trigger::Server, false) => format!("script of the server {label}"),
        (Trigger::Install | Trigger::Bundled, true) => format!("package script {label}"),
        (Trigger::Install, false) => format!("script, run by {label}"),
        (Trigger::Instruction, true) => "instruction".into(),
        (Trigger::Instruction, false) => "script, named in an instruction".into(),
        (Trigger::Bundled, false) => "script that nothing was seen to call".to_owned(),
    };
    let place = if entry.command.is_some() {
        format!("{}:{}", entry.file, entry.line)
    } else {
        entry.file.clone()
    };
    let shortened = |command: &String| match command.lines().count() {
        count if count > MAX_SAMPLE_LINES && !entry.trigger.runs_by_itself() => {
            format!(
                "{}\n(and {} more)",
                command.lines().take(MAX_SAMPLE_LINES).collect::<Vec<_>>().join("\n"),
                counted(count - MAX_SAMPLE_LINES, "line")
            )
        }
        _ => command.clone(),
    };
    let rows = [
        ("when", each(&entry.conditions)),
        ("runs", entry.command.iter().map(shortened).collect()),
        ("rule", each(&entry.rules)),
        ("programs", joined(&entry.programs)),
        ("hosts", joined(&entry.hosts)),
        ("sends to", joined(&entry.receivers)),
        ("paths", each(&entry.paths)),
        ("variables", joined(&entry.variables)),
    ];
    let (mark, level) =
        if entry.confined { ("", Level::Clear) } else { ("UNCONFINED ", Level::Caution) };
    item(format!("{mark}{what}, {place}"), level, rows)
}

fn finding_item(found: &ShownFinding) -> Item {
    let rows = [
        ("found", each([&found.message])),
        ("text", each([&found.text])),
        ("host", each(&found.host)),
        ("sandbox", each(found.sandbox)),
        ("next", each([&found.help])),
        ("id", each([found.id()])),
    ];
    let title = format!("{} {}, {}:{}", found.severity, found.rule, found.file, found.line);
    Item { id: Some(found.id().to_owned()), ..item(title, Level::of(found), rows) }
}

/// The first few, in one line.
fn some_of<'a>(items: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    let mut items = each(items);
    if items.len() > MAX_SHORT_VALUES {
        let rest = items.split_off(MAX_SHORT_VALUES - 1);
        items.push(format!("and {} more", rest.len()));
    }
    each([items.join(", ")])
}

fn trial_item(trial: &Trial) -> Item {
    let undeclared = trial
        .started
        .iter()
        .filter(|program| !trial.declared.iter().any(|name| program.starts_with(name)))
        .cloned()
        .collect();
    let rows = [
        ("runs", vec![trial.command.clone()]),
        ("declares", joined(&trial.declared)),
        ("started", joined(&trial.started)),
        ("undeclared", joined(&undeclared)),
        ("read", each(&trial.read)),
        ("wrote", each(&trial.wrote)),
        ("reached", joined(&trial.reached)),
        ("tried to", each(&trial.blocked)),
    ];
    item(&trial.result, if trial.blocked.is_empty() { Level::Clear } else { Level::Caution }, rows)
}

fn table(parts: &[ReportPart]) -> Vec<OutlineRow> {
    let is_stock = parts.iter().any(|part| part.installed.is_some());
    let more = if is_stock {
        ["AGENT", "APPROVAL", "SOURCE"].as_slice()
    } else {
        &["SKILLS", "MAIN REASON"]
    };
    let row = |part: &ReportPart| {
        let more = match &part.installed {
            Some(found) => vec![
                found.agent.into(),
                found.approval.into(),
                found.source.clone().unwrap_or(part.path.clone()),
            ],
            None if is_stock => vec![String::new(), String::new(), part.path.clone()],
            None => vec![
                // A lone plugin's skills have rows of their own.
                if part.skills == 0 { "-".into() } else { part.skills.to_string() },
                part.verdict.reasons.first().map(|reason| reason.text.clone()).unwrap_or_default(),
            ],
        };
        let counts = format!("{}/{}", part.verdict.errors, part.verdict.warnings);
        OutlineRow {
            level: part.verdict.level,
            cells: [vec![part.verdict.level.name().into(), part.name.clone(), counts], more]
                .concat(),
            link: part.verdict.reasons.iter().find_map(|reason| reason.finding.clone()),
        }
    };
    let head = OutlineRow {
        level: Level::Clear,
        cells: each(["VERDICT", "NAME", "ERRORS/WARNINGS"].iter().chain(more)),
        link: None,
    };
    (!parts.is_empty()).then_some(head).into_iter().chain(parts.iter().map(row)).collect()
}

fn section(heading: &'static str, items: Vec<Item>) -> Section {
    Section { heading, items, table: Vec::new(), is_folded: false }
}

impl Report {
    pub(crate) fn outline(&self, detail: Detail) -> Vec<Section> {
        let mut sections = match detail {
            Detail::Short => self.short_sections(),
            Detail::Full => self.all_sections(),
        };
        sections.retain(|section| !section.items.is_empty() || !section.table.is_empty());
        sections
    }

    fn short_sections(&self) -> Vec<Section> {
        // A stock of this machine is its table.
        let shown = if self.digest.is_empty() {
            self.parts.len()
        } else {
            self.parts
                .iter()
                .take(MAX_SHORT_ROWS)
                .take_while(|part| part.verdict.level > Level::Clear)
                .count()
        };
        vec![
            section("Verdict", self.conclusion()),
            Section {
                table: table(&self.parts[..shown]),
                ..section("Plugins and skills", Vec::new())
            },
            section("Changes", self.changes()),
            section("What to do", self.next_steps()),
        ]
    }

    fn next_steps(&self) -> Vec<Item> {
        let step = |text: &str| item(text, Level::Clear, []);
        let mut steps = Vec::new();
        if self.verdict.level == Level::Dangerous {
            steps.push(step("Do not approve it. If a finding is harmless, `--accept ID` approves in spite of that one."));
        } else if !self.needed_grants.is_empty() || !self.withheld_grants.is_empty() {
            let rows = [
                ("needs", some_of(&self.needed_grants)),
                ("not advised", some_of(&self.withheld_grants)),
            ];
            let why = (!self.withheld_grants.is_empty())
                .then_some("those hosts may get data of unknown origin");
            steps.push(item(
                "In an agent that skillcage protects, it runs confined. Give it only the grants that you expect.",
                Level::Clear,
                rows.into_iter().chain([("because", each(why))]),
            ));
        }
        let unused = self.findings.iter().filter(|finding| finding.unused).count();
        let more = if unused > 0 {
            format!(", and {} in files that no skill uses", counted(unused, "finding"))
        } else {
            String::new()
        };
        steps.push(step(&format!(
            "`skillcage review --full` shows every finding and command{more}."
        )));
        steps
    }

    /// How many commands of each kind run without anyone choosing to.
    fn own_starts(&self) -> Vec<String> {
        let kinds = [
            (Trigger::Hook, "hook"),
            (Trigger::Server, "server"),
            (Trigger::Install, "install script"),
            (Trigger::Injection, "injection"),
        ];
        let counts = kinds.map(|(trigger, noun)| {
            (
                self.entries
                    .iter()
                    .filter(|entry| entry.trigger == trigger && entry.command.is_some())
                    .count(),
                noun,
            )
        });
        each([each(
            counts
                .iter()
                .filter(|(count, _)| *count > 0)
                .map(|(count, noun)| counted(*count, noun)),
        )
        .join(", ")])
    }

    fn all_sections(&self) -> Vec<Section> {
        let findings = |unused: bool| {
            self.findings
                .iter()
                .filter(|found| found.unused == unused)
                .map(finding_item)
                .collect::<Vec<_>>()
        };
        let entries = |by_itself| {
            self.entries
                .iter()
                .filter(|entry| entry.trigger.runs_by_itself() == by_itself)
                .map(entry_item)
                .collect::<Vec<_>>()
        };
        let has_subject = !self.digest.is_empty();
        let or_nothing = |items: Vec<Item>| {
            if items.is_empty() && has_subject {
                vec![item("nothing", Level::Clear, [])]
            } else {
                items
            }
        };
        let about = [
            ("source", each([&self.source])),
            ("commit", each(&self.commit)),
            ("digest", each([&self.digest])),
        ];
        let module = |module: &crate::modules::Module| {
            let facts = &module.facts;
            let rows = [
                ("kind", each([&facts.kind])),
                ("imports", joined(&facts.imports)),
                ("built by", joined(&facts.producers)),
                ("source", each(&facts.source)),
            ];
            item(&module.file, Level::Clear, rows)
        };
        let detail = |heading, items: Vec<Item>| Section {
            is_folded: items.len() > 10,
            ..section(heading, items)
        };
        vec![
            section("Verdict", self.conclusion()),
            Section { table: table(&self.parts), ..section("Plugins and skills", Vec::new()) },
            section("Changes", self.changes()),
            section("Findings", or_nothing(findings(false))),
            detail("Findings in files that no skill uses", findings(true)),
            detail("Runs by itself", or_nothing(entries(true))),
            detail("Runs when the agent chooses", entries(false)),
            detail("WebAssembly modules", self.modules.iter().map(module).collect()),
            detail(
                "Not inspected",
                self.not_inspected.iter().map(|part| item(part, Level::Caution, [])).collect(),
            ),
            section(
                "Trial run",
                self.trial
                    .as_ref()
                    .map(|trials| or_nothing(trials.iter().map(trial_item).collect()))
                    .unwrap_or_default(),
            ),
            detail("The least that it needs", or_nothing(self.needs())),
            section(
                "Reviewed",
                has_subject.then(|| item(&self.name, Level::Clear, about)).into_iter().collect(),
            ),
        ]
    }

    fn conclusion(&self) -> Vec<Item> {
        let (verdict, level) = (&self.verdict, self.verdict.level);
        let tally = [Level::Dangerous, Level::Faulty, Level::Caution, Level::Clear].map(|level| {
            (self.parts.iter().filter(|part| part.verdict.level == level).count(), level)
        });
        let tally = tally
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, level)| format!("{count} {}", level.name().to_lowercase()));
        let counts = format!(
            "{}, {}",
            counted(verdict.errors, "error"),
            counted(verdict.warnings, "warning")
        );
        let advice = if self.parts.len() > 1 && level > Level::Clear {
            "the table has the worst first"
        } else {
            level.advice()
        };
        let head = item(
            format!("{}: {}; {advice}", self.name, level.name()),
            level,
            [
                ("findings", vec![counts]),
                ("parts", each([each(tally).join(", ")])),
                ("starts", self.own_starts()),
                ("hosts", some_of(self.capabilities.get("host").into_iter().flatten())),
                ("trial", each(self.trial.as_ref().map(|trials| trial_count(trials)))),
            ],
        );
        let reasons = verdict.reasons.iter().zip(1..).map(|(reason, number)| {
            let id = reason.finding.as_ref().filter(|_| level == Level::Dangerous);
            let place = id.map_or(reason.place.clone(), |id| format!("{} (id {id})", reason.place));
            let rows = [
                ("at", vec![place]),
                ("line", each(&reason.line)),
                ("host", each(&reason.host)),
                ("sandbox", each(reason.sandbox)),
            ];
            Item {
                link: reason.finding.clone(),
                ..item(
                    format!(
                        "{number}. {}{}",
                        reason.text,
                        reason.rule.as_ref().map(|rule| format!(" [{rule}]")).unwrap_or_default()
                    ),
                    Level::Clear,
                    rows,
                )
            }
        });
        [head].into_iter().chain(reasons).collect()
    }

    fn needs(&self) -> Vec<Item> {
        let withheld =
            self.withheld_grants.iter().filter(|_| self.verdict.level != Level::Dangerous);
        let rows = [("grants", each(&self.needed_grants)), ("not advised", each(withheld))];
        let grants =
            Some(item("the sandbox", Level::Clear, rows)).filter(|item| !item.rows.is_empty());
        let rules = self.smallest_allowed_tools.iter().filter_map(|(skill, rules)| {
            Some((skill, rules.as_ref().filter(|rules| !rules.is_empty())?))
        });
        grants
            .into_iter()
            .chain(rules.map(|(skill, rules)| {
                item(format!("the skill {skill}"), Level::Clear, [("tools", each(rules))])
            }))
            .collect()
    }

    fn changes(&self) -> Vec<Item> {
        let Some(diff) = &self.diff else { return Vec::new() };
        let by_kind = |found: &Capabilities| {
            CAPABILITY_KINDS
                .iter()
                .map(|kind| (*kind, found.get(*kind).map(each).unwrap_or_default()))
                .collect::<Vec<_>>()
        };
        let without_text = each(diff.files.iter().filter(|file| !diff.text.contains_key(*file)));
        let why = (!without_text.is_empty()).then_some("no lines are shown for a binary or very large file, or for a version that was approved elsewhere; `--against` takes a copy of that");
        let items = [
            item(format!("new since {}", diff.against), Level::Caution, by_kind(&diff.added)),
            item(format!("gone since {}", diff.against), Level::Clear, by_kind(&diff.removed)),
            item(
                format!("changed since {}", diff.against),
                Level::Clear,
                [("file", without_text), ("note", each(why))],
            ),
        ];
        let texts = diff.text.iter().map(|(file, hunks)| {
            item(
                format!("{file}, since {}", diff.against),
                Level::Clear,
                [(DIFF, vec![hunks.clone()])],
            )
        });
        let items: Vec<_> =
            items.into_iter().filter(|item| !item.rows.is_empty()).chain(texts).collect();
        if items.is_empty() {
            vec![item(format!("none since {}", diff.against), Level::Clear, [])]
        } else {
            items
        }
    }
}

/// A command that fails early shows little, so the reader is told how many did not.
fn trial_count(trials: &[Trial]) -> String {
    let finished = trials.iter().filter(|trial| trial.has_succeeded).count();
    let is_quiet = trials.iter().all(|trial| trial.evidence.is_empty());
    let outcome = if is_quiet { "; none sent a decoy" } else { "" };
    format!(
        "{} tried, of which {finished} ended without an error{outcome}",
        counted(trials.len(), "command")
    )
}
