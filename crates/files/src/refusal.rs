//! Why an operation was not carried out, and the list of what a job has tried in vain.

use std::collections::{HashMap, HashSet};
use std::io;
use std::mem::{Discriminant, discriminant};
use std::path::Path;

use rustix::io::Errno;
use skillcage_grants::{Attempt, Denial, FileReason};

const MAX_OF_A_KIND: usize = 1000;
/// One program's denial may be routine where another's is not, so several are kept.
const MAX_PROGRAMS: usize = 4;
const MAX_WORDS: usize = 32;
const MAX_WORD_CHARACTERS: usize = 300;

/// Why an operation was not carried out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FileRefusal {
    /// The rules forbid it.
    Denied(Denial),
    /// The operation would have failed without a sandbox too.
    Os(Errno),
}

impl FileRefusal {
    /// Gives a function for `map_err` that turns a reason into a denied write of `path`.
    pub fn write(path: &Path) -> impl FnOnce(FileReason) -> Self {
        move |reason| Self::Denied(Denial::Write { path: path.display().to_string(), reason })
    }

    /// Gives a function for `map_err` that turns a reason into a denied read of `path`.
    pub fn read(path: &Path) -> impl FnOnce(FileReason) -> Self {
        move |reason| Self::Denied(Denial::Read { path: path.display().to_string(), reason })
    }
}

impl From<Errno> for FileRefusal {
    fn from(errno: Errno) -> Self {
        Self::Os(errno)
    }
}

impl From<io::Error> for FileRefusal {
    fn from(error: io::Error) -> Self {
        Self::Os(Errno::from_io_error(&error).unwrap_or(Errno::IO))
    }
}

impl From<FileRefusal> for io::Error {
    fn from(refusal: FileRefusal) -> Self {
        match refusal {
            FileRefusal::Os(errno) => errno.into(),
            FileRefusal::Denied(_) => Errno::ACCESS.into(),
        }
    }
}

type DenialKind = (Discriminant<Denial>, Option<Discriminant<FileReason>>);

/// What a job has tried in vain, in order and without repeats.
#[derive(Clone, Debug, Default)]
pub struct Attempts {
    /// What has been kept.
    pub list: Vec<Attempt>,
    seen: HashMap<Denial, HashSet<i32>>,
    counts: HashMap<DenialKind, usize>,
}

impl Attempts {
    /// `task` tells one program from another. A flood of one kind cannot crowd out another.
    pub fn add(&mut self, denial: Denial, task: i32, argv: impl FnOnce() -> Vec<String>) {
        let reason = match &denial {
            Denial::Read { reason, .. } | Denial::Write { reason, .. } => {
                Some(discriminant(reason))
            }
            _ => None,
        };
        let count = self.counts.entry((discriminant(&denial), reason)).or_default();
        if *count >= MAX_OF_A_KIND {
            return;
        }
        let tasks = self.seen.entry(denial.clone()).or_default();
        if tasks.len() < MAX_PROGRAMS && tasks.insert(task) {
            *count += 1;
            let shorten = |word: String| word.chars().take(MAX_WORD_CHARACTERS).collect();
            let argv = argv().into_iter().take(MAX_WORDS).map(shorten).collect();
            self.list.push(Attempt { denial, argv });
        }
    }
}
