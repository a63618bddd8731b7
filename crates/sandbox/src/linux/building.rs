//! Builds one sandbox in the supervisor: finds the secrets, enters the view, and gives up all privileges.

use std::fs::File;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, RwLock};

use rustix::fs::{Mode, OFlags};
use rustix::thread::{
    CapabilitySet, CapabilitySets, clear_ambient_capability_set,
    remove_capability_from_bounding_set, set_capabilities, set_no_new_privs,
};
use skillcage_files::{Access, OwnHome, SystemSurvey};
use skillcage_grants::{ProgramGuard, SandboxSpec, View, WriteMode};

use super::context::{Sandbox, WriteRecord};
use super::late_mounts::{LateMounts, read_only_clone};
use super::mounts::{self, Entered};
use super::names::Names;
use super::secret_watch::{SecretWatch, WatchPurpose};
use super::view::Layout;
use super::{landlock, own_home, probe, sys, unchecked_reads};
use crate::job::{Built, SandboxError, Setup};

/// What the supervisor is told, and what it holds already.
pub(super) struct BuildOrder {
    pub spec: SandboxSpec,
    pub guard: Box<dyn ProgramGuard>,
    pub setup: Setup,
    /// The `stat` file of the process that has asked.
    pub caller: Option<File>,
    /// In the private view: the way to the supervisor's parent.
    pub parent: Option<UnixStream>,
}

/// A view that this process has entered.
struct EnteredView {
    access: Access,
    layout: Option<Layout>,
    mounts: Entered,
    secret_watch: Option<SecretWatch>,
}

pub(super) fn build(
    BuildOrder { spec, guard, setup, caller, parent }: BuildOrder,
) -> Result<(Sandbox, Built), SandboxError> {
    let is_private = setup.view == View::Private;
    let made = rustix::fs::stat(&setup.dir).map_err(SandboxError::at("find its folder"))?;
    let handle = OFlags::PATH | OFlags::CLOEXEC;
    let own_home_folder =
        is_private.then(|| rustix::fs::open(&setup.home, handle, Mode::empty()).ok()).flatten();
    let mut names = Names::default();
    let EnteredView { access, layout, mounts, secret_watch } = if is_private {
        enter_private_view(&spec, &setup, &mut names)?
    } else {
        enter_brokered_view(&spec, &setup)?
    };
    names.mirror = mounts.hosts_file;

    let landlock_abi = landlock::abi(spec.max_landlock_abi);
    let (ruleset, covered) = landlock::job_ruleset(landlock_abi, &access, layout.as_ref())
        .map_err(SandboxError::at("build its Landlock rules"))?;
    if !is_private {
        let own = landlock::supervisor_ruleset(landlock_abi, &access)
            .map_err(SandboxError::at("build its Landlock rules"))?;
        sys::landlock_restrict(std::os::fd::AsFd::as_fd(&own))
            .map_err(SandboxError::at("confine its supervisor"))?;
    }

    let is_live = layout.as_ref().is_none_or(|layout| layout.is_live);
    let is_foreign =
        |project: &PathBuf| rustix::fs::stat(project).is_ok_and(|status| status.st_uid != 0);
    let built = Built { is_live, overlays: mounts.overlays, findings: access.findings() };
    let sandbox = Sandbox {
        is_root_in_anothers_project: rustix::process::geteuid().is_root()
            && access.rules.project.iter().any(is_foreign),
        writes: Mutex::new(WriteRecord::before_any(layout.as_ref().filter(|_| !is_live))),
        home_mount: layout.as_ref().and_then(|view| own_home::mount_at(view.home.as_ref()?)),
        home: if is_private { spec.files.home.clone() } else { setup.home },
        late_mounts: parent
            .filter(|_| secret_watch.is_some())
            .map(|parent| LateMounts::new(parent, setup.mount_point)),
        secret_watch,
        names: Arc::new(Mutex::new(names)),
        access,
        is_live,
        own_home_folder,
        made: setup.made,
        cache_copies: Mutex::default(),
        guard,
        spec,
        private_view: layout,
        caller,
        uppers: mounts.uppers,
        java_trust: setup.java_trust,
        temp: setup.temp,
        start: (made.st_mtime, made.st_mtime_nsec.cast_signed()),
        landlock_abi,
        ruleset,
        covered: RwLock::new(covered),
        has_written: false.into(),
        umask: rustix::process::umask(Mode::empty()),
    };
    Ok((sandbox, built))
}

