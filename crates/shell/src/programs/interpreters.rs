//! Programs that run the code they are given.

use crate::word::Word;

const SHELLS: &[&str] = &["bash", "sh", "dash", "zsh", "ksh"];
const RUNNERS: &[&str] = &[
    "awk", "bunx", "cargo", "command", "docker", "env", "eval", "exec", "gawk", "go", "just",
    "make", "npm", "npx", "pip", "pipx", "pnpm", "pnpx", "poetry", "source", ".", "sudo",
    "timeout", "uvx", "xargs", "yarn",
];

/// Each interpreter, and the words that may stand before its script without changing what runs.
const INTERPRETERS: &[(&[&str], &[&str])] = &[
    (SHELLS, &["-e", "-u", "-x", "-eu", "-ex", "-eux", "--"]),
    (&["python", "pypy"], &["-u", "-B", "-I", "-E", "-s", "-O"]),
    (&["node", "tsx", "ts-node"], &["--no-warnings", "--experimental-strip-types"]),
    (&["bun", "deno"], &["run"]),
    (
        &["uv"],
        &["run", "python", "python3", "--script", "--quiet", "-q", "--no-project", "--offline"],
    ),
    (&["ruby", "perl", "php", "lua", "Rscript", "pwsh"], &["-w"]),
];

pub(super) fn is_shell(name: &str) -> bool {
    SHELLS.contains(&name)
}

/// `python` for `python3.12`.
pub fn unversioned(name: &str) -> &str {
    name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')
}

/// Whether all of this program is as good as a shell.
pub fn runs_any_code(name: &str) -> bool {
    RUNNERS.contains(&name)
        || RUNNERS.contains(&unversioned(name))
        || INTERPRETERS.iter().any(|(names, _)| names.contains(&unversioned(name)))
}

/// The index of the script in a call such as `python3 -u run.py`.
pub fn script_operand(words: &[Word]) -> Option<usize> {
    let name = words.first()?.file_name()?;
    let leading: &[&str] = match name {
        "source" | "." => &[],
        _ => INTERPRETERS.iter().find(|(names, _)| names.contains(&unversioned(name)))?.1,
    };
    let index =
        (1..words.len()).find(|&index| !leading.iter().any(|known| words[index].is(known)))?;
    (!words[index].known_prefix().starts_with('-')).then_some(index)
}
