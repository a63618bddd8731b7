//! `skillcage explain`.

use std::fmt::Display;

use serde::Serialize;
use serde_json::json;
use skillcage_engine::policy::{CallKind, Verdict};
use skillcage_engine::sandbox::Spec;
use skillcage_engine::{Engine, Launcher, Plan, ScriptCall, Skill, mask};

use crate::args::{Explain, Format};
use crate::status::{FINE, Failure, REFUSED};
use crate::{diagnostics, terminal};

/// The sandbox, in the words that a person needs.
#[derive(Serialize)]
struct SandboxSummary {
    read: Vec<String>,
    hidden: Vec<String>,
    write: Vec<String>,
    network: Vec<String>,
    environment: Vec<String>,
    limits: Vec<String>,
}

pub fn run(launcher: Launcher, args: &Explain) -> Result<u8, Failure> {
    let engine = args.policy.engine(launcher)?;
    let skill = super::load(&engine, &args.skill)?;
    let plan = match &args.line {
        Some(line) => engine.plan_exec(&skill, &ScriptCall::Line(line.clone()))?,
        None => engine.plan_render(&skill, &args.arguments.parse())?,
    };
    let sandbox = SandboxSummary::of(&engine.sandbox_for(&skill, &plan), &plan);
    let is_approved = plan.approvals().is_ok();
    match args.output.format {
        Format::Text => terminal::print(&text(&engine, &skill, &plan, &sandbox))?,
        Format::Json => {
            let verdict = |verdict: &Verdict| {
                let mut value =
                    json!(Verdict { command: mask(&verdict.command), ..verdict.clone() });
                value["line"] = json!(plan.text.line_of(verdict.span.start));
                value["remedy"] =
                    json!(verdict.objection().map(|objection| mask(&objection.remedy())));
                value
            };
            let lines = plan.lines.iter().map(|line| {
                json!({
                    "command": mask(&line.decision.command),
                    "line": plan.text.line_of(line.span.start),
                    "approved": line.decision.approval.is_some(),
                    "verdicts": line.decision.verdicts.iter().map(verdict).collect::<Vec<_>>(),
                })
            });
            terminal::print_json(&json!({
                "skill": skill.name,
                "file": skill.source.path(),
                "kind": plan.kind,
                "approved": is_approved,
                "approval": plan.standing,
                "hidden_by": plan.hidden_by,
                "skill_verdicts": plan.skill_refusal.iter().flat_map(|(_, verdicts)| verdicts).collect::<Vec<_>>(),
                "disabled_by": plan.disabled_by,
                "frontmatter_problem": skill.frontmatter.problem,
                "commands": lines.collect::<Vec<_>>(),
                "sandbox": sandbox,
                "policy_files": engine.policy.files,
                "ignored_grants": engine.policy.ignored,
            }))?;
        }
    }
    Ok(if is_approved { FINE } else { REFUSED })
}

fn text(engine: &Engine, skill: &Skill, plan: &Plan, sandbox: &SandboxSummary) -> String {
    let mut lines = vec![format!("skill {} ({})", skill.name, skill.source.path().display())];
    lines.extend(engine.policy.ignored.iter().map(|source| {
        format!("the project's grants at {source} do not count until you run `skillcage trust`")
    }));
    let verdicts: Vec<_> = plan.lines.iter().flat_map(|line| &line.decision.verdicts).collect();
    let refused = verdicts.iter().filter(|verdict| verdict.objection().is_some()).count();
    let is_placeholder = plan.disabled_by.is_some() && plan.kind == CallKind::Injection;
    let conclusion = match (&plan.hidden_by, &plan.disabled_by) {
        (Some(setting), _) => format!("the skill is switched off at {setting}"),
        (_, Some(setting)) if is_placeholder => {
            format!("shell execution is off at {setting}: each injection becomes a placeholder")
        }
        _ if plan.lines.is_empty() => "no injections: nothing runs when this skill loads".into(),
        _ if refused > 0 => {
            format!("{} allowed, {refused} refused: nothing would run", verdicts.len() - refused)
        }
        _ => format!("{} allowed, 0 refused", verdicts.len()),
    };
    let join = |lines: Vec<String>| {
        lines.iter().map(|line| terminal::line(line) + "\n").collect::<String>()
    };
    if let Some((text, verdicts)) = &plan.skill_refusal {
        return [
            join(lines),
            diagnostics::verdicts(text, verdicts, terminal::stdout_style()),
            "the skill is refused: nothing would run\n".into(),
        ]
        .join("\n");
    }
    if plan.lines.is_empty() || is_placeholder {
        lines.push(conclusion);
        return join(lines);
    }
    let rows = [
        ("read", &sandbox.read),
        ("hidden", &sandbox.hidden),
        ("write", &sandbox.write),
        ("network", &sandbox.network),
        ("env", &sandbox.environment),
        ("limits", &sandbox.limits),
    ];
    let mut summary = vec!["sandbox".to_owned()];
    for (label, items) in rows {
        let items = if items.is_empty() {
            vec!["none".into()]
        } else if matches!(label, "env" | "limits") {
            vec![items.join(", ")]
        } else {
            items.clone()
        };
        summary.extend(
            items
                .iter()
                .enumerate()
                .map(|(index, item)| format!("  {:8} {item}", if index == 0 { label } else { "" })),
        );
    }
    summary.extend([String::new(), conclusion]);
    [
        join(lines),
        diagnostics::verdicts(&plan.text, verdicts, terminal::stdout_style()),
        join(summary),
    ]
    .join("\n")
}

impl SandboxSummary {
    fn of(spec: &Spec, plan: &Plan) -> Self {
        fn strings(items: impl IntoIterator<Item = impl Display>) -> Vec<String> {
            items.into_iter().map(|item| item.to_string()).collect()
        }
        let files = &spec.files;
        let when = |condition: bool, text: &str| strings(condition.then_some(text));
        let outside_project = files
            .git_dirs
            .iter()
            .chain(&files.readable)
            .filter(|path| !files.project.iter().any(|project| path.starts_with(project)));
        let trees = files
            .project
            .iter()
            .chain(outside_project)
            .chain(&files.system)
            .map(|path| path.display());
        let mib = |bytes: u64| bytes >> 20;
        Self {
            read: [
                when(true, "world-readable system files"),
                strings(trees),
                strings(&files.allow_read),
            ]
            .concat(),
            hidden: [
                when(files.project.is_some(), "the project's untracked secret files"),
                strings(files.deny_read.iter().map(|deny| &deny.pattern)),
            ]
            .concat(),
            write: [
                when(true, "a private HOME and TMPDIR"),
                when(files.creates_in_temp, "new files in /tmp and /dev/shm"),
                when(
                    files.creates_in_project && files.project.is_some(),
                    "new files in the project, but for protected paths",
                ),
                strings(files.data_dir.iter().map(|dir| dir.display())),
                when(files.writes_git, "git's objects, refs, logs and index"),
                strings(&files.allow_write),
            ]
            .concat(),
            network: plan.grants.hosts.described(),
            environment: strings(plan.env.keys()),
            limits: vec![
                format!("{} s", spec.limits.time.as_secs_f64()),
                format!("{} processes", spec.limits.processes),
                format!("{} MiB of memory", mib(spec.limits.memory_bytes)),
                format!("{} MiB written", mib(spec.limits.written_bytes)),
                format!("{} MiB of output", mib(plan.grants.output_bytes())),
            ],
        }
    }
}
