//! Checks what git writes with no lock, and the user's git acts on later: logs, and the state of
//! an unfinished merge or rebase. Neither may start a program, or lead to a commit that no ref could have.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::gains::GitCheck;

/// The steps of a rebase's plan that name a commit. `exec` is not among them.
const STEPS_WITH_A_COMMIT: &[&str] =
    &["pick", "p", "reword", "r", "edit", "e", "squash", "s", "fixup", "f", "drop", "d", "revert"];
const OTHER_STEPS: &[&str] = &["break", "b", "noop", "label", "l", "reset", "t", "merge", "m"];
/// git runs `git-merge-NAME` for any other.
const STRATEGIES: &[&str] = &["octopus", "ort", "ours", "recursive", "resolve", "subtree"];
/// These hold a commit's message or author, or what is done already.
#[rustfmt::skip]
const TEXTS: &[&str] = &[
    "BISECT_LOG", "BISECT_NAMES", "COMMIT_EDITMSG", "EDIT_DESCRIPTION", "MERGE_MSG", "MERGE_RR", "NOTES_EDITMSG", "SQUASH_MSG",
    "TAG_EDITMSG", "author-script", "done", "final-commit", "git-rebase-todo.backup", "info", "message", "message-fixup",
    "message-squash", "msg",
];
/// These hold numbers, which may look like the start of an id.
const COUNTS: &[&str] = &["cdate_is_adate", "end", "last", "msgnum", "next"];
/// Past this many, the commits of a log are not told apart, and all its new lines go.
const MAX_CHECKED_ONE_BY_ONE: usize = 50;

/// A log or state file of git's, before the call and after it.
pub(crate) struct GitText {
    /// The file's path from the git directory.
    pub relative: PathBuf,
    pub old: String,
    pub new: String,
}

impl GitText {
    fn name(&self) -> &str {
        self.relative.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    fn is_only_text(&self) -> bool {
        !self.relative.starts_with("logs") && TEXTS.contains(&self.name())
    }

    /// The objects that its new lines lead to, if it is a log.
    pub(crate) fn added_ids(&self) -> impl Iterator<Item = &str> {
        self.added_lines().filter(|_| !self.is_only_text()).flat_map(ids_in)
    }

    /// What the user wrote there before is the user's own affair.
    fn added_lines(&self) -> impl Iterator<Item = &str> {
        let old: HashSet<_> = self.old.lines().collect();
        self.new.lines().filter(move |line| !line.trim().is_empty() && !old.contains(line))
    }
}

fn is_full_id(word: &str) -> bool {
    matches!(word.len(), 40 | 64)
        && word.bytes().all(|byte| byte.is_ascii_hexdigit())
        && word.contains(|c| c != '0')
}

/// Whether git could take it for an object's id, in full, cut short or as `git describe` gives it.
fn may_be_id(word: &str) -> bool {
    let name = word.split(['^', '~', '@', ':']).next().unwrap_or(word);
    let digits = name.rsplit_once("-g").map_or(name, |(_, digits)| digits);
    digits.len() >= 4
        && digits.bytes().all(|byte| byte.is_ascii_hexdigit())
        && (digits.len() < 40 || is_full_id(digits))
}

/// A line of a log starts with two ids, and one of `FETCH_HEAD` with one.
fn ids_in(line: &str) -> impl Iterator<Item = &str> {
    line.split_whitespace().take(2).filter(|word| is_full_id(word))
}

impl GitCheck<'_> {
    /// The log without the new lines that lead to an objectionable commit. `None` if it has none.
    pub(crate) fn cleaned_logs(&self, logs: &[GitText]) -> Vec<Option<String>> {
        let ids: Vec<_> =
            logs.iter().flat_map(GitText::added_ids).collect::<BTreeSet<_>>().into_iter().collect();
        let is_fine = |ids: &[&str]| self.objections_to_revisions(ids, ids).is_empty();
        let bad: HashSet<_> = if is_fine(&ids) {
            HashSet::new()
        } else {
            ids.iter()
                .copied()
                .filter(|id| ids.len() > MAX_CHECKED_ONE_BY_ONE || !is_fine(&[id]))
                .collect()
        };
        let clean = |log: &GitText| {
            let dropped: HashSet<_> =
                log.added_lines().filter(|line| ids_in(line).any(|id| bad.contains(id))).collect();
            let kept = log.new.lines().filter(|line| !dropped.contains(line));
            (!dropped.is_empty() && !log.is_only_text())
                .then(|| kept.map(|line| format!("{line}\n")).collect())
        };
        logs.iter().map(clean).collect()
    }

