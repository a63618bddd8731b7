//! Finds the skill's own script in a command, and how to start it.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use skillcage_shell::programs::script_operand;
use skillcage_shell::{Piece, Word};
use skillcage_skill::{Places, Skill};

const SHEBANG_BYTES: u64 = 256;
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
}

impl BundledScript {
    /// Relative paths count only for script calls, since the client runs injections from the project.
    pub(crate) fn find(
        words: &[Word],
        skill: &Skill,
        places: &Places,
        takes_relative: bool,
    ) -> Option<Self> {
        let at = |index: usize| {
            let spelled = &match words[index].pieces.as_slice() {
                [Piece::Home, Piece::Text(rest)] => format!("{}{rest}", places.home.display()),
                _ => words[index].literal()?.to_owned(),
            };
            let is_path = index > 0 || spelled.contains('/');
            if !is_path || !(takes_relative || Path::new(spelled).is_absolute()) {
                return None;
            }
            let is_inside = |path: &PathBuf| {
                path.canonicalize()
                    .is_ok_and(|real| real.starts_with(skill.bundle_root()) && real.is_file())
            };
            // Where the bundle holds the current directory, a path from there means the user's work.
            let cwd = Some(&places.cwd).filter(|cwd| !cwd.starts_with(skill.bundle_root()));
            let bases = [&skill.dir].into_iter().chain(cwd);
            let path =
                bases.map(|base| base.join(spelled).components().collect()).find(is_inside)?;
            Some(Self { index, path })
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
        let has_magic = || {
            let mut magic = [0; 4];
            File::open(&self.path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
                && magic == *b"\0asm"
        };
        self.index == 0
            && (self
                .path
                .extension()
                .is_some_and(|extension| extension == "wasm" || extension == "wat")
                || has_magic())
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
        let file = File::open(&self.path).ok()?;
        let has_run_bit = file.metadata().ok()?.permissions().mode() & 0o111 != 0;
        let mut start = Vec::new();
        file.take(SHEBANG_BYTES).read_to_end(&mut start).ok()?;
        let start = String::from_utf8_lossy(&start);
        let first_line = start.split('\n').next()?;
        if has_run_bit && !first_line.ends_with('\r') && !first_line.starts_with('\u{feff}') {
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
