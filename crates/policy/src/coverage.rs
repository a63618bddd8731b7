//! Whether a set of allow rules covers a command. Grants and ceilings are both such sets.

use std::collections::BTreeMap;
use std::path::Path;

use skillcage_shell::programs::{
    Launch, is_read_only, launches, runs_any_code, without_harmless_options,
};
use skillcage_shell::{Assignment, Command, CommandLine, Span, Word, is_special_variable};
use skillcage_skill::Skill;

use crate::bundled::BundledScript;
use crate::decide::CallKind;
use crate::pattern::{Part, Reading};
use crate::rule::{CommandRule, matches_name};
use crate::verdict::Basis;

const MAX_WRAPPERS: usize = 16;
/// These change how a program talks, but not which code it runs.
const INERT_VARIABLES: &[&str] = &[
    "CI",
    "CLICOLOR",
    "CLICOLOR_FORCE",
    "COLUMNS",
    "FORCE_COLOR",
    "GIT_OPTIONAL_LOCKS",
    "GIT_TERMINAL_PROMPT",
    "LANG",
    "LANGUAGE",
    "LC_*",
    "LINES",
    "NODE_ENV",
    "NO_COLOR",
    "PYTHONDONTWRITEBYTECODE",
    "PYTHONUNBUFFERED",
    "PYTHONUTF8",
    "RUST_BACKTRACE",
    "RUST_LOG",
    "TERM",
    "TZ",
];

#[derive(Clone, Debug, Default)]
pub(crate) struct Coverage {
    pub rules: Vec<CommandRule>,
    pub read_only: bool,
    pub bundled_scripts: bool,
}

/// What a line is judged in.
pub(crate) struct Setting<'a> {
    pub skill: &'a Skill,
    pub kind: CallKind,
    pub line: &'a CommandLine,
    pub project: &'a Path,
    /// What the sandbox exports. Setting one of these reaches every later program.
    pub env: &'a BTreeMap<String, String>,
}

impl Coverage {
    /// In a ceiling, two words stand for what has no pattern.
    pub(crate) fn ceiling(mut rules: Vec<CommandRule>) -> Self {
        let mut take =
            |keyword: &str| rules.extract_if(.., |rule| rule.rule.text == keyword).count() > 0;
        Self { read_only: take("read-only"), bundled_scripts: take("bundled-scripts"), rules }
    }

    /// A blanket rule, or one that spells out this stretch of the line.
    pub(crate) fn covers_text(&self, line: &CommandLine, span: &Span) -> Option<Basis> {
        let spelled = (!line.holds_argument(span)).then(|| line.spelled(span));
        self.find(|rule| {
            rule.pattern.is_blanket()
                || spelled.as_deref().map(str::trim) == Some(&rule.pattern.spelled)
        })
    }

    /// The basis, or else the words that need a rule.
    pub(crate) fn covers(
        &self,
        command: &Command,
        setting: &Setting<'_>,
    ) -> Result<Basis, Vec<Word>> {
        let Command { assignments, words, .. } = command;
        let is_harmless = |assignment: &&Assignment| {
            let name = assignment.name.as_str();
            let is_plain =
                words.is_empty() && !is_special_variable(name) && !setting.env.contains_key(name);
            is_inert(name)
                || is_plain
                || (name == "IFS" && words.first().is_some_and(|program| program.is("read")))
        };
        let significant: Vec<_> =
            assignments.iter().filter(|assignment| !is_harmless(assignment)).collect();
        let by_words = if !significant.is_empty() {
            self.covers_assignments(&significant, command)
        } else if command.calls_function {
            Ok(Basis::Function)
        } else if words.is_empty()
            || (words[0].is("export")
                && words[1..].iter().all(|word| {
                    word.known_prefix().split_once('=').is_some_and(|(name, _)| is_inert(name))
                }))
        {
            Ok(Basis::Variable)
        } else {
            self.covers_words(words, command, setting, 0)
                .or_else(|needs| self.covers_assignments(&[], command).map_err(|_| needs))
        };
        by_words.or_else(|needs| self.covers_text(setting.line, &command.span).ok_or(needs))
    }

