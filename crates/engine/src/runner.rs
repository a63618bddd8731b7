//! Runs the lines of one permit in one sandbox, and then settles what they have changed.

use std::collections::HashSet;
use std::io::{self, PipeReader};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use skillcage_base::make_private_dir;
use skillcage_changes::{Call, Conflicts, Header, PreviewEnd, Settlement};
use skillcage_files::{RealFiles, StoredPath, uncover_users_files};
use skillcage_grants::{Attempt, Denial, Ending, FileRules, Limit, View, WriteMode};
use skillcage_policy::{ApprovalStatus, Permit, PermittedLine, Plan};
use skillcage_sandbox::{JobReport, SandboxError, Stdio, is_listening};
use tokio::io::AsyncWrite;
use tokio::sync::{Notify, watch};

use crate::applying::grant_for;
use crate::audit::{Event, Need, RecordedEnding, Run, Written};
use crate::backend::{Backend, Opened, Writes};
use crate::engine::Engine;
use crate::error::Error;
use crate::hidden_paths::EndedLine;
use crate::network::Requests;
use crate::notes::routine::{is_database, is_routine, loses_a_write};
use crate::notes::{Notes, quoted};
use crate::outcome::{ChangeReport, Outcome, Report};
use crate::output::{Interruption, Pump, Reader, mask};
use crate::summary::shown_path;
use crate::surroundings;
use crate::wishes::Wishes;
use crate::write_questions::{Asked, AskingFiles};

const MAX_DROPPED_RECORDED: usize = 100;

/// A sandbox with what is needed to run a permit's lines in it.
pub(crate) struct Runner<'a> {
    engine: &'a Engine,
    /// Only for the words of notes and records.
    plan: &'a Plan,
    permit: &'a Permit,
    run: Run,
    call: Call,
    /// With its lock.
    cache_layers: Option<(PathBuf, std::fs::File)>,
    backend: Backend,
    view: View,
    writes: Writes,
    rules: FileRules,
    asked: Asked,
    approving_command: Option<String>,
    is_cancelled: watch::Sender<bool>,
}

/// Where a command's output goes, masked.
pub struct Sinks<'a> {
    /// Gets the output.
    pub stdout: &'a mut (dyn AsyncWrite + Unpin + Send),
    /// Gets the error output. Without one, that is merged into `stdout` in order.
    pub stderr: Option<&'a mut (dyn AsyncWrite + Unpin + Send)>,
    /// Who reads them.
    pub reader: Reader,
}

impl<'a> Sinks<'a> {
    /// For a model or a person.
    pub fn of_text(
        stdout: &'a mut (dyn AsyncWrite + Unpin + Send),
        stderr: Option<&'a mut (dyn AsyncWrite + Unpin + Send)>,
    ) -> Self {
        Self { stdout, stderr, reader: Reader::Text }
    }
}

/// A line that has ended, before the call's changes are settled.
pub(crate) struct Ended {
    pub index: usize,
    pub outcome: Outcome,
    was_cancelled: bool,
    seen: Vec<PathBuf>,
    changed_in_caches: Vec<StoredPath>,
    wishes: Arc<Wishes>,
}

impl<'a> Runner<'a> {
    pub(crate) fn open(
        engine: &'a Engine,
        plan: &'a Plan,
        permit: &'a Permit,
        run: Run,
    ) -> Result<Self, Error> {
        let (files, (name, path)) = (&permit.sandbox().files, plan.owner());
        files
            .data_dir
            .as_deref()
            .map(make_private_dir)
            .transpose()
            .map_err(SandboxError::at("make the skill's data directory"))?;
        let commands = plan.lines.iter().map(|line| mask(&line.decision.command)).collect();
        let approved = plan
            .approval
            .digest
            .as_deref()
            .filter(|_| matches!(plan.approval.status, ApprovalStatus::Approved { .. }));
        let header = Header::new(name, path, run.owner.digest.clone(), commands);
        let call = Call::begin(
            &engine.places,
            header,
            approved,
            files,
            &surroundings::temp_dir(&engine.places),
        )?;
        let uses_caches = files.caches.iter().any(|cache| cache.is_in_use);
        let cache_layers = uses_caches.then(|| call.workspace.take_cache_layers()).flatten();
        let Opened { backend, view, writes, rules } = Backend::open(
            engine,
            permit,
            &call,
            cache_layers.as_ref().map(|(dir, _)| dir.as_path()),
        )?;
        let approving_command = match (plan.is_everyday(), engine.advises_approvals) {
            (true, _) => Some("skillcage allow".to_owned()),
            (_, true) => {
                Some(format!("skillcage approve {}", quoted(&shown_path(path, &engine.places))))
            }
            _ => None,
        };
        Ok(Self {
            engine,
            plan,
            permit,
            run,
            call,
            cache_layers,
            backend,
            view,
            writes,
            rules,
            asked: Asked::default(),
            approving_command,
            is_cancelled: watch::Sender::default(),
        })
    }

