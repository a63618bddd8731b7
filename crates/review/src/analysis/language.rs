//! Which language a fence, a file or an interpreter has.

use std::path::Path;

use skillcage_shell::programs::unversioned;

use super::shell_roles::SHELLS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Language {
    Shell,
    /// Also Ruby and Perl, whose tokens are near enough.
    Python,
    /// Also TypeScript and PHP.
    JavaScript,
    PowerShell,
}

pub(crate) fn is_script_name(path: &Path) -> bool {
    Language::of_extension(path).is_some()
}

impl Language {
    pub(super) fn of_program(name: &str) -> Option<Self> {
        match unversioned(name) {
            "python" | "pypy" | "uv" | "ruby" | "perl" => Some(Self::Python),
            "node" | "bun" | "deno" | "tsx" | "php" => Some(Self::JavaScript),
            "pwsh" | "powershell" => Some(Self::PowerShell),
            name => SHELLS.contains(&name).then_some(Self::Shell),
        }
    }

    fn of_ending(ending: &str) -> Option<Self> {
        match ending.to_ascii_lowercase().as_str() {
            "sh" | "bash" | "zsh" | "command" => Some(Self::Shell),
            "py" | "pyw" | "rb" | "pl" => Some(Self::Python),
            "js" | "mjs" | "cjs" | "ts" | "mts" | "cts" | "php" => Some(Self::JavaScript),
            "ps1" | "psm1" | "bat" | "cmd" => Some(Self::PowerShell),
            _ => None,
        }
    }

    fn of_extension(path: &Path) -> Option<Self> {
        Self::of_ending(path.extension()?.to_str()?)
    }

    pub(crate) fn of_fence(tag: &str) -> Option<Self> {
        match tag.to_ascii_lowercase().as_str() {
            "" | "shell" | "console" | "terminal" | "shell-session" => Some(Self::Shell),
            "javascript" | "typescript" => Some(Self::JavaScript),
            tag => Self::of_ending(tag).or(Self::of_program(tag)),
        }
    }

    pub(super) fn of_file(path: &Path, text: &str) -> Option<Self> {
        let shebang = text.lines().next().and_then(|line| line.strip_prefix("#!"));
        let by_shebang = shebang.and_then(|line| line.split([' ', '/']).find_map(Self::of_program));
        by_shebang.or(Self::of_extension(path))
    }
}
