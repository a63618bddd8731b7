//! Where each agent keeps what it loads.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// One agent's paths.
#[derive(Debug)]
pub struct AgentPaths {
    /// As reports give it.
    pub name: &'static str,
    /// In a project.
    pub folder: &'static str,
    /// Under the home.
    pub in_home: &'static str,
    /// The variable that moves that, and the part of it that the variable stands for.
    moved_by: Option<(&'static str, &'static str)>,
    /// In either folder: the file that names its hooks.
    pub hook_settings: Option<&'static str>,
    /// Whether skillcage looks for skills there.
    pub has_skills: bool,
}

/// Claude Code.
pub const CLAUDE_CODE: AgentPaths = AgentPaths {
    name: "claude-code",
    folder: ".claude",
    in_home: ".claude",
    moved_by: Some(("CLAUDE_CONFIG_DIR", ".claude")),
    hook_settings: Some("settings.json"),
    has_skills: true,
};
/// Codex.
pub const CODEX: AgentPaths = AgentPaths {
    moved_by: Some(("CODEX_HOME", ".codex")),
    hook_settings: Some("hooks.json"),
    ..plain("codex", ".codex")
};
/// Gemini CLI.
pub const GEMINI: AgentPaths =
    AgentPaths { hook_settings: Some("settings.json"), ..plain("gemini", ".gemini") };
/// OpenCode.
pub const OPENCODE: AgentPaths = AgentPaths {
    in_home: ".config/opencode",
    moved_by: Some(("XDG_CONFIG_HOME", ".config")),
    ..plain("opencode", ".opencode")
};

/// Claude Code's first, then the folder that several agents share.
pub const AGENTS: &[AgentPaths] = &[
    CLAUDE_CODE,
    plain("shared", ".agents"),
    CODEX,
    GEMINI,
    OPENCODE,
    AgentPaths {
        hook_settings: Some("hooks.json"),
        has_skills: false,
        ..plain("cursor", ".cursor")
    },
    AgentPaths { has_skills: false, ..plain("windsurf", ".windsurf") },
];

const fn plain(name: &'static str, folder: &'static str) -> AgentPaths {
    AgentPaths {
        name,
        folder,
        in_home: folder,
        moved_by: None,
        hook_settings: None,
        has_skills: true,
    }
}

impl AgentPaths {
    /// The user's own folder.
    pub fn users_dir(&self, home: &Path, env: &BTreeMap<String, String>) -> PathBuf {
        let moved = self.moved_by.and_then(|(variable, replaced)| {
            let set = Path::new(env.get(variable)?);
            let rest = Path::new(self.in_home).strip_prefix(replaced).ok()?;
            set.is_absolute().then(|| set.join(rest).components().collect())
        });
        moved.unwrap_or_else(|| home.join(self.in_home))
    }

    /// Whether this is its folder in a project, in the home, or where a variable or an administrator has put it.
    pub fn is_its_folder(&self, dir: &Path) -> bool {
        dir.ends_with(self.folder) || dir.ends_with(self.folder.trim_start_matches('.'))
    }
}
