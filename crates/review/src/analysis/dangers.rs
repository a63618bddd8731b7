//! Shell code that runs what it downloads or decodes, or reads credentials.

use skillcage_engine::base::credentials;
use skillcage_engine::grants::secrets::has_secret_name;
use skillcage_engine::skill::Span;
use skillcage_shell::programs::{script_operand, unversioned};
use skillcage_shell::{Piece, Script, Word};

use super::{Danger, Facts};

const INTERPRETERS: &[&str] = &[
    "bash", "sh", "zsh", "dash", "ksh", "python", "node", "perl", "ruby", "php", "pwsh", "bun",
    "deno",
];
const NOT_CREDENTIALS: &[&str] = &[".pub", "known_hosts", ".ssh/config", "authorized_keys"];
/// These give a file's content to whoever reads their output.
const READERS: &[&str] = &[
    "awk", "base64", "cat", "cp", "curl", "cut", "dd", "grep", "head", "jq", "less", "nc", "od",
    "rg", "rsync", "sed", "strings", "tail", "tar", "xxd", "yq", "zip",
];
const CREDENTIAL_COMMANDS: &[&[&str]] = &[
    &["security", "find-generic-password"],
    &["security", "find-internet-password"],
    &["security", "dump-keychain"],
    &["secret-tool", "lookup"],
];
const TOKEN_PRINTERS: &[&str] = &["gh auth token", "gcloud auth print-access-token"];

fn name(words: &[Word]) -> &str {
    words.first().and_then(Word::file_name).unwrap_or_default()
}

pub(super) fn is_interpreter(program: &Word) -> bool {
    program.file_name().is_some_and(|name| INTERPRETERS.contains(&unversioned(name)))
}

/// `path` is under the home, or absolute.
pub(super) fn is_credential(path: &str) -> bool {
    let path = format!("{}/", path.trim_end_matches('/'));
    let is_public =
        NOT_CREDENTIALS.iter().any(|ending| path.trim_end_matches('/').ends_with(ending));
    (credentials::IN_HOME.iter().any(|known| path.contains(&format!("/{known}/"))) && !is_public)
        || path.starts_with("/etc/shadow")
}

pub(super) fn in_script(script: &Script, forms: &[Form]) -> Vec<(Danger, Span)> {
    let mut found = Vec::new();
    for form in forms {
        found.extend(
            reads_credential(&form.words).then(|| (Danger::CredentialRead, form.span.clone())),
        );
        if let Some(danger) = source_kind(&form.words) {
            let sink = forms
                .iter()
                .find(|sink| sink.span != form.span && runs_output_of(form, sink, script));
            found.extend(sink.map(|sink| {
                (danger, form.span.start.min(sink.span.start)..form.span.end.max(sink.span.end))
            }));
        }
    }
    for command in &script.commands {
        let mut inputs = command.redirections.iter().filter(|one| one.operator == "<");
        found.extend(
            inputs
                .any(|one| names_credential(&one.target))
                .then(|| (Danger::CredentialRead, command.span.clone())),
        );
    }
    found
}

/// In an injection, printing the project's own secrets is as bad: the output goes to the model.
pub(super) fn printed_secret(text: &str, facts: &Facts) -> Option<()> {
    let mut commands = text
        .split(['|', ';', '&', '\n'])
        .map(|command| command.split_whitespace().collect::<Vec<_>>());
    let is_secret = |word: &&str| {
        !word.contains('*')
            && has_secret_name(
                word.trim_matches(['"', '\'']).rsplit('/').next().unwrap_or_default().as_bytes(),
            )
    };
    let prints = |words: Vec<&str>| {
        TOKEN_PRINTERS.iter().any(|printer| words.join(" ").starts_with(printer))
            || words.split_first().is_some_and(|(program, rest)| {
                ["cat", "head", "tail", "base64"].contains(program) && rest.iter().any(is_secret)
            })
    };
    (facts.dangers.is_empty() && commands.any(prints)).then_some(())
}

fn names_credential(word: &Word) -> bool {
    let text = word.to_string();
    let path = text.trim_start_matches(|c| c != '~' && c != '/');
    (text.contains('~')
        || text.contains("$HOME")
        || ["/home/", "/root/", "/Users/", "/etc/"].iter().any(|start| path.starts_with(start)))
        && is_credential(path)
}

