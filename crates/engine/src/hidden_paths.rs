//! Finds what a line has looked for in vain, although it is there. A view only says "no such file".

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use skillcage_base::real_path;
use skillcage_files::Access;
use skillcage_grants::{Attempt, Denial, Ending, FileRules};
use skillcage_policy::PermittedLine;
use skillcage_sandbox::JobReport;

use crate::notes::routine::is_routine;

/// `own_home` is the folder that the line had for `HOME`.
pub(crate) fn hidden_paths(
    line: &PermittedLine,
    report: &JobReport,
    rules: &FileRules,
    own_home: &Path,
) -> Vec<Attempt> {
    // The sandbox never hears of `test -L ~/x`.
    let is_named_in_vain = |relative: &&String| {
        report.ending != Ending::Exited(0)
            || (!line.shell_text().contains('>')
                && own_home.join(relative).symlink_metadata().is_err())
    };
    let named =
        line.home_paths().iter().filter(is_named_in_vain).map(|relative| rules.home.join(relative));
    let missed =
        report.missed.iter().filter(|attempt| !is_routine(attempt, &rules.home)).filter_map(
            |attempt| match &attempt.denial {
                Denial::Read { path, .. } => Some(PathBuf::from(path)),
                _ => None,
            },
        );
    let is_hidden = |path: &PathBuf| {
        path.exists() && !rules.readable_trees().any(|tree| tree.starts_with(path) && tree != path)
    };
    let access = std::cell::LazyCell::new(|| Access::without_survey(rules.clone()));
    let denial = |real: PathBuf| {
        let (reason, path) =
            (access.may_read(&real_path(&real)).err()?, real.display().to_string());
        let is_socket = real.metadata().is_ok_and(|found| found.file_type().is_socket());
        Some(if is_socket { Denial::UnixSocket { path } } else { Denial::Read { path, reason } })
    };
    let paths = missed.chain(named).chain(outside_git_data(report, rules)).filter(is_hidden);
    paths.filter_map(denial).map(|denial| Attempt { denial, argv: Vec::new() }).collect()
}

/// git takes a directory that it cannot see for a broken repository, and says no more.
fn outside_git_data(report: &JobReport, rules: &FileRules) -> Vec<PathBuf> {
    let has_failed = report.ending != Ending::Exited(0)
        && report.programs.iter().any(|path| path.ends_with("/git"));
    let Some(repository) =
        rules.project.as_deref().filter(|_| has_failed).and_then(skillcage_git::Repository::at)
    else {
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
