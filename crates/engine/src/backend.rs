//! Starts the sandbox that a permit describes, in the best view that this machine has.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use skillcage_changes::{Call, LiveFiles};
use skillcage_files::{Access, RealFiles};
use skillcage_grants::{FileRules, View};
use skillcage_policy::{Permit, PermittedLine};
use skillcage_proxy::Proxy;
use skillcage_sandbox::{
    Built, Connection, Contact, Job, JobReport, SandboxError, Session, Setup, Stdio, probe,
};
use tokio::task::JoinSet;

use crate::engine::Engine;
use crate::error::Error;
use crate::network::{self};
use crate::portable::PortableSession;
use crate::wishes::Wishes;

/// Never from `PATH`, which the project may have a part in.
const SHELLS: &[&str] = &["/bin/bash", "/usr/bin/bash", "/run/current-system/sw/bin/bash"];

const NO_SHELL: &str = "there is no /bin/bash; install bash, or link it there";

pub(crate) fn shell() -> Result<&'static str, SandboxError> {
    let found = SHELLS.iter().find(|shell| Path::new(shell).exists());
    found.copied().ok_or_else(|| SandboxError::Unavailable(NO_SHELL.into()))
}

pub(crate) fn shell_words(shell: &str, line: &PermittedLine) -> Vec<String> {
    [shell, "--noprofile", "--norc", "-c", "--", line.shell_text(), "bash"]
        .map(str::to_owned)
        .into()
}

pub(crate) enum Backend {
    Native { session: Session, shell: &'static str, proxy: Option<Arc<Proxy>> },
    Portable(Box<PortableSession>),
}

/// Where a call's writes go.
pub(crate) enum Writes {
    Live(LiveFiles),
    Preview {
        access: Box<Access>,
        overlays: Vec<(PathBuf, PathBuf)>,
        /// Each of git's indexes as it was when the call began.
        indexes: Vec<(PathBuf, File)>,
    },
}

/// A sandbox that is ready for its lines.
pub(crate) struct Opened {
    pub backend: Backend,
    pub view: View,
    pub writes: Writes,
    /// The sandbox's file rules, with what the walk of the project has added.
    pub rules: FileRules,
}

impl Backend {
    pub(crate) fn open(
        engine: &Engine,
        permit: &Permit,
        call: &Call,
        cache_layers: Option<&Path>,
    ) -> Result<Opened, Error> {
        let spec = permit.sandbox();
        let mut modules = permit.lines().iter().flat_map(PermittedLine::helpers).peekable();
        // Where there is a native sandbox, helpers run in it too.
        let lacks_sandbox = || {
            let needs = probe(spec.files.project.as_deref(), spec.max_landlock_abi);
            needs.iter().any(|capability| capability.remedy.is_some())
        };
        let can_do_without = !permit.allows_native()
            || (modules.peek().is_some()
                && permit.lines().iter().all(|line| line.portable().is_some()));
        let setup_for = |view| Setup {
            view,
            dir: call.dir.clone(),
            home: call.workspace.home(view),
            mount_point: call.workspace.mount_point(),
            cache_layers: cache_layers.unwrap_or(&call.dir).to_owned(),
            temp: call.temp.clone(),
            made: call.made.clone(),
            certificates: None,
            java_trust: Vec::new(),
        };
        if can_do_without && lacks_sandbox() {
            let setup = setup_for(View::Brokered);
            let session = PortableSession::open(&engine.wasm, permit, &setup)?;
            let files =
                call.live_files(Access::new(spec.files.clone(), vec![setup.home, setup.temp])?);
            let (backend, writes) = (Self::Portable(Box::new(session)), Writes::Live(files));
            return Ok(Opened { backend, view: View::Brokered, writes, rules: spec.files.clone() });
        }
        modules.try_for_each(|module| engine.wasm.precompile(module, spec.limits))?;
        // One that no line names may never be called, so its fault shows only if it is.
        let started = std::time::Instant::now();
        for module in &spec.helpers {
            let time = spec.limits.time.saturating_sub(started.elapsed());
            let _ = (!time.is_zero()).then(|| {
                engine.wasm.precompile(module, skillcage_grants::Limits { time, ..spec.limits })
            });
        }
        let shell = shell()?;
        let proxy = network::proxy(permit, engine)?;
        let launcher = engine.launcher;
        let (certificates, java_trust) = proxy.as_ref().map(|proxy| proxy.trust()).unzip();
        let open = |view| {
            let (certificates, java_trust) =
                (certificates.clone(), java_trust.clone().unwrap_or_default());
            let setup = Setup { certificates, java_trust, ..setup_for(view) };
            launcher
                .open(spec, permit.programs(), &setup)
                .map(|(session, built)| (session, built, view))
        };
        // git replaces its index by renaming, so this handle keeps what the copy starts from.
        let open_index =
            |dir: &PathBuf| Some((dir.join("index"), File::open(dir.join("index")).ok()?));
        let indexes = spec.files.git_dirs.iter().filter_map(open_index).collect();
        let (session, Built { is_live, overlays, findings }, view) =
            match open(spec.required_view.unwrap_or(View::Private)) {
                Err(SandboxError::NoPrivateView(_)) if spec.required_view.is_none() => {
                    open(View::Brokered)
                }
                opened => opened,
            }?;
        let access = Access::with_findings(spec.files.clone(), findings);
        let rules = access.rules.clone();
        let writes = if is_live {
            Writes::Live(call.live_files(access))
        } else {
            Writes::Preview { access: access.into(), overlays, indexes }
        };
        Ok(Opened { backend: Self::Native { session, shell, proxy }, view, writes, rules })
    }

    pub(crate) async fn run(
        &self,
        permit: &Permit,
        line: &PermittedLine,
        stdio: Stdio,
        stopped: impl Future<Output = ()>,
        wishes: &Arc<Wishes>,
        files: Option<Arc<dyn RealFiles>>,
    ) -> Result<JobReport, SandboxError> {
        let mut job =
            Job { argv: Vec::new(), env: permit.env().clone(), cwd: permit.cwd().to_owned() };
        let (session, shell, proxy) = match self {
            Self::Portable(session) => {
                let files = files
                    .ok_or_else(|| SandboxError::at("run its helpers")("they have no files"))?;
                return session.run(line, &job, stdio, stopped, files).await;
            }
            Self::Native { session, shell, proxy } => (session, shell, proxy),
        };
        let (mut connections, requests) = (JoinSet::new(), &wishes.requests);
        let connected = |contact| match (contact, proxy) {
            (Contact::Connection(Connection { host, aliases, port, stream }), Some(proxy)) => {
                while connections.try_join_next().is_some() {}
                connections.spawn(Arc::clone(proxy).serve(
                    (host, port),
                    aliases,
                    stream,
                    requests.clone(),
                ));
            }
            (Contact::Server(server), _) => wishes.servers.add(server),
            (Contact::Wish(wish), _) => {
                let wishes = Arc::clone(wishes);
                // A wish that gets no thread is dropped, and so refused.
                let _ = std::thread::Builder::new().spawn(move || wishes.answer(wish));
            }
            (Contact::Connection(_), None) => {}
        };
        job.argv = shell_words(shell, line);
        session.run(&job, stdio, stopped, requests.is_waiting.subscribe(), files, connected).await
    }
}