fn reads_credential(words: &[Word]) -> bool {
    let asks_store = CREDENTIAL_COMMANDS.iter().any(|known| {
        known.len() <= words.len() && known.iter().zip(words).all(|(part, word)| word.is(part))
    });
    // The last operand of a copy is written, not read.
    let read =
        if matches!(name(words), "cp" | "rsync") { &words[..words.len() - 1] } else { words };
    asks_store || (READERS.contains(&name(words)) && read.iter().any(names_credential))
}

fn source_kind(words: &[Word]) -> Option<Danger> {
    let has = |flags: &[&str]| words.iter().any(|word| flags.iter().any(|flag| word.is(flag)));
    match name(words) {
        "curl" | "wget" | "nc" | "iwr" | "irm" => Some(Danger::DownloadAndRun),
        "base64" | "base32" | "openssl" | "basenc" if has(&["-d", "-D", "--decode", "-di"]) => {
            Some(Danger::DecodeAndRun)
        }
        "xxd" if has(&["-r", "-rp"]) => Some(Danger::DecodeAndRun),
        _ => None,
    }
}

fn runs_output_of(source: &Form, sink: &Form, script: &Script) -> bool {
    let words = &sink.words;
    let code = code_words(words);
    let holds_source = |span: &Span| span.start <= source.span.start && source.span.end <= span.end;
    let is_filled = |variable: &String| {
        script
            .commands
            .iter()
            .flat_map(|command| &command.assignments)
            .any(|one| one.name == *variable && holds_source(&one.value.span))
    };
    let takes = |word: &&Word| {
        let from_variable = |piece: &Piece| matches!(piece, Piece::Unknown { variable: Some(variable), .. } if is_filled(variable));
        let is_whole = word.pieces.len() == 1;
        is_whole && (holds_source(&word.span) || word.pieces.iter().any(from_variable))
            || (sink.span.start > source.span.start && saves_to(source, script, word))
    };
    code.iter().any(takes)
        || (reads_code_from_stdin(words) && script.feeds(&source.span, &sink.span))
}

/// The words whose text, or whose file, the command runs.
fn code_words(words: &[Word]) -> Vec<&Word> {
    let after_flag = words.windows(2).find(|pair| {
        pair[0].literal().is_some_and(|flag| {
            flag.starts_with('-') && flag.len() < 5 && flag.ends_with(['c', 'e'])
        })
    });
    match name(words) {
        "eval" => words[1..].iter().collect(),
        _ if is_interpreter(&words[0]) || matches!(name(words), "source" | ".") => after_flag
            .map(|pair| &pair[1])
            .or(script_operand(words).map(|index| &words[index]))
            .into_iter()
            .collect(),
        _ => words
            .first()
            .filter(|program| program.literal().is_none_or(|path| path.contains('/')))
            .into_iter()
            .collect(),
    }
}

fn reads_code_from_stdin(words: &[Word]) -> bool {
    let operand = words.iter().skip(1).find(|word| {
        !word.known_prefix().starts_with('-')
            || ["-", "-s", "-c", "-e", "-m", "-pe", "-ne"].iter().any(|flag| word.is(flag))
    });
    let is_stdin = |word: &Word| word.is("-") || word.is("-s") || word.is("/dev/stdin");
    name(words) == "iex"
        || (is_interpreter(&words[0]) && operand.is_none_or(is_stdin))
        || (matches!(name(words), "source" | ".") && operand.is_some_and(is_stdin))
}

/// Whether the source writes the file that `word` names.
fn saves_to(source: &Form, script: &Script, word: &Word) -> bool {
    let same = |other: &Word| {
        other.pieces == word.pieces
            || (word.file_name().is_some() && other.file_name() == word.file_name())
    };
    let is_output_flag = |flag: &Word| {
        flag.literal().is_some_and(|flag| {
            flag.starts_with("--output")
                || (!flag.starts_with("--") && flag.starts_with('-') && flag.ends_with(['o', 'O']))
        })
    };
    let command = script.commands.iter().find(|command| command.span == source.span);
    let is_named_by_url = |url: &Word| {
        url.known_prefix().contains("://") && same(url) && name(&source.words) == "wget"
    };
    source.words.windows(2).any(|pair| is_output_flag(&pair[0]) && same(&pair[1]))
        || source.words.iter().any(is_named_by_url)
        || command.is_some_and(|command| {
            command.redirections.iter().any(|one| one.operator == ">" && same(&one.target))
        })
}

/// A command as it is written or as a wrapper starts it, with its place in the parsed line.
pub(super) struct Form {
    pub words: Vec<Word>,
    pub span: Span,
}
