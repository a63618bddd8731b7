//! Notes on variables that a line did not get.

use std::collections::{BTreeMap, BTreeSet};

use skillcage_grants::Ending;
use skillcage_grants::system::is_system;
use skillcage_policy::PermittedLine;

use super::{MAX_NOTES_OF_A_KIND, Notes, note};
use crate::notes::quoted;
use crate::planner::texts_of;
use crate::{Report, stored_glob};

/// The sandbox sets these itself, or they only describe the caller's terminal.
const OWN_VARIABLES: &[&str] = &[
    "HOME",
    "OLDPWD",
    "PWD",
    "SHLVL",
    "TMPDIR",
    "COLORTERM",
    "HOSTNAME",
    "IFS",
    "_",
    "BROWSER",
    "GOPATH",
    "XDG_CACHE_HOME",
];

/// Interpreters look for their libraries in the folders that these list. Each stands with the start of its program's name.
const SEARCH_PATHS: &[(&str, &str)] = &[
    ("java", "CLASSPATH"),
    ("node", "NODE_PATH"),
    ("perl", "PERL5LIB"),
    ("python", "PYTHONPATH"),
    ("ruby", "RUBYLIB"),
];

impl Notes<'_> {
    /// The notes for a line that has failed, on the search paths that the caller has for its interpreters and that it did not get.
    pub(crate) fn on_search_paths(
        &self,
        report: &Report,
        passed: &BTreeMap<String, String>,
    ) -> Vec<String> {
        let has_run = |start: &str| {
            report
                .programs
                .iter()
                .any(|path| path.rsplit('/').next().is_some_and(|name| name.starts_with(start)))
        };
        let describe = |(program, name): &(&str, &str)| {
            let value = self
                .places
                .env
                .get(*name)
                .filter(|_| !passed.contains_key(*name) && has_run(program))?;
            let folders = std::env::split_paths(value).filter(|dir| {
                dir.is_absolute()
                    && !dir.starts_with(&self.places.project)
                    && !is_system(dir)
                    && self.places.is_grantable(dir)
            });
            let read: Vec<_> = folders.map(|dir| stored_glob(&dir, self.places)).collect();
            let flags: String =
                read.iter().map(|dir| format!(" --allow-read {}", quoted(dir))).collect();
            self.want(|request| (request.env, request.read) = (vec![name.to_string()], read));
            Some(note(&format!(
                "the variable {name} is not passed on; {}",
                self.advice(&format!("--allow-env {name}{flags}"))
            )))
        };
        SEARCH_PATHS
            .iter()
            .filter(|_| report.ending != Ending::Exited(0))
            .filter_map(describe)
            .collect()
    }

    /// One for each variable that the caller has, that the line or its scripts name, and that it did not get.
    pub(crate) fn on_variables(
        &self,
        line: &PermittedLine,
        passed: &BTreeMap<String, String>,
    ) -> Vec<String> {
        let mut used = BTreeSet::new();
        for text in texts_of(line) {
            for mark in [
                "$",
                "${",
                "env.",
                "environ[",
                "environ.get(",
                "getenv(",
                "env[",
                "ENV[",
                "ENV{",
                "printenv ",
            ] {
                let rests = text.split(mark).skip(1).map(|rest| {
                    if mark.starts_with('$') {
                        rest
                    } else {
                        rest.trim_start_matches(['"', '\'', '\\'])
                    }
                });
                let names = rests.filter_map(|rest| {
                    rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next()
                });
                let is_dropped = |name: &&str| {
                    self.places.env.contains_key(*name)
                        && !passed.contains_key(*name)
                        && !OWN_VARIABLES.contains(name)
                };
                used.extend(
                    names
                        .filter(is_dropped)
                        .filter(|name| !text.contains(&format!("{name}=")))
                        .map(str::to_owned),
                );
            }
        }
        self.want(|request| request.env.extend(used.iter().cloned()));
        let describe = |name: String| {
            note(&format!(
                "the variable {name} is not passed on; {}",
                self.advice(&format!("--allow-env {name}"))
            ))
        };
        used.into_iter().take(MAX_NOTES_OF_A_KIND).map(describe).collect()
    }
}
