//! Who may invoke a skill.

use skillcage_engine::policy::Visibility;
use skillcage_engine::{Planner, Skill};

/// Who asks for a skill.
#[expect(missing_docs, reason = "the names say it all")]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Invoker {
    User,
    Model,
}

impl Invoker {
    /// The invoker's name, for messages.
    pub fn name(self) -> &'static str {
        if self == Self::User { "user" } else { "model" }
    }

    /// Whether the settings and the skill's own frontmatter let this invoker use the skill.
    pub fn may_invoke(self, planner: &Planner, skill: &Skill) -> bool {
        let visibility =
            planner.policy.visibility(skill).map_or(Visibility::On, |(visibility, _)| visibility);
        match self {
            Self::User => {
                visibility != Visibility::Off
                    && skill.frontmatter.flag("user-invocable") != Some(false)
            }
            Self::Model => {
                visibility <= Visibility::NameOnly
                    && skill.frontmatter.flag("disable-model-invocation") != Some(true)
            }
        }
    }
}
