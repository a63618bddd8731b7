//! What runs later, outside the sandbox, and so is not writable through any broad grant.
//!
//! Each entry is one name, at any depth and with all below it. That way no renaming of a parent
//! can make or unmake a protected path.

use std::path::Path;

use crate::names::{ends_with, is_one_of};
use crate::system::SCRATCH_PREFIX;

/// Letter case does not matter.
pub const NAMES: &[&str] = &[
    // git and its hooks
    ".git",
    ".gitconfig",
    ".gitmodules",
    ".githooks",
    ".husky",
    ".lefthook.yml",
    ".pre-commit-config.yaml",
    "lefthook.yml",
    "lefthook.yaml",
    "lefthook-local.yml",
    // agents
    ".agents",
    ".claude",
    ".claude-plugin",
    ".claude.json",
    ".clinerules",
    ".codex",
    ".cursor",
    ".cursorrules",
    ".gemini",
    ".mcp.json",
    ".opencode",
    ".windsurf",
    ".windsurfrules",
    "AGENTS.md",
    "AGENTS.override.md",
    "CLAUDE.local.md",
    "CLAUDE.md",
    "GEMINI.md",
    "opencode.json",
    "SKILL.md",
    ".skillcage.yaml",
    "skillcage.lock",
    // shells and editors
    ".bash_aliases",
    ".bash_login",
    ".bash_logout",
    ".bash_profile",
    ".bashrc",
    ".devcontainer",
    ".devcontainer.json",
    ".envrc",
    ".exrc",
    ".idea",
    ".mise.toml",
    ".nvim.lua",
    ".profile",
    ".vscode",
    ".zlogin",
    ".zprofile",
    ".zshenv",
    ".zshrc",
    "mise.toml",
    "mise.local.toml",
    // CI
    ".buildkite",
    ".circleci",
    ".forgejo",
    ".gitea",
    ".github",
    ".gitlab-ci.yml",
    ".travis.yml",
    "azure-pipelines.yml",
    "bitbucket-pipelines.yml",
    "Jenkinsfile",
    // loaded unasked by build and test tools
    ".bin",
    ".cargo",
    ".justfile",
    ".npmrc",
    ".pnpmfile.cjs",
    ".yarnrc",
    ".yarnrc.yml",
    "__pycache__",
    "build.rs",
    "conftest.py",
    "GNUmakefile",
    "justfile",
    "Makefile",
    "pytest.ini",
    "rust-toolchain",
    "rust-toolchain.toml",
];

/// The beginnings of protected names.
pub const PREFIXES: &[&str] = &["sitecustomize", "usercustomize", SCRATCH_PREFIX];

/// The endings of protected names.
pub const SUFFIXES: &[&str] = &[".pth", ".mk"];

const GIT_TREES: &[&str] = &["objects", "refs", "logs", "reftable"];
const GIT_STATE_FILES: &[&str] = &[
    "AUTO_MERGE",
    "CHERRY_PICK_HEAD",
    "COMMIT_EDITMSG",
    "FETCH_HEAD",
    "HEAD",
    "MERGE_HEAD",
    "MERGE_MODE",
    "MERGE_MSG",
    "MERGE_RR",
    "ORIG_HEAD",
    "REBASE_HEAD",
    "REVERT_HEAD",
    "SQUASH_MSG",
    "TAG_EDITMSG",
    "gc.pid",
    "index",
    "packed-refs",
    "packed-refs.new",
];
const GIT_TEMPORARY_INDEXES: &[&str] = &["next-index-", "index.stash.", "sharedindex"];

/// Whether any name in `path` is protected.
pub fn has_protected_name(path: &Path) -> bool {
    path.iter().map(|name| name.as_encoded_bytes()).any(|name| {
        // A `HEAD` makes its directory a bare repository, with a configuration of its own.
        name == b"HEAD"
            || PREFIXES.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
            || is_one_of(name, NAMES)
            || SUFFIXES.iter().any(|suffix| ends_with(name, suffix))
    })
}

/// Whether this path within a git directory is data, which git never runs or takes settings from.
pub fn is_git_data(relative: &Path) -> bool {
    let name = relative.to_string_lossy();
    let name = name.strip_suffix(".lock").unwrap_or(&name);
    let is_alternates = relative.starts_with("objects/info") && name.ends_with("alternates");
    (GIT_TREES.iter().any(|tree| relative.starts_with(tree)) && !is_alternates)
        || GIT_STATE_FILES.contains(&name)
        || name.starts_with("info/refs")
        || (!name.contains('/')
            && GIT_TEMPORARY_INDEXES.iter().any(|prefix| name.starts_with(prefix)))
}

/// The `pyvenv.cfg` of the virtual environment, if `path` is the one `.pth` that `venv` installs.
pub fn venv_of_startup_file(path: &Path) -> Option<std::path::PathBuf> {
    path.ends_with("site-packages/distutils-precedence.pth")
        .then(|| Some(path.ancestors().nth(4)?.join("pyvenv.cfg")))?
}
