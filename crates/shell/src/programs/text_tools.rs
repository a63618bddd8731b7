//! Programs whose operands decide whether they only read.

use std::str::Chars;

use super::options::split_options;
use crate::word::Word;

/// awk writes or runs only through `system`, `getline`, `@` and the redirections of `print`.
pub(super) fn awk_only_reads(arguments: &[Word]) -> bool {
    let Some((_, operands)) = split_options(arguments, &["-F=", "-v="]) else { return false };
    operands.first().and_then(|program| program.literal()).is_some_and(|program| {
        // The first `print` could itself lie in a string or pattern.
        let is_code = |before: &str| {
            !before.contains('"')
                && before.matches('/').count().is_multiple_of(2)
                && !before.contains(['#', '\\', '['])
        };
        let redirects = program.split_once("print").is_some_and(|(before, after)| {
            if is_code(before) { without_strings(after) } else { after.to_owned() }
                .replace("||", "")
                .contains(['>', '|'])
        });
        !redirects && !["system", "getline", "@", "\\\n"].iter().any(|word| program.contains(word))
    })
}

/// After a `/`, a quote may be part of a pattern, so from there on all is kept.
fn without_strings(code: &str) -> String {
    let (mut kept, mut rest) = (String::new(), code);
    while let Some(open) = rest.find(['"', '/', '#']).filter(|&at| rest[at..].starts_with('"')) {
        let Some(length) =
            rest[open + 1..].find(['"', '\\']).filter(|at| rest[open + 1 + at..].starts_with('"'))
        else {
            break;
        };
        kept.push_str(&rest[..open]);
        rest = &rest[open + length + 2..];
    }
    kept + rest
}

pub(super) fn sed_only_reads(arguments: &[Word]) -> bool {
    let Some((flags, operands)) =
        split_options(arguments, &["-n", "-E", "-r", "-s", "-z", "-u", "--quiet", "-e="])
    else {
        return false;
    };
    let mut scripts: Vec<_> =
        flags.iter().filter(|(flag, _)| *flag == "-e=").map(|(_, script)| *script).collect();
    if scripts.is_empty() {
        scripts.push(operands.first().and_then(|script| script.literal()));
    }
    scripts.into_iter().all(|script| script.and_then(only_prints).is_some())
}

/// Accepts the addresses and commands that only choose and change what is printed.
fn only_prints(script: &str) -> Option<()> {
    let mut rest = script.chars();
    while let Some(c) = rest.next() {
        match c {
            '/' => skip_pattern(&mut rest, '/')?,
            's' => {
                let delimiter =
                    rest.next().filter(|c| c.is_ascii_punctuation() && !"\\[]".contains(*c))?;
                skip_pattern(&mut rest, delimiter)?;
                loop {
                    match rest.next()? {
                        '\\' => drop(rest.next()),
                        c if c == delimiter => break,
                        _ => {}
                    }
                }
                rest = rest
                    .as_str()
                    .trim_start_matches(|c: char| c.is_ascii_digit() || "gpiImM".contains(c))
                    .chars();
            }
            _ if c.is_ascii_digit() || " \t\n;,$!~+{}=IpPdDnNqQgGhHx".contains(c) => {}
            _ => return None,
        }
    }
    Some(())
}

/// Versions of sed disagree on a delimiter within brackets, so that is refused.
fn skip_pattern(rest: &mut Chars<'_>, delimiter: char) -> Option<()> {
    let mut brackets = 0_usize;
    loop {
        match rest.next()? {
            c if c == delimiter => return (brackets == 0).then_some(()),
            '\\' if brackets == 0 => drop(rest.next()),
            '[' if brackets == 0 => {
                brackets = 1;
                let members = rest.as_str().strip_prefix('^').unwrap_or(rest.as_str());
                *rest = members.strip_prefix(']').unwrap_or(members).chars();
            }
            '[' if rest.as_str().starts_with([':', '.', '=']) => brackets += 1,
            ']' => brackets = brackets.saturating_sub(1),
            _ => {}
        }
    }
}

/// `git config NAME` and `git config --get…` read; a second operand would set.
pub(super) fn git_config_only_reads(arguments: &[Word]) -> bool {
    let flags = [
        "--global",
        "--local",
        "--system",
        "--bool",
        "--int",
        "--default=",
        "--get",
        "--get-all",
        "--get-regexp",
    ];
    split_options(arguments, &flags).is_some_and(|(given, operands)| match operands.as_slice() {
        _ if given.iter().any(|(flag, _)| flag.starts_with("--get")) => true,
        [name] => name.literal().is_some_and(|name| name.contains('.') || name == "list"),
        [subcommand, _] => subcommand.is("get"),
        _ => false,
    })
}

/// `set -euo pipefail` and the like, which change nothing about how words are read.
pub(super) fn set_is_harmless(arguments: &[Word]) -> bool {
    arguments.iter().take_while(|word| !word.is("--")).all(|word| {
        word.literal().is_some_and(|text| match text.strip_prefix(['-', '+']) {
            Some(letters) => letters.chars().all(|letter| "euo".contains(letter)),
            None => matches!(text, "pipefail" | "errexit" | "nounset"),
        })
    })
}
