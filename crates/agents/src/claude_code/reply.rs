//! The messages to the mod, and the lines that it answers with.

use std::io::Write;
use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use skillcage_engine::policy::{Mode, Policy};
use skillcage_engine::{Question, defuse_mentions};

use crate::answer::CallResult;
use crate::commands::Prompt;

/// One message to the mod. `register.ts` declares the same messages.
#[derive(Serialize)]
#[serde(tag = "action", rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub(super) enum Reply {
    /// The client does what it would do without skillcage.
    Pass,
    /// The client goes ahead as with `Pass`, but shows no prompt.
    Allow,
    /// A skill with a file is about to load.
    Expect,
    Deny {
        reason: String,
    },
    /// The client prompts, whatever its rules say.
    Ask {
        reason: String,
    },
    /// What is left of a plugin.
    Admit {
        provides: Value,
        notice: Option<String>,
    },
    /// Globs that keep a search out of secrets.
    Exclude {
        globs: Vec<String>,
    },
    Render {
        text: String,
    },
    /// skillcage runs the command once the mod has sent a line.
    Confine {
        prompt: Prompt,
    },
    /// The mod sends a line with the answer.
    Question(Question),
    /// A command has ended. `cd` takes the client's shell to where that left its own.
    Answer {
        #[serde(flatten)]
        result: CallResult,
        cd: Option<String>,
    },
    /// A command goes on in the background.
    Started {
        id: String,
        output: PathBuf,
    },
    /// The command has ended in the background.
    Ended {
        status: u8,
    },
    /// The user has approved a plugin, or has not.
    Approval {
        is_given: bool,
        notice: String,
    },
}

/// A reply, with what the mod must know besides.
#[derive(Serialize)]
pub(super) struct Message {
    #[serde(flatten)]
    pub reply: Reply,
    /// The names of the active skills and plugins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub active: Option<Vec<String>>,
    /// What the status line says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    /// Whether a command must not run while skillcage fails, even if it has nothing to do with skills.
    #[serde(rename = "confinesAll", skip_serializing_if = "Option::is_none")]
    pub confines_all: Option<bool>,
    /// The program through which the client must start hooks and servers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefix: Option<PathBuf>,
}

impl Message {
    pub(super) fn new(reply: Reply, active: Vec<String>, policy: &Policy) -> Self {
        let state = match policy.mode() {
            Mode::Report => "report mode, NOT confining".to_owned(),
            Mode::Enforce if !active.is_empty() => format!("on, confining {}", active.join(", ")),
            Mode::Enforce if policy.confines_all() => "on, confining every command".into(),
            Mode::Enforce => "on".into(),
        };
        let confines_all = Some(policy.confines_all() && policy.mode() == Mode::Enforce);
        Self { active: Some(active), state: Some(state), confines_all, ..reply.into() }
    }
}

impl From<Reply> for Message {
    fn from(reply: Reply) -> Self {
        Self { reply, active: None, state: None, confines_all: None, prefix: None }
    }
}

impl Reply {
    pub(super) fn deny(reason: &str) -> Self {
        Self::Deny { reason: defuse_mentions(&format!("skillcage: {reason}")) }
    }
}

/// A mod that has gone needs no message.
pub(super) fn send(message: impl Into<Message>) {
    if let Ok(line) = serde_json::to_string(&message.into()) {
        let _ = writeln!(std::io::stdout().lock(), "{line}");
    }
}

/// `None` if the mod has gone.
pub(super) fn receive<T: DeserializeOwned>() -> Option<T> {
    serde_json::from_str(&std::io::stdin().lines().next()?.ok()?).ok()
}
