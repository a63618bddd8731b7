//! Finds what a line has looked for in vain, although it is there. A view only says "no such file".

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use skillcage_base::{expand_home, real_path};
use skillcage_changes::Call;
use skillcage_files::Access;
use skillcage_grants::system::TEMP_DIRS;
use skillcage_grants::{Attempt, Denial, Ending, FileReason, FileRules, View};
use skillcage_policy::{Permit, PermittedLine};
use skillcage_sandbox::JobReport;

use crate::notes::routine::{is_listing, is_routine};

/// Programs say one of these, in lower case, about a file that they cannot have.
const COMPLAINTS: &[&str] = &[
    "no such file",
    "permission denied",
    "enoent",
    "eacces",
    "not found",
    "not exist",
    "cannot find",
    "can't open",
    "cannot open",
    "does not appear",
];
const MAX_NAMED_PATHS: usize = 200;

/// A line that has ended.
pub(crate) struct EndedLine<'a> {
    pub permit: &'a Permit,
    pub rules: &'a FileRules,
    pub call: &'a Call,
    pub view: View,
    pub line: &'a PermittedLine,
    pub report: &'a JobReport,
    /// The last of what it has printed.
    pub output: &'a str,
}

impl EndedLine<'_> {
    /// What the supervisor has heard of, and what the line or its complaints name.
    pub(crate) fn hidden_paths(&self) -> Vec<Attempt> {
        let rules = self.rules;
        let missed = self.report.missed.iter().filter(|attempt| !is_routine(attempt, &rules.home));
        let missed = missed.filter_map(|attempt| match &attempt.denial {
            Denial::Read { path, .. } => Some(PathBuf::from(path)),
            _ => None,
        });
        // A tool that has missed its folder and then made one of its own needs no grant.
        let own_home = self.call.workspace.home(self.view);
        let missed = missed.filter(|path| {
            !path
                .strip_prefix(&rules.home)
                .is_ok_and(|rest| own_home.join(rest).symlink_metadata().is_ok())
        });
        let is_hidden = |path: &PathBuf| {
            path.exists()
                && !self.permit.sandbox().sockets.contains(&real_path(path))
                && !rules.readable_trees().any(|tree| tree.starts_with(path) && tree != path)
        };
        let access = std::cell::LazyCell::new(|| Access::without_survey(rules.clone()));
        let denial = |real: PathBuf| {
            let (reason, path) =
                (access.may_read(&real_path(&real)).err()?, real.display().to_string());
            let is_socket = real.metadata().is_ok_and(|found| found.file_type().is_socket());
            Some(if is_socket {
                Denial::UnixSocket { path }
            } else {
                Denial::Read { path, reason }
            })
        };
        let paths =
            missed.chain(self.named_paths()).chain(self.outside_git_data()).filter(is_hidden);
        let denials = paths.filter_map(denial).chain(self.listed_home());
        denials.map(|denial| Attempt { denial, argv: Vec::new() }).collect()
    }

    /// The skill's own home would pass for the user's.
    fn listed_home(&self) -> Option<Denial> {
        let (home, words) = (&self.rules.home, self.line.named_paths());
        let is_listed = words.windows(2).any(|pair| is_listing(&pair[..1]) && pair[1] == "~")
            && !self.rules.readable_trees().any(|tree| home.starts_with(tree));
        is_listed.then(|| Denial::Read {
            path: home.display().to_string(),
            reason: FileReason::NotGranted,
        })
    }

    /// The paths that the line or its complaints name, and that it cannot have read: outside the project, or denied.
    fn named_paths(&self) -> impl Iterator<Item = PathBuf> {
        let (rules, own_home) = (self.rules, self.call.workspace.home(self.view));
        let is_complaint = |line: &&str| {
            let line = line.to_ascii_lowercase();
            COMPLAINTS.iter().any(|words| line.contains(words))
        };
        let in_output = self.output.lines().filter(is_complaint).flat_map(paths_in);
        let in_line = self.line.named_paths().iter().map(String::as_str);
        let home_of_job = own_home.clone();
        let absolute = move |text: &str| {
            let path = expand_home(text, &rules.home, self.permit.cwd());
            let path =
                path.strip_prefix(&home_of_job).map_or(path.clone(), |rest| rules.home.join(rest));
            // A link's own name is what the line has spelled.
            path.parent()
                .zip(path.file_name())
                .map_or_else(|| real_path(&path), |(dir, name)| real_path(dir).join(name))
        };
        let has_failed = self.report.ending != Ending::Exited(0);
        let is_skills_own = move |path: &PathBuf| {
            let in_own_home = path
                .strip_prefix(&rules.home)
                .is_ok_and(|rest| own_home.join(rest).symlink_metadata().is_ok());
            (in_own_home && !has_failed)
                || path.starts_with(&self.call.temp)
                || self.call.made.iter().any(|made| path.starts_with(made))
                || path.metadata().is_ok_and(|found| {
                    (found.ctime(), found.ctime_nsec()) >= self.call.start && !found.is_dir()
                })
        };
        let is_made_by_view = |path: &PathBuf| {
            TEMP_DIRS.iter().any(|dir| Path::new(dir).starts_with(path))
                || ["/proc", "/dev"]
                    .iter()
                    .any(|dir| path.starts_with(dir) && !path.starts_with("/dev/shm"))
        };
        // git names a closed object by its id alone.
        let names_object = move |object: &&Path| {
            rules.git_path(object).is_some()
                && object
                    .file_name()
                    .is_some_and(|end| self.output.contains(&*end.to_string_lossy()))
        };
        let objects = rules
            .deny_read
            .iter()
            .map(|deny| deny.pattern.base())
            .filter(names_object)
            .map(Path::to_owned);
        let paths = in_line.chain(in_output).take(MAX_NAMED_PATHS).map(absolute).chain(objects);
        paths.filter(move |path| {
            (!rules.in_project(path) || rules.check_read_denials(path).is_err())
                && *path != rules.home
                && !is_made_by_view(path)
                && !is_skills_own(path)
        })
    }

    /// git takes a directory that it cannot see for a broken repository, and says no more.
    fn outside_git_data(&self) -> Vec<PathBuf> {
        let has_failed = self.report.ending != Ending::Exited(0)
            && self.report.programs.iter().any(|path| path.ends_with("/git"));
        let project = self.rules.project.as_deref().filter(|_| has_failed);
        let Some(repository) = project.and_then(skillcage_git::Repository::at) else {
            return Vec::new();
        };
        let objects = repository.common_dir.join("objects");
        let shared = std::fs::read_to_string(objects.join("info/alternates")).unwrap_or_default();
        shared
            .lines()
            .map(|line| objects.join(line))
            .chain([repository.common_dir.join("HEAD")])
            .collect()
    }
}

/// What may be a path in a message: each quoted part, each part between colons, and each word.
fn paths_in(message: &str) -> impl Iterator<Item = &str> {
    let quoted = message.split(['\'', '"', '`', '‘', '’', '“', '”']);
    let words = message.split(|c: char| c.is_whitespace() || "'\"`‘’“”:,()[]".contains(c));
    quoted
        .chain(message.split(": "))
        .chain(words)
        .filter(|text| text.contains(['/', '.']) && !text.contains('\0'))
}
