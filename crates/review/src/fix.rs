//! Repairs. Everything outside the repaired spans stays byte for byte.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use skillcage_engine::policy::{Basis, Layer, Objection, ToolRule, Verdict};
use skillcage_engine::skill::{Candidate, Origin, SourceFile, Span};
use skillcage_engine::{Action, Error, Planner, ScriptCall, Skill, Subject};
use skillcage_shell::programs::runs_any_code;

use crate::analysis::{BadExamples, inline_code, instructions};
use crate::finding::{Edit, Finding};
use crate::inspection::Checker;

/// One file, before and after.
#[derive(Debug)]
pub struct Repair {
    /// As it is.
    pub file: Arc<SourceFile>,
    /// The new text.
    pub text: String,
}

/// The safe repairs of `findings`, and the smallest `allowed-tools` for each of `tightened`.
pub fn repairs(
    checker: &Checker,
    findings: &[Finding],
    tightened: &BTreeSet<PathBuf>,
) -> Result<Vec<Repair>, Error> {
    let mut edits: BTreeMap<&Path, (&Arc<SourceFile>, Vec<Edit>)> = BTreeMap::new();
    for (finding, fix) in
        findings.iter().filter_map(|finding| Some((finding, finding.fix.clone()?)))
    {
        edits.entry(finding.file.path()).or_insert((&finding.file, Vec::new())).1.push(fix);
    }
    let repair = |(file, edits): (&Arc<SourceFile>, Vec<Edit>)| Repair {
        file: Arc::clone(file),
        text: apply(file.text(), edits),
    };
    // An invisible character may be all that keeps a text from running, or a rule from granting.
    let is_safe = |repair: &Repair| {
        powers(repair.file.path(), repair.file.text()) == powers(repair.file.path(), &repair.text)
    };
    let mut repairs: BTreeMap<_, _> = edits
        .into_values()
        .map(repair)
        .filter(is_safe)
        .map(|repair| (repair.file.path().to_owned(), repair))
        .collect();

    for path in tightened {
        let Ok(candidate) = Candidate::at(path) else { continue };
        let Ok(original) = Skill::load(&candidate, &checker.planner.places) else { continue };
        let text = repairs
            .get(original.source.path())
            .map_or(original.source.text(), |repair| &repair.text);
        let skill = Skill::parse(
            SourceFile::new(original.source.path(), text),
            &candidate,
            original.plugin.clone(),
        )?;
        if let Some(edit) = least_privilege(&checker.planner, &skill)? {
            repairs.insert(
                original.source.path().to_owned(),
                Repair {
                    text: apply(skill.source.text(), vec![edit]),
                    file: Arc::new(original.source),
                },
            );
        }
    }
    Ok(repairs.into_values().filter(|repair| repair.text != repair.file.text()).collect())
}

fn apply(text: &str, mut edits: Vec<Edit>) -> String {
    edits.sort_by_key(|edit| edit.span.start);
    let (mut edited, mut cursor) = (String::new(), 0);
    for edit in edits {
        if edit.span.start >= cursor {
            edited.extend([&text[cursor..edit.span.start], &edit.text]);
            cursor = edit.span.end;
        }
    }
    edited + &text[cursor..]
}

/// What a file runs and is granted. A script's code must not change at all.
fn powers(path: &Path, text: &str) -> Option<Vec<String>> {
    if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("md")) {
        return Some(vec![text.to_owned()]);
    }
    let skill = Skill::parse(
        SourceFile::new(path, text),
        &Candidate { name: String::new(), origin: Origin::Path, file: path.into() },
        None,
    )
    .ok()?;
    let commands = skill
        .injections
        .iter()
        .map(|injection| skill.source.text()[injection.command.clone()].to_owned());
    let rules =
        skill.frontmatter.allowed_tools.iter().flatten().map(|entry| entry.text.replace(' ', ""));
    Some(
        commands
            .chain(rules)
            .chain(skill.frontmatter.fields.get("hooks").map(ToString::to_string))
            .collect(),
    )
}

