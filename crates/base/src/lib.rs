//! What every other crate needs: text files with places in them, the directories of a run, paths,
//! digests, and the one way to store a file.

#![forbid(unsafe_code)]

pub mod agents;
pub mod cache_file;
pub mod credentials;
mod digest;
mod disk;
pub mod parallel;
mod paths;
mod places;
mod source;
mod stamp;
mod stored;
mod text;

pub use digest::{path_key, random_id, sha256_hex};
pub use disk::{Disk, FileStart, RealDisk};
pub use paths::{Last, expand_home, is_within, real_path, resolve, strip_home};
pub use places::Places;
pub use source::{InputError, LOCK_FILE, Location, SourceFile, Span, without_position};
pub use stamp::{FileStamp, has_passed, latest_moment_of};
pub use stored::{
    Versioned, lock_dir, make_private_dir, replace_file, replace_private_file,
    replace_private_with, timestamp,
};
pub use text::printable;
