//! Tells whether the survey's picture of the project is complete, and still true.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{AtFlags, Mode, OFlags, ResolveFlags, fstat, open, openat2, statat};
use rustix::io::Errno;
use skillcage_base::{FileStamp, Last, latest_moment_of, resolve};
use skillcage_grants::FileRules;

use crate::access::Access;
use crate::listings::has_exact_change_times;

/// Following more would cost more than it can save.
const MAX_LINKS: usize = 5000;
const MAX_WAIT: Duration = Duration::from_millis(20);

/// The real project, whatever view is entered later.
#[derive(Debug)]
pub struct SurveyedProject {
    path: PathBuf,
    root: OwnedFd,
    since: SystemTime,
}

impl SurveyedProject {
    /// Call it before the survey. `None` where a change might leave no trace.
    pub fn open(rules: &FileRules) -> Option<Self> {
        let project = rules.project.as_deref().filter(|project| has_exact_change_times(project))?;
        let root = open(project, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
            .ok()?;
        // The user's last command has often just changed these, and the search would then run twice.
        let stamps = [project, &project.join(".git")].map(FileStamp::at);
        let wait = stamps.iter().flatten().map(FileStamp::time_to_settle).max()?;
        if !wait.is_zero() {
            let is_large = rules.listings.as_deref().is_some_and(Path::exists);
            (is_large && wait <= MAX_WAIT).then(|| std::thread::sleep(wait))?;
        }
        Some(Self { path: project.to_owned(), root, since: SystemTime::now() })
    }

    /// Whether a walk meets only its files and folders, and outside files that `is_open` admits.
    pub fn is_self_contained(&self, access: &Access, is_open: impl Fn(&Path) -> bool) -> bool {
        let stays_inside = |link: &Path| {
            let relative = link.strip_prefix(&self.path).unwrap_or(link);
            let flags = OFlags::PATH | OFlags::CLOEXEC;
            let end = openat2(&self.root, relative, flags, Mode::empty(), ResolveFlags::BENEATH);
            matches!(end, Ok(_) | Err(Errno::NOENT))
        };
        let is_harmless = |link: &PathBuf| {
            stays_inside(link)
                || end_for_every_process(link).is_some_and(|end| {
                    end.starts_with(&self.path) || (end.is_file() && is_open(&end))
                })
        };
        let links = &access.survey.links;
        !access.survey.has_special_files
            && links.len() <= MAX_LINKS
            && links.iter().all(is_harmless)
    }

    /// Whether no name has come or gone since, so that no file has become a secret.
    pub fn is_unchanged(&self, access: &Access) -> bool {
        let Ok(root) = fstat(&self.root) else { return false };
        let is_older = |relative: &Path| {
            statat(&self.root, relative, AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW).is_ok_and(
                |found| {
                    let changed = (found.st_ctime, found.st_ctime_nsec.cast_signed());
                    found.st_dev == root.st_dev && latest_moment_of(changed) < self.since
                },
            )
        };
        let paths = access.survey.looked_at.iter();
        paths.filter_map(|path| path.strip_prefix(&self.path).ok()).all(is_older)
    }
}

/// Where `link` leads. `None` if it passes `/proc`, which shows each process something else.
fn end_for_every_process(link: &Path) -> Option<PathBuf> {
    let mut passes_proc = false;
    let end = resolve(Path::new("/"), link, Last::Follow, &mut |hop| {
        passes_proc |= hop.starts_with("/proc");
        hop.read_link().ok()
    });
    end.ok().filter(|_| !passes_proc)
}
