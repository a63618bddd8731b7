//! Why a change could not be stored, applied or undone.

use std::io;
use std::path::{Path, PathBuf};

/// A file cannot be read or written.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct ChangeError {
    /// The file.
    pub path: PathBuf,
    /// The system's error.
    pub cause: io::Error,
}

impl ChangeError {
    /// Gives a function for `map_err` that adds `path` to an error.
    pub(crate) fn at<E: Into<io::Error>>(path: &Path) -> impl FnOnce(E) -> Self {
        move |cause| Self { path: path.to_owned(), cause: cause.into() }
    }

    pub(crate) fn other(path: &Path, message: impl ToString) -> Self {
        Self::at(path)(io::Error::other(message.to_string()))
    }
}

pub(crate) type Result<T> = std::result::Result<T, ChangeError>;
