//! Starts the sandbox that a permit describes, in the best view that this machine has.

use std::path::Path;
use std::sync::Arc;

use skillcage_base::Places;
use skillcage_changes::Call;
use skillcage_grants::View;
use skillcage_policy::{Permit, PermittedLine};
use skillcage_proxy::Proxy;
use skillcage_sandbox::{
    Connection, Contact, Job, Overlays, Report, SandboxError, Session, Setup, Stdio, probe,
};
use tokio::task::JoinSet;

use crate::engine::Engine;
use crate::error::Error;
use crate::network::{self, Requests};
use crate::portable::PortableSession;
use crate::signing::{SOCKET_VARIABLE, Signer};

/// Never from `PATH`, which the project may have a part in.
const SHELLS: &[&str] = &["/bin/bash", "/usr/bin/bash", "/run/current-system/sw/bin/bash"];

const NO_SHELL: &str = "there is no /bin/bash; install bash, or link it there";

pub(crate) enum Backend {
    Native {
        session: Session,
        shell: &'static str,
        proxy: Option<Arc<Proxy>>,
        signer: Option<Box<Signer>>,
    },
    Portable(Box<PortableSession>),
}

impl Backend {
    pub(crate) fn open(engine: &Engine, permit: &Permit, call: &Call) -> Result<Self, Error> {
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
        if can_do_without && lacks_sandbox() {
            call.restore_temporary_files()?;
            return Ok(Self::Portable(Box::new(PortableSession::open(
                &engine.wasm,
                permit,
                &call.paths,
            )?)));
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
        let shell = SHELLS.iter().find(|shell| Path::new(shell).exists());
        let shell = shell.ok_or(SandboxError::Unavailable(NO_SHELL.into()))?;
        let proxy = network::proxy(permit, &engine.places)?;
        let launcher = engine.launcher;
        let (certificates, java_trust) = proxy.as_ref().map(|proxy| proxy.trust()).unzip();
        let skillcage_changes::CallPaths { dir, home, temp, layers } = call.paths.clone();
        let setup = Setup {
            view: View::Private,
            dir,
            home,
            temp,
            layers,
            certificates,
            java_trust: java_trust.unwrap_or_default(),
        };
        let private = (spec.required_view != Some(View::Brokered))
            .then(|| launcher.open(spec, permit.programs(), &setup));
        let session = match private {
            None | Some(Err(SandboxError::NoPrivateView(_)))
                if spec.required_view != Some(View::Private) =>
            {
                call.restore_temporary_files()?;
                launcher.open(spec, permit.programs(), &Setup { view: View::Brokered, ..setup })?
            }
            opened => opened.unwrap_or(Err(SandboxError::NoPrivateView(String::new())))?,
        };
        let places =
            || Places { env: network::unconfined_env(&engine.places), ..engine.places.clone() };
        let signer =
            permit.signs_commits().then(|| Signer::open(&call.paths.temp, places()).map(Box::new));
        let signer = signer.transpose().map_err(SandboxError::at("offer signing"))?;
        Ok(Self::Native { session, shell, proxy, signer })
    }

    /// There are none in the brokered view.
    pub(crate) fn overlays(&self) -> Overlays {
        if let Self::Native { session, .. } = self {
            session.overlays().clone()
        } else {
            Vec::new()
        }
    }

    pub(crate) async fn run(
        &self,
        permit: &Permit,
        line: &PermittedLine,
        stdio: Stdio,
        stopped: impl Future<Output = ()>,
        requests: &Arc<Requests>,
    ) -> Result<Report, SandboxError> {
        let mut job = Job {
            argv: Vec::new(),
            env: permit.env().clone(),
            cwd: permit.cwd().to_owned(),
            search_programs: line.search_programs().clone(),
        };
        let (session, shell, proxy, signer) = match self {
            Self::Portable(session) => return session.run(line, &job, stdio, stopped).await,
            Self::Native { session, shell, proxy, signer } => (session, shell, proxy, signer),
        };
        let argv = [shell, "--noprofile", "--norc", "-c", "--", line.shell_text(), "bash"]
            .map(str::to_owned)
            .into();
        let mut connections = JoinSet::new();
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
            (Contact::Server(server), _) => {
                let requests = Arc::clone(requests);
                std::thread::spawn(move || requests.offer(server));
            }
            (Contact::Connection(_), None) => {}
        };
        job.env.extend(
            signer
                .iter()
                .map(|signer| (SOCKET_VARIABLE.into(), signer.socket.display().to_string())),
        );
        job.argv = argv;
        let signing = async {
            match signer {
                Some(signer) => signer.serve().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
         report = session.run(&job, stdio, stopped, requests.is_waiting.subscribe(), connected) => report,
         never = signing => never,
        }
    }
}
