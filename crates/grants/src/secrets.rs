//! Which files hold secrets, judged by their names.

use std::path::Path;

use crate::file_types::{has_code_extension, is_dependency_folder};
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
    ".yarnrc.yml",
    "local.settings.json",
    "settings.local.json",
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
    ".tfvars",
    ".tfvars.json",
];
const KEY_PREFIXES: &[&str] = &["id_dsa", "id_ecdsa", "id_ed25519", "id_rsa"];
const JSON_PREFIXES: &[&str] =
    &["client_secret", "service-account", "service_account", "serviceaccount"];
const DATA_SUFFIXES: &[&str] = &[".ini", ".json", ".properties", ".toml", ".yaml", ".yml"];
/// What people and editors add to the name of a copy.
const COPY_MARKS: &[&str] =
    &["backup", "bak", "bk", "copy", "old", "orig", "save", "swo", "swp", "tmp"];
/// Each file in one of these is a secret.
const FOLDERS: &[&str] = &[".aws", ".azure", ".gnupg", ".kube", ".secret", ".secrets", ".ssh"];
/// A folder of this name may hold virtual environments instead of secrets, so further down only names with a leading dot count.
const ENVIRONMENTS_FOLDER: &str = ".envs";
/// Package managers keep their registries' tokens in these.
const TOOL_SETTINGS: &[&str] = &[
    ".condarc",
    ".gemrc",
    ".netrc",
    ".npmrc",
    ".pypirc",
    ".yarnrc",
    ".yarnrc.yml",
    "condarc",
    "credentials.toml",
    "gemrc",
    "npmrc",
    "pip.conf",
    "pip.ini",
    "uv.toml",
    "yarnrc",
];
const SAMPLE_MARKS: &[&str] = &[
    "default", "defaults", "dist", "example", "examples", "sample", "schema", "template", "tmpl",
    "tpl",
];

/// Whether the file at this path from the project's root may be a secret.
pub fn has_secret_path(relative: &[u8]) -> bool {
    let mut names = relative.rsplit(|&byte| byte == b'/');
    let name = names.next().unwrap_or_default();
    let is_kept_in = |(depth, folder): (usize, &[u8])| {
        is_secrets_folder(folder)
            && (depth == 0 || name.starts_with(b".") || !is_one_of(folder, &[ENVIRONMENTS_FOLDER]))
    };
    has_secret_name(name) || (names.enumerate().any(is_kept_in) && !ends_with(name, ".pub"))
}

/// Whether the file at this path is a secret if git knows nothing of it. Such names also serve for code.
pub fn has_local_secret_path(relative: &Path) -> bool {
    let folders = || relative.iter().rev().skip(1).map(|name| name.as_encoded_bytes());
    let name = relative.file_name().unwrap_or_default().as_encoded_bytes();
    let is_in_folder = || {
        folders().any(is_local_secrets_folder)
            && !has_code_extension(relative)
            && !is_one_of(name, &[".gitignore", ".gitkeep", "package.json"])
    };
    (relative.ends_with(".mcp.json") || is_in_folder()) && !folders().any(is_dependency_folder)
}

/// Whether a folder of this name is for secrets unless git tracks them.
pub fn is_local_secrets_folder(name: &[u8]) -> bool {
    is_one_of(name, &[".env", "secrets"])
}

/// Whether a folder of this name is for secrets.
pub fn is_secrets_folder(name: &[u8]) -> bool {
    name.starts_with(b".") && (is_one_of(name, FOLDERS) || is_one_of(name, &[ENVIRONMENTS_FOLDER]))
}

/// Whether a file of this name, in a toolchain, may hold a token.
pub fn is_tool_settings(name: &[u8]) -> bool {
    is_one_of(name, TOOL_SETTINGS)
}

/// Whether a file of this name may be a secret, or a copy of one. Letter case does not matter.
pub fn has_secret_name(name: &[u8]) -> bool {
    std::iter::successors(Some(name), |name| original_of(name)).any(is_secret_name)
}

/// The name without one mark of a copy: `a~`, `#a#`, `a.bak`, `a.1`, or vim's `.a.swp`.
fn original_of(name: &[u8]) -> Option<&[u8]> {
    if let Some(inner) =
        name.strip_suffix(b"~").or_else(|| name.strip_prefix(b"#")?.strip_suffix(b"#"))
    {
        return Some(inner);
    }
    let (stem, mark) = name.split_at(name.iter().rposition(|byte| b".-_ ".contains(byte))?);
    let mark = mark.get(1..)?;
    let stem = if mark.starts_with(b"sw") && !is_secret_name(stem) {
        stem.strip_prefix(b".").unwrap_or(stem)
    } else {
        stem
    };
    let is_number = mark.iter().all(u8::is_ascii_digit) && stem.contains(&b'.');
    (is_number || is_one_of(mark, COPY_MARKS)).then_some(stem)
}

fn is_secret_name(name: &[u8]) -> bool {
    let starts = |prefix: &&str| starts_with(name, prefix);
    let ends = |suffix: &&str| ends_with(name, suffix);
    let is_secret = starts(&".env")
        || ends(&".pem")
        || SUFFIXES.iter().any(ends)
        || is_one_of(name, NAMES)
        || (["secret.", "secrets.", "credentials."].iter().any(starts)
            && DATA_SUFFIXES.iter().any(ends))
        || (KEY_PREFIXES.iter().any(starts) && !ends(&".pub"))
        || (JSON_PREFIXES.iter().any(starts) && ends(&".json"));
    let is_mark = |part: &[u8]| is_one_of(part, SAMPLE_MARKS);
    is_secret
        && !name
            .split(|byte| b".-_".contains(byte))
            .rev()
            .take(if ends(&".env") || DATA_SUFFIXES.iter().any(ends) { 2 } else { 1 })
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
            "a.tfvars.json",
            "a.tfstate.170.backup",
            "credentials.json.bak",
            "#.env#",
            "prod.env~",
            "secrets.prod.yaml",
            ".secrets.yaml.swp",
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
            "secrets.py",
            "secrets.example.yaml",
            "notes.bak",
            "credentials_1",
        ] {
            assert!(!has_secret_name(name.as_bytes()), "{name}");
        }
    }
}
