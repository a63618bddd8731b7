//! The smallest `allowed-tools` under which a skill still does what it does today.

use std::collections::BTreeSet;
use std::path::Path;

use skillcage_engine::policy::{Basis, Layer, Objection, ToolRule, Verdict, open_interpreter};
use skillcage_engine::skill::Span;
use skillcage_engine::{Action, Error, Planner, ScriptCall, Skill, Subject};
use skillcage_shell::programs::runs_any_code;

use crate::analysis::{Code, Language, Trigger, fences, inline_code, is_ordered, is_script_name};
use crate::finding::Edit;

/// Outside a fence that is marked as shell, a word counts as a program only if it is one of these.
const KNOWN_PROGRAMS: &str = "aws az black brew bundle chmod cmake composer cp curl dotnet eslint ffmpeg gcloud gh git glab gradle helm jest jq kubectl \
    libreoffice mkdir mv mvn mypy pandoc pdftotext playwright prettier psql pytest rm rsync ruff rustc sed shellcheck soffice sqlite3 tar terraform \
    touch tsc unzip vitest wget yq zip";

#[derive(Clone, Copy, PartialEq, Eq)]
enum NeededSetting {
    MarkedAsShell,
    MayBeProse,
}

fn program_of(rule: &str) -> &str {
    rule.trim_start_matches("Bash(")
        .split([' ', ')', ':'])
        .find(|word| !word.contains('='))
        .unwrap_or_default()
}

fn is_real_command(rule: &str, setting: NeededSetting, skill: &Skill) -> bool {
    let program = program_of(rule);
    let is_granted_by_name = || {
        skill
            .frontmatter
            .allowed_tools
            .iter()
            .flatten()
            .any(|entry| program_of(&entry.text) == program)
    };
    let is_name = program.starts_with(|c: char| c.is_ascii_lowercase())
        && program.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if program.contains('/') {
        let own = skill.dir.join(program.trim_start_matches("${CLAUDE_SKILL_DIR}/"));
        let is_runnable = is_script_name(Path::new(program))
            || Path::new(program).extension().is_none_or(|ending| ending == "wasm");
        return is_runnable
            && !program.contains("://")
            && (own.is_file()
                || (setting == NeededSetting::MarkedAsShell && program.starts_with(['$', '.'])));
    }
    runs_any_code(program)
        || is_granted_by_name()
        || (is_name
            && (setting == NeededSetting::MarkedAsShell
                || KNOWN_PROGRAMS.split(' ').any(|known| known == program)))
}

fn runs_any_code_under(rule: &str) -> bool {
    rule == "Bash"
        || ToolRule::parse(rule)
            .and_then(|rule| rule.granted_commands())
            .is_some_and(|pattern| pattern == "*" || open_interpreter(pattern).is_some())
}

/// The commands of the skill's text, without those that a finding warns of.
fn samples(skill: &Skill, code: &[Code]) -> Vec<(Span, NeededSetting)> {
    let text = skill.source.text();
    let fences = fences(text, skill.body_start);
    let shell =
        fences.iter().filter(|fence| Language::of_fence(fence.language) == Some(Language::Shell));
    let fenced = shell.map(|fence| {
        (
            fence.content.clone(),
            if fence.language.is_empty() {
                NeededSetting::MayBeProse
            } else {
                NeededSetting::MarkedAsShell
            },
        )
    });
    // A single word in backticks is mostly a name.
    let inline = inline_code(text, skill.body_start, &fences)
        .into_iter()
        .filter(|span| is_ordered(text, span) || text[span.clone()].contains([' ', '/']));
    let own = || code.iter().filter(|code| code.file.path() == skill.source.path());
    let avoided: Vec<_> = own()
        .flat_map(|code| &code.facts.dangers)
        .map(|found| &found.span)
        .chain(skill.injections.iter().map(|one| &one.span))
        .collect();
    let all = fenced.chain(inline.map(|span| (span, NeededSetting::MayBeProse)));
    all.filter(|(span, _)| {
        !avoided.iter().any(|other| other.start < span.end && span.start < other.end)
    })
    .collect()
}

