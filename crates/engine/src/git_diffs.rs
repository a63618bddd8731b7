//! What a change does to git's data, as the commits and the staged files that a person can read.

use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use skillcage_changes::{Change, GitChange, PathEntry, Side};
use skillcage_git::{Git, Index, IndexEntry, RefMove, RefValue, Repository, hex, mode};
use skillcage_grants::secrets::{has_local_secret_path, has_secret_path};

use crate::diffs::{MAX_DIFFED_BYTES, content_of, escaped, hunks, hunks_between, not_shown};
use crate::output::mask;

const MAX_SHOWN_COMMITS: usize = 200;
const MAX_SHOWN_FILES: usize = 2000;

fn git_of(change: &Change, git_dir: &Path) -> Git {
    let repository = Repository::of_git_dir(git_dir, None);
    repository.git().with_more_objects(&change.objects_for(&repository.common_dir).join("objects"))
}

/// The commits that one move of a ref brings and drops.
pub(crate) struct Commits {
    /// The id and the subject of each, newest first.
    pub gained: Vec<(String, String)>,
    pub dropped: usize,
}

/// What a ref holds on one side of its move. A branch that points to another holds what that one does.
fn revision(
    part: &GitChange,
    one: &RefMove,
    side: fn(&RefMove) -> &Option<RefValue>,
) -> Option<String> {
    let value = side(one).as_ref()?;
    let Some(target) = value.target().filter(|_| one.name.starts_with("refs/heads/")) else {
        return value.id().map(str::to_owned);
    };
    let moved = part.refs.iter().find(|other| other.name == target);
    Some(moved.and_then(|moved| side(moved).as_ref()?.id()).unwrap_or(target).to_owned())
}

/// What a commit or a tag says, or the content of a file.
fn quoted_object(git: &Git, id: &str) -> String {
    let content = git.run(&["cat-file", "-p", id], b"").ok();
    match content.filter(|content| content.len() as u64 <= MAX_DIFFED_BYTES) {
        Some(content) => escaped(&content).lines().map(|line| format!("  | {line}\n")).collect(),
        None => format!("  WARNING: git's object {id} cannot be shown\n"),
    }
}

/// A new ref is measured against what the change's other refs held before, or else against all the rest.
pub(crate) fn commits_of(change: &Change, part: &GitChange, one: &RefMove) -> Commits {
    let old_of = |one| revision(part, one, |one| &one.old);
    let moved = part.refs.iter().map(|other| format!("--exclude={}", other.name));
    let range = match (old_of(one), revision(part, one, |one| &one.new)) {
        (Some(old), Some(new)) => vec![format!("{old}...{new}")],
        (None, Some(new)) => {
            let earlier = part.refs.iter().filter_map(old_of);
            let others = moved.chain(["--glob=refs/*".to_owned()]);
            [new, "--not".to_owned()].into_iter().chain(earlier).chain(others).collect()
        }
        _ => return Commits { gained: Vec::new(), dropped: 0 },
    };
    let start =
        ["rev-list", "--left-right", "--no-commit-header", "--format=%m%H %s"].map(str::to_owned);
    let listed = git_of(change, &part.git_dir).run(&[&start[..], &range].concat(), b"");
    let listed = escaped(&listed.unwrap_or_default());
    let gained = listed.lines().filter_map(|line| line.strip_prefix('>')?.split_once(' '));
    Commits {
        gained: gained.map(|(id, subject)| (id.to_owned(), mask(subject))).collect(),
        dropped: listed.lines().filter(|line| line.starts_with('<')).count(),
    }
}

