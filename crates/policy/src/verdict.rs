//! Verdicts with their reasons.

use std::fmt;

use serde::Serialize;
use skillcage_shell::Span;

use crate::rule::{Layer, Rule, Source, ToolRule, open_interpreter};

/// Why a command may run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "reason", rename_all = "kebab-case")]
pub enum Basis {
    /// The command is in the built-in read-only set.
    ReadOnly,
    /// An allow rule covers it.
    Rule {
        /// The rule that covers the command.
        rule: Rule,
    },
    /// The command runs a script of a skill that has no `allowed-tools`.
    BundledScript,
    /// The command calls a function whose commands have verdicts of their own.
    Function,
    /// The command only sets variables that change nothing about what runs.
    Variable,
}

/// Why a command may not run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "reason", rename_all = "kebab-case")]
#[expect(missing_docs, reason = "the fields' names say it all")]
pub enum Objection {
    /// A deny rule matches.
    Denied { rule: Rule },
    /// An ask rule matches, and there is nobody to ask.
    Ask { rule: Rule },
    /// Nothing covers it. `needs` is the narrowest rule that would.
    NoRule { needs: String },
    /// The command is covered, but outside an operator's ceiling.
    AboveCeiling { ceiling: Source },
    /// A list of the only programs that may start leaves it out.
    UnlistedProgram { list: Source },
    /// bash may run more here than the text shows.
    Hazard { construct: String },
    /// The line cannot be parsed.
    Syntax { message: String },
    /// A setting forbids every command of this skill.
    SwitchedOff { setting: Source },
    /// Only WASM helpers may run, and this is something else.
    Native { setting: Source },
    /// Only approved skills may run. `changed` names the files that differ from an approval.
    Unapproved {
        setting: Source,
        changed: Vec<String>,
        /// Whether only the administrator's approvals count.
        #[serde(skip)]
        only_managed: bool,
    },
    /// A validator found an error in the skill.
    Finding { validator: String, message: String, help: String },
    /// A validator objects to the command.
    Vetoed { validator: String, message: String },
    /// The skill's own rules do not count. `needs` is the narrowest rule that would cover the command.
    RulesIgnored { setting: Source, needs: String },
    /// A policy's `block` names the skill.
    Blocked { setting: Source, why: Option<String> },
}

/// Whether a command is allowed or refused, and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "verdict", rename_all = "kebab-case")]
pub enum Verdict {
    /// The command may run.
    Allowed(Basis),
    /// The command may not run.
    Refused(Objection),
}

/// The verdict on one command.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct CommandVerdict {
    /// The command, with placeholders filled in.
    pub command: String,
    /// The command's place in the text that the line came from.
    pub span: Span,
    /// Allowed or refused, and why.
    #[serde(flatten)]
    pub ruling: Verdict,
}

impl CommandVerdict {
    /// Why it is refused, if it is.
    pub fn objection(&self) -> Option<&Objection> {
        match &self.ruling {
            Verdict::Allowed(_) => None,
            Verdict::Refused(objection) => Some(objection),
        }
    }
}

/// The verdicts on one command line.
#[derive(Clone, Debug)]
#[must_use]
pub struct LineVerdict {
    /// The line, with placeholders filled in.
    pub command: String,
    /// A verdict for each command of the line.
    pub verdicts: Vec<CommandVerdict>,

    /// Whether a command in it calls one of the skill's own scripts.
    pub runs_bundled_script: bool,
}

impl LineVerdict {
    /// Whether every command in it is.
    pub fn is_allowed(&self) -> bool {
        self.verdicts.iter().all(|verdict| verdict.objection().is_none())
    }
}

impl fmt::Display for Basis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ReadOnly => f.write_str("in the read-only set"),
            Self::Rule { rule } => write!(f, "covered by {rule}"),
            Self::BundledScript => f.write_str("a bundled script of a skill without allowed-tools"),
            Self::Function => f.write_str("a function defined here"),
            Self::Variable => f.write_str("only sets a plain variable"),
        }
    }
}