/// The Bash rules that cover the injections, and those commands in the text that are covered today.
/// `None` if an injection needs all of Bash.
pub(crate) fn smallest_rules(
    engine: &Planner,
    skill: &Skill,
) -> Result<Option<BTreeSet<String>>, Error> {
    let mut bare = skill.clone();
    bare.frontmatter.allowed_tools = Some(Vec::new());
    // As a script call, `$ARGUMENTS` is a variable that could be anything, which is the truth.
    let verdicts = |skill: &Skill, span: &Span| {
        let plan = engine.judge_commands(Subject::of(
            skill,
            Action::ScriptCall(&ScriptCall::Line(skill.source.text()[span.clone()].to_owned())),
        ));
        plan.map(|plan| {
            plan.lines.into_iter().flat_map(|line| line.decision.verdicts).collect::<Vec<_>>()
        })
    };
    // A single word in backticks is mostly a name.
    let is_command = |span: &Span| skill.source.text()[span.clone()].contains([' ', '/']);
    let mut rules = BTreeSet::new();
    for injection in &skill.injections {
        for verdict in verdicts(&bare, &injection.command)? {
            match verdict.objection() {
                Some(Objection::NoRule { needs }) if needs != "Bash" => {
                    rules.insert(needs.clone());
                }
                Some(Objection::NoRule { .. } | Objection::Hazard { .. }) => return Ok(None),
                _ => {}
            }
        }
    }
    for span in instructions(skill, BadExamples::LeftOut)
        .into_iter()
        .chain(inline_code(skill).into_iter().map(|(_, span)| span).filter(is_command))
    {
        for (today, without) in verdicts(skill, &span)?.iter().zip(verdicts(&bare, &span)?) {
            let Some(Objection::NoRule { needs }) =
                without.objection().filter(|_| today.span == without.span)
            else {
                continue;
            };
            match &today.ruling {
                Verdict::Allowed(Basis::Rule { rule }) if rule.source.layer != Layer::Skill => {}
                // The wider form must not reach past what is granted today.
                Verdict::Allowed(Basis::Rule { rule })
                    if rule.text.matches(' ').count()
                        >= with_any_arguments(needs).matches(' ').count()
                        || !rule.text.contains('*') && rule.text != "Bash" =>
                {
                    rules.insert(rule.text.clone());
                }
                Verdict::Allowed(_) if needs != "Bash" => {
                    rules.insert(with_any_arguments(needs));
                }
                _ => {}
            }
        }
    }
    let is_within = |rule: &String, wide: &String| {
        rule != wide
            && wide.strip_suffix(" *)").is_some_and(|start| {
                rule.strip_prefix(start).is_some_and(|rest| rest.starts_with([' ', ')']))
            })
    };
    Ok(Some(
        rules
            .iter()
            .filter(|rule| !rules.iter().any(|wide| is_within(rule, wide)))
            .cloned()
            .collect(),
    ))
}

/// A command in the text is a sample, so only its program with its subcommands or script is kept.
fn with_any_arguments(rule: &str) -> String {
    let words: Vec<_> = rule.trim_start_matches("Bash(").trim_end_matches(')').split(' ').collect();
    let is_subcommand = |word: &&&str| {
        word.starts_with(|c: char| c.is_ascii_lowercase())
            && word.chars().all(|c| c.is_ascii_lowercase() || c == '-')
    };
    let most = if words[0] == "gh" || words.get(1) == Some(&"run") { 2 } else { 1 };
    let mut kept = 1 + words[1..].iter().take(most).take_while(is_subcommand).count();
    if runs_any_code(words[0]) && (kept == 1 || words[kept - 1] == "run") {
        kept += words[kept..].iter().position(|word| !word.starts_with('-')).map_or(0, |at| at + 1);
    }
    if words[..kept].iter().any(|word| word.contains(['\'', '"', '*', '='])) {
        rule.to_owned()
    } else {
        format!("Bash({} *)", words[..kept].join(" "))
    }
}

fn least_privilege(engine: &Planner, skill: &Skill) -> Result<Option<Edit>, Error> {
    let frontmatter = &skill.frontmatter;
    let Some(needed) = smallest_rules(engine, skill)?.filter(|_| frontmatter.problem.is_none())
    else {
        return Ok(None);
    };
    let current: Vec<_> =
        frontmatter.allowed_tools.iter().flatten().map(|entry| entry.text.clone()).collect();
    let is_other_tool =
        |rule: &&String| ToolRule::parse(rule).is_some_and(|parsed| parsed.tool != "Bash");
    let rules: Vec<_> = current.iter().filter(is_other_tool).cloned().chain(needed).collect();
    if rules.iter().collect::<BTreeSet<_>>() == current.iter().collect() {
        return Ok(None);
    }
    let text = skill.source.text();
    let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let items: String = rules
        .iter()
        .map(|rule| format!("{newline}  - {}", serde_json::Value::from(rule.as_str())))
        .collect();
    let entry = format!("allowed-tools:{}{newline}", if rules.is_empty() { " []" } else { &items });
    Ok(Some(match (&frontmatter.span, frontmatter.key_span(&skill.source, "allowed-tools")) {
        (Some(block), Some(key)) => {
            let start = skill.source.line_span(skill.source.line_of(key.start)).start;
            let mut lines = text[start..block.end].split_inclusive('\n');
            let length: usize = lines
                .next()
                .into_iter()
                .chain(lines.take_while(|line| line.starts_with([' ', '\t', '-', ']'])))
                .map(str::len)
                .sum();
            Edit { span: start..start + length, text: entry }
        }
        (Some(block), None) => Edit { span: block.end..block.end, text: entry },
        (None, _) => Edit { span: 0..0, text: format!("---{newline}{entry}---{newline}") },
    }))
}
