//! Why an operation was not carried out, and the list of a job's denials.

use std::io;
use std::path::Path;

use rustix::io::Errno;
use skillcage_grants::{Denial, FileReason};

const MAX_DENIALS: usize = 100;

/// Why an operation was not carried out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The rules forbid it.
    Denied(Denial),
    /// It would have failed without a sandbox too.
    Os(Errno),
}

impl Refusal {
    /// For `map_err`.
    pub fn write(path: &Path) -> impl FnOnce(FileReason) -> Self {
        move |reason| Self::Denied(Denial::Write { path: path.display().to_string(), reason })
    }

    /// For `map_err`.
    pub fn read(path: &Path) -> impl FnOnce(FileReason) -> Self {
        move |reason| Self::Denied(Denial::Read { path: path.display().to_string(), reason })
    }
}

impl From<Errno> for Refusal {
    fn from(errno: Errno) -> Self {
        Self::Os(errno)
    }
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self::Os(Errno::from_io_error(&error).unwrap_or(Errno::IO))
    }
}

/// In order, without repeats.
#[derive(Clone, Debug, Default)]
pub struct Denials(pub Vec<Denial>);

impl Denials {
    /// A flood of one kind cannot crowd out another.
    pub fn add(&mut self, denial: Denial) {
        let is_alike = |known: &&Denial| match (known, &denial) {
            (Denial::Write { reason: one, .. }, Denial::Write { reason: other, .. }) => {
                std::mem::discriminant(one) == std::mem::discriminant(other)
            }
            _ => std::mem::discriminant(*known) == std::mem::discriminant(&denial),
        };
        if self.0.iter().filter(is_alike).count() < MAX_DENIALS && !self.0.contains(&denial) {
            self.0.push(denial);
        }
    }
}
