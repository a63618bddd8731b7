//! The caller's side: starts a supervisor and hands it jobs.

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use rustix::process::Pid;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, Interest};
use tokio::sync::watch;

use serde::Serialize;

use skillcage_files::RealFiles;
use skillcage_grants::{ProgramGuard, SandboxSpec, View};

use super::channel::GatewayMessage;
use super::probe::probe;
use super::supervisor::Building;
use super::tree::lock;
use super::{channel, launch, real_files, supervisor};
use crate::Service;
use crate::job::{
    Built, Connection, Contact, Job, JobReport, OpenWish, SandboxError, Server, Setup, Stdio,
};

/// A supervisor that waits for its sandbox.
static SPARE: Mutex<Option<(UnixStream, Pid)>> = Mutex::new(None);

/// Ends the supervisor of [`Launcher::prefork`] when it is dropped, if nothing has used it.
#[derive(Debug)]
#[must_use]
pub struct Prefork(());

impl Drop for Prefork {
    fn drop(&mut self) {
        if let Some((control, supervisor)) = lock(&SPARE).take() {
            drop(control);
            launch::reap(supervisor);
        }
    }
}

/// Proof that this executable turns into a supervisor when it is started as one.
#[derive(Clone, Copy, Debug)]
pub struct Launcher {
    supervise: fn() -> !,
}

impl Launcher {
    /// Call it first in `main`. In a supervisor it does not return.
    pub fn install<G: ProgramGuard + DeserializeOwned>() -> Self {
        launch::run_if_asked(supervisor::run::<G>);
        Self { supervise: supervisor::run::<G> }
    }

    /// Forks a supervisor for the first sandbox, which is faster than starting one later. Call it at
    /// the start of `main`, before any variable is read. It does nothing once there is a second thread.
    pub fn prefork(self, expects_private_view: bool) -> Prefork {
        supervisor::EXPECTS_PRIVATE_VIEW
            .store(expects_private_view, std::sync::atomic::Ordering::Relaxed);
        let fork = |(control, far_end): (UnixStream, UnixStream)| {
            Ok((control, launch::fork(far_end.into(), self.supervise)?))
        };
        *lock(&SPARE) = UnixStream::pair().and_then(fork).ok();
        Prefork(())
    }

    /// Starts a sandbox, and waits until it is built. `guard` must be of the installed type.
    pub fn open(
        self,
        spec: &SandboxSpec,
        guard: &impl Serialize,
        setup: &Setup,
    ) -> Result<(Session, Built), SandboxError> {
        let capabilities = probe(spec.files.project.as_deref(), spec.max_landlock_abi);
        if let Some(missing) =
            capabilities.into_iter().find(|capability| capability.remedy.is_some())
        {
            return Err(SandboxError::Unavailable(format!("{}: {}", missing.name, missing.found)));
        }

        if let Some(name) = super::probe::misjudged_file_system(spec.files.project.as_deref())
            .filter(|_| setup.view == View::Brokered)
        {
            return Err(SandboxError::Unavailable(format!(
                "file system: the project is on {name}, which Landlock misjudges in the brokered view"
            )));
        }
        let start = || -> io::Result<(UnixStream, Pid, Building)> {
            let spare = lock(&SPARE).take();
            let (control, supervisor) = spare.map_or_else(start_supervisor, Ok)?;
            channel::write_frame(&control, &(spec, guard, setup))?;
            let building = channel::read_frame(&control)?;
            Ok((control, supervisor, building))
        };
        let (control, supervisor, building) =
            start().map_err(SandboxError::at("start its supervisor"))?;
        match building {
            Building::Done(built) => Ok((Session { control, supervisor, view: setup.view }, built)),
            Building::Declined(cause) => {
                let unused = lock(&SPARE).replace((control, supervisor));
                drop(unused.map(|(control, supervisor)| Session {
                    control,
                    supervisor,
                    view: View::Brokered,
                }));
                Err(SandboxError::NoPrivateView(cause))
            }
            Building::Unfit => {
                launch::reap(supervisor);
                self.open(spec, guard, setup)
            }
            Building::Failed(error) => {
                launch::reap(supervisor);
                Err(error)
            }
        }
    }
}

fn start_supervisor() -> io::Result<(UnixStream, Pid)> {
    let (control, far_end) = UnixStream::pair()?;
    Ok((control, launch::execute(far_end.into())?))
}

/// A running sandbox. Dropping it ends every job.
#[derive(Debug)]
pub struct Session {
    control: UnixStream,
    supervisor: Pid,
    view: View,
}

