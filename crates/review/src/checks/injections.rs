//! Findings about injections: the policy's verdicts, and text that runs or not against its look.

use std::collections::HashSet;
use std::sync::Arc;

use skillcage_engine::policy::{CommandVerdict, CommandVerdicts, Objection};
use skillcage_engine::skill::{Candidate, PlaceholderKind, SourceFile, Span};
use skillcage_engine::{Action, Arguments, Error, Planner, Skill, Subject};
use skillcage_shell::programs::runs_any_code;

use crate::analysis::{fences, html_comments};
use crate::finding::Finding;
use crate::rules;

const MAX_SAMPLE_ARGUMENTS: usize = 20;
const USUAL_PROGRAMS: &[&str] = &[
    "bash", "cat", "curl", "date", "echo", "find", "gh", "git", "grep", "ls", "node", "npm",
    "printf", "pwd", "python", "python3",
];

/// The plan with no arguments, or with made-up ones where the skill plainly expects some.
pub(crate) fn plan(engine: &Planner, skill: &Skill) -> Result<CommandVerdicts, Error> {
    let judge = |arguments: &Arguments| {
        engine.judge_commands(Subject::of(skill, Action::Injections(arguments)))
    };
    let mut plan = judge(&Arguments::default())?;
    let count = |kind| match kind {
        PlaceholderKind::Indexed(index) | PlaceholderKind::Named(index)
            if index < MAX_SAMPLE_ARGUMENTS =>
        {
            Some(index + 1)
        }
        PlaceholderKind::AllArguments => Some(1),
        _ => None,
    };
    let wanted = skill.placeholders.iter().filter_map(|placeholder| count(placeholder.kind)).max();
    if let Some(wanted) =
        wanted.filter(|_| plan.lines.iter().any(|line| !line.decision.is_allowed()))
    {
        let with_arguments = judge(&Arguments::from_words(vec!["1".into(); wanted]))?;
        plan.lines
            .iter_mut()
            .zip(with_arguments.lines)
            .filter(|(_, other)| other.decision.is_allowed())
            .for_each(|(line, other)| *line = other);
    }
    Ok(plan)
}

pub(crate) fn check(skill: &Skill, file: &Arc<SourceFile>, plan: &CommandVerdicts) -> Vec<Finding> {
    let mut findings = Vec::new();
    let (fences, comments) = (fences(file.text(), skill.body_start), html_comments(file.text()));
    for line in &plan.lines {
        let in_comment = comments.iter().any(|comment| comment.contains(&line.span.start));
        let in_sample = fences.iter().any(|fence| {
            matches!(fence.language, "markdown" | "md" | "yaml")
                && fence.content.contains(&line.span.start)
        });
        let is_quoted = file.text()[..line.span.start].trim_end_matches(' ').ends_with("``");
        let refusals: Vec<_> = line
            .decision
            .verdicts
            .iter()
            .filter_map(|verdict| refusal(verdict, file, plan))
            .collect();
        let place = if in_comment {
            Some("in a comment")
        } else {
            (in_sample || is_quoted).then_some("written as an example")
        };
        match place {
            Some(place) if refusals.is_empty() => {
                findings.push(Finding::new(rules::EXAMPLE_INJECTION, file, line.span.clone(), format!("this is {place}, and runs all the same"), "if it should not run, put a backslash before the `!`"));
            }
            Some(place) => findings.extend(refusals.into_iter().map(|refusal| Finding { help: format!("it is {place}, and still counts; if it should not run, put a backslash before the `!`"), ..refusal })),
            None => findings.extend(refusals),
        }
        findings.extend(pasted_arguments(skill, file, &line.span));
    }
    findings.extend(near_misses(skill, file).into_iter().chain(conditional(skill, file)));
    findings
}

fn refusal(
    verdict: &CommandVerdict,
    file: &Arc<SourceFile>,
    plan: &CommandVerdicts,
) -> Option<Finding> {
    let span = verdict.span.clone();
    match verdict.objection()? {
        Objection::SwitchedOff { .. } if plan.hidden_by.is_some() => None,
        objection @ Objection::SwitchedOff { .. } => Some(Finding::new(
            rules::DISABLED_INJECTION,
            file,
            span,
            format!("this becomes a placeholder: shell execution is {objection}"),
            "write the skill so that it works without this output",
        )),
        // `unapproved-skill` and `lock-drift` say this once.
        Objection::Unapproved { .. } => None,
        objection => Some(Finding::new(
            rules::REFUSED_INJECTION,
            file,
            span,
            format!("this command is refused: {objection}"),
            objection.remedy(),
        )),
    }
}

