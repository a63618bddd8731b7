//! Fills in a skill's placeholders and injections.

use futures_util::StreamExt;
use skillcage_changes::Status;
use skillcage_grants::Ending;
use skillcage_policy::{Owner, PermittedLine, Plan, placeholder_value};
use skillcage_skill::{Arguments, InjectionForm, PlaceholderKind, Skill, Span};

use crate::audit::Run;
use crate::engine::Engine;
use crate::error::Error;
use crate::outcome::Outcome;
use crate::output::{Capture, mask};
use crate::runner::{Runner, Sinks};
use crate::settling::Ended;

/// What takes each injection's place when shell execution is off.
pub const DISABLED_PLACEHOLDER: &str = "[shell command execution disabled by policy]";
const NO_OUTPUT: &str = "(Bash completed with no output)";
const MAX_CONCURRENT_INJECTIONS: u64 = 16;
/// An injection holds about half as many, here or in the supervisor.
const DESCRIPTORS_PER_INJECTION: u64 = 32;

/// A skill as the model should read it.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Rendered {
    /// The body, filled in.
    pub text: String,
    /// How each injection went, in order.
    pub outcomes: Vec<Outcome>,
}

/// The injections that have run, in order.
#[derive(Default)]
struct Injected {
    texts: Vec<String>,
    outcomes: Vec<Outcome>,
    /// The first to fail: its place among these, and among the plan's lines.
    failed: Option<(usize, usize)>,
}

impl Engine {
    /// Decides every injection, then runs them concurrently in one sandbox.
    ///
    /// One refusal runs nothing. One failure kills the others, and gives no text.
    pub async fn render(&self, skill: &Skill, arguments: &Arguments) -> Result<Rendered, Error> {
        self.render_planned(skill, arguments, &self.plan_render(skill, arguments)?).await
    }

