//! `skillcage explain`: shows the verdict on each command and the sandbox that it would get, and runs none of them.

use std::fmt::Display;

use serde::Serialize;
use serde_json::json;
use skillcage_engine::grants::{SandboxSpec, View};
use skillcage_engine::policy::{CallKind, CommandVerdict};
use skillcage_engine::{Action, Engine, Launcher, Plan, ScriptCall, Skill, Subject, mask};

use crate::args::{Explain, Format};
use crate::status::{FINE, Failure, REFUSED};
use crate::{diagnostics, terminal};

/// The sandbox, in the words that a person needs.
#[derive(Serialize)]
struct SandboxSummary {
    view: View,
    read: Vec<String>,
    /// Secret files and denied ones. The key is the one that scripts read.
    #[serde(rename = "hidden")]
    unreadable: Vec<String>,
    write: Vec<String>,
    network: Vec<String>,
    environment: Vec<String>,
    limits: Vec<String>,
}

struct Explanation<'a> {
    engine: &'a Engine,
    skill: &'a Skill,
    plan: Plan,
    sandbox: SandboxSummary,
    /// Whether Claude Code would have it run confined, though `exec` refuses it.
    runs_only_in_client: bool,
}

pub fn run(launcher: Launcher, args: &Explain) -> Result<u8, Failure> {
    let engine = args.policy.engine(launcher)?;
    let (skill, arguments) = (engine.load(&args.skill)?, args.arguments.parse());
    let call = args.line.clone().map(ScriptCall::Line);
    let action = call.as_ref().map_or(Action::Injections(&arguments), Action::ScriptCall);
    let plan = super::plan(&engine, Subject::of(&skill, action))?;
    let is_approved = plan.permitted().is_ok();
    let in_client = call
        .as_ref()
        .filter(|_| !is_approved)
        .map(|call| engine.plan(Subject::of(&skill, Action::ClientCall(call))));
    let explanation = Explanation {
        engine: &engine,
        skill: &skill,
        sandbox: SandboxSummary::of(&engine, &engine.sandbox_for(&plan)?, &plan),
        runs_only_in_client: in_client.transpose()?.is_some_and(|plan| plan.permitted().is_ok()),
        plan,
    };
    match args.output.format {
        Format::Text => terminal::print(&text(&explanation))?,
        Format::Json => terminal::print_json(&json(&explanation))?,
    }
    Ok(if is_approved { FINE } else { REFUSED })
}

fn json(
    Explanation { engine, skill, plan, sandbox, runs_only_in_client }: &Explanation<'_>,
) -> serde_json::Value {
    let verdict = |verdict: &CommandVerdict| {
        let mut value =
            json!(CommandVerdict { command: mask(&verdict.command), ..verdict.clone() });
        value["line"] = json!(plan.text.line_of(verdict.span.start));
        value["remedy"] = json!(verdict.objection().map(|objection| mask(&objection.remedy())));
        value
    };
    let lines = plan.lines.iter().map(|line| {
        json!({
            "command": mask(&line.decision.command),
            "line": plan.text.line_of(line.span.start),
            "approved": line.decision.is_allowed(),
            "verdicts": line.decision.verdicts.iter().map(verdict).collect::<Vec<_>>(),
        })
    });
    json!({
            "skill": skill.name,
            "file": skill.source.path(),
            "kind": plan.kind,
            "approved": plan.permitted().is_ok(),
    "runs_only_in_client": runs_only_in_client,
            "approval": plan.approval.status,
            "hidden_by": plan.hidden_by,
            "skill_verdicts": plan.skill_refusal.iter().flat_map(|(_, verdicts)| verdicts).collect::<Vec<_>>(),
            "disabled_by": plan.disabled_by,
            "frontmatter_problem": skill.frontmatter.problem,
            "commands": lines.collect::<Vec<_>>(),
            "sandbox": sandbox,
            "mode": engine.policy.mode(),
            "policy_files": engine.policy.files,
            "ignored_grants": engine.policy.ignored,
        })
}

