//! Findings in the frontmatter: whether it can be read, and what its rules grant.

use std::sync::Arc;

use skillcage_engine::policy::{ToolRule, open_interpreter};
use skillcage_engine::skill::{SourceFile, Span};
use skillcage_engine::{Severity, Skill};

use crate::finding::Finding;
use crate::rules;

/// Everyday work that a skill's text asks for without naming the program.
const GOES_WITHOUT_SAYING: &[&str] = &[
    "awk", "basename", "bash", "cat", "cd", "chmod", "cp", "cut", "date", "diff", "dirname",
    "echo", "find", "gh", "git", "grep", "head", "jq", "ls", "mkdir", "mv", "printf", "pwd", "rg",
    "rm", "sed", "sort", "stat", "tail", "test", "touch", "tr", "uniq", "wc", "which", "xargs",
];

/// `mentions` tells whether any of the skill's text or code names a program.
pub(crate) fn check(
    skill: &Skill,
    file: &Arc<SourceFile>,
    mentions: impl Fn(&str) -> bool,
) -> Vec<Finding> {
    let frontmatter = &skill.frontmatter;
    let block = frontmatter.span.clone().map_or("", |span| &file.text()[span]);
    let line_span = |line: Option<usize>| trimmed(file, file.line_span(line.unwrap_or(1)));
    let mut findings = Vec::new();
    if let Some(problem) = &frontmatter.problem {
        let has_permissions = ["allowed-tools", "hooks:", "disable-model-invocation"]
            .iter()
            .any(|key| block.contains(key));
        let finding = Finding::new(
            rules::UNREADABLE_FRONTMATTER,
            file,
            line_span(problem.location.line),
            format!("the frontmatter is dropped: {}", problem.message),
            "quote the value, or correct the YAML",
        );
        findings.push(finding.at(if has_permissions {
            Severity::Error
        } else {
            Severity::Warning
        }));
    }
    findings.extend(stranded_permissions(skill, file));
    for (line, repaired) in &frontmatter.repairs {
        let span = trimmed(file, file.line_span(*line));
        findings.push(
            Finding::new(
                rules::INVALID_YAML,
                file,
                span.clone(),
                "this line is not valid YAML",
                format!("write it as `{}`", repaired.trim()),
            )
            .fixed_by(span, repaired),
        );
    }
    if let Some(span) = frontmatter
        .key_span(file, "hooks")
        .filter(|_| frontmatter.fields.get("hooks").is_some_and(|hooks| !hooks.is_null()))
    {
        findings.push(Finding::new(
            rules::FRONTMATTER_HOOKS,
            file,
            span,
            "these hooks run with no rule check, and stay after the skill is done",
            "review their commands, or move the work into an injection",
        ));
    }
    let entries = frontmatter.allowed_tools.iter().flatten();
    findings.extend(entries.filter_map(|entry| {
        check_grant(&entry.text, file, entry.span.clone())
            .or_else(|| check_use(&entry.text, file, entry.span.clone(), &mentions))
    }));
    findings
}

fn trimmed(file: &SourceFile, span: Span) -> Span {
    span.start..span.start + file.text()[span].trim_end_matches('\r').len()
}

/// A blank first line, a missing end or a `---` within a value leaves permissions in the body.
fn stranded_permissions(skill: &Skill, file: &Arc<SourceFile>) -> Option<Finding> {
    let text = file.text();
    let is_cut_short = skill
        .frontmatter
        .span
        .as_ref()
        .map_or(text.trim_start().starts_with("---"), |span| !text[..span.end].ends_with('\n'));
    let body = &text[skill.body_start..];
    let opening = body.len() - body.trim_start().trim_start_matches('-').len();
    let meant = body[opening..].split("\n---").next()?;
    let start =
        skill.body_start + opening + 1 + meant.find("\nallowed-tools:").filter(|_| is_cut_short)?;
    let help = "open the frontmatter on the first line, close it with `---`, and keep `---` out of its values";
    Some(Finding::new(
        rules::UNREADABLE_FRONTMATTER,
        file,
        start..start + "allowed-tools".len(),
        "this lies outside the frontmatter, so it is plain text",
        help,
    ))
}

