//! Rules, and where each came from.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use skillcage_shell::programs::runs_any_code;
use skillcage_skill::{InputError, Location};

use crate::pattern::CommandPattern;

/// Who wrote a rule, from the least trusted to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Layer {
    /// The skill's frontmatter.
    Skill,
    /// A policy that ships with skillcage.
    Preset,
    /// Files in the project.
    Project,
    /// The user's files and flags.
    User,
    /// The administrator's files.
    Managed,
}

/// The origin of a rule or setting.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    /// Whose it is.
    pub layer: Layer,
    /// Where it is written.
    #[serde(flatten)]
    pub location: Location,
}

impl Source {
    pub(crate) fn error(&self, message: impl ToString) -> InputError {
        InputError { location: self.location.clone(), message: message.to_string() }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.location.fmt(f)
    }
}

/// A rule as it is written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    /// The rule's text.
    pub text: String,
    /// Where the rule is written.
    pub source: Source,
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` ({})", self.text, self.source)
    }
}

/// `Tool` or `Tool(specifier)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ToolRule<'a> {
    /// The tool's name, which in a deny rule may be a glob.
    pub tool: &'a str,
    /// What stands in the parentheses, trimmed.
    pub specifier: Option<&'a str>,
}

impl<'a> ToolRule<'a> {
    /// `None` if the text has neither shape.
    pub fn parse(text: &'a str) -> Option<Self> {
        let text = text.trim();
        let (tool, specifier) = match text.split_once('(') {
            Some((tool, rest)) => (tool, Some(rest.strip_suffix(')')?.trim())),
            None => (text, None),
        };
        (!tool.is_empty() && !tool.contains(|c: char| c.is_whitespace() || c == ')'))
            .then_some(Self { tool, specifier })
    }

    /// Whether a deny or ask rule is about `tool`.
    pub fn restricts(&self, tool: &str) -> bool {
        matches_name(&self.tool.to_ascii_lowercase(), &tool.to_ascii_lowercase())
    }

    /// The pattern that an allow rule grants. `Bash()` grants nothing.
    pub fn granted_commands(&self) -> Option<&'a str> {
        Some(self.specifier.unwrap_or("*"))
            .filter(|specifier| self.tool == "Bash" && !specifier.is_empty())
    }

    /// The pattern that a deny or ask rule closes. `Bash()` closes everything.
    pub(crate) fn restricted_commands(&self) -> Option<&'a str> {
        self.restricts("Bash")
            .then(|| self.specifier.filter(|specifier| !specifier.is_empty()).unwrap_or("*"))
    }
}

/// The interpreter or runner that a pattern such as `python3 *` leaves the choice of code to.
pub fn open_interpreter(specifier: &str) -> Option<&str> {
    let mut words =
        specifier.strip_suffix(":*").or(specifier.strip_suffix('*'))?.split_whitespace();
    let program = words.next()?;
    let rest: Vec<_> = words.map(|word| word.trim_matches(['"', '\''])).collect();
    // `npm run` starts only the project's own scripts.
    let runs_own_scripts =
        rest == ["run"] && ["npm", "pnpm", "yarn", "cargo", "go"].contains(&program);
    let is_open = rest.iter().all(|word| {
        ["", "*", "-c", "-e", "-m", "-y", "--yes", "run", "exec", "dlx", "x"].contains(word)
    });
    (runs_any_code(program.rsplit('/').next()?) && is_open && !runs_own_scripts).then_some(program)
}

/// A glob with at most one `*`.
pub(crate) fn matches_name(pattern: &str, name: &str) -> bool {
    pattern.split_once('*').map_or(pattern == name, |(start, end)| {
        name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end))
    })
}

/// A rule about commands, ready to match.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CommandRule {
    pub rule: Rule,
    pub pattern: CommandPattern,
}

impl CommandRule {
    pub(crate) fn new(
        rule: Rule,
        specifier: &str,
        variables: &BTreeMap<String, String>,
    ) -> Result<Self, InputError> {
        let pattern = CommandPattern::parse(specifier, variables)
            .map_err(|message| rule.source.error(message))?;
        Ok(Self { rule, pattern })
    }

    /// An operator's rule, for one skill.
    pub(crate) fn with_variables(&self, variables: &BTreeMap<String, String>) -> Self {
        let filled = self
            .pattern
            .spelled
            .contains("CLAUDE_")
            .then(|| Self::new(self.rule.clone(), &self.pattern.spelled, variables).ok());
        filled.flatten().unwrap_or_else(|| self.clone())
    }
}
