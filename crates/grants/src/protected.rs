//! What acts without the user choosing to run the project, and so is not writable through any broad grant.
//!
//! Each entry is one name, at any depth and with all below it. That way no renaming of a parent
//! can make or unmake a protected path.

use std::path::Path;

use skillcage_base::agents::AGENTS;

use crate::names::{ends_with, is_one_of, starts_with};
use crate::system::SCRATCH_PREFIX;

/// Letter case does not matter.
const NAMES: &[&str] = &[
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
    "AGENT.md",
    "AGENTS.md",
    "AGENTS.override.md",
    "CLAUDE.local.md",
    "CLAUDE.md",
    ".aider.conf.yml",
    ".kiro",
    ".roo",
    "opencode.jsonc",
    "GEMINI.md",
    "CRUSH.md",
    "QWEN.md",
    "WARP.md",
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
];

/// Build and test tools load these, but only when the user chooses to run the project.
const BUILD_NAMES: &[&str] = &[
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
const BUILD_PREFIXES: &[&str] = &["sitecustomize", "usercustomize"];

/// The paths that agents load, relative to the home.
pub fn agent_folders() -> impl Iterator<Item = &'static str> {
    AGENTS.iter().map(|agent| agent.in_home).chain([".claude.json"])
}

/// Whether any name in `path` is protected.
pub fn has_protected_name(path: &Path) -> bool {
    let mut names = path.iter().map(|name| name.as_encoded_bytes());
    has_git_name(path)
        || names.any(|name| is_one_of(name, NAMES) || starts_with(name, SCRATCH_PREFIX))
}

/// Whether it could make a folder a repository, whose settings `git status` obeys.
pub(crate) fn has_git_name(path: &Path) -> bool {
    // A `HEAD` makes its folder a bare repository. A folder of that name does not.
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    name.eq_ignore_ascii_case(b"HEAD")
        || path.iter().any(|name| name.as_encoded_bytes().eq_ignore_ascii_case(b".git"))
}

/// Whether any name in `path` is that of a build file.
pub fn has_build_name(path: &Path) -> bool {
    path.iter().map(|name| name.as_encoded_bytes()).any(|name| {
        is_one_of(name, BUILD_NAMES)
            || BUILD_PREFIXES.iter().any(|prefix| starts_with(name, prefix))
            || ends_with(name, ".mk")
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
    agent_folders().any(|folder| relative.starts_with(folder))
}
