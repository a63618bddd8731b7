//! Where credentials are kept. The sandbox closes these paths, and `check` reports code that reads them.

/// Relative to the home, each with all that is below it.
pub const IN_HOME: &[&str] = &[
    ".aws",
    ".azure",
    ".claude.json",
    ".claude/.credentials.json",
    ".codex/auth.json",
    ".config/gcloud",
    ".config/gh",
    ".config/git/credentials",
    ".config/op",
    ".cargo/credentials.toml",
    ".docker",
    ".git-credentials",
    ".gnupg",
    ".kube",
    ".local/share/keyrings",
    ".mozilla",
    ".netrc",
    ".npmrc",
    ".password-store",
    ".pypirc",
    ".ssh",
    ".terraform.d",
];
