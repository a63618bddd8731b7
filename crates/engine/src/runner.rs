//! Runs the lines of one permit in one sandbox.

use std::collections::HashSet;
use std::io::{self, PipeReader};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use skillcage_base::make_private_dir;
use skillcage_changes::{Call, Header};
use skillcage_files::{RealFiles, uncover_users_files};
use skillcage_grants::{Attempt, Denial, Ending, FileRules, Limit, View};
use skillcage_policy::{ApprovalStatus, Permit, PermittedLine, Plan, Switch};
use skillcage_sandbox::{JobReport, SandboxError, Stdio, is_listening};
use tokio::io::AsyncWrite;
use tokio::sync::{Notify, watch};

use crate::audit::Run;
use crate::backend::{Backend, Opened, Writes};
use crate::engine::Engine;
use crate::error::Error;
use crate::hidden_paths::EndedLine;
use crate::network::Requests;
use crate::notes::routine::{is_database, is_look_above, is_routine, loses_a_write};
use crate::notes::{Notes, quoted};
use crate::outcome::{ChangeReport, Outcome, Report};
use crate::output::{Interruption, Pump, Reader, mask};
use crate::settling::{Ended, EndedCall};
use crate::summary::shown_path;
use crate::surroundings;
use crate::wishes::Wishes;
use crate::write_questions::{Asked, AskingFiles};

/// A sandbox with what is needed to run a permit's lines in it.
pub(crate) struct Runner<'a> {
    engine: &'a Engine,
    /// The plan, which serves only for the words of notes and records.
    plan: &'a Plan,
    permit: &'a Permit,
    run: Run,
    call: Call,
    /// The folder for the overlays on the caches of tools, with its lock.
    cache_layers: Option<(PathBuf, std::fs::File)>,
    backend: Backend,
    view: View,
    writes: Writes,
    rules: FileRules,
    asked: Asked,
    way_to_grant: Option<String>,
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
    /// Sinks whose output a model or a person reads.
    pub fn of_text(
        stdout: &'a mut (dyn AsyncWrite + Unpin + Send),
        stderr: Option<&'a mut (dyn AsyncWrite + Unpin + Send)>,
    ) -> Self {
        Self { stdout, stderr, reader: Reader::Text }
    }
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
        let way_to_grant = match (plan.is_everyday(), engine.advises_approvals) {
            _ if engine.policy.switched_off(Switch::UserGrants).is_some() => {
                Some("ask the administrator for".to_owned())
            }
            (true, _) => Some("allow it with: skillcage allow".to_owned()),
            (_, true) => Some(format!(
                "allow it with: skillcage approve {}",
                quoted(&shown_path(path, &engine.places))
            )),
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
            way_to_grant,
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
            self.way_to_grant.clone(),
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
        let output = pump.ends.into_inner().unwrap_or_default();
        let mut ended = self.ended(index, report, &output, wishes, had_server);
        ended.outcome.masked = pump.masked.into_inner().unwrap_or_default();
        Ok(ended)
    }

    /// Words the notes of a line from its job's report and the start and end of its `output`.
    fn ended(
        &self,
        index: usize,
        report: JobReport,
        output: &str,
        wishes: Arc<Wishes>,
        had_server: bool,
    ) -> Ended {
        let (line, requests) = (&self.permit.lines()[index], Arc::clone(&wishes.requests));
        let mut attempts = self.worth_a_note(line, &report, output);
        attempts.retain(|attempt| !wishes.has_granted(&attempt.denial));
        let JobReport { ending, reads, cwd, programs, killed, seen, changed_in_caches, .. } =
            report;
        let denials = attempts.iter().map(|attempt| attempt.denial.clone()).collect();
        let report = Report { ending, denials, reads, cwd, programs, killed };
        let way_to_grant = self.way_to_grant.as_deref();
        let noted = Notes {
            line: line.shell_text(),
            way_to_grant,
            has_asked_about_writes: matches!(self.writes, Writes::Live(_)) && requests.has_person(),
            has_asked_about_ports: self.permit.sandbox().is_agents_shell && requests.has_person(),
            had_server,
            ..Notes::new(&self.engine.places, self.plan)
        };
        let mut notes = noted.of(&report, &attempts);
        notes.extend(
            requests.take_notes().into_iter().chain(noted.on_variables(line, self.permit.env())),
        );
        notes.extend(noted.on_search_paths(&report, self.permit.env()));
        let was_cancelled = *self.is_cancelled.borrow() || *self.engine.is_interrupted.borrow();
        Ended {
            index,
            outcome: Outcome {
                notes,
                wanted: noted.wanted.take().without(&requests.declined()),
                granted_always: Default::default(),
                masked: Default::default(),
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
        }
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
            .filter(|attempt| !is_look_above(attempt, &self.engine.places.project))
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
        lines: Vec<Ended>,
        has_failed: Option<&Error>,
    ) -> Result<Vec<Outcome>, Error> {
        let Self { engine, plan, permit, run, view, way_to_grant, .. } = self;
        drop(self.backend);
        if let Some((layers, _lock)) = self.cache_layers {
            for folder in lines.iter().flat_map(|line| &line.changed_in_caches) {
                for cache in &permit.sandbox().files.caches {
                    uncover_users_files(cache, &layers, &folder.0);
                }
            }
        }
        let was_interrupted = has_failed.is_some() || lines.iter().any(Ended::was_interrupted);
        let ended =
            EndedCall { engine, plan, permit, run, view, way_to_grant, lines, was_interrupted };
        ended.settle(self.call, self.writes)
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
