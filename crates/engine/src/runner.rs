//! Runs one approved line in a sandbox, and carries its output and connections.

use std::io::{self, PipeReader};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use skillcage_base::printable;
use skillcage_files::{Change, ChangeKind};
use skillcage_grants::{Denial, Ending, FileReason, Limit};
use skillcage_policy::{Permit, PermittedLine, Plan};
use skillcage_proxy::Proxy;
use skillcage_sandbox::{Connection, Job, Report, SandboxError, Session, Stdio, probe};
use tokio::io::AsyncWrite;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;

use crate::audit::{Event, RecordedEnding};
use crate::engine::Engine;
use crate::error::Error;
use crate::network::{self, Requests};
use crate::notes::Notes;
use crate::outcome::Outcome;
use crate::output::{Interruption, mask, pump};
use crate::portable::PortableSession;
use crate::surroundings;

/// Never from `PATH`, which the project may have a part in.
const SHELLS: &[&str] = &["/bin/bash", "/usr/bin/bash", "/run/current-system/sw/bin/bash"];
const MAX_ENTRIES_LISTED: usize = 50;
const MAX_CHANGES_RECORDED: usize = 1000;

/// A sandbox with what is needed to run a plan's lines in it.
pub(crate) struct Runner<'a> {
    engine: &'a Engine,
    /// Only for the words of notes and records.
    plan: &'a Plan,
    permit: &'a Permit,
    run_id: String,
    backend: Backend,
    is_cancelled: watch::Sender<bool>,
}

/// Where a job's output goes. Without a second sink, stderr is merged into the first in order.
pub(crate) struct Sinks<'a> {
    pub stdout: &'a mut (dyn AsyncWrite + Unpin + Send),
    pub stderr: Option<&'a mut (dyn AsyncWrite + Unpin + Send)>,
}

enum Backend {
    Native { session: Session, shell: &'static str, proxy: Option<Arc<Proxy>> },
    Portable(Box<PortableSession>),
}

impl Backend {
    fn open(engine: &Engine, permit: &Permit) -> Result<Self, Error> {
        let (spec, temp_dir) = (permit.sandbox(), surroundings::temp_dir(&engine.places));
        let mut modules = permit.lines().iter().flat_map(PermittedLine::helpers).peekable();
        // Where there is a native sandbox, helpers run in it too.
        let lacks_sandbox = || {
            let needs = probe(spec.files.project.as_deref(), spec.max_landlock_abi);
            needs.iter().any(|capability| capability.remedy.is_some())
        };
        let can_do_without =
            modules.peek().is_some() && permit.lines().iter().all(|line| line.portable().is_some());
        if !permit.allows_native() || (can_do_without && lacks_sandbox()) {
            return Ok(Self::Portable(Box::new(PortableSession::open(
                &engine.wasm,
                permit,
                &temp_dir,
            )?)));
        }
        modules.try_for_each(|module| engine.wasm.precompile(module, spec.limits).map(drop))?;
        let shell = SHELLS.iter().find(|shell| Path::new(shell).exists());
        let shell = shell.ok_or(SandboxError::Unavailable("there is no /bin/bash".into()))?;
        let proxy = network::proxy(permit, &engine.places)?;
        // The proxy's tokens and key are in this process's memory by now.
        let launcher = if proxy.is_some() { engine.launcher.executing() } else { engine.launcher };
        let certificates = proxy.as_ref().map(|proxy| proxy.ca_bundle());
        let session = launcher.open(spec, permit.programs(), certificates, &temp_dir)?;
        Ok(Self::Native { session, shell, proxy })
    }

    async fn run(
        &self,
        permit: &Permit,
        line: &PermittedLine,
        stdio: Stdio,
        stopped: impl Future<Output = ()>,
        requests: &Arc<Requests>,
    ) -> Result<Report, SandboxError> {
        let job = Job { argv: Vec::new(), env: permit.env().clone(), cwd: permit.cwd().to_owned() };
        let (session, shell, proxy) = match self {
            Self::Portable(session) => return session.run(line, &job, stdio, stopped).await,
            Self::Native { session, shell, proxy } => (session, shell, proxy),
        };
        let argv = [shell, "--noprofile", "--norc", "-c", "--", line.shell_text(), "bash"]
            .map(str::to_owned)
            .into();
        let mut connections = JoinSet::new();
        let connected = |Connection { host, port, stream }| {
            while connections.try_join_next().is_some() {}
            if let Some(proxy) = proxy {
                connections.spawn(Arc::clone(proxy).serve(host, port, stream, requests.clone()));
            }
        };
        session.run(&Job { argv, ..job }, stdio, stopped, connected).await
    }
}

impl<'a> Runner<'a> {
    pub(crate) fn open(
        engine: &'a Engine,
        plan: &'a Plan,
        permit: &'a Permit,
        run_id: String,
    ) -> Result<Self, Error> {
        surroundings::prepare(&engine.places, &permit.sandbox().files)
            .map_err(SandboxError::at("make skillcage's state directory"))?;
        let backend = Backend::open(engine, permit)?;
        Ok(Self { engine, plan, permit, run_id, backend, is_cancelled: watch::Sender::default() })
    }

    pub(crate) async fn close(self) -> Result<(), Error> {
        match self.backend {
            Backend::Native { session, .. } => Ok(session.close().await?),
            Backend::Portable(session) => Ok(session.close()?),
        }
    }

    /// Kills every line that is running.
    pub(crate) fn cancel(&self) {
        self.is_cancelled.send_replace(true);
    }

