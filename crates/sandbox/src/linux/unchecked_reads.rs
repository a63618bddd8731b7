//! Decides whether a call's reads can be left to the mounts and Landlock, and prepares its view for that.
//!
//! A notification costs several times as much as the `open` that it checks. It is needless where the view
//! itself shows each file as the broker would give it. [`super::secret_watch`] sees to it that this stays true.

use std::io::Read;
use std::path::{Path, PathBuf};

use skillcage_base::real_path;
use skillcage_files::{Access, SystemSurvey, open_filtered};
use skillcage_grants::{DenyPattern, PathPattern, SandboxSpec};

use super::names::{HOSTS_FILE, Names};
use super::view::{Layout, Shown};
use crate::job::Setup;

/// Past this many, the mounts would cost more than they save.
const MAX_STAND_INS: usize = 200;
/// These files of `/proc` are about the machine's keys and processes, and not about the call's.
const CLOSED_IN_PROC: &[&str] =
    &["/proc/bootconfig", "/proc/cmdline", "/proc/keys", "/proc/sched_debug"];
const SYSTEM_TRUST_STORES: &[&str] = &["/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts"];

/// Whether reads may go unchecked, as far as can be told before the survey.
/// Root owns the system's private files, so its reads are always checked.
pub(super) fn may_be_possible(spec: &SandboxSpec) -> bool {
    let rules = &spec.files;
    let is_whole = |grant: &PathPattern| {
        grant.is_tree() || rules.readable_trees().any(|tree| grant.base().starts_with(tree))
    };
    !spec.checks_each_read
        && spec.sockets.is_empty()
        && !rustix::process::geteuid().is_root()
        && rules.allow_read.iter().chain(&rules.allow_write).all(is_whole)
}

/// Whether mounts can show all that the broker would.
pub(super) fn is_possible(layout: &Layout, access: &Access, spec: &SandboxSpec) -> bool {
    let rules = &access.rules;
    let is_dotenv = |path: &PathBuf| {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b".env"))
    };
    let is_changeable = |file: &PathBuf| {
        !spec.only_reads
            && (rules.in_project(file)
                || rules.git_path(file).is_some()
                || rules.is_write_granted(file))
    };
    // One that is missing now could appear, in a folder that nobody watches.
    let is_within_view = |path: &PathBuf| {
        layout.shown_at(path).is_some()
            && !rules.in_project(path)
            && rules.decide_read(path, access).is_err()
    };
    let reaches_other_tree = |deny: &DenyPattern| {
        let base = deny.pattern.base();
        let holds_tree = !deny.pattern.is_tree()
            && layout.trees.keys().any(|tree| tree.starts_with(base) && !rules.in_project(tree));
        !rules.in_project(base) && (layout.shown_at(base).is_some() || holds_tree)
    };
    let has_other_overlay = layout.trees.iter().any(|(tree, shown)| {
        *shown == Shown::CopyOnWrite && !rules.in_project(tree) && !rules.git_dirs.contains(tree)
    });
    layout.holes.is_empty()
        && access.is_surveyed_whole()
        && layout.emptied.len() + layout.closed.len() <= MAX_STAND_INS
        && !(spec.asks_about_dotenv && layout.emptied.iter().any(is_dotenv))
        && !rules.filtered.iter().any(is_changeable)
        && !rules.credentials.iter().chain(&rules.never_granted).any(is_within_view)
        && !rules.deny_read.iter().any(reaches_other_tree)
        && (!has_other_overlay || rules.deny_read.is_empty())
}

/// Adds the stand-ins that take the broker's place. Gives `false`, and changes nothing, if there would be too many.
pub(super) fn prepare(
    layout: &mut Layout,
    access: &Access,
    spec: &SandboxSpec,
    setup: &Setup,
    system: SystemSurvey,
    names: &mut Names,
) -> bool {
    let is_to_close = |path: &PathBuf| {
        layout.shown_at(path).is_some()
            && !path.is_symlink()
            && path.exists()
            && access.may_read_whole(path).is_err()
    };
    let [private, settings] = [system.private, system.settings]
        .map(|paths| Vec::from_iter(paths.into_iter().filter(is_to_close)));
    let holds_tree = |closed: &PathBuf| {
        layout.trees.keys().any(|tree| tree.starts_with(closed) && tree != closed)
    };
    let filtered = access
        .rules
        .filtered
        .iter()
        .filter(|file| layout.shown_at(file).is_some() && !layout.emptied.contains(*file));
    let filtered: Option<Vec<_>> =
        filtered.map(|file| Some((file.clone(), content_of(open_filtered(file).ok()?)?))).collect();
    let Some(filtered) = filtered.filter(|_| {
        private.len() + settings.len() <= MAX_STAND_INS && !private.iter().any(holds_tree)
    }) else {
        return false;
    };
    layout.closed.extend(private);
    layout.emptied.extend(settings);
    layout.substitutes.extend(filtered);
    for file in access.rules.git_dirs.iter().map(|dir| dir.join("info/exclude")) {
        if let Some(content) =
            access.passing_over_secrets(&file).and_then(|(copy, _)| content_of(copy))
        {
            layout.substitutes.insert(file, content);
        }
    }
    if spec.hosts.needs_proxy() {
        let hosts = (real_path(Path::new(HOSTS_FILE)), names.hosts_file(&spec.hosts).into_bytes());
        let stores = trust_stores(access).map(|store| (store, setup.java_trust.clone()));
        let shown = stores
            .chain([hosts])
            .filter(|(file, _)| file.is_file() && layout.shown_at(file).is_some());
        let shown: Vec<_> = shown.collect();
        layout.substitutes.extend(shown);
    }
    layout.closed_in_proc =
        CLOSED_IN_PROC.iter().map(PathBuf::from).filter(|file| file.exists()).collect();
    layout.for_late_mounts = std::mem::take(&mut layout.unlisted);
    layout.has_unchecked_reads = true;
    true
}

fn content_of(mut file: std::fs::File) -> Option<Vec<u8>> {
    let mut content = Vec::new();
    file.read_to_end(&mut content).ok().map(|_| content)
}

/// Where the system's and the toolchains' Java keeps the certificates that it trusts.
fn trust_stores(access: &Access) -> impl Iterator<Item = PathBuf> {
    let in_folder =
        |dir: PathBuf| dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let managed = [".sdkman/candidates/java", ".local/share/mise/installs/java", ".gradle/jdks"];
    let managed =
        managed.map(|dir| access.rules.home.join(dir)).into_iter().chain(["/usr/lib/jvm".into()]);
    let of_toolchains = access.rules.toolchains.iter().filter_map(|tree| {
        if tree.ends_with("lib") {
            Some([tree.parent()?.to_owned(), tree.join("jvm")])
        } else {
            Some([tree.clone(), tree.join("jre")])
        }
    });
    let homes = managed.flat_map(in_folder).chain(of_toolchains.flatten());
    let stores = homes
        .map(|home| home.join("lib/security/cacerts"))
        .chain(SYSTEM_TRUST_STORES.iter().map(PathBuf::from));
    stores.filter(|store| store.exists()).map(|store| real_path(&store))
}
