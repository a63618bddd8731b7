//! The three agents.

/// One of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Agent {
    Codex,
    Gemini,
    OpenCode,
}

impl Agent {
    /// All three.
    pub const ALL: [Self; 3] = [Self::Codex, Self::Gemini, Self::OpenCode];

    /// As on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Codex => "codex",
            Self::Gemini => "gemini",
            Self::OpenCode => "opencode",
        }
    }

    /// The one of that name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|agent| agent.name() == name)
    }
}