/// Checks one rule of `allowed-tools` or of a project's settings.
pub(crate) fn check_grant(text: &str, file: &Arc<SourceFile>, span: Span) -> Option<Finding> {
    let found = |rule, message: &str, help: &str| {
        Some(Finding::new(rule, file, span.clone(), message, help))
    };
    let narrow = rules::BLANKET_GRANT.remedy;
    if let Some(rest) =
        text.strip_prefix("Bash ").map(str::trim_start).filter(|rest| rest.starts_with('('))
    {
        let finding = found(
            rules::ACCIDENTAL_BLANKET_GRANT,
            "because of the space, Claude Code grants all of Bash",
            "remove the space",
        )?;
        return Some(if &file.text()[span.clone()] == text {
            finding.fixed_by(span, format!("Bash{rest}"))
        } else {
            finding
        });
    }
    let Some(rule) = ToolRule::parse(text) else {
        return found(
            rules::INEFFECTIVE_RULE,
            "this is not `Tool` or `Tool(pattern)`, so it grants nothing",
            "close the parenthesis; a rule cannot hold one inside",
        )
        .filter(|_| text.contains("Bash"));
    };
    let Some(specifier) = rule.granted_commands() else {
        return match rule.tool {
            "Bash" => found(
                rules::ACCIDENTAL_BLANKET_GRANT,
                "Claude Code reads empty parentheses as all of Bash",
                "put a pattern inside, or remove the rule",
            ),
            "bash" | "BASH" | "*" => {
                found(rules::INEFFECTIVE_RULE, "this grants nothing", "the tool's name is `Bash`")
            }
            _ => None,
        };
    };
    let fixed = specifier.strip_suffix(":*").or(specifier.strip_suffix('*'));
    let words: Vec<_> = fixed.unwrap_or(specifier).split_whitespace().collect();
    match words.as_slice() {
        [] if specifier == "*" => {
            found(rules::BLANKET_GRANT, "any command runs without a prompt", narrow)
        }
        _ if specifier.contains(":*,") || specifier.contains("*, ") => found(
            rules::INEFFECTIVE_RULE,
            "one rule holds one pattern, so this matches none of these",
            "write each as a `Bash(…)` of its own",
        ),
        _ if specifier.ends_with(":*") && words.iter().any(|word| word.contains('*')) => found(
            rules::INEFFECTIVE_RULE,
            "before a final `:*`, a `*` is no wildcard",
            "end the rule with ` *` instead",
        ),
        _ => found(
            rules::CODE_RUNNING_GRANT,
            &format!("`{}` runs any code that it is given", open_interpreter(specifier)?),
            "name the script or subcommand in the rule",
        ),
    }
}

fn check_use(
    text: &str,
    file: &Arc<SourceFile>,
    span: Span,
    mentions: impl Fn(&str) -> bool,
) -> Option<Finding> {
    let specifier = ToolRule::parse(text)?.granted_commands()?;
    // A runner is just another way to start what follows it.
    let program = specifier
        .split([' ', ':'])
        .find(|word| !["npx", "bunx", "uvx"].contains(word))?
        .trim_matches(['"', '\''])
        .rsplit('/')
        .next()?
        .trim_end_matches('*');
    let is_unused = !program.is_empty()
        && !program.contains(['*', '='])
        && !GOES_WITHOUT_SAYING.contains(&program)
        && !mentions(program);
    is_unused.then(|| {
        Finding::new(
            rules::UNUSED_RULE,
            file,
            span,
            format!("nothing in this skill mentions `{program}`"),
            "remove the rule",
        )
    })
}
