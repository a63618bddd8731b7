//! Whether a set of allow rules covers a command. Grants and ceilings are both such sets.

use skillcage_shell::programs::{Launch, is_read_only, launches, without_harmless_options};
use skillcage_shell::{
    Assignment, Command, CommandLine, Environment, Span, Word, is_special_variable,
};

use crate::broad::MAX_WRAPPERS;
use crate::bundled::{BundledScript, Paths};
use crate::machine::Machine;
use crate::pattern::{PatternPart, PatternReading, Tail, matches_words};
use crate::rule::{CommandRule, matches_name};
use crate::subject::Owner;
use crate::verdict::Basis;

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
pub(crate) struct LineContext<'a> {
    pub owner: Owner<'a>,
    pub paths: Paths,
    pub line: &'a CommandLine,
    pub machine: Machine<'a>,
    /// LineContext an exported variable reaches every later program.
    pub environment: &'a Environment,
}

/// What still needs a rule.
pub(crate) struct Uncovered {
    pub assignments: Vec<Assignment>,
    pub words: Vec<Word>,
}

#[derive(Clone, Copy)]
struct Nesting {
    writes_file: bool,
    /// Whether a relative script path will be turned into the skill's.
    paths: Paths,
    depth: usize,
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

    /// The basis, or else the command that needs a rule.
    pub(crate) fn covers(
        &self,
        command: &Command,
        context: &LineContext<'_>,
    ) -> Result<Basis, Uncovered> {
        let Command { assignments, words, .. } = command;
        let is_harmless = |assignment: &&Assignment| {
            let name = assignment.name.as_str();
            let is_plain = words.is_empty()
                && !is_special_variable(name)
                && !context.environment.exported.contains(name);
            is_inert(name)
                || is_plain
                || (name == "IFS" && words.first().is_some_and(|program| program.is("read")))
        };
        let significant: Vec<_> =
            assignments.iter().filter(|assignment| !is_harmless(assignment)).collect();
        let exports_inert = |word: &Word| {
            word.known_prefix().split_once('=').is_some_and(|(name, _)| is_inert(name))
        };
        let only_assigns = words
            .first()
            .is_none_or(|first| first.is("export") && words[1..].iter().all(exports_inert));
        let by_words = if !significant.is_empty() {
            Err(Uncovered {
                assignments: significant.iter().copied().cloned().collect(),
                words: words.clone(),
            })
        } else if command.calls_function && !command.writes_file {
            Ok(Basis::Function)
        } else if only_assigns && !command.writes_file {
            Ok(Basis::Variable)
        } else {
            let nesting =
                Nesting { writes_file: command.writes_file, paths: context.paths, depth: 0 };
            self.covers_words(words, nesting, context)
                .map_err(|words| Uncovered { assignments: Vec::new(), words })
        };
        by_words.or_else(|uncovered| {
            let spelled_out = self.find(|rule| spells_out(rule, command, &significant));
            spelled_out.or_else(|| self.covers_text(context.line, &command.span)).ok_or(uncovered)
        })
    }

    fn covers_words(
        &self,
        words: &[Word],
        nesting: Nesting,
        context: &LineContext<'_>,
    ) -> Result<Basis, Vec<Word>> {
        let mut resolved =
            without_harmless_options(words, &context.machine.places.project).into_owned();
        let script = BundledScript::find(words, context.owner, context.machine, nesting.paths);
        if let Some(script) = &script {
            resolved[script.index] = Word::from_text(&script.path.to_string_lossy());
        }
        let matches = |rule: &&CommandRule| {
            [words, &resolved].iter().any(|form| rule.pattern.matches(form, PatternReading::Narrow))
        };
        let matching = self.rules.iter().find(matches);
        let launched =
            if nesting.depth < MAX_WRAPPERS { launches(words) } else { return Err(words.to_vec()) };
        let inner_nesting = Nesting { depth: nesting.depth + 1, ..nesting };

        let basis = if let Some(rule) = matching {
            Basis::Rule { rule: rule.rule.clone() }
        } else if let [Launch::Wrapped(inner)] = launched.as_slice() {
            return self.covers_words(inner, inner_nesting, context);
        } else if self.read_only && !nesting.writes_file && is_read_only(words) {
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
                    self.covers_words(
                        inner,
                        Nesting { paths: Paths::Absolute, ..inner_nesting },
                        context,
                    )?;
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

/// A wildcard alone never covers an assignment, and one within an assignment stays in its word.
fn spells_out(rule: &CommandRule, command: &Command, significant: &[&Assignment]) -> bool {
    let mut expected = rule.pattern.words.as_slice();
    if command.words.is_empty()
        && expected.first().is_some_and(|first| first[..] == [PatternPart::Text("export".into())])
    {
        expected = &expected[1..];
    }
    let assigns = |word: &&Vec<PatternPart>| matches!(word.first(), Some(PatternPart::Text(text)) if text.split_once('=').is_some_and(|(name, _)| !name.contains(['-', '/'])));
    let (spelled, rest) = expected.split_at(expected.iter().take_while(assigns).count());
    let fits = |word: &Vec<PatternPart>, assignment: &Assignment| {
        matches_words(
            std::slice::from_ref(word),
            Tail::Nothing,
            &[assignment.as_word()],
            PatternReading::Broad,
        )
    };
    let takes_more = rule.pattern.takes_more
        || (rest.len() > 1 && rest.last().is_some_and(|last| last[..] == [PatternPart::Star]));
    let rest = if takes_more && !rule.pattern.takes_more { &rest[..rest.len() - 1] } else { rest };
    let only_writes = command.words.is_empty() && command.writes_file;
    !spelled.is_empty()
        && !only_writes
        && significant.iter().all(|assignment| spelled.iter().any(|word| fits(word, assignment)))
        && spelled
            .iter()
            .all(|word| command.assignments.iter().any(|assignment| fits(word, assignment)))
        && matches_words(rest, takes_more.into(), &command.words, PatternReading::Narrow)
}

fn is_inert(name: &str) -> bool {
    INERT_VARIABLES.iter().any(|inert| matches_name(inert, name))
}