/// What is stashed anew, if the entry is the stash's log. Only that names the entries below the top.
pub fn stashed(change: &Change, entry: &PathEntry) -> Option<String> {
    let git_dir =
        entry.path().ancestors().nth(3).filter(|_| entry.path().ends_with("logs/refs/stash"))?;
    let [old, new] = [Side::Old, Side::New].map(|side| {
        let text = String::from_utf8_lossy(&content_of(change, entry, side).unwrap_or_default())
            .into_owned();
        let ids = text.lines().filter_map(|line| line.split(' ').nth(1));
        Vec::from_iter(
            ids.filter(|id| id.len() >= 40 && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
                .map(str::to_owned),
        )
    });
    let (git, mut text) = (git_of(change, git_dir), hunks(change, entry)?);
    for id in new.iter().rev().skip(1).filter(|id| !old.contains(id)).take(MAX_SHOWN_COMMITS) {
        let parts = git.text(&["rev-list", id, "--not", &format!("{id}^")], "").unwrap_or_default();
        text.extend(parts.lines().map(|id| format!("commit {id}\n{}", patch_of(&git, id))));
    }
    Some(text)
}

/// Each commit that the move brings, with what it changes in its first parent.
pub fn patches(change: &Change, part: &GitChange, one: &RefMove) -> String {
    let (git, Commits { gained, dropped }) =
        (git_of(change, &part.git_dir), commits_of(change, part, one));
    let mut text =
        if dropped > 0 { format!("drops {}\n", counted(dropped)) } else { String::new() };
    // A tag has a message of its own, and may name a file in the place of a commit.
    if let Some(id) =
        one.new.as_ref().and_then(RefValue::id).filter(|_| one.name.starts_with("refs/tags/"))
    {
        text += &quoted_object(&git, id);
        if let Ok(resolved) = git.resolve(&[id])
            && let [Some((named, kind))] = resolved.as_slice()
            && kind != "commit"
            && named != id
        {
            text += &quoted_object(&git, named);
        }
    }
    for (id, subject) in gained.iter().take(MAX_SHOWN_COMMITS) {
        let _ = writeln!(text, "commit {id} {subject}");
        text += &patch_of(&git, id);
    }
    if let Some(more) = gained.len().checked_sub(MAX_SHOWN_COMMITS).filter(|more| *more > 0) {
        let _ = writeln!(text, "  WARNING: not shown are {} before these", counted(more));
    }
    text
}

/// What a commit says, and what it changes in its first parent.
fn patch_of(git: &Git, id: &str) -> String {
    let text = quoted_object(git, id);
    let arguments = [
        "diff-tree",
        "-r",
        "-z",
        "--root",
        "--no-renames",
        "--no-commit-id",
        "--diff-merges=first-parent",
        id,
    ];
    let Ok(listed) = git.run(&arguments, b"") else {
        return text + "  WARNING: git cannot show this commit\n";
    };
    let fields: Vec<_> = listed.split(|&byte| byte == 0).collect();
    let files = fields.chunks_exact(2).filter_map(|pair| {
        let header = String::from_utf8_lossy(pair[0]);
        let [old_mode, new_mode, old, new, _] =
            header.strip_prefix(':')?.split(' ').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let version = |mode, id: &str| {
            Some((u32::from_str_radix(mode, 8).ok().filter(|mode| *mode != 0)?, id.to_owned()))
        };
        Some(ChangedFile {
            path: pair[1],
            old: version(old_mode, old),
            new: version(new_mode, new),
        })
    });
    text + &diffs_of(git, &files.collect::<Vec<_>>())
}

pub(crate) fn counted(commits: usize) -> String {
    format!("{commits} commit{}", if commits == 1 { "" } else { "s" })
}

/// What is staged anew, if the entry is one of git's indexes.
pub fn staged(change: &Change, entry: &PathEntry) -> Option<String> {
    let git_dir = entry.path().parent().filter(|_| entry.path().ends_with("index"))?;
    let format = Repository::of_git_dir(git_dir, None).object_format();
    let read = |side| {
        let stored = change.file(entry, side);
        let is_in_place = || entry.state(side).is_at(entry.path()).unwrap_or(false);
        let file = if stored.exists() { &stored } else { is_in_place().then_some(entry.path())? };
        Index::read(file, format, &[git_dir])
    };
    let (old, new) = (read(Side::Old), read(Side::New)?);
    let version = |entry: &IndexEntry| (entry.mode(), hex(&entry.id));
    let before = |path| old.as_ref().and_then(|old| old.get(path).last().map(version));
    let is_new = |entry: &&IndexEntry| old.as_ref().is_none_or(|old| old.like(entry).is_none());
    let added = new.entries().iter().filter(is_new).map(|entry| ChangedFile {
        path: &entry.path,
        old: before(&entry.path),
        new: Some(version(entry)),
    });
    let gone =
        old.iter().flat_map(Index::entries).filter(|entry| new.get(&entry.path).next().is_none());
    let removed =
        gone.map(|entry| ChangedFile { path: &entry.path, old: Some(version(entry)), new: None });
    Some(diffs_of(&git_of(change, git_dir), &added.chain(removed).collect::<Vec<_>>()))
}

/// Each version is a mode and an id.
struct ChangedFile<'a> {
    path: &'a [u8],
    old: Option<(u32, String)>,
    new: Option<(u32, String)>,
}

fn diffs_of(git: &Git, files: &[ChangedFile<'_>]) -> String {
    let content = |version: &Option<(u32, String)>| match version {
        None => Some(Vec::new()),
        Some((mode::SUBMODULE, id)) => Some(format!("the commit {id}\n").into_bytes()),
        Some((_, id)) => {
            let content = git.run(&["cat-file", "blob", id], b"").ok();
            content.filter(|content| content.len() as u64 <= MAX_DIFFED_BYTES)
        }
    };
    let mut text = String::new();
    for (index, ChangedFile { path, old, new }) in files.iter().enumerate() {
        let (name, mode) =
            (escaped(path).replace('\n', "⟨U+000A⟩"), new.as_ref().map(|(mode, _)| *mode));
        let state = mode.map_or("removed".into(), |mode| format!("mode {mode:o}"));
        let _ = writeln!(text, "file {name}, {state}");
        let path = Path::new(OsStr::from_bytes(path));
        // The skill could not read the old version, and this text may reach the model.
        let old = if has_secret_path(path.as_os_str().as_bytes()) || has_local_secret_path(path) {
            &None
        } else {
            old
        };
        let hunks = || hunks_between(path, &content(old)?, &content(new)?);
        text += &(index < MAX_SHOWN_FILES).then(hunks).flatten().unwrap_or_else(|| {
            not_shown(
                path,
                mode == Some(mode::PROGRAM),
                "it is binary, too large or one of too many",
            )
        });
    }
    text
}