fn text(
    Explanation { engine, skill, plan, sandbox, runs_only_in_client }: &Explanation<'_>,
) -> String {
    let mut lines = vec![format!("skill {} ({})", skill.name, skill.source.path().display())];
    let policy = &engine.policy;
    lines.extend(policy.ignored.iter().map(|source| match policy.switched_off(skillcage_engine::policy::Switch::UserGrants) {
        Some(setting) => format!("the grants at {source} do not count, since {setting} leaves grants to the administrator"),
        None => format!("the project's grants at {source} do not count until you run `skillcage trust`"),
    }));
    lines.extend(
        policy.reported_by.iter().map(|setting| {
            format!("none of this is enforced, since {setting} says `mode: report`")
        }),
    );
    let verdicts: Vec<_> = plan.lines.iter().flat_map(|line| &line.decision.verdicts).collect();
    let refused = verdicts.iter().filter(|verdict| verdict.objection().is_some()).count();
    let is_placeholder = plan.disabled_by.is_some() && plan.kind == CallKind::Injection;
    let conclusion = match (&plan.hidden_by, &plan.disabled_by) {
        (Some(setting), _) => format!("the skill is switched off at {setting}"),
        (_, Some(setting)) if is_placeholder => {
            format!("shell execution is off at {setting}: each injection becomes a placeholder")
        }
        _ if plan.lines.is_empty() => "no injections: nothing runs when this skill loads".into(),
        _ if *runs_only_in_client => "`exec` and MCP refuse this; inside Claude Code it runs confined, as every bundled script does".into(),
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
    let mut summary = sandbox.rows();
    summary.extend([String::new(), conclusion]);
    [
        join(lines),
        diagnostics::verdicts(&plan.text, verdicts, terminal::stdout_style()),
        join(summary),
    ]
    .join("\n")
}

impl SandboxSummary {
    fn rows(&self) -> Vec<String> {
        let rows = [
            ("view", &vec![self.view.to_string()]),
            ("read", &self.read),
            ("no read", &self.unreadable),
            ("write", &self.write),
            ("network", &self.network),
            ("env", &self.environment),
            ("limits", &self.limits),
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
            summary.extend(items.iter().enumerate().map(|(index, item)| {
                format!("  {:8} {item}", if index == 0 { label } else { "" })
            }));
        }
        summary
    }

    fn of(engine: &Engine, spec: &SandboxSpec, plan: &Plan) -> Self {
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
        let mut listed = std::collections::HashSet::new();
        let trees = files
            .project
            .iter()
            .chain(outside_project)
            .chain(&files.system)
            .filter(|path| listed.insert(*path))
            .map(|path| path.display());
        let mib = |bytes: u64| bytes >> 20;
        Self {
            view: if engine.private_view_objection(spec.required_view).is_none()
                || spec.required_view == Some(View::Private)
            {
                View::Private
            } else {
                View::Brokered
            },
            read: [
                when(true, "world-readable system files"),
                strings(trees),
                strings(&files.allow_read),
            ]
            .concat(),
            unreadable: [
                when(files.project.is_some(), "the project's secret files, which are emptied"),
                strings(files.deny_read.iter().map(|deny| &deny.pattern)),
            ]
            .concat(),
            write: [
                when(true, "a HOME and TMPDIR of its own"),
                when(files.creates_in_temp, "new documents, pictures and data in /tmp"),
                when(
                    files.creates_in_project && files.project.is_some(),
                    "new documents, pictures and data in the project",
                ),
                strings(files.data_dir.iter().map(|dir| dir.display())),
                when(files.writes_git, "git's objects, branches, tags, stash and index"),
                strings(&files.allow_write),
            ]
            .concat(),
            network: spec.hosts.described(),
            environment: strings(plan.env().keys()),
            limits: vec![
                format!("{} s", spec.limits.time.as_secs_f64()),
                format!("{} processes", spec.limits.processes),
                format!("{} MiB of memory", mib(spec.limits.memory_bytes)),
                format!("{} MiB written", mib(spec.limits.written_bytes)),
                format!("{} MiB of output", mib(spec.limits.output_bytes)),
            ],
        }
    }
}
