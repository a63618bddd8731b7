//! Fills in a skill's placeholders and injections.

use futures_util::StreamExt;
use skillcage_grants::Ending;
use skillcage_policy::{Owner, PermittedLine, Plan, placeholder_value};
use skillcage_sandbox::SandboxError;
use skillcage_skill::{Arguments, InjectionForm, PlaceholderKind, Skill, Span};

use crate::engine::Engine;
use crate::error::Error;
use crate::outcome::Outcome;
use crate::output::{Capture, mask};
use crate::runner::{Runner, Sinks};

/// What takes each injection's place when shell execution is off.
pub const DISABLED_PLACEHOLDER: &str = "[shell command execution disabled by policy]";
const MAX_CONCURRENT_INJECTIONS: usize = 16;

/// A skill as the model should read it.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Rendered {
    /// The body, filled in.
    pub text: String,
    /// How each injection went, in order.
    pub outcomes: Vec<Outcome>,
}

impl Engine {
    /// Decides every injection, then runs them concurrently in one sandbox.
    ///
    /// One refusal runs nothing. One failure kills the others, and gives no text.
    pub async fn render(&self, skill: &Skill, arguments: &Arguments) -> Result<Rendered, Error> {
        self.render_planned(skill, arguments, &self.plan_render(skill, arguments)?).await
    }

    /// The same, with a plan that was made for this skill and these arguments.
    pub async fn render_planned(
        &self,
        skill: &Skill,
        arguments: &Arguments,
        plan: &Plan,
    ) -> Result<Rendered, Error> {
        let run_id = self.record_decisions(Owner::Skill(skill), plan)?;
        let mut results = Vec::new();
        if !plan.permitted().map_err(Clone::clone)?.is_empty() {
            let permit = self.permit(plan)?;
            let runner = Runner::open(self, plan, &permit, run_id)?;
            let runs = permit
                .lines()
                .iter()
                .enumerate()
                .map(|(index, line)| self.inject(&runner, plan, index, line));
            let finished = run_concurrently(runs.collect(), || runner.cancel()).await;
            let closed = runner.close().await;
            results = finished?;
            closed?;
        }
        let (outputs, outcomes): (Vec<_>, Vec<_>) = results.into_iter().unzip();
        let fills = match plan.disabled_by {
            Some(_) => {
                let counts = skill.injections.iter().filter(|injection| {
                    injection.form == InjectionForm::Inline || !injection.command.is_empty()
                });
                counts
                    .map(|injection| (injection.span.clone(), DISABLED_PLACEHOLDER.to_owned()))
                    .collect()
            }
            None => plan.lines.iter().map(|line| line.span.clone()).zip(outputs).collect(),
        };
        Ok(Rendered { text: assemble(skill, arguments, plan, fills), outcomes })
    }

    async fn inject(
        &self,
        runner: &Runner<'_>,
        plan: &Plan,
        index: usize,
        permitted: &PermittedLine,
    ) -> Result<(String, Outcome), Error> {
        let line = &plan.lines[index];
        let (empty_stdin, _) = std::io::pipe().map_err(SandboxError::at("make pipes"))?;
        let mut capture = Capture::new(self.places.state_dir().join("output"));
        let outcome =
            runner.run(index, empty_stdin, Sinks { stdout: &mut capture, stderr: None }).await?;
        let output = capture.finish().map_err(SandboxError::at("save the output"))?;
        let output = [output].iter().chain(&outcome.notes).cloned().collect::<Vec<_>>().join("\n");
        let output = if self.defuses_mentions { defuse_mentions(&output) } else { output };
        let cause = match outcome.report.ending {
            Ending::Exited(0) => return Ok((output, outcome)),
            Ending::Exited(1) if permitted.exit_one_is_an_answer() => return Ok((output, outcome)),
            Ending::Exited(status) => format!("failed with exit status {status}"),
            Ending::Signalled(signal) => format!("was killed by signal {signal}"),
            Ending::Stopped(_) => "was stopped at a limit".into(),
        };
        Err(Error::Failed {
            location: plan.text.location(line.span.start),
            command: mask(&line.decision.command),
            cause,
            output,
        })
    }
}

/// Puts a backslash before each `@` that could start a mention of a file.
pub fn defuse_mentions(text: &str) -> String {
    let mut defused = String::with_capacity(text.len());
    for (at, character) in text.char_indices() {
        let starts_word = || !defused.ends_with(|before: char| before.is_ascii_graphic());
        // The marks around a diff's hunk name no file.
        let is_bare = || text[at..].trim_start_matches('@').starts_with([' ', '\n']);
        if character == '@' && starts_word() && !is_bare() {
            defused.push('\\');
        }
        defused.push(character);
    }
    defused
}

/// The results in order, or the first error. Futures are started in order, a bounded number at once.
/// After an error the running ones are cancelled and awaited, so that their outcomes are recorded.
async fn run_concurrently<T>(
    futures: Vec<impl Future<Output = Result<T, Error>>>,
    cancel: impl Fn(),
) -> Result<Vec<T>, Error> {
    let failure = std::sync::OnceLock::new();
    let started = futures.into_iter().enumerate().take_while(|_| failure.get().is_none());
    let numbered = started.map(|(index, future)| async move { (index, future.await) });
    let mut running =
        futures_util::stream::iter(numbered).buffer_unordered(MAX_CONCURRENT_INJECTIONS);
    let mut finished = std::collections::BTreeMap::new();
    while let Some((index, result)) = running.next().await {
        match result {
            Ok(result) => drop(finished.insert(index, result)),
            Err(error) => {
                failure.get_or_init(|| error);
                cancel();
            }
        }
    }
    drop(running);
    failure.into_inner().map_or_else(|| Ok(finished.into_values().collect()), Err)
}

/// One pass over the original text, so that nothing put in is ever read again.
fn assemble(
    skill: &Skill,
    arguments: &Arguments,
    plan: &Plan,
    mut fills: Vec<(Span, String)>,
) -> String {
    let mut takes_arguments = false;
    for placeholder in &skill.placeholders {
        if let Some(value) = placeholder_value(placeholder.kind, arguments, &plan.variables) {
            takes_arguments |=
                !matches!(placeholder.kind, PlaceholderKind::Variable(_) | PlaceholderKind::Escape);
            fills.push((placeholder.span.clone(), value.text));
        }
    }
    fills.sort_by_key(|(span, _)| span.start);
    let source = skill.source.text();
    let mut text = String::with_capacity(source.len());
    let mut cursor = skill.body_start;
    // What starts inside an injection is part of it.
    for (span, fill) in fills {
        if span.start >= cursor {
            text.push_str(&source[cursor..span.start]);
            text.push_str(&fill);
            cursor = span.end;
        }
    }
    text.push_str(&source[cursor..]);
    if !takes_arguments && !arguments.raw.is_empty() {
        text.push_str("\n\nARGUMENTS: ");
        text.push_str(&arguments.raw);
    }
    text
}
