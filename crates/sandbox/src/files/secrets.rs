//! Which files hold secrets, judged by their names.

use std::fs::File;
use std::io::Read;
use std::path::Path;

const NAMES: &[&str] = &[
    ".dev.vars",
    ".dockercfg",
    ".git-credentials",
    ".htpasswd",
    ".netrc",
    ".npmrc",
    ".pgpass",
    ".pypirc",
    ".s3cfg",
    ".secrets",
    ".vault-token",
    "_netrc",
    "auth.json",
    "credentials",
    "credentials.json",
    "credentials.toml",
    ".credentials.json",
    "kubeconfig",
    "secrets.json",
    "secrets.toml",
    "secrets.yaml",
    "secrets.yml",
    "token.json",
];
const SUFFIXES: &[&str] = &[
    ".env",
    ".jks",
    ".key",
    ".keystore",
    ".p12",
    ".p8",
    ".pfx",
    ".ppk",
    ".tfstate",
    ".tfstate.backup",
    ".tfvars",
];
const KEY_PREFIXES: &[&str] = &["id_dsa", "id_ecdsa", "id_ed25519", "id_rsa"];
const JSON_PREFIXES: &[&str] =
    &["client_secret", "service-account", "service_account", "serviceaccount"];
const SAMPLE_MARKS: &[&str] = &[
    "default", "defaults", "dist", "example", "examples", "sample", "schema", "template", "tmpl",
    "tpl",
];
const SNIFFED_BYTES: u64 = 64 << 10;

/// Whether a file of this name may be a secret. Letter case does not matter.
pub fn has_secret_name(name: &[u8]) -> bool {
    let starts = |prefix: &&str| {
        name.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
    };
    let ends = |suffix: &&str| {
        name.len() >= suffix.len()
            && name[name.len() - suffix.len()..].eq_ignore_ascii_case(suffix.as_bytes())
    };
    let is_secret = starts(&".env")
        || ends(&".pem")
        || SUFFIXES.iter().any(ends)
        || NAMES.iter().any(|known| name.eq_ignore_ascii_case(known.as_bytes()))
        || (KEY_PREFIXES.iter().any(starts) && !ends(&".pub"))
        || (JSON_PREFIXES.iter().any(starts) && ends(&".json"));
    let is_mark =
        |part: &[u8]| SAMPLE_MARKS.iter().any(|mark| part.eq_ignore_ascii_case(mark.as_bytes()));
    is_secret
        && !name
            .split(|byte| b".-_".contains(byte))
            .rev()
            .take(if ends(&".env") { 2 } else { 1 })
            .any(is_mark)
}

/// Whether this file is a secret unless git tracks it. A `.pem` is one only if it holds a key,
/// since most are certificates that programs need.
pub(super) fn looks_secret(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    if !has_secret_name(name) || path.iter().any(|part| part == ".git") || !path.is_file() {
        return false;
    }
    if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("pem")) {
        return true;
    }
    let mut start = Vec::new();
    let read = File::open(path).and_then(|file| file.take(SNIFFED_BYTES).read_to_end(&mut start));
    read.is_err() || String::from_utf8_lossy(&start).contains("PRIVATE KEY")
}

#[cfg(test)]
mod tests {
    use super::has_secret_name;

    #[test]
    fn samples_and_public_keys_are_no_secrets() {
        for name in [
            ".env",
            ".ENV.local",
            ".envrc",
            "prod.env",
            "id_ed25519",
            "tls.key",
            "client_secret_1.json",
            "example.com.key",
        ] {
            assert!(has_secret_name(name.as_bytes()), "{name}");
        }
        for name in [
            ".env.example",
            ".env.local.sample",
            "example.env",
            "id_rsa.pub",
            "environment.yml",
            "key.rs",
        ] {
            assert!(!has_secret_name(name.as_bytes()), "{name}");
        }
    }
}
