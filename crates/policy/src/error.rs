//! Why there is no policy, or no permit.

use skillcage_base::{InputError, SourceFile};

use crate::rule::{Rule, Source};
use crate::verdict::CommandVerdict;

/// Why there is no policy to run under.
#[derive(Clone, Debug, thiserror::Error)]
pub enum PolicyError {
    /// A file cannot be read.
    #[error(transparent)]
    Invalid(#[from] InputError),
    /// A grant asks for more than an operator permits.
    #[error(
        "the grant {grant} is above the ceiling at {ceiling}; drop it, or have that ceiling raised"
    )]
    AboveCeiling {
        /// What was asked for.
        grant: Box<Rule>,
        /// Where the ceiling is written.
        ceiling: Source,
    },
    /// Someone other than the administrator asks for a grant.
    #[error("{grant} cannot be granted, since {setting} leaves grants to the administrator")]
    NotManaged {
        /// What was asked for.
        grant: Box<Rule>,
        /// The setting that forbids it.
        setting: Source,
    },
}

/// Why a plan gives no permit.
#[derive(Clone, Debug)]
pub enum Refusal {
    /// This setting hides the skill.
    SkillOff(Source),
    /// Commands are refused, or the skill as a whole.
    Refused {
        /// What the verdicts' spans lie in.
        text: Box<SourceFile>,
        /// The refusals.
        verdicts: Vec<CommandVerdict>,
    },
}