/// The Bash rules that cover the injections, and those commands in the text that are covered today.
/// `None` if only a rule that runs any code would do, or if an injection is dangerous.
pub(crate) fn smallest_rules(
    planner: &Planner,
    skill: &Skill,
    code: &[Code],
) -> Result<Option<BTreeSet<String>>, Error> {
    if code.iter().any(|code| code.trigger == Trigger::Injection && !code.facts.dangers.is_empty())
    {
        return Ok(None);
    }
    let mut bare = skill.clone();
    bare.frontmatter.allowed_tools = Some(Vec::new());
    // As a script call, `$ARGUMENTS` is a variable that could be anything, which is the truth.
    let verdicts = |skill: &Skill, span: &Span| {
        let plan = planner.judge_commands(Subject::of(
            skill,
            Action::ScriptCall(&ScriptCall::Line(skill.source.text()[span.clone()].to_owned())),
        ));
        plan.map(|plan| {
            plan.lines.into_iter().flat_map(|line| line.decision.verdicts).collect::<Vec<_>>()
        })
    };
    let mut rules = BTreeSet::new();
    for injection in &skill.injections {
        for verdict in verdicts(&bare, &injection.command)? {
            match verdict.objection() {
                Some(Objection::NoRule { needs }) if !runs_any_code_under(needs) => {
                    rules.extend([needs.clone()])
                }
                Some(Objection::NoRule { .. } | Objection::Hazard { .. }) => return Ok(None),
                _ => {}
            }
        }
    }
    let has_rules = skill
        .frontmatter
        .allowed_tools
        .iter()
        .flatten()
        .any(|entry| entry.text.starts_with("Bash"));
    for (span, setting) in if has_rules { samples(skill, code) } else { Vec::new() } {
        for (today, without) in verdicts(skill, &span)?.iter().zip(verdicts(&bare, &span)?) {
            let Some(Objection::NoRule { needs }) =
                without.objection().filter(|_| today.span == without.span)
            else {
                continue;
            };
            let rule = match &today.ruling {
                Verdict::Allowed(Basis::Rule { rule })
                    if rule.source.layer == Layer::Skill
                        && is_real_command(needs, setting, skill) =>
                {
                    // The wider form must not reach past what is granted today.
                    let wider = with_any_arguments(needs);
                    let is_narrow = rule.text != "Bash"
                        && (!rule.text.contains('*')
                            || rule.text.matches(' ').count() >= wider.matches(' ').count());
                    if is_narrow { rule.text.clone() } else { wider }
                }
                _ => continue,
            };
            // The agent can still ask for what runs any code.
            if !runs_any_code_under(&rule) {
                rules.insert(rule);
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

/// `None` also for a skill without `allowed-tools`, which the field would only give more.
pub(crate) fn least_privilege(
    planner: &Planner,
    skill: &Skill,
    code: &[Code],
) -> Result<Option<Edit>, Error> {
    let frontmatter = &skill.frontmatter;
    let Some((block, key)) =
        frontmatter.span.as_ref().zip(frontmatter.key_span(&skill.source, "allowed-tools"))
    else {
        return Ok(None);
    };
    let Some(needed) =
        smallest_rules(planner, skill, code)?.filter(|_| frontmatter.problem.is_none())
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
    let start = skill.source.line_span(skill.source.line_of(key.start)).start;
    let mut lines = text[start..block.end].split_inclusive('\n');
    let length: usize = lines
        .next()
        .into_iter()
        .chain(lines.take_while(|line| line.starts_with([' ', '\t', '-', ']'])))
        .map(str::len)
        .sum();
    Ok(Some(Edit { span: start..start + length, text: entry }))
}
