//! The supervisor process: builds the sandbox, confines itself, and runs jobs until its caller
//! is done or dead.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;

use rustix::process::getppid;
use serde::de::DeserializeOwned;
use skillcage_grants::{ProgramGuard, SandboxSpec, View};

use super::building::{Order, build};
use super::context::Sandbox;
use super::{channel, late_mounts, launch, namespaces, running, sys};
use crate::job::{Built, SandboxError, Setup, Stdio};

/// The answer to the description of a sandbox.
#[derive(serde::Serialize, serde::Deserialize)]
pub(super) enum Building {
    Done(Built),
    /// There is no private view. This supervisor is as it was, and takes another description.
    Declined(String),
    Failed(SandboxError),
}

pub(super) fn run<G: ProgramGuard + DeserializeOwned>() -> ! {
    // A thread that died alone would leave its job waiting. Ending the process kills every job.
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |info| {
        report_panic(info);
        std::process::exit(101);
    }));
    std::process::exit(i32::from(serve::<G>().is_err()))
}

fn serve<G: ProgramGuard + DeserializeOwned>() -> io::Result<()> {
    sys::close_inherited_descriptors()?;
    // So that `killall skillcage` leaves it to clean up.
    rustix::thread::set_name(c"cage-supervisor")?;
    let control = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    sys::ignore_requests_to_stop();
    let caller = getppid().and_then(|pid| File::open(format!("/proc/{pid}/stat")).ok());
    let (spec, guard, setup) = loop {
        let (spec, guard, setup): (SandboxSpec, G, Setup) = channel::read_frame(&control)?;
        if setup.view == View::Brokered {
            return serve_jobs(
                &control,
                build(Order { spec, guard: Box::new(guard), setup, caller, parent: None }),
            );
        }
        match namespaces::check_owner(spec.files.project.as_deref())
            .and_then(|()| namespaces::create())
        {
            Ok(ids) => match namespaces::fill(ids) {
                Ok(()) => break (spec, guard, setup),
                Err(cause) => {
                    return serve_jobs(
                        &control,
                        Err(SandboxError::NoPrivateView(cause.to_string())),
                    );
                }
            },
            Err(cause) => channel::write_frame(&control, &Building::Declined(cause.to_string()))?,
        }
    };
    let (stage, (near, far)) = (setup.mount_point.clone(), UnixStream::pair()?);
    let order = Order { spec, guard: Box::new(guard), setup, caller, parent: Some(far) };
    // The child is the first process of the PID namespace, so every job ends with it.
    let first = sys::fork(|| {
        let _ =
            rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL));
        i32::from(serve_jobs(&control, build(order)).is_err())
    })?;
    release_stderr()?;
    late_mounts::serve(&near, &stage);
    if launch::reap(first) { Ok(()) } else { Err(io::ErrorKind::Other.into()) }
}

/// Whoever reads the caller's must not have to wait for the namespaces to go.
fn release_stderr() -> io::Result<()> {
    Ok(rustix::stdio::dup2_stderr(io::stdout())?)
}

fn serve_jobs(
    control: &UnixStream,
    built: Result<(Sandbox, Built), SandboxError>,
) -> io::Result<()> {
    let sandbox = match built {
        Ok((sandbox, built)) => {
            channel::write_frame(control, &Building::Done(built)).map(|()| sandbox)?
        }
        Err(error) => return channel::write_frame(control, &Building::Failed(error)),
    };
    let sandbox = &Arc::new(sandbox);
    thread::scope(|scope| {
        while let Ok((1, descriptors)) = channel::receive(control, &mut [0]) {
            let Ok([stdin, stdout, stderr, caller, gateway, operations]) =
                <[OwnedFd; 6]>::try_from(descriptors)
            else {
                continue;
            };
            scope.spawn(move || {
                let caller = UnixStream::from(caller);
                let job = channel::read_frame(&caller)?;
                let stdio = Stdio { stdin, stdout, stderr };
                channel::write_frame(
                    &caller,
                    &running::run_job(
                        sandbox,
                        &job,
                        stdio,
                        [gateway, operations],
                        [&caller, control],
                    ),
                )
            });
        }
    });

    release_stderr()
}
