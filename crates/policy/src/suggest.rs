//! The narrowest rule that would allow a refused command.

use std::collections::BTreeMap;

use skillcage_shell::{Command, Piece, Word};
use skillcage_skill::Location;

use crate::coverage::{Coverage, LineContext, Uncovered};
use crate::rule::{CommandRule, Layer, Rule, Source};

/// `allowed-tools` ends a rule at the first `)`, and frontmatter at the first `---`.
const UNWRITABLE: &[&str] = &["(", ")", "\n", "---", " #", ": "];

/// Tries ever wider rules, and gives the first that does cover what is missing.
pub(crate) fn rule_for(
    command: &Command,
    uncovered: &Uncovered,
    context: &LineContext<'_>,
) -> String {
    let variables = &context.environment.fixed;
    let spelled: Vec<_> = uncovered.words.iter().map_while(|word| spell(word, variables)).collect();
    let assigned = uncovered
        .assignments
        .iter()
        .map(|one| spell(&one.as_word(), variables).unwrap_or_else(|| format!("{}=*", one.name)));
    let assigned: Vec<_> = assigned.collect();
    let with_words = |count: usize| {
        let more = (count < uncovered.words.len()).then(|| "*".to_owned());
        assigned.iter().chain(&spelled[..count]).chain(&more).cloned().collect::<Vec<_>>().join(" ")
    };
    let exact = context.line.spelled(&command.span);
    let by_words = (usize::from(!uncovered.words.is_empty())..=spelled.len())
        .rev()
        .take(8)
        .chain((!spelled.is_empty()).then_some(1));
    let needed = Command {
        assignments: uncovered.assignments.clone(),
        words: uncovered.words.clone(),
        ..command.clone()
    };
    let works = |specifier: &String| {
        let rule = Rule {
            text: String::new(),
            source: Source { layer: Layer::Skill, location: Location::file("") },
        };
        let rules: Vec<_> = CommandRule::new(rule, specifier, variables).into_iter().collect();
        let coverage = Coverage { rules, read_only: true, bundled_scripts: false };
        !specifier.is_empty()
            && !UNWRITABLE.iter().any(|text| specifier.contains(text))
            && coverage.covers(&needed, context).is_ok()
    };
    by_words
        .map(with_words)
        .chain([exact])
        .find(works)
        .map_or("Bash".into(), |specifier| format!("Bash({specifier})"))
}

fn spell(word: &Word, variables: &BTreeMap<String, String>) -> Option<String> {
    let under = |text: &'_ str, name: &str| {
        let rest = text.strip_prefix(variables.get(name)?).filter(|rest| rest.starts_with('/'))?;
        Some((format!("${{{name}}}"), rest.to_owned()))
    };
    let (start, rest) = match word.pieces.as_slice() {
        [Piece::Home, Piece::Text(text)] => ("~".to_owned(), text.clone()),
        [Piece::Text(text)] => under(text, "CLAUDE_SKILL_DIR")
            .or_else(|| under(text, "CLAUDE_PLUGIN_ROOT"))
            .unwrap_or((String::new(), text.clone())),
        _ => return None,
    };
    let needs_quotes = rest.contains(|c: char| c.is_whitespace() || "'\"\\#".contains(c));
    let is_writable = !rest.contains('*') && !UNWRITABLE.iter().any(|text| rest.contains(text));
    is_writable.then_some(
        start + &if needs_quotes { shlex::try_quote(&rest).ok()?.into_owned() } else { rest },
    )
}
