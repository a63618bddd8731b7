//! What a runner takes. Only this crate can make one, and nobody can change it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use skillcage_grants::{Credential, MirrorLogin, SandboxSpec};

use crate::portable::PortablePipeline;
use crate::program_rules::ProgramRules;

/// Lines that the policy allows, with all that confines them.
#[derive(Clone, Debug)]
pub struct Permit {
    pub(crate) lines: Vec<PermittedLine>,
    pub(crate) sandbox: SandboxSpec,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) cwd: PathBuf,
    pub(crate) programs: ProgramRules,
    pub(crate) credentials: Vec<Credential>,
    pub(crate) allows_native: bool,
    pub(crate) mirror_logins: Vec<MirrorLogin>,
    pub(crate) signs_commits: bool,
}

impl Permit {
    /// The permitted lines, in order.
    pub fn lines(&self) -> &[PermittedLine] {
        &self.lines
    }

    /// The sandbox that they share.
    pub fn sandbox(&self) -> &SandboxSpec {
        &self.sandbox
    }

    /// The environment of the lines, but for `HOME` and `TMPDIR`.
    pub fn env(&self) -> &BTreeMap<String, String> {
        &self.env
    }

    /// The directory in which the lines start.
    pub fn cwd(&self) -> &Path {
        &self.cwd
    }

    /// What is checked as each program starts.
    pub fn programs(&self) -> &ProgramRules {
        &self.programs
    }

    /// The tokens that the proxy puts in.
    pub fn credentials(&self) -> &[Credential] {
        &self.credentials
    }

    /// What the proxy adds to downloads from the user's mirrors.
    pub fn mirror_logins(&self) -> &[MirrorLogin] {
        &self.mirror_logins
    }

    /// Whether git may have commits signed.
    pub fn signs_commits(&self) -> bool {
        self.signs_commits
    }

    /// Whether a shell may run them.
    pub fn allows_native(&self) -> bool {
        self.allows_native
    }
}

/// One line, with the very text to run.
#[derive(Clone, Debug)]
pub struct PermittedLine {
    pub(crate) shell_text: String,
    pub(crate) exit_one_is_an_answer: bool,
    pub(crate) named_paths: Vec<String>,
    pub(crate) scripts: Vec<PathBuf>,
    /// Whether only a run can tell some of its words.
    pub(crate) is_open: bool,
    /// Whether every command in it is in the read-only set, and none sends output to a file.
    pub(crate) only_reads: bool,
    pub(crate) helpers: Vec<PathBuf>,
    pub(crate) portable: Option<Vec<PortablePipeline>>,
}

impl PermittedLine {
    /// What `bash -c` is given.
    pub fn shell_text(&self) -> &str {
        &self.shell_text
    }

    /// Whether each of its commands is known to do nothing but read.
    pub fn only_reads(&self) -> bool {
        self.only_reads
    }

    /// The bundled scripts that it calls.
    pub fn scripts(&self) -> &[PathBuf] {
        &self.scripts
    }

    /// The WASM helpers that it calls.
    pub fn helpers(&self) -> &[PathBuf] {
        &self.helpers
    }

    /// Whether a script or a variable may name a helper that the line does not.
    pub fn may_start_unnamed_helper(&self) -> bool {
        self.is_open || self.scripts.len() > self.helpers.len()
    }

    /// The line, if it can run without a shell or any native program.
    pub fn portable(&self) -> Option<&[PortablePipeline]> {
        self.portable.as_deref()
    }

    /// Whether exit status 1 only means that a search found nothing.
    pub fn exit_one_is_an_answer(&self) -> bool {
        self.exit_one_is_an_answer
    }

    /// The words that may be paths, with `~` for the home.
    pub fn named_paths(&self) -> &[String] {
        &self.named_paths
    }
}