    pub(crate) fn notes(&self) -> Notes<'_> {
        Notes { places: &self.engine.places, grants: self.plan.grants() }
    }

    pub(crate) async fn run(
        &self,
        index: usize,
        stdin: PipeReader,
        sinks: Sinks<'_>,
    ) -> Result<Outcome, Error> {
        let (line, run) = (&self.permit.lines()[index], format!("{}/{index}", self.run_id));
        let pipes = || -> io::Result<_> {
            let (stdout, stdout_end) = io::pipe()?;
            let (stderr, stderr_end) = io::pipe()?;
            let stderr_end =
                if sinks.stderr.is_some() { stderr_end } else { stdout_end.try_clone()? };
            Ok((
                stdout,
                stderr,
                Stdio { stdin: stdin.into(), stdout: stdout_end.into(), stderr: stderr_end.into() },
            ))
        };
        let (stdout, stderr, stdio) = pipes().map_err(SandboxError::at("make pipes"))?;
        let validators = self.engine.validators()?;
        let budget = AtomicU64::new(self.permit.sandbox().limits.output_bytes);
        let requests =
            Requests::new(self.engine.recorder.clone(), run.clone(), self.plan.owner().0.into());
        let mut nowhere = tokio::io::sink();
        let stop = Notify::new();
        let carry = async |pipe, sink| {
            let interruption = pump(pipe, sink, &budget, validators)
                .await
                .err()
                .filter(|cause| !matches!(cause, Interruption::ReaderGone));
            interruption.inspect(|_| stop.notify_one())
        };
        let mut cancellation = self.is_cancelled.subscribe();
        let stopped = async {
            tokio::select! {
                () = stop.notified() => {}
                _ = cancellation.wait_for(|is_cancelled| *is_cancelled) => {}
            }
        };
        let running = self.backend.run(self.permit, line, stdio, stopped, &requests);
        let (report, on_stdout, on_stderr) = tokio::join!(
            running,
            carry(stdout, sinks.stdout),
            carry(stderr, sinks.stderr.unwrap_or(&mut nowhere))
        );

        let mut report = report?;
        match on_stdout.or(on_stderr) {
            Some(Interruption::Broken(error)) => return Err(*error),
            Some(_) => report.ending = Ending::Stopped(Limit::Output),
            None => {}
        }
        self.add_hidden_home_paths(line, &mut report);
        let mut notes = self.notes().of(&report);
        notes.extend(requests.notes());
        let outcome = Outcome { written: self.written(&report.changes), notes, report };
        self.record(&run, &outcome.report).map(|()| outcome)
    }

    fn record(&self, run: &str, report: &Report) -> Result<(), Error> {
        let Report { programs, denials, killed, changes, .. } = report;
        let ending = if *self.is_cancelled.borrow() {
            RecordedEnding::Cancelled
        } else {
            RecordedEnding::Ended(report.ending)
        };
        let written = &changes[..changes.len().min(MAX_CHANGES_RECORDED)];
        let skill = self.plan.owner().0;
        self.engine.record([Event::Outcome {
            run,
            skill,
            ending,
            programs,
            denials,
            killed,
            written,
            written_count: changes.len(),
        }])
    }

    /// `test -f ~/x` looks in the private `HOME`, and the sandbox never hears of it.
    fn add_hidden_home_paths(&self, line: &PermittedLine, report: &mut Report) {
        for relative in line.home_paths() {
            let real = self.engine.places.home.join(relative);
            let is_linked = Path::new(relative)
                .ancestors()
                .any(|above| self.permit.sandbox().home_links.contains_key(above));
            let path = real.display().to_string();
            let is_noted = report
                .denials
                .iter()
                .any(|denial| matches!(denial, Denial::Read { path: noted, .. } if *noted == path));
            if !is_linked && !is_noted && real.exists() {
                report.denials.push(Denial::Read { path, reason: FileReason::NotGranted });
            }
        }
    }

    /// Scratch files and git's data are left out, and a new directory stands for all that is in it.
    fn written(&self, changes: &[Change]) -> Vec<String> {
        let files = &self.permit.sandbox().files;
        let is_told = |change: &&Change| {
            let path = Path::new(&change.path);
            let is_granted = files.project.iter().any(|project| path.starts_with(project))
                || files.allow_write.iter().any(|grant| grant.matches(path));
            is_granted
                && !files.git_dirs.iter().chain(&files.data_dir).any(|dir| path.starts_with(dir))
        };
        let changes: Vec<_> = changes.iter().filter(is_told).collect();
        let mut lines = Vec::new();
        let mut index = 0;
        while let Some(change) = changes.get(index) {
            let is_inside = |other: &&&Change| {
                other.kind == change.kind && Path::new(&other.path).starts_with(&change.path)
            };
            let inside = changes[index + 1..].iter().take_while(is_inside).count();
            let verb = match change.kind {
                ChangeKind::Created => "created",
                ChangeKind::Changed => "changed",
                ChangeKind::Removed => "removed",
            };
            let shown = printable(&mask(&self.notes().shown(&change.path)), &[]);
            let is_summed_up = inside > MAX_ENTRIES_LISTED && change.kind != ChangeKind::Changed;
            lines.push(if is_summed_up {
                format!("{verb} {shown}/ with {inside} entries")
            } else {
                format!("{verb} {shown}")
            });
            index += 1 + if is_summed_up { inside } else { 0 };
        }
        lines
    }
}
