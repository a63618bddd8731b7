//! Why a change could not be stored, applied or undone.

use std::io;
use std::path::{Path, PathBuf};

/// Whatever it is, the user's files are as they were before.
#[derive(Debug, thiserror::Error)]
pub enum ChangeError {
    /// These have changed since the call saw them.
    #[error("{} changed meanwhile", .0.first().map_or(Path::new(""), PathBuf::as_path).display())]
    Conflict(Vec<PathBuf>),
    /// A file cannot be read or written.
    #[error("{}: {cause}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// The system's error.
        cause: io::Error,
    },
}

impl ChangeError {
    /// For `map_err`.
    pub(crate) fn at<E: Into<io::Error>>(path: &Path) -> impl FnOnce(E) -> Self {
        move |cause| Self::Io { path: path.to_owned(), cause: cause.into() }
    }

    pub(crate) fn other(path: &Path, message: impl ToString) -> Self {
        Self::at(path)(io::Error::other(message.to_string()))
    }
}

pub(crate) type Result<T> = std::result::Result<T, ChangeError>;