    /// A wildcard alone does not cover an assignment: the rule must have its name.
    fn covers_assignments(
        &self,
        significant: &[&Assignment],
        command: &Command,
    ) -> Result<Basis, Vec<Word>> {
        let spell = |assignments: &mut dyn Iterator<Item = &Assignment>| {
            assignments
                .map(Assignment::as_word)
                .chain(command.words.iter().cloned())
                .collect::<Vec<_>>()
        };
        let needed = spell(&mut significant.iter().copied());
        let mut forms = vec![spell(&mut command.assignments.iter())];
        if !significant.is_empty() {
            forms.push(needed.clone());
        }
        if command.words.is_empty() {
            forms.push([&[Word::from_text("export")], &needed[..]].concat());
        }
        let names = |rule: &CommandRule, assignment: &Assignment| {
            let spelled = format!("{}=", assignment.name);
            rule.pattern.words.iter().any(
                |word| matches!(word.first(), Some(Part::Text(text)) if text.starts_with(&spelled)),
            )
        };
        let is_spelled_out = |rule: &CommandRule| {
            command.assignments.iter().any(|one| names(rule, one))
                && significant.iter().all(|one| names(rule, one))
        };
        self.find(|rule| {
            is_spelled_out(rule)
                && forms.iter().any(|form| rule.pattern.matches(form, Reading::Narrow))
        })
        .ok_or(needed)
    }

    fn covers_words(
        &self,
        words: &[Word],
        command: &Command,
        setting: &Setting<'_>,
        depth: usize,
    ) -> Result<Basis, Vec<Word>> {
        let script =
            BundledScript::find(words, setting.skill, setting.kind == CallKind::ScriptCall);
        let mut resolved = without_harmless_options(words, setting.project).into_owned();
        if let Some(script) = &script {
            resolved[script.index] = Word::from_text(&script.path.to_string_lossy());
        }
        let matching = self.rules.iter().find(|rule| {
            [words, &resolved].iter().any(|form| rule.pattern.matches(form, Reading::Narrow))
        });
        let launched =
            if depth < MAX_WRAPPERS { launches(words) } else { return Err(words.to_vec()) };

        let basis = if let Some(rule) = matching {
            Basis::Rule { rule: rule.rule.clone() }
        } else if let [Launch::Wrapped(inner)] = launched.as_slice() {
            return self.covers_words(inner, command, setting, depth + 1);
        } else if self.read_only && !command.writes_file && is_read_only(words) {
            Basis::ReadOnly
        } else if self.bundled_scripts && script.is_some() {
            Basis::BundledScript
        } else {
            return Err(words.to_vec());
        };
        // `Bash(find *)` is a grant to search, not to run anything.
        if !matching
            .is_some_and(|rule| rule.pattern.is_blanket() || rule.pattern.spelled.contains("-exec"))
        {
            for launch in &launched {
                if let Launch::Action(inner) = launch {
                    self.covers_words(inner, command, setting, depth + 1)?;
                }
            }
        }
        Ok(basis)
    }

    fn find(&self, matches: impl Fn(&CommandRule) -> bool) -> Option<Basis> {
        self.rules
            .iter()
            .find(|rule| matches(rule))
            .map(|rule| Basis::Rule { rule: rule.rule.clone() })
    }
}

fn is_inert(name: &str) -> bool {
    INERT_VARIABLES.iter().any(|inert| matches_name(inert, name))
}

/// The narrowest rule for these words that `allowed-tools` can hold: it has no parenthesis inside.
pub(crate) fn rule_for(words: &[Word], variables: &BTreeMap<String, String>) -> String {
    let spell = |word: &Word| {
        let text = word
            .literal()
            .filter(|text| !text.is_empty() && !text.contains(['(', ')', '*', '\n']))?;
        let under = |name: &str| {
            Some((
                format!("${{{name}}}"),
                text.strip_prefix(variables.get(name)?).filter(|rest| rest.starts_with('/'))?,
            ))
        };
        let (variable, rest) = under("CLAUDE_SKILL_DIR")
            .or_else(|| under("CLAUDE_PLUGIN_ROOT"))
            .unwrap_or((String::new(), text));
        let needs_quotes = rest.contains(|c: char| c.is_whitespace() || "'\"\\".contains(c));
        Some(
            variable
                + &if needs_quotes {
                    shlex::try_quote(rest).ok()?.into_owned()
                } else {
                    rest.to_owned()
                },
        )
    };
    let mut spelled: Vec<_> = words.iter().map_while(spell).collect();
    match words.get(spelled.len()) {
        // A variable's name, or the way to a script, is worth keeping.
        Some(open)
            if (spelled.is_empty()
                || spelled.last().is_some_and(|program| runs_any_code(program)))
                && !open.to_string().contains(['(', ')', ' '])
                && open.to_string() != "*" =>
        {
            spelled.push(open.to_string());
            spelled.extend(
                (words.len() > spelled.len() && !open.to_string().ends_with('*'))
                    .then(|| "*".to_owned()),
            );
        }
        Some(_) => spelled.push("*".into()),
        None => {}
    }
    format!("Bash({})", spelled.join(" "))
}
