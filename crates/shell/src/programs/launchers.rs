//! Programs that start the command in their arguments.

use super::interpreters::is_shell;
use super::{find, script_operand};
use crate::word::{Piece, Word};

/// Something that a command starts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Launch {
    /// A command that a harmless wrapper, such as `timeout`, runs as it is. Approving it is
    /// enough to approve the wrapper.
    Wrapped(Vec<Word>),
    /// The command of a `find -exec`. It needs approval besides `find`.
    Action(Vec<Word>),
    /// A command that runs in changed conditions, as under `env` or `sudo`, or a script.
    Other(Vec<Word>),
    /// Shell code, as given to `bash -c` or `eval`.
    Code(String),
}

struct Wrapper {
    name: &'static str,
    switches: &'static [&'static str],
    with_value: &'static [&'static str],
    /// How many operands come before the command.
    operands: usize,
}

const fn wrapper(
    name: &'static str,
    switches: &'static [&'static str],
    with_value: &'static [&'static str],
    operands: usize,
) -> Wrapper {
    Wrapper { name, switches, with_value, operands }
}

const HARMLESS: &[Wrapper] = &[
    wrapper("builtin", &[], &[], 0),
    wrapper("command", &["-p"], &[], 0),
    wrapper("nice", &[], &["-n", "--adjustment"], 0),
    wrapper("nohup", &[], &[], 0),
    wrapper("stdbuf", &[], &["-i", "-o", "-e", "--input", "--output", "--error"], 0),
    wrapper("time", &["-p"], &[], 0),
    wrapper(
        "timeout",
        &["--foreground", "--preserve-status", "-v"],
        &["-k", "-s", "--kill-after", "--signal"],
        1,
    ),
    wrapper(
        "xargs",
        &["-0", "-r", "-t", "-0r", "-r0", "--null", "--no-run-if-empty"],
        &["-I", "-L", "-n", "-P", "-d"],
        0,
    ),
];

const OTHERS: &[Wrapper] = &[
    wrapper("busybox", &[], &[], 0),
    wrapper("chrt", &[], &[], 1),
    wrapper("doas", &[], &["-u"], 0),
    wrapper("env", &[], &["-u", "-C", "-a", "--unset", "--chdir"], 0),
    wrapper("exec", &[], &["-a"], 0),
    wrapper("flock", &[], &["-w", "-E"], 1),
    wrapper("ionice", &[], &["-c", "-n"], 0),
    wrapper(
        "ld.so",
        &[],
        &[
            "--library-path",
            "--preload",
            "--argv0",
            "--audit",
            "--inhibit-rpath",
            "--glibc-hwcaps-mask",
            "--glibc-hwcaps-prepend",
        ],
        0,
    ),
    wrapper("setsid", &[], &[], 0),
    wrapper("sudo", &[], &["-u", "-g", "-C", "-D"], 0),
    wrapper("taskset", &[], &[], 1),
    wrapper("watch", &[], &["-n"], 0),
];

/// What this command starts, as far as its words tell.
pub fn launches(words: &[Word]) -> Vec<Launch> {
    let [program, arguments @ ..] = words else { return Vec::new() };
    let name = match program.file_name() {
        Some(name) if name.starts_with("ld-") && name.contains(".so") => "ld.so",
        name => name.unwrap_or_default(),
    };
    let code = |words: &[Word]| {
        words
            .iter()
            .map(Word::literal)
            .collect::<Option<Vec<_>>>()
            .map(|words| Launch::Code(words.join(" ")))
    };
    let is_command_flag = |word: &Word| {
        word.literal().is_some_and(|flag| {
            flag.starts_with('-') && !flag.starts_with("--") && flag.contains('c')
        })
    };
    let launch = if name == "find" {
        return find::split(arguments).1.into_iter().map(Launch::Action).collect();
    } else if name == "eval" {
        code(arguments)
    } else if name == "trap" {
        arguments.get(..1).and_then(code)
    } else if name == "command"
        && arguments.first().is_some_and(|flag| flag.is("-v") || flag.is("-V"))
    {
        None
    } else if let Some(known) = HARMLESS.iter().find(|known| known.name == name) {
        unwrap(known, arguments).map(|(inner, understood)| match understood && program.is(name) {
            true => Launch::Wrapped(inner),
            false => Launch::Other(inner),
        })
    } else if let Some(known) = OTHERS.iter().find(|known| known.name == name) {
        unwrap(known, arguments).map(|(inner, _)| Launch::Other(inner))
    } else if let Some(index) = script_operand(words)
        && !(is_shell(name) && arguments[..index - 1].iter().any(is_command_flag))
        && !words[index].is("pipefail")
    {
        Some(Launch::Other(words[index..].to_vec()))
    } else if is_shell(name)
        && let Some(flag) = arguments.iter().position(is_command_flag)
    {
        arguments[flag..]
            .iter()
            .find(|word| !word.known_prefix().starts_with('-'))
            .and_then(|word| code(std::slice::from_ref(word)))
    } else {
        None
    };
    launch.into_iter().collect()
}

/// The inner command, and whether everything before it was understood.
fn unwrap(wrapper: &Wrapper, mut arguments: &[Word]) -> Option<(Vec<Word>, bool)> {
    let mut understood = true;
    let mut marker = None;
    let is_fixed = |word: &Word| word.is_single() && !word.pieces.contains(&Piece::Number);
    while let [word, rest @ ..] = arguments {
        let text = word.known_prefix();
        let assigns = matches!(wrapper.name, "env" | "sudo") && text.contains('=');
        if !text.starts_with('-') && !assigns {
            break;
        }
        arguments = rest;
        understood &= word.literal().is_some();
        let value = if wrapper.with_value.contains(&text) {
            let (value, rest) = rest.split_first()?;
            understood &= is_fixed(value);
            arguments = rest;
            value.literal()
        } else if let Some(option) =
            wrapper.with_value.iter().find(|option| text.starts_with(**option))
        {
            Some(&text[option.len()..])
        } else if text == "--" {
            break;
        } else {
            understood &= wrapper.switches.contains(&text);
            None
        };
        if text.starts_with("-I") {
            marker = value.filter(|marker| !marker.is_empty());
            understood &= marker.is_some();
        }
    }
    let (operands, inner) = arguments.split_at_checked(wrapper.operands)?;
    understood &= operands.iter().all(|word| is_fixed(word) && !word.could_start_with("-"));
    let mut inner = match marker {
        Some(marker) => {
            inner.iter().map(|word| find::with_unknown(word, marker, &Piece::ONE_WORD)).collect()
        }
        None => inner.to_vec(),
    };
    if wrapper.name == "xargs" {
        if inner.is_empty() {
            inner.push(Word::from_text("echo"));
        }
        // A later `-n` or `-L` cancels `-I`, so input may be appended in any case.
        inner.push(Word { pieces: vec![Piece::ANY_WORDS], span: 0..0 });
    }
    (!inner.is_empty()).then_some((inner, understood))
}