impl Session {
    /// Runs a job to its end. It is asked to stop when `cancelled` completes, and soon killed, as it is if the future is dropped.
    ///
    /// `connected` gets what the job wants of the network. While `is_waiting` is set, its time limit waits too.
    /// `files` carries out the writes of a live call.
    pub async fn run(
        &self,
        job: &Job,
        stdio: Stdio,
        cancelled: impl Future<Output = ()>,
        mut is_waiting: watch::Receiver<bool>,
        files: Option<Arc<dyn RealFiles>>,
        mut connected: impl FnMut(Contact),
    ) -> Result<JobReport, SandboxError> {
        let exchange = async {
            let (near, far) = UnixStream::pair()?;
            let (gateway, far_gateway) = channel::packet_pair()?;
            let (operations, far_operations) = channel::packet_pair()?;
            if let Some(files) = files {
                std::thread::Builder::new()
                    .spawn(move || real_files::serve(&operations, &files))?;
            }
            let Stdio { stdin, stdout, stderr } = stdio;
            channel::send(
                &self.control,
                b"j",
                &[
                    stdin.as_fd(),
                    stdout.as_fd(),
                    stderr.as_fd(),
                    far.as_fd(),
                    far_gateway.as_fd(),
                    far_operations.as_fd(),
                ],
            )?;
            drop((stdin, stdout, stderr, far, far_gateway, far_operations));

            let mut near = asynchronous(near)?;
            near.write_all(&channel::frame(job)?).await?;
            let (mut reports, mut requests) = near.split();
            let cancel = async {
                let mut cancelled = std::pin::pin!(cancelled);
                loop {
                    tokio::select! {
                      () = &mut cancelled => return requests.shutdown().await,
                      Ok(()) = is_waiting.changed() => { let state = u8::from(*is_waiting.borrow()); requests.write_all(&[state]).await? }
                    }
                }
            };
            tokio::select! {
                report = read_frame(&mut reports) => report,
                Err(error) = cancel => Err(error),
                Err(error) = accept_connections(gateway, &mut connected) => Err(error),
            }
        };
        exchange.await.map_err(SandboxError::at("hear from its supervisor"))?
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.control.shutdown(Shutdown::Write);
        let supervisor = self.supervisor;
        // The kernel takes some milliseconds over the namespaces, and nothing depends on that.
        let reap_later = || std::thread::Builder::new().spawn(move || launch::reap(supervisor));
        if self.view == View::Brokered || reap_later().is_err() {
            launch::reap(supervisor);
        }
    }
}

fn asynchronous(stream: UnixStream) -> io::Result<tokio::net::UnixStream> {
    stream.set_nonblocking(true)?;
    stream.try_into()
}

async fn read_frame<T: DeserializeOwned>(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    let length = stream.read_u64_le().await?;
    let mut json = Vec::new();
    stream.take(length).read_to_end(&mut json).await?;
    Ok(serde_json::from_slice(&json)?)
}

async fn accept_connections(
    gateway: OwnedFd,
    connected: &mut impl FnMut(Contact),
) -> io::Result<()> {
    let gateway = asynchronous(gateway.into())?;
    let mut message = vec![0; 64 << 10];
    loop {
        let (length, mut descriptors) = gateway
            .async_io(Interest::READABLE, || channel::receive(&gateway, &mut message))
            .await?;
        let Some(stream) = descriptors.pop() else { return Ok(()) };
        connected(match serde_json::from_slice(message.get(..length).unwrap_or_default())? {
            GatewayMessage::Connection { mut names, port } => Contact::Connection(Connection {
                host: names.remove(0),
                aliases: names,
                port,
                stream: stream.into(),
            }),
            GatewayMessage::Server { port, has_fixed_port } => {
                Contact::Server(Server { port, has_fixed_port, channel: stream })
            }
            GatewayMessage::Wish { wish, program } => {
                Contact::Wish(OpenWish { wish, program, channel: stream })
            }
        });
    }
}

impl OpenWish {
    /// `descriptor` is the file or connection.
    pub fn grant(self, descriptor: &OwnedFd) -> io::Result<()> {
        Ok(channel::send(&self.channel, b"y", &[descriptor.as_fd()])?)
    }
}

impl Service {
    /// No socket has this abstract name. The broker answers for it.
    fn socket_name(self) -> &'static [u8] {
        match self {
            Self::Signing => b"skillcage/signing",
            Self::Pages => b"skillcage/pages",
        }
    }

    /// Connects a program in the sandbox to this service.
    pub fn connect(self) -> io::Result<UnixStream> {
        use std::os::linux::net::SocketAddrExt;
        UnixStream::connect_addr(&std::os::unix::net::SocketAddr::from_abstract_name(
            self.socket_name(),
        )?)
    }

    pub(super) fn with_socket_name(name: &[u8]) -> Option<Self> {
        [Self::Signing, Self::Pages].into_iter().find(|service| service.socket_name() == name)
    }
}

impl Server {
    /// Lets whoever connects to `listener` reach it, until the job ends.
    pub fn publish(&self, listener: OwnedFd) -> io::Result<()> {
        Ok(channel::send(&self.channel, b"l", &[listener.as_fd()])?)
    }
}
