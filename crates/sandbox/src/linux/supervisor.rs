//! The supervisor process: builds the sandbox, confines itself, and runs jobs until its caller
//! is done or dead.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use rustix::process::getppid;
use serde::de::DeserializeOwned;
use skillcage_grants::{ProgramGuard, SandboxSpec, View};

use super::building::{BuildOrder, build};
use super::context::Sandbox;
use super::{channel, late_mounts, launch, namespaces, running, sys};
use crate::job::{Built, SandboxError, Setup, Stdio};

/// The answer to the description of a sandbox.
#[derive(serde::Serialize, serde::Deserialize)]
pub(super) enum Building {
    Done(Built),
    /// There is no private view. This supervisor is as it was, and takes another description.
    Declined(String),
    /// This supervisor has entered namespaces in advance, and cannot give the brokered view.
    Unfit,
    Failed(SandboxError),
}

/// Set before a supervisor is forked, to have it make its namespaces while its caller is still planning.
pub(super) static EXPECTS_PRIVATE_VIEW: AtomicBool = AtomicBool::new(false);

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
    let read_order = || -> io::Result<BuildOrder> {
        let (spec, guard, setup): (SandboxSpec, G, Setup) = channel::read_frame(&control)?;
        Ok(BuildOrder {
            spec,
            guard: Box::new(guard),
            setup,
            caller: caller.as_ref().and_then(|file| file.try_clone().ok()),
            parent: None,
        })
    };
    let (mut order, mut ids) = (
        None,
        EXPECTS_PRIVATE_VIEW.load(Ordering::Relaxed).then(namespaces::create).and_then(Result::ok),
    );
    let ids = loop {
        if let Some(ids) = ids {
            break ids;
        }
        let read = read_order()?;
        if read.setup.view == View::Brokered {
            return serve_jobs(&control, build(read));
        }
        match namespaces::check_owner(read.spec.files.project.as_deref())
            .and_then(|()| namespaces::create())
        {
            Ok(created) => (order, ids) = (Some(read), Some(created)),
            Err(cause) => channel::write_frame(&control, &Building::Declined(cause.to_string()))?,
        }
    };
    let (filled, (near, far)) = (namespaces::fill(ids), UnixStream::pair()?);
    let serve_in_namespaces = || {
        let order = order.map_or_else(read_order, Ok)?;
        if order.setup.view == View::Brokered {
            return channel::write_frame(&control, &Building::Unfit);
        }
        let checked =
            filled.and_then(|()| namespaces::check_owner(order.spec.files.project.as_deref()));
        let checked = checked.map_err(|cause| SandboxError::NoPrivateView(cause.to_string()));
        serve_jobs(
            &control,
            checked.and_then(|()| build(BuildOrder { parent: Some(far), ..order })),
        )
    };
    // The child is the first process of the PID namespace, so every job ends with it.
    let first = sys::fork(|| {
        let _ =
            rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL));
        i32::from(serve_in_namespaces().is_err())
    })?;
    release_stderr()?;
    late_mounts::serve(&near);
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
