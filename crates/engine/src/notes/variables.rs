//! Notes on variables that a line did not get.

use std::collections::{BTreeMap, BTreeSet};

use skillcage_policy::PermittedLine;

use super::{MAX_NOTES_OF_A_KIND, Notes, note};
use crate::planner::texts_of;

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

impl Notes<'_> {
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
        let describe = |name: String| {
            self.want(|request| request.env.push(name.clone()));
            note(&format!(
                "the variable {name} is not passed on; {}",
                self.advice(&format!("--allow-env {name}"))
            ))
        };
        used.into_iter().take(MAX_NOTES_OF_A_KIND).map(describe).collect()
    }
}
