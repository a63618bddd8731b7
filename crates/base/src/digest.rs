//! Digests, and names that are made from them.

use std::hash::{BuildHasher, RandomState};
use std::path::Path;

use sha2::{Digest, Sha256};

const KEY_DIGITS: usize = 32;

/// The SHA-256 of `bytes`, in lower-case hexadecimal.
pub fn sha256_hex(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

/// A file name for what is kept about `path`.
pub fn path_key(path: &Path) -> String {
    sha256_hex(path.as_os_str().as_encoded_bytes())[..KEY_DIGITS].to_owned()
}

/// 128 random bits, written as a UUID.
pub fn random_id() -> String {
    let hex =
        format!("{:016x}{:016x}", RandomState::new().hash_one(0), RandomState::new().hash_one(1));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}
