//! The hosts, paths and variables that shell commands need a grant for.

use std::path::Path;

use skillcage_engine::skill::Span;
use skillcage_shell::programs::without_global_options;
use skillcage_shell::{Command, Piece, Script, Word, is_special_variable};

use super::mentions::hosts_in;
use super::mentions::variables_in;
use super::{CodeNeed, Facts, Scope};

/// Programs that always use the network, with the subcommands that do, and their usual host.
const NETWORK_USERS: &[(&str, &[&str], Option<&str>)] = &[
    (
        "gh",
        &[
            "api", "auth", "issue", "label", "pr", "project", "release", "repo", "run", "search",
            "secret", "workflow",
        ],
        Some("api.github.com"),
    ),
    ("git", &["clone", "fetch", "ls-remote", "pull", "push"], None),
    ("npm", &["audit", "ci", "info", "install", "outdated", "publish", "view"], None),
    ("pip", &["download", "install"], None),
    ("kubectl", &["apply", "describe", "get", "logs"], None),
];
const GIT_WRITERS: &[&str] =
    &["add", "commit", "merge", "rebase", "reset", "restore", "checkout", "switch"];
const FILE_WRITERS: &[&str] = &["mkdir", "rm", "tee", "touch"];
const OPEN_TO_ALL: &[&str] =
    &["/bin", "/dev", "/etc", "/lib", "/opt", "/proc", "/sbin", "/sys", "/tmp", "/usr"];
const ELSEWHERE: &[&str] = &["/home/", "/Users/", "/root/", "/var/", "/mnt/", "/srv/", "/run/"];
const ALWAYS_SET: &[&str] =
    &["ARGUMENTS", "EUID", "LANG", "LINENO", "OSTYPE", "PPID", "SHELL", "TERM", "UID", "USER"];

pub(super) fn of_command(
    command: &Command,
    script: &Script,
    span: &Span,
    scope: &Scope<'_>,
    facts: &mut Facts,
) {
    let mut add = |need| facts.need(need, span);
    let values = command.assignments.iter().map(|one| &one.value);
    values
        .clone()
        .flat_map(|value| hosts_in(&value.to_string()).collect::<Vec<_>>())
        .for_each(|host| add(CodeNeed::Network(Some(host))));
    let outside_path = |word: &Word| {
        outside_path(word).filter(|path| !Path::new(path).starts_with(scope.boundary))
    };
    values.filter_map(outside_path).for_each(|path| add(CodeNeed::Read(path)));
    for redirection in &command.redirections {
        match redirection.operator.trim_start_matches(|c: char| c.is_ascii_digit()) {
            "<" => outside_path(&redirection.target)
                .into_iter()
                .for_each(|path| add(CodeNeed::Read(path))),
            ">" | ">>" | "&>" => written_path(&redirection.target)
                .into_iter()
                .for_each(|path| add(CodeNeed::Write(path))),
            _ => {}
        }
    }
    // From the spelling, which has `${NAME:-default}` too.
    let spelled = script.line.spelled(&command.span);
    for name in variables_in(&spelled) {
        let is_upper = name.len() > 2
            && name.starts_with(|c: char| c.is_ascii_uppercase())
            && !name.contains(|c: char| c.is_ascii_lowercase());
        let is_given =
            name.starts_with("CLAUDE_") || is_special_variable(name) || ALWAYS_SET.contains(&name);
        if is_upper && !is_given && !script.assigned.contains(name) {
            add(CodeNeed::Env(name.to_owned()));
        }
    }
}

pub(super) fn of_words(words: &[Word], span: &Span, scope: &Scope<'_>, facts: &mut Facts) {
    let words = without_global_options(words);
    let program = words[0].file_name().unwrap_or_default();
    if matches!(program, "echo" | "printf") {
        return;
    }
    let mut add = |need| facts.need(need, span);
    let subcommand = words.get(1).and_then(Word::literal).unwrap_or_default();
    let only_searches =
        matches!(program, "grep" | "rg" | "sed" | "awk" | "jq" | "find" | "[" | "test")
            || (program == "git" && subcommand == "commit");
    let hosts: Vec<_> = words
        .iter()
        .filter(|_| !only_searches)
        .flat_map(|word| hosts_in(&word.to_string()).collect::<Vec<_>>())
        .collect();
    let user = NETWORK_USERS
        .iter()
        .find(|(name, subcommands, _)| *name == program && subcommands.contains(&subcommand));
    match user {
        Some((_, _, host)) if program == "gh" || hosts.is_empty() => {
            add(CodeNeed::Network(host.map(str::to_owned)))
        }
        None if hosts.is_empty()
            && matches!(program, "curl" | "wget")
            && subcommand != "--version" =>
        {
            add(CodeNeed::Network(None))
        }
        _ => hosts.into_iter().for_each(|host| add(CodeNeed::Network(Some(host)))),
    }
    if program == "git" && GIT_WRITERS.contains(&subcommand) {
        add(CodeNeed::GitWrite);
    }
    if FILE_WRITERS.contains(&program) {
        words[1..]
            .iter()
            .filter(|word| !word.known_prefix().starts_with('-'))
            .filter_map(written_path)
            .for_each(|path| add(CodeNeed::Write(path)));
    } else {
        words
            .iter()
            .filter_map(outside_path)
            .filter(|path| !Path::new(path).starts_with(scope.boundary))
            .for_each(|path| add(CodeNeed::Read(path)));
    }
}

fn outside_path(word: &Word) -> Option<String> {
    let is_outside = match word.pieces.as_slice() {
        [Piece::Home, Piece::Text(path), ..] => {
            path.len() > 1 && !path.contains(char::is_whitespace)
        }
        _ => ELSEWHERE.iter().any(|start| word.known_prefix().starts_with(start)),
    };
    is_outside.then(|| word.to_string())
}

fn written_path(word: &Word) -> Option<String> {
    let prefix = word.known_prefix();
    let is_known = word.pieces.first() == Some(&Piece::Home) || !prefix.is_empty();
    (is_known && !OPEN_TO_ALL.iter().any(|dir| Path::new(prefix).starts_with(dir)))
        .then(|| word.to_string())
}
