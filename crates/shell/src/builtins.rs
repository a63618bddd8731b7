//! What bash's builtins do with variables. Several take a variable's name as an argument, and a
//! subscript in that name runs commands.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::command::{Assignment, Command, Hazard};
use crate::parser::Collected;
use crate::word::{Piece, Word, is_name, name_length};

const BUILTINS: &[&str] = &[
    ".",
    ":",
    "[",
    "alias",
    "bg",
    "bind",
    "break",
    "builtin",
    "caller",
    "cd",
    "command",
    "compgen",
    "complete",
    "compopt",
    "continue",
    "declare",
    "dirs",
    "disown",
    "echo",
    "enable",
    "eval",
    "exec",
    "exit",
    "export",
    "false",
    "fc",
    "fg",
    "getopts",
    "hash",
    "help",
    "history",
    "jobs",
    "kill",
    "let",
    "local",
    "logout",
    "mapfile",
    "popd",
    "printf",
    "pushd",
    "pwd",
    "read",
    "readarray",
    "readonly",
    "return",
    "set",
    "shift",
    "shopt",
    "source",
    "suspend",
    "test",
    "times",
    "trap",
    "true",
    "type",
    "typeset",
    "ulimit",
    "umask",
    "unalias",
    "unset",
    "wait",
];

const SPECIAL_PREFIXES: &[&str] =
    &["BASH", "COMP_", "COPROC", "HIST", "LD_", "READLINE_", "TEXTDOMAIN", "__skillcage"];
const SPECIAL_VARIABLES: &[&str] = &[
    "_",
    "CDPATH",
    "DIRSTACK",
    "ENV",
    "EXECIGNORE",
    "FUNCNAME",
    "GLOBIGNORE",
    "GROUPS",
    "HOME",
    "IFS",
    "MAILCHECK",
    "MAPFILE",
    "OLDPWD",
    "OPTARG",
    "OPTIND",
    "PATH",
    "PIPESTATUS",
    "POSIXLY_CORRECT",
    "PS4",
    "PWD",
    "RANDOM",
    "REPLY",
    "SECONDS",
    "SHELLOPTS",
    "SHLVL",
    "SRANDOM",
    "TMPDIR",
];
/// bash gives these a text of its own.
const PRESET_VARIABLES: &[&str] = &["HOSTNAME", "HOSTTYPE", "MACHTYPE", "OSTYPE", "SHELL", "TERM"];
const NUMBERS_OF_BASH: &[&str] =
    &["EPOCHSECONDS", "EUID", "LINENO", "PPID", "RANDOM", "SECONDS", "UID"];

/// Whether bash runs `name` itself, without starting a program.
pub fn is_builtin(name: &str) -> bool {
    BUILTINS.contains(&name)
}

