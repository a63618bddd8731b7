//! What a model is told of a skill, a call or an error.

use serde::Serialize;
use skillcage_engine::grants::{Ending, Limit};
use skillcage_engine::{Capture, Engine, Error, Skill, Streams, Subject};

/// How a script call went, for a model to read.
#[derive(Serialize)]
pub(crate) struct Answer {
    stdout: String,
    stderr: String,
    pub status: u8,
    /// The change that waits for the user, who alone can apply it.
    #[serde(skip_serializing_if = "Option::is_none")]
    held: Option<String>,
    /// Whether the sandbox got in its way.
    blocked: bool,
}

pub(crate) async fn answer(engine: &Engine, subject: Subject<'_>) -> Result<Answer, Error> {
    let (mut stdout, mut stderr) = (Capture::new(&engine.places), Capture::new(&engine.places));
    let streams = Streams {
        stdin: Box::new(std::io::empty()),
        stdout: &mut stdout,
        stderr: Some(&mut stderr),
    };
    let outcome = engine.exec_planned(subject.owner, &engine.plan(subject)?, streams).await?;
    let written = outcome.changes.lines.iter().map(|line| format!("skillcage: {line}"));
    let remarks: String = outcome.remarks().chain(written).map(|line| line + "\n").collect();
    Ok(Answer {
        stdout: stdout.finish(),
        stderr: stderr.finish() + &remarks,
        status: outcome.exit_status(),
        held: outcome
            .changes
            .id
            .clone()
            .filter(|_| outcome.changes.status == Some(skillcage_engine::changes::Status::Held)),
        blocked: !outcome.notes.is_empty()
            && outcome.report.ending != Ending::Stopped(Limit::Output),
    })
}

/// An error as the model should read it.
pub(crate) fn explained(error: &Error) -> String {
    skillcage_engine::mask(&match error {
        Error::Failed { output, .. } => format!("skillcage: {error}\n{output}"),
        _ => format!("skillcage: {error}"),
    })
}

/// The text that Claude Code gives a model for a skill.
pub(crate) fn with_base_directory(skill: &Skill, body: &str) -> String {
    match skill.kind {
        skillcage_engine::skill::SkillKind::Skill => {
            format!("Base directory for this skill: {}\n\n{body}", skill.dir.display())
        }
        skillcage_engine::skill::SkillKind::Command => body.into(),
    }
}
