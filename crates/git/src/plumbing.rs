//! Runs git outside the sandbox. No hook, monitor, filter or transport of the repository can start.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Seek, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// Never from `PATH`, which the project may have a part in.
const SEARCH_PATH: &str =
    "/usr/local/bin:/usr/bin:/bin:/run/current-system/sw/bin:/opt/homebrew/bin";
/// A few small trees can name billions of paths.
const WITH_LIMITS: &str = r#"ulimit -t 600 && ulimit -d 4194304; exec git "$@""#;
const MAX_OUTPUT_BYTES: u64 = 256 << 20;
const VARIABLES: &[(&str, &str)] = &[
    ("GIT_ALLOW_PROTOCOL", "none"),
    ("GIT_COMMITTER_EMAIL", "skillcage@localhost"),
    ("GIT_COMMITTER_NAME", "skillcage"),
    ("GIT_CONFIG_NOSYSTEM", "1"),
    ("GIT_NO_LAZY_FETCH", "1"),
    ("GIT_NO_REPLACE_OBJECTS", "1"),
    ("GIT_OPTIONAL_LOCKS", "0"),
    ("PATH", SEARCH_PATH),
];
const SETTINGS: &[&str] =
    &["core.fsmonitor=false", "core.hooksPath=/dev/null", "log.showSignature=false"];

/// git, for one git directory.
#[derive(Clone, Debug)]
pub struct Git {
    git_dir: PathBuf,
    variables: Vec<(&'static str, OsString)>,
}

impl Git {
    /// Every user's settings are left out.
    pub fn at(git_dir: &Path) -> Self {
        Self { git_dir: git_dir.to_owned(), variables: Vec::new() }
    }

    /// A git for the commands that need no repository.
    pub fn without_repository() -> Self {
        Self::at(Path::new("/dev/null"))
    }

    /// Whether its refs are in the reftable format.
    pub fn has_tables(&self) -> bool {
        self.git_dir.join("reftable").is_dir()
    }

    pub(crate) fn with(&self, name: &'static str, value: impl Into<OsString>) -> Self {
        let mut git = self.clone();
        git.variables.push((name, value.into()));
        git
    }

    /// A copy of this git that also finds the objects in `dir`.
    #[must_use]
    pub fn with_more_objects(&self, dir: &Path) -> Self {
        // git splits the list at colons, unless a path is quoted as in C.
        let escape = |byte: &u8| format!("\\{byte:03o}").into_bytes();
        let escaped: Vec<_> = dir.as_os_str().as_bytes().iter().flat_map(escape).collect();
        let quoted = OsString::from_vec([b"\"", escaped.as_slice(), b"\""].concat());
        if dir.is_dir() {
            self.with("GIT_ALTERNATE_OBJECT_DIRECTORIES", quoted)
        } else {
            self.clone()
        }
    }

    /// A copy of this git that finds only the objects in `dir`.
    #[must_use]
    pub fn with_only_objects(&self, dir: &Path) -> Self {
        self.with("GIT_OBJECT_DIRECTORY", dir)
    }

    /// A copy of this git for which history ends at the commits that `file` lists.
    #[must_use]
    pub fn with_shallow_file(&self, file: &Path) -> Self {
        self.with("GIT_SHALLOW_FILE", file)
    }

    pub(crate) fn command<A: AsRef<OsStr>>(&self, arguments: &[A]) -> Command {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", WITH_LIMITS, "git"]);
        command.args(SETTINGS.iter().flat_map(|setting| ["-c", setting])).args(arguments);
        command.env_clear().envs(VARIABLES.iter().copied()).envs(self.variables.iter().cloned());
        command.env("GIT_DIR", &self.git_dir).current_dir("/");
        command
    }

    /// Runs git, and gives what it prints. A failure is an error with git's own words.
    pub fn run<A: AsRef<OsStr>>(&self, arguments: &[A], input: &[u8]) -> io::Result<Vec<u8>> {
        let (reader, mut writer) = io::pipe()?;
        std::thread::scope(|scope| {
            // git may end before it has read all, and then its own error says why.
            scope.spawn(move || writer.write_all(input));
            self.run_on(arguments, reader.into())
        })
    }

    /// Runs git, and gives what it prints as text. This is for output that holds no path.
    pub fn text(&self, arguments: &[&str], input: &str) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.run(arguments, input.as_bytes())?).into_owned())
    }

    /// Runs git with a file or pipe for input, and gives what it prints.
    pub fn run_on<A: AsRef<OsStr>>(&self, arguments: &[A], input: Stdio) -> io::Result<Vec<u8>> {
        let mut errors = nameless_file()?;
        let mut child = (self.command(arguments).stdin(input))
            .stdout(Stdio::piped())
            .stderr(errors.try_clone()?)
            .spawn()?;
        let mut output = Vec::new();
        // Dropping the pipe ends a git that has more to say.
        let read =
            child.stdout.take().map(|pipe| pipe.take(MAX_OUTPUT_BYTES).read_to_end(&mut output));
        let status = child.wait()?;
        read.transpose()?;
        if output.len() as u64 == MAX_OUTPUT_BYTES {
            return Err(io::Error::other("git lists more than the limit of 256 MiB"));
        } else if status.success() {
            return Ok(output);
        }
        let mut complaint = Vec::new();
        errors.rewind().and_then(|()| errors.take(4096).read_to_end(&mut complaint))?;
        let complaint = String::from_utf8_lossy(&complaint);
        let line =
            complaint.lines().find(|line| !line.starts_with("warning")).unwrap_or("it failed");
        Err(io::Error::other(format!("git says: {}", line.trim_start_matches("fatal: "))))
    }
}

/// Makes a file in memory, which needs no room on any disk.
#[cfg(target_os = "linux")]
fn nameless_file() -> io::Result<std::fs::File> {
    Ok(rustix::fs::memfd_create("git", rustix::fs::MemfdFlags::CLOEXEC)?.into())
}

#[cfg(not(target_os = "linux"))]
use tempfile::tempfile as nameless_file;