    /// To leaving these files of an unfinished operation.
    pub(crate) fn objections_to_operation(&self, files: &[GitText]) -> Vec<String> {
        let mut objections = BTreeSet::new();
        let (mut revisions, mut needed): (Vec<&str>, Vec<&str>) = (Vec::new(), Vec::new());
        for file in files.iter().filter(|file| !file.is_only_text()) {
            let is_patch =
                file.name() == "patch" || file.name().bytes().all(|byte| byte.is_ascii_digit());
            for line in file.added_lines() {
                let words: Vec<_> = line.split_whitespace().collect();
                if is_patch {
                    objections.extend(self.objection_to_patch(file, line));
                    continue;
                }
                objections.extend(objection_to_line(file.name(), &words));
                if words.first().is_none_or(|word| word.starts_with('#')) {
                    continue;
                }
                // Whatever could name a commit is looked up, since git takes more than ids there.
                let is_step = words.first().is_some_and(|step| STEPS_WITH_A_COMMIT.contains(step));
                let mut named = words
                    .iter()
                    .take_while(|word| **word != "#")
                    .filter(|word| !word.starts_with('-'));
                if is_step {
                    needed.extend(named.nth(1));
                } else {
                    let is_count = COUNTS.contains(&file.name());
                    for word in named {
                        let list =
                            if may_be_id(word) && !is_count { &mut needed } else { &mut revisions };
                        list.push(word);
                    }
                }
            }
        }
        revisions.extend(&needed);
        objections.into_iter().chain(self.objections_to_revisions(&revisions, &needed)).collect()
    }

    /// Each of `needed` must be there now, or a later call could bring it unchecked.
    fn objections_to_revisions(&self, revisions: &[&str], needed: &[&str]) -> Vec<String> {
        let incomplete = || vec!["it names a commit that git does not have".to_owned()];
        if revisions.is_empty() {
            return Vec::new();
        }
        let Ok(resolved) = self.git.resolve(revisions) else { return incomplete() };
        let needed: HashSet<_> = needed.iter().collect();
        if revisions
            .iter()
            .zip(&resolved)
            .any(|(revision, found)| found.is_none() && needed.contains(revision))
        {
            return incomplete();
        }
        let commits = resolved.iter().flatten().filter(|(_, kind)| kind == "commit");
        self.objections_to_commits(&commits.map(|(id, _)| id.as_str()).collect::<Vec<_>>())
    }

    fn objection_to_patch(&self, file: &GitText, line: &str) -> Option<String> {
        // `git am` decodes a mail before it applies the patch in it.
        let encoding = line.to_ascii_lowercase();
        let encoding = encoding.strip_prefix("content-transfer-encoding:").map(str::trim);
        let headers = ["diff --git ", "+++ ", "rename to ", "copy to "];
        let paths = headers.iter().find_map(|header| line.strip_prefix(header)).unwrap_or_default();
        let is_guarded = |path: &str| {
            path.starts_with('"')
                || [path, path.split_once('/').unwrap_or_default().1].iter().any(|path| {
                    !path.is_empty() && !path.starts_with('/') && self.is_guarded(Path::new(path))
                })
        };
        let is_hidden = encoding.is_some_and(|encoding| !encoding.ends_with("bit"));
        (file.relative.starts_with("rebase-apply")
            && (is_hidden || paths.split_whitespace().any(is_guarded)))
        .then(|| "its patches may change a protected path".to_owned())
    }
}

fn objection_to_line(file_name: &str, words: &[&str]) -> Option<String> {
    let is_known_strategy = |name: &str| STRATEGIES.contains(&name);
    let is_fine = match (file_name, words) {
        ("git-rebase-todo" | "todo", [first, ..]) if first.starts_with('#') => true,
        ("git-rebase-todo" | "todo", ["update-ref" | "u", name, ..]) => {
            name.starts_with("refs/heads/")
        }
        ("git-rebase-todo" | "todo", [step, rest @ ..]) => {
            let has_search =
                || rest.iter().take_while(|word| **word != "#").any(|word| word.starts_with(':'));
            STEPS_WITH_A_COMMIT.contains(step) || (OTHER_STEPS.contains(step) && !has_search())
        }
        ("strategy", [name]) | ("opts", ["strategy", "=", name]) => is_known_strategy(name),
        ("strategy", _) => false,
        ("opts", _) => !words.iter().any(|word| {
            word.to_ascii_lowercase().replace("strategy-option", "").contains("strategy")
        }),
        ("apply-opt", _) => !words.iter().any(|word| {
            word.contains("directory") || word.contains("unsafe") || word.contains("-p")
        }),
        ("head-name" | "update-refs", [name, ..]) => {
            !name.starts_with("refs/") || name.starts_with("refs/heads/")
        }
        _ => true,
    };
    (!is_fine).then(|| format!("its plan could start a program: {}", words.join(" ")))
}
