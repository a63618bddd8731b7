//! What the journal keeps of a draft.

use serde::{Deserialize, Serialize};
use skillcage_files::{State, StoredPath};

use super::version::FileVersion;

/// What the call takes to be at a path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Drafted {
    Nothing,
    /// With the mode that it is to get. The draft itself is always open to its owner.
    File(u32),
    Link(StoredPath),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Draft {
    pub path: StoredPath,
    /// What was really there when the draft was made, or last landed.
    pub before: State,
    pub drafted: Drafted,
    /// Whether it is held whatever its content.
    pub is_frozen: bool,
    #[serde(skip)]
    pub objection: Option<String>,
    /// The draft as it was last judged, and whether it landed then.
    #[serde(skip)]
    pub judged: Option<(Drafted, Option<FileVersion>, bool)>,
}

impl Draft {
    pub(super) fn frozen(self) -> Self {
        Self { is_frozen: true, ..self }
    }
}