    /// Stops every line that is running.
    pub(crate) fn cancel(&self) {
        self.is_cancelled.send_replace(true);
    }

    pub(crate) async fn run(
        &self,
        index: usize,
        stdin: Option<PipeReader>,
        sinks: Sinks<'_>,
    ) -> Result<Ended, Error> {
        let line = &self.permit.lines()[index];
        let (stdout, stderr, stdio) = pipes(stdin, sinks.stderr.is_some())?;
        let validators = self.engine.validators()?;
        let budget = AtomicU64::new(self.permit.sandbox().limits.output_bytes);
        let pump = Pump {
            budget,
            validators,
            reader: sinks.reader,
            masked: Default::default(),
            ends: Default::default(),
        };
        let requests = Requests::new(
            self.engine,
            self.run.id_of_line(index),
            self.plan,
            self.approving_command.clone(),
        );
        let (mut nowhere, stop) = (tokio::io::sink(), Notify::new());
        let carry = async |pipe, sink| {
            let interruption = pump.copy(pipe, sink).await.err();
            interruption
                .filter(|cause| !matches!(cause, Interruption::ReaderGone))
                .inspect(|_| stop.notify_one())
        };
        let (mut cancelled, mut interrupted) =
            (self.is_cancelled.subscribe(), self.engine.is_interrupted.subscribe());
        let stopped = async {
            tokio::select! {
                () = stop.notified() => {}
                _ = cancelled.wait_for(|is_set| *is_set) => {}
                _ = interrupted.wait_for(|is_set| *is_set) => {}
            }
        };
        let files = match &self.writes {
            Writes::Live(files) => {
                let (files, requests, asked) =
                    (files.clone(), Arc::clone(&requests), Arc::clone(&self.asked));
                Some(Arc::new(AskingFiles { files, requests, asked }) as Arc<dyn RealFiles>)
            }
            Writes::Preview { .. } => None,
        };
        let has_asked_about_ports = self.permit.sandbox().is_agents_shell && requests.has_person();
        let has_asked_about_writes = files.is_some() && requests.has_person();
        let wishes = Wishes::new(Arc::clone(&requests), files.is_some());
        let (report, on_stdout, on_stderr) = tokio::join!(
            self.backend.run(self.permit, line, stdio, stopped, &wishes, files),
            carry(stdout, sinks.stdout),
            carry(stderr, sinks.stderr.unwrap_or(&mut nowhere))
        );
        let had_server = wishes.servers.withdraw();
        let mut report = report?;
        tokio::select! {
            () = requests.all_answered() => {}
            _ = interrupted.wait_for(|is_set| *is_set) => {}
        }
        match on_stdout.or(on_stderr) {
            Some(Interruption::Broken(error)) => return Err(*error),
            Some(_) => report.ending = Ending::Stopped(Limit::Output),
            None => {}
        }
        let attempts =
            self.worth_a_note(line, &report, &pump.ends.into_inner().unwrap_or_default());
        let JobReport { ending, reads, cwd, programs, killed, seen, changed_in_caches, .. } =
            report;
        let denials = attempts.iter().map(|attempt| attempt.denial.clone()).collect();
        let report = Report { ending, denials, reads, cwd, programs, killed };
        let approving_command = self.approving_command.as_deref();
        let noted = Notes {
            line: line.shell_text(),
            approving_command,
            has_asked_about_writes,
            has_asked_about_ports,
            had_server,
            ..Notes::new(&self.engine.places, self.plan)
        };
        let mut notes = noted.of(&report, &attempts);
        notes.extend(
            requests.take_notes().into_iter().chain(noted.on_variables(line, self.permit.env())),
        );
        notes.extend(noted.on_search_paths(&report, self.permit.env()));
        let was_cancelled = *self.is_cancelled.borrow() || *self.engine.is_interrupted.borrow();
        Ok(Ended {
            index,
            outcome: Outcome {
                notes,
                wanted: noted.wanted.take().without(&requests.declined()),
                granted_always: Default::default(),
                masked: pump.masked.into_inner().unwrap_or_default(),
                changes: ChangeReport {
                    has_lost_write: report.denials.iter().any(loses_a_write),
                    ..ChangeReport::default()
                },
                report,
            },
            was_cancelled,
            changed_in_caches,
            wishes,
            seen: seen.into_iter().map(|path| path.0).collect(),
        })
    }

