//! The rules that the sandbox checks on each program as it starts, at any depth.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use skillcage_base::Disk;
use skillcage_grants::{ProgramGuard, StartedProgram};
use skillcage_shell::Word;

use crate::broad::forms;
use crate::rule::{CommandRule, Source};

/// Makes the engine's own executable run a WASM helper.
pub const HELPER_FLAG: &str = "--skillcage-wasm-helper";

/// Deny rules, and lists of permitted programs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProgramRules {
    deny: Vec<CommandRule>,
    /// Each list as the files and directories that it stands for.
    program_lists: Vec<(Source, Vec<PathBuf>)>,
}

impl ProgramRules {
    pub(crate) fn new(
        deny: Vec<CommandRule>,
        lists: &[(Source, Vec<String>)],
        path: &str,
        disk: &dyn Disk,
    ) -> Self {
        let locate =
            |name: &str| std::env::split_paths(path).find_map(|dir| disk.existing(&dir.join(name)));
        // `env` only passes a script on to its interpreter, which is checked in turn.
        let located = |names: &Vec<String>| {
            names.iter().map(String::as_str).chain(["/usr/bin/env"]).filter_map(locate).collect()
        };
        Self {
            deny,
            program_lists: lists
                .iter()
                .map(|(source, names)| (source.clone(), located(names)))
                .collect(),
        }
    }
}

impl ProgramGuard for ProgramRules {
    fn restricts_programs(&self) -> bool {
        !self.deny.is_empty() || !self.program_lists.is_empty()
    }

    fn objection(&self, program: &StartedProgram) -> Option<String> {
        // The helper is what runs here, and the rules have been applied to its name.
        if program.argv.get(1).is_some_and(|flag| flag == HELPER_FLAG) && program.is_own_executable
        {
            return None;
        }
        let is_listed =
            |list: &Vec<PathBuf>| list.iter().any(|listed| program.executable.starts_with(listed));
        if let Some((source, _)) = self.program_lists.iter().find(|(_, list)| !is_listed(list)) {
            return Some(format!("it is not among the programs at {source}"));
        }
        let forms: Option<Vec<_>> = readings(program).iter().map(|words| forms(words)).collect();
        let matches = |rule: &&CommandRule| {
            forms
                .as_ref()
                .is_none_or(|forms| forms.iter().flatten().any(|form| rule.pattern.restricts(form)))
        };
        self.deny.iter().find(matches).map(|rule| format!("it is denied by {}", rule.rule))
    }
}

/// The command under each name that it has: the one it claims, the link's, the file's, the script's.
fn readings(program: &StartedProgram) -> Vec<Vec<Word>> {
    let word =
        |text: &OsStr| Word::from_text(text.to_string_lossy().trim_end_matches(" (deleted)"));
    let call = |name: &Path, skipped: usize| {
        [word(name.as_os_str())]
            .into_iter()
            .chain(program.argv.iter().skip(skipped).map(|argument| word(argument)))
            .collect()
    };
    let claimed = program.argv.first().map_or(Path::new(""), Path::new);
    let mut readings = Vec::new();
    // For a script, the kernel puts its interpreter and at most one argument before its path.
    let script = program
        .argv
        .iter()
        .take(3)
        .skip(1)
        .position(|argument| argument == program.requested.as_os_str());
    let skipped = script.map_or(1, |position| position + 2);
    // In a shebang, `env` only finds the interpreter, which is checked in turn.
    if script.is_none() || !program.executable.ends_with("env") {
        readings.extend([call(claimed, 1), call(&program.executable, 1)]);
    }
    readings.push(call(&program.requested, skipped));
    readings.extend(program.requested_file.iter().map(|real| call(real, skipped)));
    readings.dedup();
    readings
}
