//! A report for people: in a terminal, in a pull request, or as one HTML page.
//! All three show the same outline, and each keeps a skill's text as text.

use std::collections::BTreeSet;

use skillcage_engine::printable;

use crate::analysis::Trigger;
use crate::report::{CAPABILITY_KINDS, Entry, Report};

const STYLE: &str = "\
:root{color-scheme:light dark}body{font:15px/1.5 system-ui,sans-serif;margin:2rem auto;max-width:62rem;padding:0 1rem}\
h2{border-bottom:1px solid #8884;font-size:1.15rem;margin-top:2rem}h3{font-size:1rem;margin:0;overflow-wrap:anywhere}\
article{border-left:4px solid #8886;margin:.8rem 0;padding:.3rem .9rem}article.alarm{background:#d3333314;border-color:#d33}\
dl{display:grid;gap:.15rem .8rem;grid-template-columns:7rem minmax(0,1fr);margin:.3rem 0}dt{grid-column:1;opacity:.7}dd{grid-column:2;margin:0}\
code{font:13px/1.7 ui-monospace,monospace;overflow-wrap:anywhere;white-space:pre-wrap}";

/// Headings and labels are this file's own words. Titles and values may be the skill's.
struct Section {
    heading: &'static str,
    items: Vec<Item>,
}