impl fmt::Display for Objection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Denied { rule } => write!(f, "denied by {rule}"),
            Self::Ask { rule } => write!(f, "{rule} wants a prompt, and there is nobody to ask"),
            Self::NoRule { .. } => {
                f.write_str("no rule covers it, and it is not in the read-only set")
            }
            Self::AboveCeiling { ceiling } => write!(f, "outside the ceiling at {ceiling}"),
            Self::UnlistedProgram { list } => write!(f, "not among the programs at {list}"),
            Self::Hazard { construct } => {
                write!(f, "bash may run hidden commands through {construct}")
            }
            Self::Syntax { message } => f.write_str(message),
            Self::Native { setting } => {
                write!(f, "it needs a native program or a shell, which {setting} forbids")
            }
            Self::Unapproved { setting, changed, .. } if changed.is_empty() => {
                write!(f, "it is not approved, which {setting} requires")
            }
            Self::Unapproved { setting, changed, .. } => write!(
                f,
                "{} changed since it was approved, which {setting} forbids",
                changed.join(", ")
            ),
            Self::Finding { validator, message, .. } => {
                write!(f, "{message}, says the validator {validator}")
            }
            Self::Vetoed { validator, message } => {
                write!(f, "vetoed by the validator {validator}: {message}")
            }
            Self::Blocked { setting, why: None } => write!(f, "it is blocked by {setting}"),
            Self::Blocked { setting, why: Some(why) } => {
                write!(f, "it is blocked by {setting}: {why}")
            }
            Self::SwitchedOff { setting } => write!(f, "switched off at {setting}"),
            Self::RulesIgnored { setting, .. } => {
                write!(f, "the rule that covers it does not count, because of {setting}")
            }
        }
    }
}

impl Objection {
    /// The pattern of a rule that would cover the command, if only that is lacking.
    pub fn needed_pattern(&self) -> Option<&str> {
        let (Self::NoRule { needs } | Self::RulesIgnored { needs, .. }) = self else { return None };
        ToolRule::parse(needs)?.granted_commands()
    }

    /// The smallest change that would allow the command.
    pub fn remedy(&self) -> String {
        match self {
            Self::Denied { rule } | Self::Ask { rule } => {
                format!("narrow or remove that rule at {}; no allow rule overrides it", rule.source)
            }
            Self::NoRule { needs } => {
                let pattern = self.needed_pattern();
                let flag = format!("--allow-command '{}'", pattern.unwrap_or("*").replace('\'', "'\\''"));
                if pattern.and_then(open_interpreter).is_some() {
                    format!("move this code into a bundled script, and allow that; `{needs}` or {flag} would allow any code, confined")
                } else {
                    format!("add `{needs}` to the skill's allowed-tools, or allow it with {flag}")
                }
            }
            Self::AboveCeiling { ceiling } => {
                format!("have the command added to the ceiling at {ceiling}")
            }
            Self::UnlistedProgram { list } => {
                format!("have the program added to the list at {list}")
            }
            Self::Native { .. } => {
                "use only the skill's WASM helpers, with plain words, pipes, `&&`, `||` and `;`"
                    .into()
            }
            Self::Unapproved { only_managed: true, .. } => {
                "ask the administrator to approve it; `skillcage review` shows what it does".into()
            }
            Self::Unapproved { .. } => {
                "look at it with `skillcage review`, then run `skillcage approve`; or `skillcage trust`, if a teammate has approved it in this project's lock".into()
            }
            Self::Blocked { .. } => "remove the skill; no approval lifts a block".into(),
            Self::Finding { help, .. } => help.clone(),
            Self::Vetoed { .. } => "change the command, or that validator's settings".into(),
            Self::Hazard { .. } => "move this into a bundled script, or grant all of `Bash`".into(),
            Self::Syntax { .. } => {
                "correct the command, or remove the `!` if it is only an example".into()
            }
            Self::SwitchedOff { setting } | Self::RulesIgnored { setting, .. }
                if setting.layer == Layer::Preset =>
            {
                "use a policy that does not extend that preset, or ask whoever set it".into()
            }
            Self::SwitchedOff { setting } | Self::RulesIgnored { setting, .. } => {
                format!("change the setting at {setting}")
            }
        }
    }
}
