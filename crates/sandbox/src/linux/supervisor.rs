//! The supervisor process: builds the sandbox, confines itself, and runs jobs until its caller
//! is done or dead.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, RwLock};
use std::thread;

use rustix::fs::Mode;
use rustix::process::getppid;
use rustix::thread::{
    CapabilitySet, CapabilitySets, clear_ambient_capability_set,
    remove_capability_from_bounding_set, set_capabilities, set_no_new_privs,
};

use serde::de::DeserializeOwned;
use skillcage_files::{Access, OwnHome, SurveyedProject};
use skillcage_grants::{ProgramGuard, SandboxSpec, View, WriteMode};

use super::context::{Sandbox, Writes};
use super::view::Layout;
use super::{channel, landlock, launch, mounts, namespaces, running, search, sys};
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
            return serve_jobs(&control, build(spec, Box::new(guard), &setup, caller));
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
    // The child is the first process of the PID namespace, so every job ends with it.
    let first = sys::fork(|| {
        let _ =
            rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL));
        i32::from(serve_jobs(&control, build(spec, Box::new(guard), &setup, caller)).is_err())
    })?;
    release_stderr()?;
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

fn build(
    spec: SandboxSpec,
    guard: Box<dyn ProgramGuard>,
    setup: &Setup,
    caller: Option<File>,
) -> Result<(Sandbox, Built), SandboxError> {
    let is_private = setup.view == View::Private;
    let made = rustix::fs::stat(&setup.dir).map_err(SandboxError::at("find its folder"))?;
    let needs_overlay =
        super::probe::misjudged_file_system(spec.files.project.as_deref()).is_some();
    let is_live = !is_private || (spec.write_mode == WriteMode::Live && !needs_overlay);
    let home = if is_private { spec.files.home.clone() } else { setup.home.clone() };
    let may_search = spec.only_reads && !spec.records_reads;
    let surveyed_project = may_search.then(|| SurveyedProject::open(&spec.files)).flatten();
    let (mut private_view, mut overlays, mut uppers) = (None, Vec::new(), Vec::new());
    let handle = rustix::fs::OFlags::PATH | rustix::fs::OFlags::CLOEXEC;
    let own_home_folder =
        is_private.then(|| rustix::fs::open(&setup.home, handle, Mode::empty()).ok()).flatten();
    let survey = |private| {
        Access::new(spec.files.clone(), private).map_err(SandboxError::at("look for secret files"))
    };
    let access = if is_private {
        let access = survey(vec![setup.temp.clone()])?;
        // An overlay doubles the cost of a walk, so lines that only read get the project itself.
        let copies_project = !is_live && (needs_overlay || !spec.only_reads);
        let layout =
            private_view.insert(Layout::of(&access, setup, &spec.sockets, is_live, copies_project));
        (overlays, uppers) = mounts::enter(layout, &spec, setup)
            .map_err(|cause| SandboxError::NoPrivateView(cause.to_string()))?;
        drop_privileges().map_err(SandboxError::at("drop its privileges"))?;
        access
    } else {
        drop_privileges().map_err(SandboxError::at("drop its privileges"))?;
        OwnHome::furnish_with_links(&home, &spec, setup.certificates.as_deref(), &setup.dir)
            .map_err(SandboxError::at("fill its home"))?;
        survey(vec![home.clone(), setup.temp.clone()])?
    };
    let landlock_abi = landlock::abi(spec.max_landlock_abi);
    let system_files = if surveyed_project.is_some() { search::SYSTEM_FILES } else { &[] };
    let (ruleset, covered) =
        landlock::job_ruleset(landlock_abi, &access, private_view.as_ref(), system_files)
            .map_err(SandboxError::at("build its Landlock rules"))?;
    if !is_private {
        let own = landlock::supervisor_ruleset(landlock_abi, &access)
            .map_err(SandboxError::at("build its Landlock rules"))?;
        sys::landlock_restrict(own.as_fd()).map_err(SandboxError::at("confine its supervisor"))?;
    }
    let is_foreign =
        |project: &PathBuf| rustix::fs::stat(project).is_ok_and(|status| status.st_uid != 0);
    let built = Built { is_live, overlays, findings: access.findings() };
    let sandbox = Sandbox {
        is_root_in_anothers_project: rustix::process::geteuid().is_root()
            && access.rules.project.iter().any(is_foreign),
        writes: Mutex::new(Writes::before_any(private_view.as_ref().filter(|_| !is_live))),
        home_mount: private_view
            .as_ref()
            .and_then(|view| super::own_home::mount_at(view.home.as_ref()?)),
        access,
        is_live,
        own_home_folder,
        made: setup.made.clone(),
        cache_copies: Mutex::default(),
        guard,
        spec,
        private_view,
        caller,
        uppers,
        home,
        java_trust: setup.java_trust.clone(),
        temp: setup.temp.clone(),
        start: (made.st_mtime, made.st_mtime_nsec.cast_signed()),
        landlock_abi,
        ruleset,
        covered: RwLock::new(covered),
        surveyed_project,
        has_written: false.into(),
        umask: rustix::process::umask(Mode::empty()),
    };
    Ok((sandbox, built))
}

/// Jobs inherit all of this. With no new privileges, not even root regains a capability at exec.
fn drop_privileges() -> rustix::io::Result<()> {
    // Orphans come to the supervisor, and not to an init that may never reap them.
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    set_no_new_privs(true)?;
    clear_ambient_capability_set()?;
    // This stops at the last capability, or at once for a user who cannot change the set.
    let _ = (0..u64::BITS).try_for_each(|bit| {
        remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit))
    });
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
}
