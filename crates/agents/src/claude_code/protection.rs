//! Whether Claude Code, started here, would really go through skillcage.

use std::path::{Path, PathBuf};

use serde_json::Value;
use skillcage_engine::Planner;
use skillcage_engine::policy::Switch;
use skillcage_engine::policy::weakenings::{self, Bypassed};
use skillcage_engine::sandbox::Capability;
use skillcage_engine::skill::SourceFile;

use super::managed;
use super::mod_files::{mod_dir, mod_files};
use super::plugins::{self, Starter};
use super::settings::{PLUGIN_DIRS, SHELL_OFF};
use crate::protection::Protection;

const USER_MOD_ID: &str = "skillcage@inline";

/// What is wrong, and how to mend it.
type Fault = (String, &'static str);

/// The client's settings files, from the weakest to the strongest.
struct ClientSettings<'a> {
    planner: &'a Planner,
    files: Vec<(&'a Path, Value)>,
}

/// `None` if skillcage is not installed in Claude Code.
pub fn check(planner: &Planner) -> Option<Protection> {
    let paths = planner
        .policy
        .files
        .iter()
        .filter(|path| path.extension().is_some_and(|found| found == "json"));
    let files =
        paths.filter_map(|path| Some((path.as_path(), SourceFile::read(path).ok()?.json().ok()?)));
    let settings = ClientSettings { planner, files: files.collect() };
    let mut faults = settings.faults_of_installation()?;
    faults.extend(settings.weakenings());
    let starters = plugins::starters(planner).unwrap_or_default();
    for Starter { name, unconfined, .. } in
        starters.iter().filter(|starter| !starter.unconfined.is_empty())
    {
        faults.push((
            format!("{name} is approved to run unconfined: {}", unconfined.join(", ")),
            "take that back with `skillcage approve --revoke`",
        ));
    }
    let own = plugins::projects_own(planner).into_iter();
    faults.extend(own.map(|part| {
        (
            format!("{part} would run unconfined"),
            "remove it, or move it into a plugin and approve that",
        )
    }));
    let stopped = starters
        .iter()
        .filter(|starter| !starter.waiting.is_empty() || !starter.stopped.is_empty())
        .map(|starter| {
            let parts = [starter.waiting.as_slice(), &starter.stopped].concat().join(", ");
            Capability {
                name: "not started",
                found: format!(
                    "{}: {parts}; see `skillcage approve {}`",
                    starter.name,
                    starter.path.display()
                ),
                remedy: None,
            }
        });

    let found = match planner.policy.switched_off(Switch::Shell) {
        Some(setting) => format!("protected; no skill runs any command, because of {setting}"),
        None => "protected; skills go through skillcage in this project".into(),
    };
    let check = |found, remedy| Capability { name: "claude code", found, remedy };
    let failed = |(fault, remedy)| check(format!("not protected: {fault}"), Some(remedy));
    let verdict = faults.is_empty().then(|| check(found, None));
    let checks = verdict.into_iter().chain(faults.into_iter().map(failed)).chain(stopped).collect();
    Some(Protection { is_managed: settings.is_deployed(), checks })
}

impl ClientSettings<'_> {
    fn is_managed(&self, path: &Path) -> bool {
        path.starts_with(self.planner.places.managed_claude_dir())
    }

    fn is_operators(&self, path: &Path) -> bool {
        self.is_managed(path) || path == self.planner.places.claude_dir().join("settings.json")
    }

    fn is_deployed(&self) -> bool {
        self.files.iter().any(|(path, settings)| {
            self.is_managed(path) && settings["enabledPlugins"][managed::MOD_ID] == true
        })
    }

    fn strongest(&self, pointer: &str) -> Option<&Path> {
        self.files
            .iter()
            .rev()
            .find_map(|(path, settings)| settings.pointer(pointer).map(|_| *path))
    }

    fn faults_of_installation(&self) -> Option<Vec<Fault>> {
        let (places, is_deployed) = (&self.planner.places, self.is_deployed());
        let mut operators = self.files.iter().rev().filter(|(path, _)| self.is_operators(path));
        let listed = operators.find_map(|(_, settings)| settings["env"][PLUGIN_DIRS].as_str());
        let [managed_dir, user_dir] =
            [places.managed_dir(), places.data_dir()].map(|above| mod_dir(&above));
        let is_listed =
            std::env::split_paths(listed.unwrap_or_default()).any(|dir| dir == user_dir);
        if !(is_deployed || is_listed || managed_dir.exists() || user_dir.exists()) {
            return None;
        }
        let is_current = |(path, text): &(PathBuf, String)| {
            std::fs::read_to_string(path).is_ok_and(|found| found == *text)
        };
        let (dir, is_working, reinstall) = match is_deployed {
            true => (managed_dir.display(), managed::is_working(places), managed::REMEDY),
            false => {
                let is_current =
                    mod_files(&user_dir).is_ok_and(|files| files.iter().all(is_current));
                (user_dir.display(), is_current, "run `skillcage install claude-code`")
            }
        };
        let mut faults = Vec::new();
        if !is_deployed && managed::settings_file(self.planner).is_some() {
            faults.push((managed::SHUTS_OUT_USER_MODS.to_owned(), managed::REMEDY));
        } else if !is_deployed && !is_listed {
            faults.push((format!("no user setting lists {dir} in {PLUGIN_DIRS}"), reinstall));
        } else if !is_working {
            faults.push((
                format!("{dir} is missing, edited, or made for another skillcage"),
                reinstall,
            ));
        }
        if self.strongest(&format!("/{SHELL_OFF}")).is_none() {
            faults.push((format!("{SHELL_OFF} is not set"), reinstall));
        }
        Some(faults)
    }

    fn weakenings(&self) -> Vec<Fault> {
        let unused_id = if self.is_deployed() { USER_MOD_ID } else { managed::MOD_ID };
        let undo = "start the client with `skillcage claude`, or deploy `skillcage install claude-code --managed`";
        let mut faults = Vec::new();
        for (path, settings) in &self.files {
            for found in weakenings::find(settings)
                .iter()
                .filter(|found| found.bypassed == Bypassed::Skillcage)
            {
                let (file, pointer) = (path.display(), &found.pointer);
                match pointer.strip_prefix("/env/") {
                    Some(_) if self.is_operators(path) => {}
                    Some(name) => faults
                        .push((format!("{file} sets the variable {name}"), "remove that setting")),
                    None if pointer.ends_with(unused_id)
                        || self.strongest(pointer) != Some(path) => {}
                    None => {
                        let value = settings.pointer(pointer).unwrap_or_default();
                        faults.push((format!("{file} sets {} to {value}", &pointer[1..]), undo));
                    }
                }
            }
        }
        faults
    }
}