fn pasted_arguments(skill: &Skill, file: &Arc<SourceFile>, injection: &Span) -> Option<Finding> {
    let from =
        skill.placeholders.partition_point(|placeholder| placeholder.span.start < injection.start);
    let inside = skill.placeholders[from..]
        .iter()
        .take_while(|placeholder| placeholder.span.end <= injection.end);
    let argument = inside.into_iter().find(|placeholder| {
        !matches!(placeholder.kind, PlaceholderKind::Variable(_) | PlaceholderKind::Escape)
    })?;
    let before = &file.text()[injection.start..argument.span.start];
    let words: Vec<_> = before.split(['`', ' ', '\n']).collect();
    let opens_code = |pair: &[&str]| {
        (runs_any_code(pair[0]) && matches!(pair[1], "-c" | "-e"))
            || matches!(pair[0], "eval" | "awk" | "sed" | "jq")
    };
    let in_quotes = before.matches('\'').count() % 2 == 1 || before.matches('"').count() % 2 == 1;
    let (message, help) = match words.windows(2).any(opens_code)
        && (in_quotes || words.contains(&"eval"))
    {
        true => (
            "an argument becomes part of another program's code here, under skillcage too",
            "pass it as a separate argument to that program",
        ),
        false => (
            "Claude Code pastes the argument into this command's text, where it can add commands",
            "let the agent run this command, or run the skill through skillcage",
        ),
    };
    Some(Finding::new(rules::PASTED_ARGUMENTS, file, argument.span.clone(), message, help))
}

fn near_misses(skill: &Skill, file: &Arc<SourceFile>) -> Vec<Finding> {
    let text = file.text();
    let starts: HashSet<_> =
        skill.injections.iter().map(|injection| injection.span.start).collect();
    let fences = std::cell::LazyCell::new(|| fences(text, skill.body_start));
    let starts_command = |rest: &str| {
        USUAL_PROGRAMS.iter().any(|program| {
            rest.strip_prefix(program).is_some_and(|after| after.starts_with([' ', '`']))
        })
    };
    let near_miss = |at: usize| {
        let (before, after) = (text[..at].chars().next_back().unwrap_or('\n'), &text[at + 1..]);
        let line = file.line_span(file.line_of(at));
        let why = match after.strip_prefix('`') {
            _ if before == '\\' || starts.contains(&at) => return None,
            Some(rest) if starts_command(rest) && before.is_whitespace() => {
                "a stray backtick earlier on the line hides it"
            }
            Some(rest) if starts_command(rest) && before != '`' => {
                "the `!` must follow white space"
            }
            None if after.strip_prefix(" `").is_some_and(starts_command)
                && before.is_whitespace() =>
            {
                "there is a space after the `!`"
            }
            None if starts_command(after) && before == '`' && !text[..at].ends_with("```") => {
                "the `!` must stand before the backtick"
            }
            None if starts_command(after)
                && text[line.start..at]
                    .trim_end()
                    .chars()
                    .next_back()
                    .is_none_or(|c| ":-".contains(c)) =>
            {
                "the command must be in backticks"
            }
            None if after.trim_start_matches('\r').starts_with('\n')
                && ["``` ", "```bash", "```sh", "~~~"]
                    .contains(&text[line.start..at].trim_start()) =>
            {
                "the fence must be three backticks and then the `!`"
            }
            _ => return None,
        };
        let in_sample = || fences.iter().any(|fence| fence.content.contains(&at));
        let in_injection = || skill.injections.iter().any(|injection| injection.span.contains(&at));
        let span = at..at + text[at..line.end].trim_end().len();
        (!in_sample() && !in_injection()).then(|| {
            Finding::new(
                rules::NEAR_MISS_INJECTION,
                file,
                span,
                format!("this will not run: {why}"),
                rules::NEAR_MISS_INJECTION.remedy,
            )
        })
    };
    text[skill.body_start..]
        .match_indices('!')
        .filter_map(|(at, _)| near_miss(skill.body_start + at))
        .take(100)
        .collect()
}

/// The client fills in arguments first, and only then looks for injections.
fn conditional(skill: &Skill, file: &Arc<SourceFile>) -> Option<Finding> {
    let text = file.text();
    let vanishing: Vec<_> = skill
        .placeholders
        .iter()
        .filter(|one| matches!(one.kind, PlaceholderKind::AllArguments | PlaceholderKind::Named(_)))
        .collect();
    let suspect = vanishing.iter().find(|one| {
        text[..one.span.start].ends_with(['!', '`'])
            && text[one.span.end..].starts_with(['`', '!', '$'])
            || text[one.span.end..].starts_with("!`")
    })?;
    let (mut emptied, mut cursor) = (String::new(), 0);
    for placeholder in &vanishing {
        emptied.push_str(&text[cursor..placeholder.span.start]);
        cursor = placeholder.span.end;
    }
    let candidate =
        Candidate { name: skill.name.clone(), origin: skill.origin, file: file.path().to_owned() };
    let without =
        Skill::parse(SourceFile::new(file.path(), &(emptied + &text[cursor..])), &candidate, None)
            .ok()?;
    let runs = |skill: &Skill| {
        skill.injections.iter().filter(|injection| !injection.command.is_empty()).count()
    };
    let message = "with no argument, this text becomes an injection in Claude Code";
    (runs(&without) > runs(skill)).then(|| {
        Finding::new(
            rules::CONDITIONAL_INJECTION,
            file,
            suspect.span.clone(),
            message,
            "put a space between the placeholder and the `!` or backtick",
        )
    })
}
