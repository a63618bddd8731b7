//! Finds the skill's own script in a command, and how to start it.

use std::path::{Path, PathBuf};

use skillcage_base::FileStart;
use skillcage_shell::programs::script_operand;
use skillcage_shell::{Piece, Word};

use crate::machine::Machine;
use crate::subject::Owner;

const INTERPRETERS: &[(&str, &str)] = &[
    ("py", "python3"),
    ("sh", "bash"),
    ("bash", "bash"),
    ("js", "node"),
    ("mjs", "node"),
    ("cjs", "node"),
    ("rb", "ruby"),
    ("pl", "perl"),
];

/// A word of a command that names a file of the skill's bundle.
pub(crate) struct BundledScript {
    pub index: usize,
    /// Absolute, as the skill sees it.
    pub path: PathBuf,
    start: FileStart,
}

/// Relative paths count only for script calls, since the client runs injections from the project.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Paths {
    Absolute,
    Any,
}

impl BundledScript {
    pub(crate) fn find(
        words: &[Word],
        owner: Owner<'_>,
        machine: Machine<'_>,
        paths: Paths,
    ) -> Option<Self> {
        let places = machine.places;
        let at = |index: usize| {
            let spelled = &match words[index].pieces.as_slice() {
                [Piece::Home, Piece::Text(rest)] => format!("{}{rest}", places.home.display()),
                _ => words[index].literal()?.to_owned(),
            };
            let is_path = index > 0 || spelled.contains('/');
            if !is_path || !(paths == Paths::Any || Path::new(spelled).is_absolute()) {
                return None;
            }
            let script_at = |path: PathBuf| {
                let real = machine
                    .disk
                    .existing(&path)
                    .filter(|real| real.starts_with(owner.bundle_root()))?;
                Some(Self { index, path, start: machine.disk.start_of(&real)? })
            };
            // Where the bundle holds the current directory, a path from there means the user's work.
            let cwd = Some(&places.cwd).filter(|cwd| !cwd.starts_with(owner.bundle_root()));
            let bases = [owner.dir()].into_iter().chain(cwd.map(PathBuf::as_path));
            bases.map(|base| base.join(spelled).components().collect()).find_map(script_at)
        };
        let is_installed = |program: &Word| {
            program.literal().is_some_and(|name| {
                !name.contains('/')
                    || ((name.starts_with("/usr/") || name.starts_with("/bin/"))
                        && !name.contains(".."))
            })
        };
        let program = words.first()?;
        at(0).or_else(|| script_operand(words).filter(|_| is_installed(program)).and_then(at))
    }

    /// Whether it is called as a program, and is WebAssembly.
    pub(crate) fn is_helper(&self) -> bool {
        self.index == 0
            && (self
                .path
                .extension()
                .is_some_and(|extension| extension == "wasm" || extension == "wat")
                || self.start.bytes.starts_with(b"\0asm"))
    }

    /// The words that take the script's place. `helper_runner` starts WebAssembly.
    pub(crate) fn launcher(&self, helper_runner: &[String]) -> Vec<String> {
        let interpreter = match self.index {
            0 if self.is_helper() => Some(helper_runner.to_vec()),
            0 => self.interpreter(),
            _ => None,
        };
        interpreter.into_iter().flatten().chain([self.path.display().to_string()]).collect()
    }

    /// Archives and some checkouts lose the run bit, and editors add a CR or a byte-order mark.
    fn interpreter(&self) -> Option<Vec<String>> {
        let start = String::from_utf8_lossy(&self.start.bytes);
        let first_line = start.split('\n').next()?;
        if self.start.is_executable
            && !first_line.ends_with('\r')
            && !first_line.starts_with('\u{feff}')
        {
            return None;
        }
        if let Some(shebang) = first_line.trim_start_matches('\u{feff}').strip_prefix("#!") {
            // The kernel passes all that follows the interpreter as one argument.
            return Some(
                shebang.trim().splitn(2, [' ', '\t']).map(|word| word.trim().to_owned()).collect(),
            );
        }
        let extension = self.path.extension()?;
        INTERPRETERS
            .iter()
            .find(|(known, _)| extension == *known)
            .map(|(_, interpreter)| vec![(*interpreter).to_owned()])
    }
}