fn enter_brokered_view(spec: &SandboxSpec, setup: &Setup) -> Result<EnteredView, SandboxError> {
    drop_privileges().map_err(SandboxError::at("drop its privileges"))?;
    OwnHome::furnish_with_links(&setup.home, spec, setup.certificates.as_deref(), &setup.dir)
        .map_err(SandboxError::at("fill its home"))?;
    let access = Access::new(spec.files.clone(), vec![setup.home.clone(), setup.temp.clone()])
        .map_err(SandboxError::at("look for secret files"))?;
    Ok(EnteredView { access, layout: None, mounts: Entered::default(), secret_watch: None })
}

fn enter_private_view(
    spec: &SandboxSpec,
    setup: &Setup,
    names: &mut Names,
) -> Result<EnteredView, SandboxError> {
    let needs_overlay = probe::misjudged_file_system(spec.files.project.as_deref()).is_some();
    let is_live = spec.write_mode == WriteMode::Live && !needs_overlay;
    let is_watchable = || spec.files.project.as_deref().is_none_or(probe::reports_all_changes);
    let mut watch =
        (unchecked_reads::may_be_possible(spec) && is_watchable()).then(SecretWatch::new).flatten();
    let before_looking = |path: &Path, is_dir| {
        if let Some(watch) = &watch {
            watch.add(
                path,
                path,
                if is_dir { WatchPurpose::Folder } else { WatchPurpose::OpenFile },
            );
        }
    };
    let access = Access::watched(spec.files.clone(), vec![setup.temp.clone()], &before_looking)
        .map_err(SandboxError::at("look for secret files"))?;
    // An overlay doubles the cost of a walk, so lines that only read get the project itself.
    let copies_project = !is_live && (needs_overlay || !spec.only_reads);
    let mut layout = Layout::of(&access, setup, &spec.sockets, is_live, copies_project);
    if let Some(watch) = watch
        .as_mut()
        .filter(|watch| watch.is_complete() && unchecked_reads::is_possible(&layout, &access, spec))
        && unchecked_reads::prepare(
            &mut layout,
            &access,
            spec,
            setup,
            SystemSurvey::of(&access.rules),
            names,
        )
    {
        // The walk leaves git's folder out, and a remote with a token may be added there.
        for dir in &access.rules.git_dirs {
            watch.add(dir, dir, WatchPurpose::Folder);
        }
        let stand_ins = layout.emptied.iter().chain(&layout.closed).chain(&access.rules.filtered);
        for folder in stand_ins.filter_map(|path| path.parent()) {
            watch.add(folder, folder, WatchPurpose::AboveStandIn);
        }
        // An overlay remembers old entries, and a preview has one at least over git's folder.
        let copied = access.rules.project.as_deref().filter(|_| !is_live);
        watch.real_project = copied
            .map(read_only_clone)
            .transpose()
            .map_err(SandboxError::at("watch the project"))?;
    }
    let mounts = mounts::enter(&layout, spec, setup)
        .map_err(|cause| SandboxError::NoPrivateView(cause.to_string()))?;
    drop_privileges().map_err(SandboxError::at("drop its privileges"))?;
    if !layout.has_unchecked_reads
        && let Some(unused) = watch.take()
    {
        // Closing it takes the kernel some milliseconds.
        let _ = std::thread::Builder::new().spawn(move || drop(unused));
    }
    if let Some(watch) = &watch {
        for stand_in in layout.emptied.difference(&layout.own_secrets) {
            watch.add(stand_in, stand_in, WatchPurpose::StandIn);
        }
    }
    Ok(EnteredView { access, layout: Some(layout), mounts, secret_watch: watch })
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