    /// Each denial once, without the routine ones, and with what the view has hidden.
    fn worth_a_note(&self, line: &PermittedLine, report: &JobReport, output: &str) -> Vec<Attempt> {
        let rules = &self.permit.sandbox().files;
        let is_read_of_database = |attempt: &Attempt| {
            report.ending == Ending::Exited(0)
                && matches!(&attempt.denial, Denial::Write { path, .. } if is_database(path.as_ref()))
        };
        // Where nothing listens, a connection fails without a sandbox too.
        let is_to_nowhere = |attempt: &&Attempt| {
            attempt.denial.is_local()
                && matches!(attempt.denial, Denial::Connect { port: Some(port), .. } if !is_listening(port))
        };
        // Build tools look for their parents and for dead runs, and carry on.
        let is_look_around = |attempt: &&Attempt| {
            let program =
                attempt.argv.first().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
            attempt.denial == Denial::OtherProcess
                && report.ending == Ending::Exited(0)
                && !line.shell_text().contains(program)
        };
        let denied = report
            .denied
            .iter()
            .filter(|attempt| !is_to_nowhere(attempt) && !is_look_around(attempt))
            .filter(|attempt| !is_routine(attempt, &rules.home) && !is_read_of_database(attempt));
        let hidden = EndedLine {
            rules: &self.rules,
            permit: self.permit,
            call: &self.call,
            view: self.view,
            line,
            report,
            output,
        }
        .hidden_paths();
        let mut known = HashSet::new();
        denied
            .cloned()
            .chain(hidden)
            .filter(|attempt| known.insert(attempt.denial.clone()))
            .collect()
    }

