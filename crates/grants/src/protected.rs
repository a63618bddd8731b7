//! What runs later, outside the sandbox, and so is not writable through any broad grant.
//!
//! Each entry is one name, at any depth and with all below it. That way no renaming of a parent
//! can make or unmake a protected path.

use std::path::Path;

use crate::names::{ends_with, is_one_of, starts_with};
use crate::system::SCRATCH_PREFIX;

/// Letter case does not matter.
pub const NAMES: &[&str] = &[
    // git and its hooks
    ".git",
    ".gitconfig",
    ".gitmodules",
    ".githooks",
    ".husky",
    ".hg",
    ".lefthook.yaml",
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
    ".aider.conf.yml",
    ".kiro",
    ".roo",
    "opencode.jsonc",
    "GEMINI.md",
    "QWEN.md",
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
    ".zed",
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
pub const SUFFIXES: &[&str] = &[".mk"];
/// Under the home: what agents load.
const AGENT_FOLDERS: &[&str] =
    &[".agents", ".claude", ".claude.json", ".codex", ".config/opencode", ".cursor", ".gemini"];

/// Whether any name in `path` is protected.
pub fn has_protected_name(path: &Path) -> bool {
    path.iter().map(|name| name.as_encoded_bytes()).any(|name| {
        // A `HEAD` makes its directory a bare repository, with a configuration of its own.
        name.eq_ignore_ascii_case(b"HEAD")
            || PREFIXES.iter().any(|prefix| starts_with(name, prefix))
            || is_one_of(name, NAMES)
            || SUFFIXES.iter().any(|suffix| ends_with(name, suffix))
    }) || is_python_startup_file(path)
}

/// Elsewhere, a `.pth` is a model's weights.
fn is_python_startup_file(path: &Path) -> bool {
    let in_packages =
        path.parent().is_some_and(|dir| ends_with(dir.as_os_str().as_encoded_bytes(), "-packages"));
    in_packages && ends_with(path.as_os_str().as_encoded_bytes(), ".pth")
}

/// Whether an agent loads what is at this path under the home.
pub fn is_agents_folder(relative: &Path) -> bool {
    AGENT_FOLDERS.iter().any(|folder| relative.starts_with(folder))
}
