//! Finds the pages that a site generator would run, which only their content tells.

use std::io::Read;
use std::path::Path;

use rustix::fs::OFlags;
use skillcage_files::open_to_read;
use skillcage_grants::{has_running_front_matter, is_page};

const MAX_FRONT_MATTER_BYTES: u64 = 1 << 20;

/// `content` is the file that holds what is to be at `path`.
pub(crate) fn is_running_page(path: &Path, content: &Path) -> bool {
    let mut start = Vec::new();
    is_page(path)
        && open_to_read(content, OFlags::RDONLY)
            .is_ok_and(|file| file.take(MAX_FRONT_MATTER_BYTES).read_to_end(&mut start).is_ok())
        && has_running_front_matter(&start)
}
