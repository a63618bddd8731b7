//! `skillcage list`: prints the skills that agents would find here, with their approvals. It plans their injections and runs none.

use serde::Serialize;
use skillcage_agents::Invoker;
use skillcage_engine::skill::{Candidate, Origin, discover};
use skillcage_engine::{Arguments, Engine, Error, Launcher, Overrides, Places, Skill};

use crate::args::{Format, ListArgs};
use crate::status::{FINE, Failure};
use crate::terminal;

const MAX_DESCRIPTION_CHARACTERS: usize = 70;

#[derive(Serialize)]
struct Row {
    name: String,
    description: String,
    source: Origin,
    file: String,
    invocable_by: Vec<&'static str>,
    /// `none`, `approved`, `refused`, `disabled` or `invalid`.
    injections: &'static str,
    approval: &'static str,
    digest: Option<String>,
    problem: Option<String>,
}

pub fn run(launcher: Launcher, args: &ListArgs) -> Result<u8, Failure> {
    let engine = Engine::new(
        launcher,
        Places::current()?,
        &Overrides { policy: args.policy.clone(), ..Overrides::default() },
    )?;
    let rows: Vec<_> =
        discover(&engine.places)?.iter().map(|candidate| row(&engine, candidate)).collect();
    match args.output.format {
        Format::Json => terminal::print_json(&rows)?,
        Format::Text if rows.is_empty() => terminal::diagnostic(
            "no skills in .claude, .agents, another agent's folder or an installed plugin",
        ),
        Format::Text => {
            terminal::print(&table(&rows))?;
            rows.iter().filter_map(|row| row.problem.as_deref()).for_each(terminal::warning);
        }
    }
    Ok(FINE)
}

/// A skill that cannot be read is listed with its problem, and does not hide the others.
fn row(engine: &Engine, candidate: &Candidate) -> Row {
    let mut row = Row {
        name: candidate.name.clone(),
        description: String::new(),
        source: candidate.origin,
        file: candidate.file.display().to_string(),
        invocable_by: Vec::new(),
        injections: "invalid",
        approval: "none",
        digest: None,
        problem: None,
    };
    if let Err(error) = fill(&mut row, engine, candidate) {
        row.problem = Some(error.to_string());
    }
    row
}

fn fill(row: &mut Row, engine: &Engine, candidate: &Candidate) -> Result<(), Error> {
    let skill = Skill::load(candidate, &engine.places)?;
    row.description = skill.description();
    row.invocable_by = [Invoker::User, Invoker::Model]
        .into_iter()
        .filter(|invoker| invoker.may_invoke(engine, &skill))
        .map(Invoker::name)
        .collect();
    row.problem = skill.frontmatter.problem.as_ref().map(ToString::to_string);
    let plan = engine.plan_render(&skill, &Arguments::default())?;
    row.approval = skillcage_review::approval_state(
        engine,
        skillcage_engine::Owner::Skill(&skill),
        &plan.approval.status,
    )?;
    row.digest.clone_from(&plan.approval.digest);
    row.injections = match plan.permitted() {
        _ if plan.lines.is_empty() => "none",
        Ok(_) if plan.disabled_by.is_some() => "disabled",
        Ok(_) => "approved",
        Err(_) => "refused",
    };
    Ok(())
}

fn table(rows: &[Row]) -> String {
    let cells = |row: &Row| {
        let mut description: String = row
            .description
            .lines()
            .next()
            .unwrap_or_default()
            .chars()
            .take(MAX_DESCRIPTION_CHARACTERS)
            .collect();
        if description.len() < row.description.len() {
            description.push('…');
        }
        let invokers =
            if row.invocable_by.is_empty() { "nobody".into() } else { row.invocable_by.join(", ") };
        [
            row.name.clone(),
            format!("{:?}", row.source).to_lowercase(),
            invokers,
            // The next column is the one about approvals.
            row.injections.replace("approved", "allowed"),
            row.approval.into(),
            description,
        ]
        .to_vec()
    };
    let header = ["NAME", "SOURCE", "INVOKED BY", "INJECTIONS", "APPROVAL", "DESCRIPTION"]
        .map(str::to_owned)
        .to_vec();
    let lines: Vec<_> = [header].into_iter().chain(rows.iter().map(cells)).collect();
    skillcage_review::columns(lines.iter()).join("\n") + "\n"
}