#[derive(Default)]
struct Item {
    title: String,
    is_alarming: bool,
    rows: Vec<(&'static str, Vec<String>)>,
}

fn item(
    title: impl Into<String>,
    is_alarming: bool,
    rows: impl IntoIterator<Item = (&'static str, Vec<String>)>,
) -> Item {
    Item {
        title: title.into(),
        is_alarming,
        rows: rows.into_iter().filter(|(_, values)| !values.is_empty()).collect(),
    }
}

fn each(items: &BTreeSet<String>) -> Vec<String> {
    items.iter().cloned().collect()
}

fn joined(items: &BTreeSet<String>) -> Vec<String> {
    Some(each(items).join(", ")).filter(|line| !line.is_empty()).into_iter().collect()
}

fn entry_item(entry: &Entry) -> Item {
    let what = match (entry.trigger, entry.command.is_some()) {
        (Trigger::Injection, true) => "injection".into(),
        (Trigger::Injection, false) => "script, run by an injection".into(),
        (Trigger::Hook, true) => format!("hook {}", entry.label),
        (Trigger::Hook, false) => format!("script, run by the hook {}", entry.label),
        (Trigger::Server, true) => format!("server {}", entry.label),
        (Trigger::Server, false) => format!("script of the server {}", entry.label),
        (Trigger::Instruction, true) => "instruction".into(),
        (Trigger::Instruction, false) => "script, named in an instruction".into(),
        (Trigger::Bundled, _) => "script that nothing was seen to call".to_owned(),
    };
    let place = if entry.command.is_some() {
        format!("{}:{}", entry.file, entry.line)
    } else {
        entry.file.clone()
    };
    let rows = [
        ("runs", entry.command.iter().cloned().collect()),
        ("rule", each(&entry.rules)),
        ("programs", joined(&entry.programs)),
        ("hosts", joined(&entry.hosts)),
        ("paths", each(&entry.paths)),
        ("variables", joined(&entry.variables)),
    ];
    item(
        format!("{}{what}, {place}", if entry.confined { "" } else { "UNCONFINED " }),
        !entry.confined,
        rows,
    )
}

impl Report {
    fn outline(&self) -> Vec<Section> {
        let entries = |by_itself| {
            self.entries
                .iter()
                .filter(|entry| entry.trigger.runs_by_itself() == by_itself)
                .map(entry_item)
                .collect::<Vec<_>>()
        };
        let or_nothing = |items: Vec<Item>| {
            if items.is_empty() { vec![item("nothing", false, [])] } else { items }
        };
        let finding = |found: &crate::formats::ShownFinding| {
            let title = format!("{} {}, {}:{}", found.severity, found.rule, found.file, found.line);
            let details =
                [("found", vec![found.message.clone()]), ("next", vec![found.help.clone()])];
            item(title, found.severity == skillcage_engine::Severity::Error, details)
        };
        let trial = |trial: &crate::trial::Trial| {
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
            item(&trial.result, !trial.blocked.is_empty(), rows)
        };
        let rules = self
            .smallest_allowed_tools
            .iter()
            .filter(|(_, rules)| rules.as_ref().is_none_or(|rules| !rules.is_empty()));
        let rules = rules.map(|(skill, rules)| {
            item(
                format!("the skill {skill}"),
                false,
                [("tools", rules.as_ref().map_or(vec!["Bash".into()], each))],
            )
        });
        let grants = (!self.needed_grants.is_empty())
            .then(|| item("the sandbox", false, [("grants", each(&self.needed_grants))]));
        let sections = [
            (
                "Reviewed",
                vec![item(
                    &self.name,
                    false,
                    [("source", vec![self.source.clone()]), ("digest", vec![self.digest.clone()])],
                )],
            ),
            ("Changes", self.changes()),
            ("Runs by itself", or_nothing(entries(true))),
            ("Runs when the agent chooses", entries(false)),
            ("Not inspected", self.not_inspected.iter().map(|part| item(part, true, [])).collect()),
            ("Findings", or_nothing(self.findings.iter().map(finding).collect())),
            (
                "Trial run",
                self.trial
                    .as_ref()
                    .map(|trials| or_nothing(trials.iter().map(trial).collect()))
                    .unwrap_or_default(),
            ),
            ("The least that it needs", or_nothing(grants.into_iter().chain(rules).collect())),
        ];
        sections
            .into_iter()
            .filter(|(_, items)| !items.is_empty())
            .map(|(heading, items)| Section { heading, items })
            .collect()
    }

    fn changes(&self) -> Vec<Item> {
        let Some(diff) = &self.diff else { return Vec::new() };
        let by_kind = |capabilities: &'_ crate::Capabilities| {
            CAPABILITY_KINDS
                .iter()
                .map(|kind| (*kind, capabilities.get(*kind).map(each).unwrap_or_default()))
                .collect::<Vec<_>>()
        };
        let items = [
            item(format!("new since {}", diff.against), true, by_kind(&diff.added)),
            item(format!("gone since {}", diff.against), false, by_kind(&diff.removed)),
            item(format!("changed since {}", diff.against), false, [("file", diff.files.clone())]),
        ];
        let items: Vec<_> = items.into_iter().filter(|item| !item.rows.is_empty()).collect();
        if items.is_empty() {
            vec![item(format!("none since {}", diff.against), false, [])]
        } else {
            items
        }
    }

    /// For a terminal.
    pub fn text(&self) -> String {
        let mut page = String::new();
        for section in self.outline() {
            page += &format!("{}\n", section.heading);
            for item in section.items {
                page += &format!("  {}\n", printable(&item.title, &[]));
                for (label, values) in item.rows {
                    for (index, line) in values.iter().flat_map(|value| value.lines()).enumerate() {
                        page += &format!(
                            "    {:10} {}\n",
                            if index == 0 { label } else { "" },
                            printable(line, &['\t'])
                        );
                    }
                }
            }
            page += "\n";
        }
        page
    }

    /// For a pull request. All of the skill's text is in code spans, so it can neither link nor mention.
    pub fn markdown(&self) -> String {
        let code = |text: &str| {
            let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0) + 1);
            format!("{fence} {} {fence}", printable(text, &[]))
        };
        let mut page = "## skillcage review\n".to_owned();
        for section in self.outline() {
            page += &format!("\n### {}\n\n", section.heading);
            for item in section.items {
                page += &format!(
                    "- {}{}\n",
                    if item.is_alarming { ":warning: " } else { "" },
                    code(&item.title)
                );
                page.extend(item.rows.iter().flat_map(|(label, values)| {
                    values.iter().map(move |value| format!("  - {label}: {}\n", code(value)))
                }));
            }
        }
        page
    }

    /// One page that loads nothing and runs nothing.
    pub fn html(&self) -> String {
        let escape = |text: &str| {
            printable(text, &['\n', '\t'])
                .replace('&', "&amp;")
                .replace('<', "&lt;")
                .replace('>', "&gt;")
                .replace('"', "&quot;")
        };
        let title = format!("skillcage review: {}", escape(&self.name));
        let mut page = format!(
            "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\"><meta name=\"viewport\" content=\"width=device-width\">\n\
             <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
             <title>{title}</title><style>{STYLE}</style>\n<h1>{title}</h1>\n"
        );
        for section in self.outline() {
            page += &format!("<h2>{}</h2>\n", section.heading);
            for item in section.items {
                let row = |(label, values): &(&str, Vec<String>)| {
                    format!(
                        "<dt>{label}</dt>{}",
                        values
                            .iter()
                            .map(|value| format!("<dd><code>{}</code></dd>", escape(value)))
                            .collect::<String>()
                    )
                };
                let class = if item.is_alarming { " class=\"alarm\"" } else { "" };
                page += &format!(
                    "<article{class}><h3>{}</h3><dl>{}</dl></article>\n",
                    escape(&item.title),
                    item.rows.iter().map(row).collect::<String>()
                );
            }
        }
        page + "</html>\n"
    }
}
