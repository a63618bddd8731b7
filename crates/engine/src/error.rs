//! Why a render or script call gave no result.

use skillcage_policy::{CommandVerdict, PolicyError, Refusal, Source};
use skillcage_sandbox::SandboxError;
use skillcage_skill::{InputError, Location, SourceFile};

/// Each variant has an exit status of its own in the command.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A skill, policy or settings file cannot be used. Nothing ran.
    #[error(transparent)]
    Input(#[from] InputError),
    /// The policy as a whole is refused. Nothing ran.
    #[error("{0}")]
    Policy(Box<PolicyError>),
    /// The settings hide this skill. Nothing ran.
    #[error("the skill is switched off at {0}")]
    SkillOff(Source),
    /// The policy refuses commands. Nothing ran.
    #[error("{}", describe_refusals(text, verdicts))]
    Refused {
        /// What the verdicts' spans lie in.
        text: Box<SourceFile>,
        /// The refusals.
        verdicts: Vec<CommandVerdict>,
    },
    /// A validator cannot be loaded, or failed. The run is refused.
    #[error("the validator {name} {cause}")]
    Validator {
        /// The validator's name.
        name: String,
        /// What went wrong.
        cause: skillcage_wasm::WasmError,
    },
    /// An injected command ran and failed.
    #[error("{location}: `{command}` {cause}")]
    Failed {
        /// Where the command stands in the skill.
        location: Location,
        /// The command.
        command: String,
        /// How it ended.
        cause: String,
        /// The grants that its notes suggest.
        wanted: Box<skillcage_policy::Request>,
        /// The command's masked output, with the sandbox's notes.
        output: String,
    },
    /// The audit log cannot be written, so nothing more runs.
    #[error("the audit log cannot be written or sent: {0}")]
    Audit(InputError),
    /// A change cannot be stored, applied or undone.
    #[error(transparent)]
    Change(#[from] skillcage_changes::ChangeError),
    /// The sandbox cannot be had, or broke down.
    #[error(transparent)]
    Sandbox(#[from] SandboxError),
}

impl From<PolicyError> for Error {
    fn from(error: PolicyError) -> Self {
        match error {
            PolicyError::Invalid(error) => Self::Input(error),
            other => Self::Policy(Box::new(other)),
        }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::SkillOff(setting) => Self::SkillOff(setting),
            Refusal::Refused { text, verdicts } => Self::Refused { text, verdicts },
        }
    }
}

fn describe_refusals(text: &SourceFile, verdicts: &[CommandVerdict]) -> String {
    let describe = |verdict: &CommandVerdict| {
        let objection = verdict.objection()?;
        Some(format!(
            "{}: `{}` is refused: {objection}; {}",
            text.location(verdict.span.start),
            verdict.command,
            objection.remedy()
        ))
    };
    verdicts.iter().filter_map(describe).collect::<Vec<_>>().join("\n")
}