/// Whether bash sets this variable itself, or changes its behaviour by it.
pub fn is_special_variable(name: &str) -> bool {
    SPECIAL_VARIABLES.contains(&name)
        || SPECIAL_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

pub(crate) fn declares_variables(name: &str) -> bool {
    matches!(name, "declare" | "export" | "local" | "readonly" | "typeset")
}

/// Adds the assignments and hazards of builtins, and settles which variables are numbers.
pub(crate) fn review(found: &mut Collected, exported: &BTreeSet<String>) {
    let mut assigning = Vec::new();
    let mut unset = HashSet::new();
    for command in &found.commands {
        let Some((name, arguments)) = builtin_call(&command.words) else { continue };
        match assignments_of(name, arguments, &found.arrays) {
            Ok(assignments) if assignments.is_empty() => {}
            Ok(assignments) => assigning.push(Command {
                span: command.span.clone(),
                assignments,
                ..Command::default()
            }),
            Err(reason) => found.hazards.push(Hazard { span: command.span.clone(), reason }),
        }
        if name == "unset" {
            unset.extend(arguments.iter().map(Word::to_string));
        }
    }
    found.commands.append(&mut assigning);

    let mut is_number: HashMap<String, bool> =
        NUMBERS_OF_BASH.iter().map(|name| (name.to_string(), true)).collect();
    for Assignment { name, value } in found.commands.iter().flat_map(|command| &command.assignments)
    {
        let starts_unset = !is_special_variable(name)
            && !PRESET_VARIABLES.contains(&name.as_str())
            && !exported.contains(name);
        *is_number.entry(name.clone()).or_insert(starts_unset) &= value.is_integer();
    }
    let is_number = |name: &String| is_number.get(name) == Some(&true);
    for (name, span) in &found.evaluated {
        if !is_number(name) {
            found.hazards.push(Hazard {
                span: span.clone(),
                reason: "arithmetic on a variable that may hold more than a number",
            });
        }
    }
    for command in &mut found.commands {
        command.calls_function &=
            command.words.first().is_some_and(|name| !unset.contains(&name.to_string()));
        for piece in command.words.iter_mut().flat_map(|word| &mut word.pieces) {
            if matches!(piece, Piece::Unknown { variable: Some(name), .. } if is_number(name)) {
                *piece = Piece::Number;
            }
        }
        if let Some(("test" | "[", arguments)) = builtin_call(&command.words)
            && could_test_subscript(arguments)
        {
            let reason =
                "a test whose operands may turn into `-v` and a subscript; quote each variable";
            found.hazards.push(Hazard { span: command.span.clone(), reason });
        }
    }
}

fn builtin_call(words: &[Word]) -> Option<(&str, &[Word])> {
    let start = words.iter().position(|word| {
        !["command", "builtin", "-p", "--"].iter().any(|prefix| word.is(prefix))
    })?;
    Some((words[start].literal()?, &words[start + 1..]))
}

fn could_test_subscript(arguments: &[Word]) -> bool {
    // An unset number is no word at all.
    let arguments: Vec<_> =
        arguments.iter().filter(|word| word.literal().is_some() || !word.is_integer()).collect();
    let could_have_subscript = |word: &Word| word.literal().is_none_or(|text| text.contains('['));
    arguments.iter().any(|word| !word.is_single() && word.could_be("-v"))
        || arguments.windows(2).any(|pair| pair[0].could_be("-v") && could_have_subscript(pair[1]))
}

fn assignments_of(
    builtin: &str,
    arguments: &[Word],
    arrays: &HashSet<String>,
) -> Result<Vec<Assignment>, &'static str> {
    let named = |word: &Word| match word.literal().filter(|name| is_name(name)) {
        Some(name) => Ok(Assignment {
            name: name.to_owned(),
            value: Word { pieces: vec![Piece::ONE_WORD], span: word.span.clone() },
        }),
        None => Err("a builtin that takes something other than a plain name for a variable"),
    };
    match (builtin, arguments) {
        ("let", _) => Err("`let`, which evaluates its arguments"),
        ("read", _) => operands(arguments, "ers", "dinNptu")?.iter().map(named).collect(),
        ("mapfile" | "readarray", _) => Err("`mapfile`, which can run a callback"),
        ("unset", _) => operands(arguments, "fv", "")?.iter().map(named).collect(),
        ("wait", _)
            if arguments.iter().any(|word| word.could_start_with("-") && !word.is("-n")) =>
        {
            Err("`wait` with options")
        }
        ("getopts", [options, name, ..]) if options.is_single() && !options.is("--") => {
            Ok(vec![named(name)?])
        }
        ("getopts", _) => Err("`getopts` with operands that are only known at run time"),
        ("printf", [flag, name, rest @ ..])
            if flag.is("-v") && !rest.first().is_some_and(|next| next.is("-v")) =>
        {
            assignments_of(builtin, rest, arrays).and_then(|mut more| {
                more.push(named(name)?);
                Ok(more)
            })
        }
        ("printf", [format, rest @ ..])
            if format.is("--") && rest.first().is_some_and(|format| !could_assign(format)) =>
        {
            Ok(Vec::new())
        }
        ("printf", [format]) if format.is_single() => Ok(Vec::new()),
        ("printf", [format, ..])
            if format.could_start_with("-v") || format.is("--") || could_assign(format) =>
        {
            Err("a `printf` format that may set a variable")
        }
        _ if declares_variables(builtin) => {
            operands(arguments, "rx", "")?.iter().map(|word| declared(word, arrays)).collect()
        }
        _ => Ok(Vec::new()),
    }
}

/// `%n` stores a count in the variable that its argument names.
fn could_assign(format: &Word) -> bool {
    let stores = |conversion: &str| {
        conversion.trim_start_matches(|c| "0123456789#'-+ .*hjlLtz".contains(c)).starts_with('n')
    };
    format.literal().is_none_or(|format| format.replace("%%", "").split('%').skip(1).any(stores))
}

fn declared(word: &Word, arrays: &HashSet<String>) -> Result<Assignment, &'static str> {
    let (name, after) = word.known_prefix().split_at(name_length(word.known_prefix()));
    let mut value =
        Word { span: word.span.clone(), ..Word::from_text(after.get(1..).unwrap_or_default()) };
    value.pieces.extend(word.pieces.iter().skip(1).cloned());
    // bash parses the value given to an array again, as a list.
    if !name.is_empty()
        && word.is_single()
        && !arrays.contains(name)
        && (after.starts_with('=') || word.is(name))
    {
        Ok(Assignment { name: name.to_owned(), value })
    } else {
        Err("a declaration of something other than a plain variable")
    }
}

/// What follows the options, if all of them are among the harmless ones.
fn operands<'a>(
    mut arguments: &'a [Word],
    switches: &str,
    with_value: &str,
) -> Result<&'a [Word], &'static str> {
    const REASON: &str = "a builtin with an option that changes how bash evaluates a variable";
    while let [first, rest @ ..] = arguments
        && let Some(letters) = first.literal().and_then(|text| text.strip_prefix('-'))
    {
        let unknown = letters.trim_start_matches(|c| switches.contains(c));
        arguments = match unknown.strip_prefix(|c| with_value.contains(c)) {
            None if unknown.is_empty() => rest,
            None => return Err(REASON),
            Some("")
                if rest.first().is_some_and(|value| {
                    value.is_single() && !value.pieces.contains(&Piece::Number)
                }) =>
            {
                &rest[1..]
            }
            Some("") => return Err(REASON),
            Some(_) => rest,
        };
    }
    Ok(arguments)
}