    /// Settles what the lines have changed, and records how each went.
    pub(crate) fn finish(
        self,
        mut lines: Vec<Ended>,
        has_failed: Option<&Error>,
    ) -> Result<Vec<Outcome>, Error> {
        let Self {
            engine,
            plan,
            permit,
            run,
            call,
            cache_layers,
            backend,
            view,
            writes,
            approving_command,
            ..
        } = self;
        drop(backend);
        if let Some((layers, _lock)) = cache_layers {
            for folder in lines.iter().flat_map(|line| &line.changed_in_caches) {
                permit
                    .sandbox()
                    .files
                    .caches
                    .iter()
                    .for_each(|cache| uncover_users_files(cache, &layers, &folder.0));
            }
        }
        let was_interrupted = has_failed.is_some()
            || lines.iter().any(|line| {
                line.was_cancelled || !matches!(line.outcome.report.ending, Ending::Exited(_))
            });
        let notes = Notes {
            approving_command: approving_command.as_deref(),
            ..Notes::new(&engine.places, plan)
        };
        let on_earlier_calls = notes.on_earlier_calls(&call.recovered, call.unseen.as_deref());
        let (mode, settlement) = match writes {
            Writes::Live(files) => (WriteMode::Live, call.settle_live(&files, was_interrupted)),
            // The copy may hold the secret.
            Writes::Preview { access, .. }
                if lines.iter().any(|line| {
                    line.outcome.report.ending == Ending::Stopped(Limit::NewSecret)
                }) =>
            {
                let end = PreviewEnd {
                    access: *access,
                    uppers: Vec::new(),
                    seen: Default::default(),
                    indexes: Vec::new(),
                    was_interrupted,
                };
                (WriteMode::Preview, call.settle_preview(end, &engine.progress))
            }
            Writes::Preview { access, overlays, indexes } => {
                let seen = lines.iter_mut().flat_map(|line| line.seen.drain(..)).collect();
                let end = PreviewEnd {
                    access: *access,
                    uppers: overlays,
                    seen,
                    indexes,
                    was_interrupted,
                };
                (WriteMode::Preview, call.settle_preview(end, &engine.progress))
            }
        };
        let held = settlement.held.iter().flat_map(|(_, change)| change.writes());
        let held: Vec<_> = held.map(|(path, ..)| path).collect();
        for Ended { wishes, outcome, .. } in &mut lines {
            wishes.pages.open_waiting(&held);
            outcome.notes.extend(wishes.requests.take_notes());
            outcome.granted_always = wishes.requests.granted_always();
        }
        let was_refused = lines.iter().any(|line| line.outcome.changes.has_lost_write);
        if let Some(Ended { outcome, .. }) = lines.last_mut() {
            let on_lost_writes = notes.on_lost_writes(&settlement);
            let (mut told, lines_on_held) = notes.on_changes(
                &settlement,
                &permit.sandbox().files,
                was_interrupted || was_refused,
            );
            told.extend(on_earlier_calls);
            let has_lost_write = outcome.changes.has_lost_write
                || !on_lost_writes.is_empty()
                || !settlement.conflicts.is_empty();
            outcome.changes = ChangeReport {
                view: Some(view),
                mode: Some(mode),
                has_lost_write,
                lines: told,
                lines_on_held,
                ..report_of(&settlement)
            };
            outcome.notes.extend(on_lost_writes);
            outcome
                .report
                .denials
                .extend(settlement.dropped.iter().take(MAX_DROPPED_RECORDED).cloned());
        }
        let runs: Vec<_> = lines.iter().map(|line| run.id_of_line(line.index)).collect();
        let held = settlement.held.as_ref().map(|(_, change)| grant_for(change, &engine.places));
        let need_of = |(at, Ended { outcome, .. }): (usize, &Ended)| {
            let held = held.clone().filter(|_| at + 1 == lines.len()).unwrap_or_default();
            let mut need = Need { wanted: outcome.wanted.clone().with(held), ..Need::default() };
            need.add_denials(&outcome.report.denials, &engine.places);
            need
        };
        let needs: Vec<_> = lines.iter().enumerate().map(need_of).collect();
        let needs =
            needs.iter().zip(&runs).filter_map(|(need, id)| run.owner.event(Some(id), need));
        let outcomes = lines.iter().zip(&runs).map(|(line, run)| {
            let Outcome {
                report: Report { programs, denials, killed, ending, .. }, changes, ..
            } = &line.outcome;
            let applied = settlement.applied.as_ref().filter(|_| changes.applied.is_some());
            Event::Outcome {
                run,
                skill: plan.owner().0,
                ending: if line.was_cancelled {
                    RecordedEnding::Cancelled
                } else {
                    RecordedEnding::Ended(*ending)
                },
                programs,
                denials,
                killed,
                masked: &line.outcome.masked,
                written: applied
                    .map(|(_, change)| Written::list(change, &Conflicts::new()))
                    .unwrap_or_default(),
                written_count: applied.map_or(0, |(header, _)| header.paths),
                view: Some(view),
                mode: Some(mode),
                change: changes.id.as_deref(),
                change_status: changes.status,
            }
        });
        engine.record(needs.chain(outcomes))?;
        match settlement.failure.filter(|_| settlement.held.is_none()) {
            Some(failure) => Err(failure.into()),
            None => Ok(lines.into_iter().map(|line| line.outcome).collect()),
        }
    }
}

/// The ends from which a job's output and errors are read, and the ends that it gets.
pub(crate) fn pipes(
    stdin: Option<PipeReader>,
    keeps_errors_apart: bool,
) -> Result<(PipeReader, PipeReader, Stdio), SandboxError> {
    let make = || -> io::Result<_> {
        let ((stdout, stdout_end), (stderr, stderr_end)) = (io::pipe()?, io::pipe()?);
        let stderr_end = if keeps_errors_apart { stderr_end } else { stdout_end.try_clone()? };
        let stdin = match stdin {
            Some(pipe) => pipe.into(),
            None => std::fs::File::open("/dev/null")?.into(),
        };
        Ok((stdout, stderr, Stdio { stdin, stdout: stdout_end.into(), stderr: stderr_end.into() }))
    };
    make().map_err(SandboxError::at("make pipes"))
}

fn report_of(Settlement { applied, held, .. }: &Settlement) -> ChangeReport {
    let foremost = held.as_ref().or(applied.as_ref()).map(|(header, _)| header);
    let writes = applied.iter().chain(held).flat_map(|(_, change)| change.writes());
    ChangeReport {
        id: foremost.map(|header| header.id.clone()),
        status: foremost.map(|header| header.status),
        applied: applied.as_ref().map(|(header, _)| header.id.clone()),
        paths: writes.map(|(path, ..)| path).collect(),
        ..ChangeReport::default()
    }
}
