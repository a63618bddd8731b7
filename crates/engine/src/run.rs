//! Runs one approved line in a sandbox, and carries its output and connections.

use std::io::{self, PipeReader};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use skillcage_policy::{Approval, Switch};
use skillcage_proxy::Proxy;
use skillcage_sandbox::files::{Change, ChangeKind};
use skillcage_sandbox::{
    Connection, Denial, Ending, FileReason, Job, Limit, Report, SandboxError, Session, Spec, Stdio,
    probe,
};
use skillcage_skill::Skill;
use tokio::io::AsyncWrite;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;

use crate::network::{self, Requests};
use crate::notes::Notes;
use crate::output::{Interruption, mask, printable, pump};
use crate::portable::PortableSession;
use crate::{Engine, Error, Plan, confinement, helpers};

/// Never from `PATH`, which the project may have a part in.
const SHELLS: &[&str] = &["/bin/bash", "/usr/bin/bash", "/run/current-system/sw/bin/bash"];
const MAX_ENTRIES_LISTED: usize = 50;

/// How one command line went.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Outcome {
    /// What the sandbox saw.
    #[serde(flatten)]
    pub report: Report,
    /// One line for each denial, killed process and limit, starting with `[skillcage:`.
    pub notes: Vec<String>,
    /// One line for each file that it left changed, such as `created out.html`.
    pub written: Vec<String>,
}

/// A sandbox with what is needed to run a plan's lines in it.
pub(crate) struct Runner<'a> {
    engine: &'a Engine,
    plan: &'a Plan,
    spec: Spec,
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

impl<'a> Runner<'a> {
    pub(crate) fn open(engine: &'a Engine, skill: &Skill, plan: &'a Plan) -> Result<Self, Error> {
        let approvals = plan.approvals()?;
        let mut spec = engine.sandbox_for(skill, plan);
        confinement::prepare(&engine.places, &spec.files)
            .map_err(SandboxError::at("make skillcage's state directory"))?;
        let mut modules = approvals.iter().flat_map(|approval| approval.helpers()).peekable();
        // Where there is a native sandbox, helpers get it as a second wall.
        let lacks_sandbox = || {
            probe(spec.files.project.as_deref(), spec.max_landlock_abi)
                .iter()
                .any(|capability| capability.remedy.is_some())
        };
        let can_do_without = modules.peek().is_some()
            && approvals.iter().all(|approval| approval.portable().is_some());
        if engine.policy.switched_off(Switch::Native).is_some()
            || (can_do_without && lacks_sandbox())
        {
            let session =
                PortableSession::open(engine, &spec, &approvals, helpers::limits(&plan.grants))?;
            return Ok(Self {
                engine,
                plan,
                spec,
                is_cancelled: watch::Sender::default(),
                backend: Backend::Portable(Box::new(session)),
            });
        }
        for module in modules {
            let cache_entry = engine.precompile(module, spec.limits)?.cache_entry;
            spec.files.readable.extend(cache_entry.into_iter().chain(engine.executable.clone()));
        }
        let shell = SHELLS
            .iter()
            .find(|shell| Path::new(shell).exists())
            .ok_or(SandboxError::Unavailable("there is no /bin/bash".into()))?;
        let proxy = network::proxy(engine, plan, &mut spec)?;
        // The proxy's tokens and key are in this process's memory by now.
        let launcher = if proxy.is_some() { engine.launcher.executing() } else { engine.launcher };
        let session = launcher.open(&spec, &plan.rules, &confinement::temp_dir(&engine.places))?;
        Ok(Self {
            engine,
            plan,
            spec,
            is_cancelled: watch::Sender::default(),
            backend: Backend::Native { session, shell, proxy },
        })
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
        Notes { places: &self.engine.places, grants: &self.plan.grants }
    }

    pub(crate) async fn run(
        &self,
        index: usize,
        approval: &Approval,
        stdin: PipeReader,
        sinks: Sinks<'_>,
    ) -> Result<Outcome, Error> {
        let pipes = || -> io::Result<_> {
            let (stdout, stdout_end) = io::pipe()?;
            let (stderr, stderr_end) = io::pipe()?;
            let stderr_end =
                if sinks.stderr.is_some() { stderr_end } else { stdout_end.try_clone()? };
            Ok((stdout, stderr, Stdio([stdin.into(), stdout_end.into(), stderr_end.into()])))
        };
        let (stdout, stderr, stdio) = pipes().map_err(SandboxError::at("make pipes"))?;
        let job = Job {
            argv: Vec::new(),
            env: self.plan.env.clone(),
            cwd: self.engine.places.cwd.clone(),
        };
        let validators = self.engine.validators()?;
        let budget = AtomicU64::new(self.plan.grants.output_bytes());
        let requests = Requests::new(self.engine, self.plan, index);
        let mut connections = JoinSet::new();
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
        let running = async {
            match &self.backend {
                Backend::Portable(session) => session.run(approval, &job, stdio, stopped).await,
                Backend::Native { session, shell, proxy } => {
                    let argv =
                        [shell, "--noprofile", "--norc", "-c", "--", approval.shell_text(), "bash"]
                            .map(str::to_owned)
                            .into();
                    let connected = |Connection { host, port, stream }| {
                        while connections.try_join_next().is_some() {}
                        if let Some(proxy) = proxy {
                            connections.spawn(Arc::clone(proxy).serve(
                                host,
                                port,
                                stream,
                                requests.clone(),
                            ));
                        }
                    };
                    session.run(&Job { argv, ..job }, stdio, stopped, connected).await
                }
            }
        };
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
        self.add_hidden_home_paths(approval, &mut report);
        let mut notes = self.notes().of(&report);
        notes.extend(requests.notes());
        let outcome = Outcome { written: self.written(&report.changes), notes, report };
        self.engine
            .record_outcome(self.plan, index, &outcome, *self.is_cancelled.borrow())
            .map(|()| outcome)
    }

    /// `test -f ~/x` looks in the private `HOME`, and the sandbox never hears of it.
    fn add_hidden_home_paths(&self, approval: &Approval, report: &mut Report) {
        for relative in approval.home_paths() {
            let real = self.engine.places.home.join(relative);
            let is_linked = Path::new(relative)
                .ancestors()
                .any(|above| self.spec.home_links.contains_key(above));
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
        let files = &self.spec.files;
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
