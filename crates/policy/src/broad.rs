//! How deny and ask rules match: through paths, wrappers, nested shells and reordered flags.

use std::collections::BTreeSet;

use skillcage_shell::programs::{Launch, launches, unversioned, without_global_options};
use skillcage_shell::{CommandLine, Environment, Script, Word};

use crate::pattern::{CommandPattern, PatternPart, PatternReading, Tail, literal, matches_words};

pub(crate) const MAX_WRAPPERS: usize = 16;
const MAX_FORMS: usize = 1024;
/// Their long options have one dash, so `-delete` is not `-d -e -l -e -t -e`.
const SINGLE_DASH_PROGRAMS: &[&str] = &["find", "go", "java", "openssl", "terraform"];
const OPERATORS: &[&str] = &["|", "&&", "||", ";", ">", ">>"];

/// The command and all that its words show it to start, each in its plainest form.
/// `None` if wrappers nest past the limit, which must count as a match.
pub(crate) fn forms(words: &[Word]) -> Option<Vec<Vec<Word>>> {
    let mut found = Vec::new();
    let mut pending = vec![(words.to_vec(), 0)];
    while let Some((words, depth)) = pending.pop() {
        if depth > MAX_WRAPPERS || found.len() + pending.len() > MAX_FORMS {
            return None;
        }
        for launch in launches(&words) {
            match launch {
                Launch::Wrapped(inner) | Launch::Action(inner) | Launch::Other(inner) => {
                    pending.push((inner, depth + 1))
                }
                // What cannot be parsed here is still checked as each of its programs starts.
                Launch::Code(code) => {
                    let script = Script::parse(CommandLine::new(&code), &Environment::default());
                    pending.extend(
                        script
                            .into_iter()
                            .flat_map(|script| script.commands)
                            .map(|command| (command.words, depth + 1)),
                    );
                }
            }
        }
        if let Some(name) = words.first().and_then(Word::file_name) {
            let names =
                [name, unversioned(name), name.rsplit_once('.').map_or(name, |(stem, _)| stem)];
            let with_name = |name: &[&str]| {
                name.iter()
                    .map(|part| Word::from_text(part))
                    .chain(words[1..].iter().cloned())
                    .collect::<Vec<_>>()
            };
            let is_versioned = |other: &&str| {
                *other == name
                    || name[other.len()..].chars().all(|c| c.is_ascii_digit() || c == '.')
            };
            for name in names.into_iter().filter(is_versioned).collect::<BTreeSet<_>>() {
                let named = with_name(&[name]);
                found.extend([without_global_options(&named).into_owned(), named]);
            }
            found.extend(
                name.strip_prefix("git-").map(|subcommand| with_name(&["git", subcommand])),
            );
        }
        found.push(words);
    }
    Some(found)
}

impl CommandPattern {
    /// Whether it matches one of the [`forms`] of a command.
    pub(crate) fn restricts(&self, words: &[Word]) -> bool {
        if words.is_empty() {
            return self.is_blanket();
        }
        let Some(program) = self.program() else {
            return self.matches(words, PatternReading::Broad);
        };
        let Some((_, arguments)) = words.split_first().filter(|(first, _)| first.is(program))
        else {
            return false;
        };
        let expected = &self.words[1..];
        matches_words(expected, self.takes_more.into(), arguments, PatternReading::Broad)
            || self.matches_in_any_order(program, arguments)
    }

    /// A rule such as `curl * | sh` is about the text of a whole line.
    pub(crate) fn restricts_line(&self, line: &str) -> bool {
        if !self
            .words
            .iter()
            .any(|word| literal(word).is_some_and(|text| OPERATORS.contains(&text)))
        {
            return false;
        }
        let spaced = line
            .replace('|', " | ")
            .replace("|  |", "||")
            .replace(';', " ; ")
            .replace("&&", " && ");
        // A quoted operator is part of a word.
        let split = shlex::split(&spaced)
            .unwrap_or_else(|| spaced.split_whitespace().map(str::to_owned).collect());
        let words: Vec<_> = ["start".to_owned()]
            .iter()
            .chain(&split)
            .map(|word| Word::from_text(&word.replace(' ', "_")))
            .collect();
        matches_words(
            &[&[vec![PatternPart::Star]], &self.words[..]].concat(),
            Tail::AnyWords,
            &words,
            PatternReading::Broad,
        )
    }

    /// The name of the program, under any path.
    pub(crate) fn program(&self) -> Option<&str> {
        match self.words.first()?.as_slice() {
            [PatternPart::Text(path)] | [PatternPart::Home, PatternPart::Text(path)] => {
                path.rsplit('/').next()
            }
            _ => None,
        }
    }