    /// Renders as `render` does, with a plan that was made for this skill and these arguments.
    pub async fn render_planned(
        &self,
        skill: &Skill,
        arguments: &Arguments,
        plan: &Plan,
    ) -> Result<Rendered, Error> {
        let run = self.record_decisions(Owner::Skill(skill), plan)?;
        let lines = plan.lines_to_run().map_err(Clone::clone)?;
        let Injected { texts, outcomes, failed } = match lines {
            [] => Injected::default(),
            _ if plan.unconfined().is_some() => self.inject_unconfined(plan, lines, &run).await?,
            _ => self.inject_confined(plan, run).await?,
        };
        let outputs =
            texts.into_iter().zip(&outcomes).map(|(text, outcome)| self.with_notes(text, outcome));
        let mut outputs: Vec<_> = outputs.collect();
        if let Some((at, index)) = failed {
            let line = &plan.lines[index];
            return Err(Error::Failed {
                location: plan.text.location(line.span.start),
                command: mask(&line.decision.command),
                cause: failure(outcomes[at].report.ending, &lines[index]).unwrap_or_default(),
                wanted: Box::new(outcomes[at].wanted.clone()),
                output: outputs.swap_remove(at),
            });
        }
        let fills = match plan.unconfined().map_or(&plan.disabled_by, |own| &own.disabled_by) {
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

    async fn inject_confined(&self, plan: &Plan, run: Run) -> Result<Injected, Error> {
        let permit = self.permit(plan)?;
        let runner = Runner::open(self, plan, &permit, run)?;
        let runs = (0..permit.lines().len()).map(|index| self.inject(&runner, index));
        let has_failed = |(_, ended): &(String, Ended)| {
            failure(ended.outcome.report.ending, &permit.lines()[ended.index]).is_some()
        };
        let Finished { results, failed, error } =
            run_concurrently(runs.collect(), has_failed, || runner.cancel()).await;
        let failed = failed.and_then(|index| {
            Some((results.iter().position(|(_, ended)| ended.index == index)?, index))
        });
        let (texts, ended): (Vec<_>, Vec<_>) = results.into_iter().unzip();
        let outcomes = runner.finish(ended, error.as_ref())?;
        error.map_or(Ok(Injected { texts, outcomes, failed }), Err)
    }

    async fn inject_unconfined(
        &self,
        plan: &Plan,
        lines: &[PermittedLine],
        run: &Run,
    ) -> Result<Injected, Error> {
        let inject = async |line| {
            let mut capture = Capture::new(&self.places);
            let outcome = self
                .run_unconfined(plan, line, run, None, Sinks::of_text(&mut capture, None))
                .await?;
            Ok((as_injected(&capture.finish()), outcome))
        };
        let runs = lines.iter().enumerate().map(inject).collect();
        let Finished { results, error, .. } = run_concurrently(runs, |_| false, || {}).await;
        let (texts, outcomes): (Vec<_>, Vec<Outcome>) = results.into_iter().unzip();
        let failed = outcomes
            .iter()
            .zip(lines)
            .position(|(outcome, line)| failure(outcome.report.ending, line).is_some());
        error.map_or(Ok(Injected { texts, outcomes, failed: failed.map(|at| (at, at)) }), Err)
    }

    async fn inject(&self, runner: &Runner<'_>, index: usize) -> Result<(String, Ended), Error> {
        let mut capture = Capture::new(&self.places);
        let ended = runner.run(index, None, Sinks::of_text(&mut capture, None)).await?;
        Ok((as_injected(&capture.finish()), ended))
    }

    /// The model must not take for done what is only held.
    fn with_notes(&self, output: String, outcome: &Outcome) -> String {
        let held =
            outcome.changes.id.as_ref().filter(|_| outcome.changes.status == Some(Status::Held));
        let held = held.map(|id| format!("[skillcage: what these commands wrote has not reached the project; `skillcage changes {id}` shows it]"));
        let output = [output]
            .into_iter()
            .chain(outcome.remarks())
            .chain(held)
            .collect::<Vec<_>>()
            .join("\n");
        if self.defuses_mentions { defuse_mentions(&output) } else { output }
    }
}

/// The text as Claude Code would put it into a skill.
fn as_injected(output: &str) -> String {
    let text = output.replace('\0', " ");
    let first_line = text
        .find(|c: char| !c.is_whitespace())
        .map_or(0, |at| text[..at].rfind('\n').map_or(0, |at| at + 1));
    Some(text[first_line..].trim_end())
        .filter(|text| !text.is_empty())
        .unwrap_or(NO_OUTPUT)
        .to_owned()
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

/// Why a line that ended so has failed, if it has.
fn failure(ending: Ending, line: &PermittedLine) -> Option<String> {
    match ending {
        Ending::Exited(0) => None,
        Ending::Exited(1) if line.exit_one_is_an_answer() => None,
        Ending::Exited(status) => Some(format!("failed with exit status {status}")),
        Ending::Signalled(signal) => Some(format!("was killed by signal {signal}")),
        Ending::Stopped(_) => Some("was stopped at a limit".into()),
    }
}

struct Finished<T> {
    /// The results, in order.
    results: Vec<T>,
    /// The first to fail.
    failed: Option<usize>,
    error: Option<Error>,
}

/// Futures are started in order, a bounded number at once. After a failure the running ones are
/// cancelled and awaited, so that their outcomes are recorded.
async fn run_concurrently<T>(
    futures: Vec<impl Future<Output = Result<T, Error>>>,
    has_failed: impl Fn(&T) -> bool,
    cancel: impl Fn(),
) -> Finished<T> {
    let is_over = std::sync::OnceLock::new();
    let started = futures.into_iter().enumerate().take_while(|_| is_over.get().is_none());
    let numbered = started.map(|(index, future)| async move { (index, future.await) });
    let descriptors =
        rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX);
    let at_once = (descriptors / DESCRIPTORS_PER_INJECTION).clamp(1, MAX_CONCURRENT_INJECTIONS);
    let mut running = futures_util::stream::iter(numbered).buffer_unordered(at_once as usize);
    let (mut results, mut failed, mut error) = (std::collections::BTreeMap::new(), None, None);
    while let Some((index, result)) = running.next().await {
        match result {
            Ok(result) => {
                failed = failed.or(has_failed(&result).then_some(index));
                results.insert(index, result);
            }
            Err(cause) => error = error.or(Some(cause)),
        }
        if (failed.is_some() || error.is_some()) && is_over.set(()).is_ok() {
            cancel();
        }
    }
    Finished { results: results.into_values().collect(), failed, error }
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
