//! Names the agents that skillcage supports besides Claude Code: Codex, Gemini CLI and OpenCode.

/// An agent other than Claude Code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Agent {
    Codex,
    Gemini,
    OpenCode,
}

impl Agent {
    /// All three agents.
    pub const ALL: [Self; 3] = [Self::Codex, Self::Gemini, Self::OpenCode];

    /// The agent's name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Codex => "codex",
            Self::Gemini => "gemini",
            Self::OpenCode => "opencode",
        }
    }

    /// The agent of that name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|agent| agent.name() == name)
    }
}
