//! Fills in a skill's placeholders and injections.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;

use skillcage_policy::Approval;
use skillcage_sandbox::{Ending, SandboxError};
use skillcage_skill::{Arguments, InjectionForm, PlaceholderKind, Skill, Span};

use crate::output::{Capture, mask};
use crate::plan::value_of;
use crate::run::{Outcome, Runner, Sinks};
use crate::{Engine, Error, Plan};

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
        let plan = self.plan_render(skill, arguments)?;
        self.record_decisions(skill, &plan)?;
        let approvals = plan.approvals()?;
        let mut results = Vec::new();
        if !approvals.is_empty() {
            let runner = Runner::open(self, skill, &plan)?;
            let runs = approvals
                .into_iter()
                .enumerate()
                .map(|(index, approval)| self.inject(&runner, &plan, index, approval));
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
        Ok(Rendered { text: assemble(skill, arguments, &plan, fills), outcomes })
    }

    async fn inject(
        &self,
        runner: &Runner<'_>,
        plan: &Plan,
        index: usize,
        approval: &Approval,
    ) -> Result<(String, Outcome), Error> {
        let line = &plan.lines[index];
        let (empty_stdin, _) = std::io::pipe().map_err(SandboxError::at("make pipes"))?;
        let mut capture = Capture::new(self.places.state_dir().join("output"));
        let outcome = runner
            .run(index, approval, empty_stdin, Sinks { stdout: &mut capture, stderr: None })
            .await?;
        let output = capture.finish().map_err(SandboxError::at("save the output"))?;
        let output = [output].iter().chain(&outcome.notes).cloned().collect::<Vec<_>>().join("\n");
        let output = if self.defuses_mentions { defuse_mentions(&output) } else { output };
        let cause = match outcome.report.ending {
            Ending::Exited(0) => return Ok((output, outcome)),
            Ending::Exited(1) if approval.exit_one_is_an_answer() => return Ok((output, outcome)),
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
    let mut waiting = futures.into_iter().enumerate();
    let mut running: Vec<(usize, Pin<Box<_>>)> = Vec::new();
    let mut finished = Vec::new();
    let mut failure = None;
    loop {
        running.extend(
            waiting
                .by_ref()
                .take(if failure.is_some() { 0 } else { MAX_CONCURRENT_INJECTIONS - running.len() })
                .map(|(index, future)| (index, Box::pin(future))),
        );
        if running.is_empty() {
            finished.sort_by_key(|(index, _)| *index);
            return failure
                .map_or_else(|| Ok(finished.into_iter().map(|(_, result)| result).collect()), Err);
        }
        let (slot, result) = poll_fn(|context| {
            let mut polled =
                running.iter_mut().map(|(_, future)| future.as_mut().poll(context)).enumerate();
            polled
                .find(|(_, poll)| poll.is_ready())
                .map_or(Poll::Pending, |(slot, poll)| poll.map(|result| (slot, result)))
        })
        .await;
        let (index, _) = running.remove(slot);
        match result {
            Ok(result) => finished.push((index, result)),
            Err(error) => {
                failure.get_or_insert(error);
                cancel();
            }
        }
    }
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
        if let Some(value) = value_of(placeholder.kind, arguments, &plan.variables) {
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
