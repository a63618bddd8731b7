//! What a report tells a person, in order, before it is set as text, Markdown or HTML.

use std::collections::BTreeSet;

use crate::analysis::Trigger;
use crate::difference::Capabilities;
use crate::entries::Entry;
use crate::formats::ShownFinding;
use crate::report::{Part, Report};
use crate::trial::Trial;
use crate::verdict::Level;

/// In the order in which a diff shows them.
const CAPABILITY_KINDS: &[&str] =
    &["command", "host", "path", "hook", "server", "variable", "program", "rule"];
const MAX_SAMPLE_LINES: usize = 12;
/// The label of a row that holds a unified diff.
pub(crate) const DIFF: &str = "diff";

/// Headings and labels are this file's own words. Titles, values and cells may be the skill's.
pub(crate) struct Section {
    pub heading: &'static str,
    pub items: Vec<Item>,
    /// Its first row names the columns.
    pub table: Vec<(Level, Vec<String>)>,
    /// Whether a page shows only its heading at first.
    pub is_folded: bool,
}

pub(crate) struct Item {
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

fn entry_item(entry: &Entry) -> Item {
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
        ("sandbox", each(found.sandbox)),
        ("next", each([&found.help])),
    ];
    item(
        format!("{} {}, {}:{}", found.severity, found.rule, found.file, found.line),
        Level::of(found),
        rows,
    )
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
        ("tried to", each(&trial.blocked)),
    ];
    item(&trial.result, if trial.blocked.is_empty() { Level::Clear } else { Level::Caution }, rows)
}

fn table(parts: &[Part]) -> Vec<(Level, Vec<String>)> {
    let is_stock = parts.iter().any(|part| part.installed.is_some());
    let more = if is_stock {
        ["AGENT", "APPROVAL", "SOURCE"].as_slice()
    } else {
        &["SKILLS", "MAIN REASON"]
    };
    let row = |part: &Part| {
        let more = match &part.installed {
            Some(found) => vec![
                found.agent.into(),
                found.approval.into(),
                found.source.clone().unwrap_or(part.path.clone()),
            ],
            None if is_stock => vec![String::new(), String::new(), part.path.clone()],
            None => vec![
                part.skills.to_string(),
                part.verdict.reasons.first().map(|reason| reason.text.clone()).unwrap_or_default(),
            ],
        };
        let counts = format!("{}/{}", part.verdict.errors, part.verdict.warnings);
        (
            part.verdict.level,
            [vec![part.verdict.level.name().into(), part.name.clone(), counts], more].concat(),
        )
    };
    let head = (Level::Clear, each(["VERDICT", "NAME", "ERRORS/WARNINGS"].iter().chain(more)));
    (!parts.is_empty()).then_some(head).into_iter().chain(parts.iter().map(row)).collect()
}

impl Report {
    pub(crate) fn outline(&self) -> Vec<Section> {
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
        let section =
            |heading, items| Section { heading, items, table: Vec::new(), is_folded: false };
        let detail = |heading, items: Vec<Item>| Section {
            is_folded: items.len() > 10,
            ..section(heading, items)
        };
        let sections = [
            section("Verdict", self.conclusion()),
            Section { table: table(&self.parts), ..section("Plugins and skills", Vec::new()) },
            section("Changes", self.changes()),
            section("Findings", or_nothing(self.findings.iter().map(finding_item).collect())),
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
        ];
        sections
            .into_iter()
            .filter(|section| !section.items.is_empty() || !section.table.is_empty())
            .collect()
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
            [("findings", vec![counts]), ("parts", each([each(tally).join(", ")]))],
        );
        let reasons = verdict.reasons.iter().zip(1..).map(|(reason, number)| {
            item(
                format!("{number}. {}", reason.text),
                Level::Clear,
                [("at", each([&reason.place])), ("sandbox", each(reason.sandbox))],
            )
        });
        [head].into_iter().chain(reasons).collect()
    }

    fn needs(&self) -> Vec<Item> {
        let grants = (!self.needed_grants.is_empty())
            .then(|| item("the sandbox", Level::Clear, [("grants", each(&self.needed_grants))]));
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
