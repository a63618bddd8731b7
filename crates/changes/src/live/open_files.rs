//! The files that a live call has opened for writing, until it is seen to have closed them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use skillcage_files::{Writers, writers_of};

use super::version::FileVersion;

#[derive(Default)]
struct OpenFile {
    /// How often the call has opened it, less how often anyone has been seen to close it.
    opens: i64,
    watch: Option<i32>,
}

#[derive(Default)]
pub(super) struct OpenFiles {
    files: HashMap<PathBuf, OpenFile>,
    closes: Closes,
}

/// One file at a sweep.
pub(super) struct Swept {
    pub path: PathBuf,
    pub version: Option<FileVersion>,
    pub is_closed: bool,
    pub has_other_writer: bool,
}

impl OpenFiles {
    pub(super) fn opened(&mut self, path: &Path) {
        self.files.entry(path.to_owned()).or_default().opens += 1;
    }

    pub(super) fn forget(&mut self, path: &Path) {
        self.files.remove(path);
    }

    pub(super) fn rename(&mut self, from: &Path, to: &Path) {
        match self.files.remove(from) {
            Some(file) => self.files.insert(to.to_owned(), file),
            None => self.files.remove(to),
        };
    }

    pub(super) fn contains(&self, path: &Path) -> bool {
        self.files.contains_key(path)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub(super) fn sweep(&mut self) -> Vec<Swept> {
        let look = |path: &PathBuf| {
            let before = FileVersion::at(path);
            let is_closed = before.is_none()
                || (writers_of(path) == Writers::None && FileVersion::at(path) == before);
            Swept { path: path.clone(), version: before, is_closed, has_other_writer: false }
        };
        let mut swept: Vec<_> = self.files.keys().map(look).collect();
        let mut closes = self.closes.read();
        for found in &mut swept {
            let Some(file) = self.files.get_mut(&found.path) else { continue };
            file.opens -= file.watch.and_then(|watch| closes.remove(&watch)).unwrap_or(0);
            found.has_other_writer = file.opens < 0;
            if found.is_closed {
                file.watch.into_iter().for_each(|watch| self.closes.unwatch(watch));
                self.files.remove(&found.path);
            } else if file.watch.is_none() {
                // A watch makes the process slower to end, so only files that stay open get one.
                file.watch = self.closes.watch(&found.path);
            }
        }
        swept
    }

    pub(super) fn still_written(&self) -> Vec<PathBuf> {
        self.files.keys().filter(|path| writers_of(path) == Writers::Some).cloned().collect()
    }
}

/// Counts how often any writer closes a file.
#[derive(Default)]
struct Closes {
    #[cfg(target_os = "linux")]
    events: Option<std::os::fd::OwnedFd>,
}

#[cfg(target_os = "linux")]
impl Closes {
    fn watch(&mut self, path: &Path) -> Option<i32> {
        use rustix::fs::inotify::{CreateFlags, WatchFlags, add_watch, init};
        if self.events.is_none() {
            self.events = init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        }
        // The kernel merges an event with the one before it if they are alike, so opens are asked for too.
        add_watch(
            self.events.as_ref()?,
            path,
            WatchFlags::CLOSE_WRITE | WatchFlags::OPEN | WatchFlags::DONT_FOLLOW,
        )
        .ok()
    }

    fn unwatch(&self, watch: i32) {
        let _ = self.events.as_ref().map(|events| rustix::fs::inotify::remove_watch(events, watch));
    }

    fn read(&self) -> HashMap<i32, i64> {
        use rustix::fs::inotify::{ReadFlags, Reader};
        let (mut counts, mut buffer) = (HashMap::new(), [std::mem::MaybeUninit::uninit(); 4096]);
        let Some(events) = &self.events else { return counts };
        let mut reader = Reader::new(events, &mut buffer);
        while let Ok(event) = reader.next() {
            *counts.entry(event.wd()).or_default() +=
                i64::from(event.events().contains(ReadFlags::CLOSE_WRITE));
        }
        counts
    }
}

#[cfg(not(target_os = "linux"))]
impl Closes {
    fn watch(&mut self, _: &Path) -> Option<i32> {
        None
    }

    fn unwatch(&self, _: i32) {}

    fn read(&self) -> HashMap<i32, i64> {
        HashMap::new()
    }
}
