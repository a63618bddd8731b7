//! Starts the sandbox that a permit describes, in the best view that this machine has.

use std::path::Path;
use std::sync::Arc;

use skillcage_changes::Call;
use skillcage_grants::View;
use skillcage_policy::{Permit, PermittedLine};
use skillcage_proxy::Proxy;
use skillcage_sandbox::{
    Connection, Job, Overlays, Report, SandboxError, Session, Setup, Stdio, probe,
};
use tokio::task::JoinSet;

use crate::engine::Engine;
use crate::error::Error;
use crate::network::{self, Requests};
use crate::portable::PortableSession;

/// Never from `PATH`, which the project may have a part in.
const SHELLS: &[&str] = &["/bin/bash", "/usr/bin/bash", "/run/current-system/sw/bin/bash"];

const NO_SHELL: &str = "there is no /bin/bash; install bash, or link it there";

pub(crate) enum Backend {
    Native { session: Session, shell: &'static str, proxy: Option<Arc<Proxy>> },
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
        let can_do_without =
            modules.peek().is_some() && permit.lines().iter().all(|line| line.portable().is_some());
        if !permit.allows_native() || (can_do_without && lacks_sandbox()) {
            call.restore_temporary_files()?;
            return Ok(Self::Portable(Box::new(PortableSession::open(
                &engine.wasm,
                permit,
                &call.paths,
            )?)));
        }
        modules.try_for_each(|module| engine.wasm.precompile(module, spec.limits).map(drop))?;
        let shell = SHELLS.iter().find(|shell| Path::new(shell).exists());
        let shell = shell.ok_or(SandboxError::Unavailable(NO_SHELL.into()))?;
        let proxy = network::proxy(permit, &engine.places)?;
        let launcher = engine.launcher;
        let certificates = proxy.as_ref().map(|proxy| proxy.ca_bundle());
        let skillcage_changes::CallPaths { dir, home, temp, layers } = call.paths.clone();
        let setup = Setup { view: View::Private, dir, home, temp, layers, certificates };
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
        Ok(Self::Native { session, shell, proxy })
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
