//! Report mode: runs a plan's lines as they would run without skillcage, and records what they would have lacked.

use std::collections::BTreeMap;
use std::io::{self, PipeReader};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use skillcage_grants::{Ending, Limit};
use skillcage_policy::{PermittedLine, Plan, Request};
use skillcage_sandbox::{Job, SandboxError, Stdio, UnconfinedJob};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::unix::pipe::Receiver;
use tokio::sync::{oneshot, watch};

use crate::audit::{Event, Need, RecordedEnding, Run};
use crate::backend::{shell, shell_words};
use crate::engine::Engine;
use crate::error::Error;
use crate::notes::{Notes, note};
use crate::outcome::{Outcome, Report};
use crate::runner::{Sinks, pipes};
use crate::unconfined_uses::Uses;

const CHUNK_BYTES: usize = 64 << 10;

impl Engine {
    /// Runs line `index` of [`Plan::lines_to_run`].
    pub(crate) async fn run_unconfined(
        &self,
        plan: &Plan,
        (index, line): (usize, &PermittedLine),
        run: &Run,
        stdin: Option<PipeReader>,
        sinks: Sinks<'_>,
    ) -> Result<Outcome, Error> {
        let job = Job {
            argv: shell_words(shell()?, line),
            env: self.unconfined_env(plan),
            cwd: self.places.cwd.clone(),
        };
        let mut uses = Uses::new(self.sandbox_for(plan)?, plan.programs().clone(), &self.places)?;
        let (stdout, stderr, stdio): (_, _, Stdio) = pipes(stdin, sinks.stderr.is_some())?;
        let (running, (tell, ended), started) =
            (Arc::new(UnconfinedJob::default()), oneshot::channel(), Instant::now());
        let traced = Arc::clone(&running);
        let trace = move || {
            let report = traced.run(&job, stdio, |used, argv| uses.add(used, argv));
            drop(tell.send((report, uses)));
        };
        std::thread::Builder::new().spawn(trace).map_err(SandboxError::at("start a thread"))?;

        let (has_ended, mut nowhere) = (watch::Sender::new(false), tokio::io::sink());
        let wait = async {
            let result = self.wait_for_job(&running, ended).await;
            has_ended.send_replace(true);
            result
        };
        let ((ended, is_timed_out), (), ()) = tokio::join!(
            wait,
            carry(stdout, sinks.stdout, has_ended.subscribe()),
            carry(stderr, sinks.stderr.unwrap_or(&mut nowhere), has_ended.subscribe()),
        );
        let (report, uses) = ended.map_err(SandboxError::at("follow the command"))?;
        let report = report?;
        let ending = if is_timed_out { Ending::Stopped(Limit::Time) } else { report.ending };
        let seen = uses.finish();
        let mut report = Report {
            ending,
            denials: seen.attempts.iter().map(|attempt| attempt.denial.clone()).collect(),
            reads: Vec::new(),
            cwd: report.cwd,
            programs: seen.programs,
            killed: Vec::new(),
        };

        let notes = Notes { line: line.shell_text(), ..Notes::new(&self.places, plan) };
        notes.on_variables(line, plan.env());
        let mut wanted = notes.wanted_for(&seen.attempts);
        if started.elapsed() > plan.grants().limits().time && !plan.is_lasting() {
            wanted = wanted.with(Request {
                seconds: Some(2.0 * started.elapsed().as_secs_f64().ceil()),
                ..Request::default()
            });
        }
        let mut need = Need { wanted, hosts: seen.hosts, ..Need::default() };
        need.add_denials(report.denials.iter().chain(&seen.home_writes), &self.places);
        self.record_unconfined_outcome(run, index, &report, &need)?;

        // Nothing was refused, so the reader is told only why a command was cut off.
        report.denials.clear();
        let notes = Vec::from_iter(is_timed_out.then(|| note("timed out")));
        Ok(Outcome {
            report,
            notes,
            wanted: Request::default(),
            granted_always: Request::default(),
            masked: Default::default(),
            changes: Default::default(),
        })
    }

    fn unconfined_env(&self, plan: &Plan) -> BTreeMap<String, String> {
        let mut env = self.places.env.clone();
        env.extend(plan.variables.clone());
        // The client puts a plugin's programs on the path.
        let programs = plan.bundle_root().join("bin");
        if let Some(path) = env.get_mut("PATH").filter(|_| {
            plan.env().get("PATH").is_some_and(|own| own.ends_with(&*programs.to_string_lossy()))
        }) {
            *path = format!("{path}:{}", programs.display());
        }
        env
    }

    /// Gives what `ended` gets, and whether the job was killed for its time. Only the caller's own timeout holds.
    async fn wait_for_job<T>(
        &self,
        job: &UnconfinedJob,
        mut ended: oneshot::Receiver<T>,
    ) -> (Result<T, oneshot::error::RecvError>, bool) {
        let timeout =
            self.policy.timeout_flag().map(Duration::from_secs_f64).or(self.clients_timeout);
        let mut interrupted = self.is_interrupted.subscribe();
        let is_timed_out = tokio::select! {
            result = &mut ended => return (result, false),
            () = tokio::time::sleep(timeout.unwrap_or(Duration::MAX)) => true,
            _ = interrupted.wait_for(|is_set| *is_set) => false,
        };
        job.kill();
        (ended.await, is_timed_out)
    }

    fn record_unconfined_outcome(
        &self,
        run: &Run,
        index: usize,
        report: &Report,
        need: &Need,
    ) -> Result<(), Error> {
        let id = run.id_of_line(index);
        let outcome = Event::Outcome {
            run: &id,
            skill: &run.owner.skill,
            ending: RecordedEnding::Ended(report.ending),
            programs: &report.programs,
            denials: &report.denials,
            killed: &[],
            masked: &Default::default(),
            written: Vec::new(),
            written_count: 0,
            view: None,
            mode: None,
            change: None,
            change_status: None,
        };
        self.record([outcome].into_iter().chain(run.owner.event(Some(&id), need)))
    }
}

/// Copies a job's output until it has ended. What it has left running may then write on.
async fn carry(
    pipe: PipeReader,
    sink: &mut (dyn AsyncWrite + Unpin + Send),
    mut has_ended: watch::Receiver<bool>,
) {
    let copy = async {
        let (mut pipe, mut chunk) =
            (Receiver::from_owned_fd(OwnedFd::from(pipe))?, vec![0; CHUNK_BYTES]);
        loop {
            let length = tokio::select! {
                length = pipe.read(&mut chunk) => length?,
                _ = has_ended.wait_for(|is_set| *is_set) => break,
            };
            if length == 0 {
                return Ok(());
            }
            sink.write_all(&chunk[..length]).await?;
            sink.flush().await?;
        }
        let mut rest = vec![0; rustix::io::ioctl_fionread(&pipe)? as usize];
        pipe.read_exact(&mut rest).await?;
        sink.write_all(&rest).await?;
        sink.flush().await?;
        match rustix::io::read(&pipe, &mut chunk) {
            Ok(0) => Ok(()),
            _ => discard_rest(pipe.into_blocking_fd()?),
        }
    };
    // A reader that has gone closes the pipe, as it would without skillcage.
    let _: io::Result<()> = copy.await;
}

/// A daemon would die at its next write if nobody held the pipe.
fn discard_rest(pipe: OwnedFd) -> io::Result<()> {
    use std::process::{Command, Stdio};
    let mut reader =
        Command::new("cat").stdin(pipe).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    std::thread::Builder::new().spawn(move || reader.wait()).map(drop)
}
