//! Lists the folders in which each agent keeps its skills and settings. It only computes paths, and reads nothing.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// One agent's paths.
#[derive(Debug)]
pub struct AgentPaths {
    /// The agent's name, as reports give it.
    pub name: &'static str,
    /// The agent's folder in a project.
    pub folder: &'static str,
    /// The agent's folder for the user, relative to the home.
    pub in_home: &'static str,
    /// The variable that moves `in_home`, and the leading part of `in_home` that the variable stands for.
    moved_by: Option<(&'static str, &'static str)>,
    /// The file, in either folder, that names the agent's hooks.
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

/// Every known agent. Claude Code comes first, then the folder that several agents share.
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

    /// Whether `dir` has the name of the agent's folder, with or without the leading dot, wherever it lies.
    pub fn is_its_folder(&self, dir: &Path) -> bool {
        dir.ends_with(self.folder) || dir.ends_with(self.folder.trim_start_matches('.'))
    }
}
