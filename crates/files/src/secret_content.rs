//! What the rules on secrets need to know of one file: its content, and its repository.

use skillcage_git::Repository;
use skillcage_grants::FileRules;
use std::fs::File;
use std::io::Read;
use std::path::Path;

const SNIFFED_BYTES: u64 = 64 << 10;

pub(crate) const MAX_COMPARED_BYTES: u64 = 64 << 20;

pub(crate) fn repository_around(rules: &FileRules, path: &Path) -> Option<Repository> {
    path.ancestors().skip(1).take_while(|dir| rules.in_project(dir)).find_map(Repository::at)
}

/// Whether a file with a secret's name holds a secret. Each regular file does, except a `.pem` without a private key.
pub fn holds_secret(path: &Path) -> bool {
    if !path.is_file() {
        return false;
    }
    if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("pem")) {
        return true;
    }
    let mut start = Vec::new();
    let read = File::open(path).and_then(|file| file.take(SNIFFED_BYTES).read_to_end(&mut start));
    read.is_err() || String::from_utf8_lossy(&start).contains("PRIVATE KEY")
}
