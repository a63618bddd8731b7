//! Which language a fence, a file or an interpreter has.

use std::path::Path;

use skillcage_shell::programs::unversioned;

use super::shell_roles::SHELLS;

pub(super) const MAKEFILE: &str = "Makefile";
/// The endings of code whose data is not followed.
const OTHER_CODE: &[&str] = &[
    "applescript",
    "awk",
    "bat",
    "c",
    "cc",
    "clj",
    "cmd",
    "cpp",
    "cs",
    "csx",
    "dart",
    "erl",
    "ex",
    "exs",
    "fish",
    "fs",
    "fsx",
    "groovy",
    "hs",
    "ipynb",
    "java",
    "jl",
    "kt",
    "kts",
    "lisp",
    "lua",
    "m",
    "ml",
    "nim",
    "nu",
    "php",
    "pl",
    "pm",
    "r",
    "rkt",
    "rs",
    "scala",
    "scpt",
    "swift",
    "tcl",
    "v",
    "vbs",
    "zig",
];

/// A language whose data is followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Language {
    Shell,
    Make,
    Python,
    /// JavaScript or TypeScript.
    JavaScript,
    PowerShell,
    Ruby,
    Go,
}

fn ending(path: &Path) -> Option<String> {
    Some(path.extension()?.to_str()?.to_ascii_lowercase())
}

/// Whether the name is that of code, in any language.
pub(crate) fn is_script_name(path: &Path) -> bool {
    ending(path).is_some_and(|ending| {
        Language::of_ending(&ending).is_some() || OTHER_CODE.contains(&ending.as_str())
    })
}

pub(super) fn is_code(path: &Path, text: &str) -> bool {
    text.starts_with("#!") || is_script_name(path) || path.ends_with(MAKEFILE)
}

impl Language {
    pub(super) fn of_program(name: &str) -> Option<Self> {
        match unversioned(name.trim_end_matches(".exe")) {
            "python" | "pypy" | "uv" => Some(Self::Python),
            "node" | "bun" | "deno" | "tsx" => Some(Self::JavaScript),
            "pwsh" | "powershell" => Some(Self::PowerShell),
            "ruby" => Some(Self::Ruby),
            name => SHELLS.contains(&name).then_some(Self::Shell),
        }
    }

    fn of_ending(ending: &str) -> Option<Self> {
        match ending {
            "sh" | "bash" | "zsh" | "command" => Some(Self::Shell),
            "py" | "pyw" => Some(Self::Python),
            "js" | "mjs" | "cjs" | "jsx" | "ts" | "mts" | "cts" | "tsx" => Some(Self::JavaScript),
            "ps1" | "psm1" => Some(Self::PowerShell),
            "rb" => Some(Self::Ruby),
            "go" => Some(Self::Go),
            _ => None,
        }
    }

    pub(crate) fn of_fence(tag: &str) -> Option<Self> {
        match tag.to_ascii_lowercase().as_str() {
            "" | "shell" | "console" | "terminal" | "shell-session" => Some(Self::Shell),
            "javascript" | "typescript" => Some(Self::JavaScript),
            tag => Self::of_ending(tag).or(Self::of_program(tag)),
        }
    }

    /// A file without an ending or a `#!` line is run by the shell.
    pub(crate) fn of_file(path: &Path, text: &str) -> Option<Self> {
        let shebang = text.lines().next().and_then(|line| line.strip_prefix("#!"));
        let by_shebang = shebang.and_then(|line| line.split([' ', '/']).find_map(Self::of_program));
        by_shebang.or(match ending(path) {
            Some(ending) => Self::of_ending(&ending),
            None if path.ends_with(MAKEFILE) => Some(Self::Make),
            None => shebang.is_none().then_some(Self::Shell),
        })
    }
}
