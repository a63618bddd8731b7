//! The pattern inside `Bash(…)`, matched against words after quote removal.

use std::collections::BTreeMap;

use std::path::Path;

use serde::{Deserialize, Serialize};
use skillcage_base::strip_home;
use skillcage_shell::{Piece, Word};

const MAX_WILDCARDS: usize = 32;
/// Stand-ins, while the pattern is split into words, for what `shlex` would misread.
const LITERAL_STAR: &str = "\u{1}";
const HASH: &str = "\u{2}";
/// Commands are matched without their redirections.
const REDIRECTIONS: &[&str] = &["2>&1", "2>/dev/null", ">/dev/null", "&>/dev/null"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum PatternPart {
    Text(String),
    Star,
    Home,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CommandPattern {
    pub words: Vec<Vec<PatternPart>>,
    /// Whether a final ` *` or `:*`, which is not in `words`, takes any further words.
    pub takes_more: bool,
    /// The pattern as written, with variables filled in.
    pub spelled: String,
}

/// What may follow the words of a pattern.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tail {
    Nothing,
    AnyWords,
}

impl From<bool> for Tail {
    fn from(takes_more: bool) -> Self {
        if takes_more { Self::AnyWords } else { Self::Nothing }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PatternReading {
    /// For allow rules: a `*` within a path stays below that path.
    Narrow,
    /// For deny rules: a space within a word counts as one between words.
    Broad,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Symbol {
    Char(char),
    Gap,
    Home,
    /// In a command: text that is only known at run time.
    Unknown,
    /// In a command: a dot of a `..` component.
    Climb,
    /// In a pattern: anything.
    Star,
    /// In a pattern: the rest of a path below here. Always followed by `MoreWords`.
    Below,
    /// In a pattern: anything, once `Below` has reached the end of its word.
    MoreWords,
}

impl CommandPattern {
    pub(crate) fn parse(
        specifier: &str,
        variables: &BTreeMap<String, String>,
    ) -> Result<Self, String> {
        if specifier.matches('*').count() > MAX_WILDCARDS {
            return Err(format!("a rule has more wildcards than the limit of {MAX_WILDCARDS}"));
        }
        let prefix = specifier.strip_suffix(":*");
        let text = prefix.map_or_else(
            || specifier.replace("\\*", LITERAL_STAR),
            |prefix| prefix.replace('*', LITERAL_STAR),
        );
        let text = text.replace('#', HASH);
        let mut tokens = shlex::split(&text).unwrap_or_else(|| {
            text.split_whitespace().map(|token| token.replace(['"', '\''], "")).collect()
        });
        tokens.retain(|token| !REDIRECTIONS.contains(&token.as_str()));
        let is_only_star = text.matches('*').count() == 1;
        let takes_more =
            prefix.is_some() || (is_only_star && tokens.pop_if(|last| last == "*").is_some());

        let fill = |text: &str| {
            variables.iter().fold(text.to_owned(), |text, (name, value)| {
                text.replace(&format!("${{{name}}}"), value)
            })
        };
        let word = |token: &String| {
            let in_home =
                strip_home(Path::new(token)).map(|_| token.find('/').map_or("", |at| &token[at..]));
            let mut parts: Vec<_> = in_home.map(|_| PatternPart::Home).into_iter().collect();
            for (index, text) in in_home.unwrap_or(token).split('*').enumerate() {
                if index > 0 {
                    parts.push(PatternPart::Star);
                }
                let text = text.replace(LITERAL_STAR, "*").replace(HASH, "#");
                // Commands may spell a variable without braces, and so may rules.
                let braced = variables.keys().fold(text, |text, name| {
                    text.replace(&format!("${name}"), &format!("${{{name}}}"))
                });
                if !braced.is_empty() {
                    parts.push(PatternPart::Text(fill(&braced)));
                }
            }
            parts
        };
        let words: Vec<_> = tokens.iter().map(word).collect();
        // `Bash(:*)` is no way to write `Bash(*)`.
        Ok(Self {
            takes_more: takes_more && (prefix.is_none() || !words.is_empty()),
            words,
            spelled: fill(specifier),
        })
    }

    pub(crate) fn is_blanket(&self) -> bool {
        self.words.is_empty() && self.takes_more
    }

    pub(crate) fn matches(&self, words: &[Word], reading: PatternReading) -> bool {
        matches_words(&self.words, self.takes_more.into(), words, reading)
    }
}

pub(crate) fn literal(parts: &[PatternPart]) -> Option<&str> {
    match parts {
        [PatternPart::Text(text)] => Some(text),
        _ => None,
    }
}

pub(crate) fn matches_words(
    pattern: &[Vec<PatternPart>],
    tail: Tail,
    words: &[Word],
    reading: PatternReading,
) -> bool {
    let takes_more = tail == Tail::AnyWords;
    if let (PatternReading::Narrow, Some(name)) =
        (reading, pattern.first().and_then(|first| literal(first)))
        && !words.first().is_some_and(|first| first.is(name))
    {
        return false;
    }
    let pattern = pattern_symbols(pattern, reading);
    let mut states = closure(&pattern, vec![0]);
    for symbol in command_symbols(words, reading) {
        if takes_more
            && (pattern.is_empty() || symbol == Symbol::Gap)
            && states.contains(&pattern.len())
        {
            return true;
        }
        states = closure(
            &pattern,
            states.into_iter().filter_map(|state| step(&pattern, state, symbol)).collect(),
        );
        if states.is_empty() {
            return false;
        }
    }
    states.contains(&pattern.len())
}

/// The position in the pattern that reading `symbol` at `state` leads to.
fn step(pattern: &[Symbol], state: usize, symbol: Symbol) -> Option<usize> {
    match (pattern.get(state), symbol) {
        (Some(Symbol::Star | Symbol::MoreWords), _) => Some(state),
        (Some(Symbol::Below), Symbol::Gap) => Some(state + 1),
        (Some(Symbol::Below), Symbol::Char(_)) => Some(state),
        (Some(Symbol::Char('.')), Symbol::Climb) => Some(state + 1),
        (Some(expected), _) if *expected == symbol => Some(state + 1),
        _ => None,
    }
}

/// Adds the positions that wildcards reach by matching nothing.
fn closure(pattern: &[Symbol], mut states: Vec<usize>) -> Vec<usize> {
    for index in 0..states.len() {
        let mut state = states[index];
        while let Some(symbol @ (Symbol::Star | Symbol::Below | Symbol::MoreWords)) =
            pattern.get(state)
        {
            state += if *symbol == Symbol::Below { 2 } else { 1 };
            states.push(state);
        }
    }
    states.sort_unstable();
    states.dedup();
    states
}

fn text_symbols(text: &str, reading: PatternReading) -> impl Iterator<Item = Symbol> {
    text.chars().map(move |c| {
        if c == ' ' && reading == PatternReading::Broad { Symbol::Gap } else { Symbol::Char(c) }
    })
}

fn pattern_symbols(words: &[Vec<PatternPart>], reading: PatternReading) -> Vec<Symbol> {
    let mut symbols = Vec::new();
    for (index, word) in words.iter().enumerate() {
        if index > 0 {
            symbols.push(Symbol::Gap);
        }
        let mut in_path = false;
        for part in word {
            match part {
                PatternPart::Text(text) => {
                    in_path |= text.contains('/')
                        && !text.contains("://")
                        && reading == PatternReading::Narrow;
                    symbols.extend(text_symbols(text, reading));
                }
                PatternPart::Home => symbols.push(Symbol::Home),
                PatternPart::Star if in_path => symbols.extend([Symbol::Below, Symbol::MoreWords]),
                PatternPart::Star => symbols.push(Symbol::Star),
            }
        }
    }
    symbols
}

fn command_symbols(words: &[Word], reading: PatternReading) -> Vec<Symbol> {
    let mut symbols = Vec::new();
    for (index, word) in words.iter().enumerate() {
        if index > 0 {
            symbols.push(Symbol::Gap);
        }
        for piece in &word.pieces {
            match piece {
                Piece::Text(text) => {
                    for component in text.split_inclusive('/') {
                        let rest =
                            component.strip_prefix("..").filter(|rest| matches!(*rest, "" | "/"));
                        symbols.extend(rest.map(|_| [Symbol::Climb; 2]).into_iter().flatten());
                        symbols.extend(text_symbols(rest.unwrap_or(component), reading));
                    }
                }
                Piece::Home => symbols.push(Symbol::Home),
                _ => symbols.push(Symbol::Unknown),
            }
        }
    }
    symbols
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use skillcage_shell::{CommandLine, Environment, Script};

    use super::*;

    fn allows(rule: &str, command: &str) -> bool {
        let variables = BTreeMap::from([("DIR".to_owned(), "/my skill*".to_owned())]);
        let script = Script::parse(CommandLine::new(command), &Environment::default()).unwrap();
        CommandPattern::parse(rule, &variables)
            .unwrap()
            .matches(&script.commands[0].words, PatternReading::Narrow)
    }

    #[test]
    fn a_wildcard_must_cover_any_value() {
        assert!(allows("git log *", "git log $x") && allows("git * -n", "git $x -n"));
        assert!(
            !allows("git log *", "git $x")
                && !allows("git log *", "git log$x")
                && !allows("run dir/*", "run dir/$x")
        );
    }

    #[test]
    fn a_path_wildcard_stays_below_its_folder() {
        assert!(
            allows("${DIR}/*", "'/my skill*/a/b..c' ../x")
                && allows("sh ${DIR}/../a/*", "sh '/my skill*/../a/b'")
        );
        assert!(
            !allows("${DIR}/*", "'/my skill*/a/../../b'") && !allows("${DIR}/*", "'/my skills/a'")
        );
    }

    #[test]
    fn the_home_has_three_spellings() {
        assert!(
            allows("~/bin/x:*", "\"$HOME/bin/x\" a")
                && allows("cat $HOME/a", "cat ~/a")
                && !allows("cat ~/a", "cat '~/a'")
        );
    }

    fn glob(pattern: &[u8], text: &[u8]) -> bool {
        match pattern.split_first() {
            None => text.is_empty(),
            Some((b'*', rest)) => (0..=text.len()).any(|skipped| glob(rest, &text[skipped..])),
            Some((first, rest)) => text.first() == Some(first) && glob(rest, &text[1..]),
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), cases: 2000, failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn agrees_with_a_naive_glob(rule in "[ab*]{1,3}( [ab*]{1,2}){0,2}", command in "[ab]{1,3}( [ab]{1,2}){0,3}") {
            let is_bare = rule.matches('*').count() == 1 && rule.strip_suffix(" *") == Some(&command);
            prop_assert_eq!(allows(&rule, &command), is_bare || glob(rule.as_bytes(), command.as_bytes()));
        }
    }
}
