//! Follows the programs of a [search](super::search), to tell whether it went as its line says.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use skillcage_grants::system::is_system;

use super::context::Sandbox;
use super::task::Task;

/// For these, status 1 is an answer. In others it may hide a refusal.
const ANSWER_WITH_STATUS: &[&str] = &["git", "grep", "rg"];
/// The shell's status for a program that wrote to a closed pipe.
const AFTER_CLOSED_PIPE: i32 = 128 + libc::SIGPIPE;

pub(super) struct SearchPrograms<'a> {
    names: &'a BTreeSet<String>,
    /// Its process id and its executable, once it has started.
    shell: Option<(i32, PathBuf)>,
    /// By process id.
    started: HashMap<i32, &'a str>,
    pub has_failed: bool,
    pub has_strayed: bool,
}

impl<'a> SearchPrograms<'a> {
    pub(super) fn new(names: &'a BTreeSet<String>) -> Self {
        Self { names, shell: None, started: HashMap::new(), has_failed: false, has_strayed: false }
    }

    /// At the exec stop: whether it is one of the line's own programs, started by the shell.
    pub(super) fn admit(&mut self, sandbox: &Sandbox, task: Task) -> bool {
        let executable = |task: Task| task.entry("exe").read_link().unwrap_or_default();
        let path = executable(task);
        let Some((first, shell)) = &self.shell else {
            self.shell = Some((task.0, path));
            return true;
        };
        let parent = task.field("status", "PPid:").and_then(|id| id.parse().ok()).map(Task);
        let is_from_shell =
            task.0 == *first || parent.is_some_and(|parent| executable(parent) == *shell);
        let name = path.file_name().and_then(|name| self.names.get(name.to_str()?));
        let is_expected = is_from_shell
            && is_installed(sandbox, &path)
            && name.is_some_and(|name| self.started.insert(task.0, name).is_none());
        self.has_strayed |= !is_expected;
        is_expected
    }

    /// `status` is as `wait` gives it.
    pub(super) fn record_exit(&mut self, pid: i32, status: i32) {
        let name = self.started.remove(&pid);
        self.has_failed |= match libc::WIFEXITED(status).then(|| libc::WEXITSTATUS(status)) {
            Some(0 | AFTER_CLOSED_PIPE) => false,
            Some(1) => name.is_some_and(|name| !ANSWER_WITH_STATUS.contains(&name)),
            Some(_) => true,
            None => libc::WTERMSIG(status) != libc::SIGPIPE,
        };
    }
}

fn is_installed(sandbox: &Sandbox, executable: &Path) -> bool {
    let rules = &sandbox.access.rules;
    let in_toolchain = rules.toolchains.iter().any(|tree| executable.starts_with(tree));
    (in_toolchain || is_system(executable)) && !rules.in_project(executable)
}
