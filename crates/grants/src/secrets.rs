//! Which files hold secrets, judged by their names.

use crate::names::{ends_with, is_one_of, starts_with};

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

/// Whether a file of this name may be a secret. Letter case does not matter.
pub fn has_secret_name(name: &[u8]) -> bool {
    let starts = |prefix: &&str| starts_with(name, prefix);
    let ends = |suffix: &&str| ends_with(name, suffix);
    let is_secret = starts(&".env")
        || ends(&".pem")
        || SUFFIXES.iter().any(ends)
        || is_one_of(name, NAMES)
        || (KEY_PREFIXES.iter().any(starts) && !ends(&".pub"))
        || (JSON_PREFIXES.iter().any(starts) && ends(&".json"));
    let is_mark = |part: &[u8]| is_one_of(part, SAMPLE_MARKS);
    is_secret
        && !name
            .split(|byte| b".-_".contains(byte))
            .rev()
            .take(if ends(&".env") { 2 } else { 1 })
            .any(is_mark)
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
