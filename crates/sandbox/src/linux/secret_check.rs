//! Judges what the watch has seen: whether a file has appeared that is a secret.

use super::context::Sandbox;
use super::own_home::mount_at;
use super::real_files::Caller;
use super::secret_watch::{SecretWatch, WatchPurpose};
use super::tree::lock;
use super::view::{Layout, Shown};
use rustix::fs::OFlags;
use rustix::fs::inotify::{self, ReadFlags};
use rustix::io::Errno;
use skillcage_files::{FileRefusal, Operation};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// Whether what the job has produced until now may get out.
pub(super) fn is_clear(sandbox: &Sandbox, caller: &Caller) -> bool {
    let Some((watch, view)) = sandbox.secret_watch.as_ref().zip(sandbox.private_view.as_ref())
    else {
        return true;
    };
    let mut findings = lock(&watch.findings);
    if findings.secret.is_none() {
        let now = SystemTime::now();
        findings.secret =
            SecretCheck { sandbox, caller, watch, view }.drain(&mut findings.opened_stand_ins);
        if findings.secret.is_none() {
            findings.clean_at = now;
        }
    }
    findings.secret.is_none()
}

struct SecretCheck<'a> {
    sandbox: &'a Sandbox,
    caller: &'a Caller,
    watch: &'a SecretWatch,
    view: &'a Layout,
}

impl SecretCheck<'_> {
    /// Gives the first secret.
    fn drain(&self, opened: &mut Vec<PathBuf>) -> Option<PathBuf> {
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut reader = inotify::Reader::new(&self.watch.events, &mut buffer);
        let project = self.sandbox.access.rules.project.clone().unwrap_or_default();
        loop {
            let event = match reader.next() {
                Ok(event) if !event.events().contains(ReadFlags::QUEUE_OVERFLOW) => event,
                Err(Errno::AGAIN) => return (!self.watch.is_complete()).then_some(project),
                Err(Errno::INTR) => continue,
                _ => match self.secret_below(&project) {
                    None => continue,
                    secret => return secret,
                },
            };
            if event.events().contains(ReadFlags::IGNORED) {
                lock(&self.watch.watched).remove(&event.wd());
                continue;
            }
            let Some((mut path, purpose)) = lock(&self.watch.watched).get(&event.wd()).cloned()
            else {
                continue;
            };
            path.extend(event.file_name().map(|name| OsStr::from_bytes(name.to_bytes())));
            let secret = match purpose {
                WatchPurpose::StandIn => {
                    opened.push(path);
                    None
                }
                _ if self.has_stand_in(&path) => (!self.is_covered(&path)).then_some(path),
                WatchPurpose::AboveStandIn => None,
                _ if event.events().contains(ReadFlags::ISDIR) => self.secret_below(&path),
                _ => self.is_secret(&path).then_some(path),
            };
            if secret.is_some() {
                return secret;
            }
        }
    }

    fn reachable(&self, path: &Path) -> PathBuf {
        let project =
            self.sandbox.access.rules.project.as_deref().zip(self.watch.real_project.as_ref());
        let in_real = project.and_then(|(project, real)| {
            Some(
                Path::new(&format!("/proc/self/fd/{}/.", real.as_raw_fd()))
                    .join(path.strip_prefix(project).ok()?),
            )
        });
        in_real.unwrap_or_else(|| path.to_owned())
    }

    fn has_stand_in(&self, path: &Path) -> bool {
        self.view.emptied.contains(path)
            || self.view.closed.contains(path)
            || self.sandbox.access.rules.filtered.contains(path)
    }

    /// Whether the view still shows a stand-in there. One that is a mount goes when its file is replaced.
    fn is_covered(&self, path: &Path) -> bool {
        let folder = path.parent().unwrap_or(path);
        (self.view.emptied.contains(path) && self.view.shown_at(folder) == Some(Shown::CopyOnWrite))
            || mount_at(path).is_some_and(|mount| Some(mount) != mount_at(folder))
    }

    /// Watches a new folder and all that is in it.
    fn secret_below(&self, top: &Path) -> Option<PathBuf> {
        let mut pending = vec![top.to_owned()];
        while let Some(dir) = pending.pop() {
            if dir.ancestors().skip(1).any(|above| above.ends_with(".git")) {
                continue;
            }
            let reachable = self.reachable(&dir);
            self.watch.add(&dir, &reachable, WatchPurpose::Folder);
            let entries = match reachable.read_dir() {
                Ok(entries) => entries,
                // Whatever it has held may have been read, if its name says that this was secret.
                Err(_) if self.is_secret(&dir.join("any")) => return Some(dir),
                // A preview makes no real folder, so this one was another program's, and nobody has seen what it held.
                Err(error)
                    if !self.sandbox.is_live && error.kind() == std::io::ErrorKind::NotFound =>
                {
                    return Some(dir);
                }
                Err(_) => continue,
            };
            for entry in entries.flatten() {
                let path = dir.join(entry.file_name());
                if self.is_suspect(&path) && self.is_covered(&path) {
                    continue;
                } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    pending.push(path);
                } else if self.is_secret(&path) {
                    return Some(path);
                }
            }
        }
        None
    }

    /// git writes its new settings into the lock file, which can be read before it is renamed.
    fn has_gained_token(&self, path: &Path) -> bool {
        let settings = path.with_extension("");
        if !settings.ends_with(".git/config") || self.has_stand_in(&settings) {
            return false;
        }
        let reachable = self.reachable(path);
        if path != settings {
            self.watch.add(path, &reachable, WatchPurpose::OpenFile);
        }
        skillcage_files::is_git_config_with_token(&settings, &reachable)
    }

    fn is_suspect(&self, path: &Path) -> bool {
        self.sandbox.access.rules.may_be_closed_by_name(path)
    }

    /// In a live call the file may be the call's own, which only the caller can tell.
    fn is_secret(&self, path: &Path) -> bool {
        if !self.is_suspect(path) {
            return self.has_gained_token(path);
        } else if !self.sandbox.is_live {
            return true;
        }
        self.watch.add(path, path, WatchPurpose::OpenFile);
        match self.caller.perform(&Operation::open(path, OFlags::RDONLY, 0)) {
            // A link has no content of its own.
            Ok(_) | Err(FileRefusal::Os(Errno::LOOP)) => false,
            Err(_) if path.symlink_metadata().is_err() => {
                !lock(&self.sandbox.writes).suspect_names.iter().any(|own| path.starts_with(own))
            }
            Err(_) => true,
        }
    }
}
