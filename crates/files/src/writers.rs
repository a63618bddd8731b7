//! Notices when someone outside writes a file that the brokered view has opened for a job.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

#[derive(Debug, Default)]
#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux has inotify"))]
pub(crate) struct Writers {
    events: Option<OwnedFd>,
    /// By watch: the path, and how many of the job's descriptors for writing have yet to be closed.
    open: BTreeMap<i32, (PathBuf, i64)>,
}

#[cfg(target_os = "linux")]
impl Writers {
    /// Each watch takes the kernel's memory, and a job that writes more files than this is a build.
    const MAX_WATCHES: usize = 1000;

    pub(crate) fn opened(&mut self, path: &Path) {
        use rustix::fs::inotify::{CreateFlags, WatchFlags, add_watch, init};
        self.events =
            self.events.take().or_else(|| init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok());
        // The opens keep two closes from being merged into one event.
        let wanted = WatchFlags::CLOSE_WRITE | WatchFlags::OPEN | WatchFlags::DONT_FOLLOW;
        let is_wanted = self.open.len() < Self::MAX_WATCHES
            || self.open.values().any(|(known, _)| known == path);
        if let Some(Ok(watch)) =
            self.events.as_ref().filter(|_| is_wanted).map(|events| add_watch(events, path, wanted))
        {
            self.open.entry(watch).or_insert_with(|| (path.to_owned(), 0)).1 += 1;
        }
    }

    /// The files that were closed after writing more often than the job opened them.
    pub(crate) fn written_by_others(&mut self) -> Vec<PathBuf> {
        use rustix::fs::inotify::{ReadFlags, Reader};
        let mut buffer = [std::mem::MaybeUninit::uninit(); 4096];
        if let Some(events) = &self.events {
            let mut reader = Reader::new(events, &mut buffer);
            while let Ok(event) = reader.next() {
                let is_close = event.events().contains(ReadFlags::CLOSE_WRITE);
                self.open.entry(event.wd()).and_modify(|(_, count)| *count -= i64::from(is_close));
            }
        }
        self.open.values().filter(|(_, count)| *count < 0).map(|(path, _)| path.clone()).collect()
    }
}

#[cfg(not(target_os = "linux"))]
impl Writers {
    pub(crate) fn opened(&mut self, _: &Path) {}

    pub(crate) fn written_by_others(&mut self) -> Vec<PathBuf> {
        Vec::new()
    }
}