    fn matches_in_any_order(&self, program: &str, arguments: &[Word]) -> bool {
        let flags = |text: &str| -> Vec<String> {
            match text.strip_prefix('-') {
                Some(letters)
                    if letters.bytes().all(|byte| byte.is_ascii_alphabetic())
                        && !SINGLE_DASH_PROGRAMS.contains(&program) =>
                {
                    letters.chars().map(|letter| format!("-{letter}")).collect()
                }
                _ => vec![text.to_owned()],
            }
        };
        let is_flag = |text: &str| text.len() > 1 && text.starts_with('-');
        let (expected_flags, mut expected): (Vec<_>, Vec<_>) =
            self.words[1..].iter().cloned().partition(
                |word| matches!(word.first(), Some(PatternPart::Text(text)) if is_flag(text)),
            );
        let takes_more = self.takes_more
            || expected.pop_if(|last| last[..] == [PatternPart::Star]).is_some()
            || expected_flags.last().is_some_and(|flag| flag.ends_with(&[PatternPart::Star]));

        let options_end =
            arguments.iter().position(|word| word.is("--")).unwrap_or(arguments.len());
        let gives_flag =
            |index: usize| index <= options_end && is_flag(arguments[index].known_prefix());
        let given: Vec<_> = (0..arguments.len())
            .filter(|&index| gives_flag(index) && index != options_end)
            .map(|index| &arguments[index])
            .collect();
        let given_flags: BTreeSet<_> =
            given.iter().flat_map(|word| flags(word.known_prefix())).collect();
        let is_given = |flag: &Vec<PatternPart>| match literal(flag) {
            Some(text) => flags(text).iter().all(|flag| {
                given_flags
                    .iter()
                    .any(|given| given == flag || given.split('=').next() == Some(flag))
            }),
            None => given.iter().any(|word| {
                matches_words(
                    std::slice::from_ref(flag),
                    Tail::Nothing,
                    std::slice::from_ref(*word),
                    PatternReading::Broad,
                )
            }),
        };
        // Without a wildcard, a rule with no flag of its own is not about commands that have some.
        if !expected_flags.iter().all(is_given)
            || (!takes_more && expected_flags.is_empty() && !given.is_empty())
        {
            return false;
        }
        // An operand straight after a flag may be its value, as in `kubectl -n prod delete`.
        let operands: Vec<_> = (0..arguments.len()).filter(|&index| !gives_flag(index)).collect();
        let values = operands
            .iter()
            .take(MAX_WRAPPERS)
            .take_while(|&&index| {
                index > 0
                    && gives_flag(index - 1)
                    && !arguments[index - 1].known_prefix().contains('=')
                    && index <= options_end
            })
            .count();
        let operands: Vec<_> = operands.into_iter().map(|index| arguments[index].clone()).collect();
        (0..=if takes_more { values } else { 0 }).any(|skipped| {
            matches_words(&expected, takes_more.into(), &operands[skipped..], PatternReading::Broad)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn denies(rule: &str, line: &str) -> bool {
        let pattern = CommandPattern::parse(rule, &BTreeMap::new()).unwrap();
        let script = Script::parse(CommandLine::new(line), &Environment::default()).unwrap();
        let restricts = |words: &[Word]| {
            forms(words).is_none_or(|forms| forms.iter().any(|form| pattern.restricts(form)))
        };
        pattern.restricts_line(line)
            || script.commands.iter().any(|command| restricts(&command.words))
    }

    #[test]
    fn sees_through_disguises() {
        for line in [
            "/usr/bin/git push -f",
            "A=1 env -u B C=2 git push origin -f",
            "git -C . -c a=b push -vf",
            "sudo timeout 5 git push -f",
            "bash -o pipefail -ec 'true; git push -f'",
            "echo | xargs -n1 git push -f",
            "find . -exec git push -f {} ';'",
            "eval git push -f",
            "/usr/lib/git-core/git-push -f",
            "/lib64/ld-linux-x86-64.so.2 /usr/bin/git push -f",
        ] {
            assert!(denies("git push -f *", line), "{line}");
        }
        assert!(
            denies("rm -rf /*", "rm -f -r -- /etc")
                && denies("kubectl delete *", "kubectl -n prod delete pod")
        );
        assert!(
            denies("python3 *", "python3.12 x") && denies("curl * | sh", "cd x && curl -s u|sh -")
        );
        assert!(
            denies("git -c *", "/usr/bin/git -c a=b log")
                && !denies("curl * | sh", "grep 'curl x | sh now' f")
        );
        assert!(denies("*DROP TABLE*", "psql -c 'DROP TABLE t'"));
    }

    #[test]
    fn leaves_near_misses_alone() {
        for line in [
            "git push",
            "git log -f push-notes",
            "git commit -m 'git push -f'",
            "echo git push -f",
            "git push -- -f",
        ] {
            assert!(!denies("git push -f *", line), "{line}");
        }
        assert!(
            !denies("scripts/*", "ls a")
                && !denies("find -delete *", "find . -depth -type l")
                && !denies("sh *", "sh1.txt")
        );
    }
}
