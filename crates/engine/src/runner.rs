//! Runs the lines of one permit in one sandbox, and then settles what they have changed.

use std::io::{self, PipeReader};
use std::path::Path;
use std::sync::atomic::AtomicU64;

use skillcage_base::make_private_dir;
use skillcage_changes::{Call, CallEnd, Header, Settlement, Status};
use skillcage_files::Access;
use skillcage_grants::{Denial, Ending, FileReason, Limit, View};
use skillcage_policy::{ApprovalStatus, Permit, PermittedLine, Plan};
use skillcage_sandbox::{Report, SandboxError, Stdio};
use tokio::io::AsyncWrite;
use tokio::sync::{Notify, watch};

use crate::audit::{Event, RecordedEnding, Run, Written};
use crate::backend::Backend;
use crate::engine::Engine;
use crate::error::Error;
use crate::network::Requests;
use crate::notes::{Notes, quoted};
use crate::outcome::{ChangeReport, Outcome};
use crate::output::{Interruption, Pump, Reader, mask};
use crate::summary::shown_path;
use crate::surroundings;

const MAX_DROPPED_RECORDED: usize = 100;

/// A sandbox with what is needed to run a permit's lines in it.
pub(crate) struct Runner<'a> {
    engine: &'a Engine,
    /// Only for the words of notes and records.
    plan: &'a Plan,
    permit: &'a Permit,
    run_id: String,
    call: Call,
    backend: Backend,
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
        let header = Header::new(name, path, run.digest, commands);
        let call = Call::begin(
            &engine.places,
            header,
            approved,
            files,
            &surroundings::temp_dir(&engine.places),
        )?;
        let backend = Backend::open(engine, permit, &call)?;
        Ok(Self {
            engine,
            plan,
            permit,
            run_id: run.id,
            call,
            backend,
            is_cancelled: watch::Sender::default(),
        })
    }

    /// Stops every line that is running.
    pub(crate) fn cancel(&self) {
        self.is_cancelled.send_replace(true);
    }

    fn notes(&self) -> Notes<'a> {
        Notes {
            places: &self.engine.places,
            grants: self.plan.grants(),
            line: "",
            wanted: Default::default(),
        }
    }

    pub(crate) async fn run(
        &self,
        index: usize,
        stdin: Option<PipeReader>,
        sinks: Sinks<'_>,
    ) -> Result<Ended, Error> {
        let line = &self.permit.lines()[index];
        let pipes = || -> io::Result<_> {
            let ((stdout, stdout_end), (stderr, stderr_end)) = (io::pipe()?, io::pipe()?);
            let stderr_end =
                if sinks.stderr.is_some() { stderr_end } else { stdout_end.try_clone()? };
            let stdin = match stdin {
                Some(pipe) => pipe.into(),
                None => std::fs::File::open("/dev/null")?.into(),
            };
            Ok((
                stdout,
                stderr,
                Stdio { stdin, stdout: stdout_end.into(), stderr: stderr_end.into() },
            ))
        };
        let (stdout, stderr, stdio) = pipes().map_err(SandboxError::at("make pipes"))?;
        let validators = self.engine.validators()?;
        let budget = AtomicU64::new(self.permit.sandbox().limits.output_bytes);
        let pump = Pump { budget, validators, reader: sinks.reader, masked: Default::default() };
        let requests = Requests::new(
            self.engine,
            format!("{}/{index}", self.run_id),
            self.plan.owner().0.into(),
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
        let (report, on_stdout, on_stderr) = tokio::join!(
            self.backend.run(self.permit, line, stdio, stopped, &requests),
            carry(stdout, sinks.stdout),
            carry(stderr, sinks.stderr.unwrap_or(&mut nowhere))
        );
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
        self.add_hidden_paths(line, &mut report);
        let noted = Notes { line: line.shell_text(), ..self.notes() };
        let mut notes = noted.of(&report);
        notes.extend(
            requests.notes().into_iter().chain(noted.on_variables(line, self.permit.env())),
        );
        let was_cancelled = *self.is_cancelled.borrow() || *self.engine.is_interrupted.borrow();
        Ok(Ended {
            index,
            outcome: Outcome {
                notes,
                wanted: noted.wanted.take(),
                granted_always: requests.granted_always(),
                masked: pump.masked.into_inner().unwrap_or_default(),
                report,
                changes: ChangeReport::default(),
            },
            was_cancelled,
        })
    }

    /// What the line looked for in vain, and is there but not granted. The sandbox never hears of `test -L ~/x`.
    fn add_hidden_paths(&self, line: &PermittedLine, report: &mut Report) {
        let (rules, missed) = (&self.permit.sandbox().files, std::mem::take(&mut report.missed));
        let own_homes = self
            .call
            .paths
            .layers
            .iter()
            .map(|layer| layer.join(rules.home.strip_prefix("/").unwrap_or(&rules.home)));
        let own_homes: Vec<_> = own_homes.chain([self.call.paths.home.clone()]).collect();
        let is_named_in_vain = |relative: &&String| {
            report.ending != Ending::Exited(0)
                || !line.shell_text().contains('>')
                    && !own_homes.iter().any(|home| home.join(relative).exists())
        };
        let named = line
            .home_paths()
            .iter()
            .filter(is_named_in_vain)
            .map(|relative| rules.home.join(relative));
        let mut paths: Vec<_> = missed
            .iter()
            .map(std::path::PathBuf::from)
            .chain(named)
            .chain(self.outside_git_data(report))
            .filter(|path| path.exists())
            .collect();
        paths.retain(|path| {
            !rules.readable_trees().any(|tree| tree.starts_with(path) && tree != path)
        });
        let access = std::cell::LazyCell::new(|| Access::without_survey(rules.clone()));
        for path in paths {
            let text = path.display().to_string();
            let is_noted = report
                .denials
                .iter()
                .any(|denial| matches!(denial, Denial::Read { path, .. } if *path == text));
            if let Some(reason) =
                access.may_read(&skillcage_base::real_path(&path)).err().filter(|_| !is_noted)
            {
                let is_socket = path.metadata().is_ok_and(|found| {
                    std::os::unix::fs::FileTypeExt::is_socket(&found.file_type())
                });
                report.denials.push(if is_socket {
                    Denial::UnixSocket { path: text }
                } else {
                    Denial::Read { path: text, reason }
                });
            }
        }
    }

    /// git takes a directory that it cannot see for a broken repository, and says no more.
    fn outside_git_data(&self, report: &Report) -> Vec<std::path::PathBuf> {
        let has_failed = report.ending != Ending::Exited(0)
            && report.programs.iter().any(|path| path.ends_with("/git"));
        let Some(repository) = has_failed
            .then(|| skillcage_git::Repository::at(&self.engine.places.project))
            .flatten()
        else {
            return Vec::new();
        };
        let objects = repository.common_dir.join("objects");
        let shared = std::fs::read_to_string(objects.join("info/alternates")).unwrap_or_default();
        shared
            .lines()
            .map(|line| objects.join(line))
            .chain([repository.common_dir.join("HEAD")])
            .collect()
    }

    /// Applies or holds what the lines have changed, and records how each went.
    pub(crate) fn finish(
        self,
        mut lines: Vec<Ended>,
        has_failed: Option<&Error>,
    ) -> Result<Vec<Outcome>, Error> {
        let (notes, overlays) = (self.notes(), self.backend.overlays());
        let Self { engine, plan, permit, run_id, call, backend, .. } = self;
        drop(backend);
        let view = if overlays.is_empty() { View::Brokered } else { View::Private };
        let reports = || lines.iter().map(|line| &line.outcome.report);
        let is_part_of_change = |denial: &Denial| match denial {
            Denial::Write { reason: FileReason::NotApplied | FileReason::GitData, .. } => true,
            Denial::Write { reason: FileReason::Protected, path } => !permit
                .sandbox()
                .files
                .readable
                .iter()
                .any(|tree| Path::new(path).starts_with(tree)),
            _ => false,
        };
        let end = CallEnd {
            view,
            overlays,
            was_interrupted: has_failed.is_some()
                || lines.iter().any(|line| {
                    line.was_cancelled || !matches!(line.outcome.report.ending, Ending::Exited(_))
                }),
            was_refused: view == View::Brokered
                && reports().flat_map(|report| &report.denials).any(is_part_of_change),
            written_by_others: reports()
                .flat_map(|report| &report.written_by_others)
                .map(|path| path.0.clone())
                .collect(),
        };
        let overtaken = if view == View::Private { call.overtaken.clone() } else { Vec::new() };
        let recovered: Vec<_> = call.recovered.iter().map(|id| {
            format!("the files of a killed call were taken off the disk; `skillcage apply {id}` puts them back")
        }).collect();
        let settled = call.settle(&end, &engine.progress);
        let nothing = Settlement::default();
        let settlement = settled.as_ref().unwrap_or(&nothing);
        if let Some(Ended { outcome, .. }) = lines.last_mut() {
            outcome.notes.extend(notes.on_settlement(settlement, &overtaken));
            outcome
                .report
                .denials
                .extend(settlement.dropped.iter().take(MAX_DROPPED_RECORDED).cloned());
            outcome.changes = notes.report(settlement, view);
            outcome.changes.lines.extend(recovered);
            // With nothing to take back, the work is missing all the same.
            outcome.changes.status =
                outcome.changes.status.or(end.was_refused.then_some(Status::RolledBack));
        }
        if engine.advises_approvals {
            let approve = format!(
                " with: skillcage approve {} --",
                quoted(&shown_path(plan.owner().1, &engine.places))
            );
            let texts = lines.iter_mut().flat_map(|line| {
                line.outcome.notes.iter_mut().chain(&mut line.outcome.changes.lines)
            });
            texts.for_each(|text| *text = text.replacen(" with --", &approve, 1));
        }
        let runs: Vec<_> = lines.iter().map(|line| format!("{run_id}/{}", line.index)).collect();
        engine.record(lines.iter().zip(&runs).map(|(line, run)| {
            let Outcome {
                report: Report { programs, denials, killed, ending, .. }, changes, ..
            } = &line.outcome;
            let applied =
                settlement.change.as_ref().filter(|_| changes.status == Some(Status::Applied));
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
                    .map(|(_, change)| Written::list(change.entries()))
                    .unwrap_or_default(),
                written_count: applied.map_or(0, |(header, _)| header.paths),
                view,
                change: changes.id.as_deref(),
                change_status: changes.status,
            }
        }))?;
        settled?;
        Ok(lines.into_iter().map(|line| line.outcome).collect())
    }
}
