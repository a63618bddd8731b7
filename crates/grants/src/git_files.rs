//! What each path within a git directory is, going by its name.

use std::path::Path;

use crate::file_types::has_dot_name;

/// The refs that `git-write` may move. `refs/replace` would change what other refs mean.
const ORDINARY_REFS: &[&str] = &[
    "refs/bisect",
    "refs/heads",
    "refs/notes",
    "refs/prefetch",
    "refs/remotes",
    "refs/rewritten",
    "refs/stash",
    "refs/tags",
    "refs/worktree",
];
#[rustfmt::skip]
const RECORDS: &[&str] = &[
    "AUTO_MERGE", "COMMIT_EDITMSG", "EDIT_DESCRIPTION", "FETCH_HEAD", "NOTES_EDITMSG", "ORIG_HEAD", "TAG_EDITMSG", "logs/HEAD",
];
#[rustfmt::skip]
const OPERATION_FILES: &[&str] = &[
    "CHERRY_PICK_HEAD", "MERGE_AUTOSTASH", "MERGE_HEAD", "MERGE_MODE", "MERGE_MSG", "MERGE_RR", "REBASE_HEAD", "REVERT_HEAD",
    "SQUASH_MSG",
];
/// Each holds the plan of a rebase, a cherry-pick or `git am` until that is finished.
pub const OPERATION_FOLDERS: &[&str] = &["rebase-apply", "rebase-merge", "sequencer"];
const PLAIN_FILES: &[&str] =
    &["description", "gc.log", "gc.pid", "gitdir", "info/sparse-checkout", "locked"];
/// Where a branch's log waits while the branch is renamed.
const RENAMED_LOG: &str = "logs/refs/.tmp-renamed-log";
#[rustfmt::skip]
const TEMPORARY_STARTS: &[&str] = &[
    "index.stash.", "index.tmp", "info/refs_", "lfs/cache/", "lfs/incomplete/", "lfs/tmp/", "next-index-",
    "objects/info/packs_", "packed-refs.new", "patch-merge-", "rebased-patches", "rr-cache", "shallow_", "sharedindex",
];
const DERIVED_STARTS: &[&str] = &[
    "info/refs",
    "objects/info/commit-graph",
    "objects/info/packs",
    "objects/pack/multi-pack-index",
];
/// Folders that git makes, and below which it makes more.
const FOLDER_TREES: &[&str] = &["lfs", "logs/refs", "objects", "refs", "rr-cache"];
const FOLDERS: &[&str] = &["branches", "hooks", "info", "logs", "modules", "reftable", "worktrees"];

/// What a file within a git directory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GitFile {
    /// A loose object.
    Object,
    /// A pack, which git does not see without its index.
    Pack,
    /// A pack's index.
    PackIndex,
    /// What says that a pack is kept, is promised by a remote, or holds unreachable objects.
    PackMark,
    /// A file that LFS has stored.
    LargeObject,
    /// A table that only makes git faster. git believes it, and can make it again.
    Derived,
    /// A lock, or a file that git renames or removes before it ends.
    Temporary,
    /// The index.
    Index,
    /// `HEAD`, or a loose ref.
    Ref,
    /// `packed-refs`.
    PackedRefs,
    /// One table of the reftable format, which counts only once the list names it.
    RefTable,
    /// The list of those tables.
    RefTableList,
    /// The commits whose parents a shallow clone lacks.
    Shallow,
    /// The repository's settings.
    Config,
    /// `info/exclude`.
    Exclude,
    /// A linked work tree's pointer to the directory that it shares.
    CommonDir,
    /// A log or a message about what is finished.
    Record,
    /// The state of an unfinished merge, rebase or bisection.
    Operation,
    /// git neither runs it nor finds commits through it.
    Plain,
    /// Hooks, alternates, and whatever is not known.
    Other,
}

/// Whether `git-write` may move this ref.
pub fn is_ordinary_ref(name: &Path) -> bool {
    ORDINARY_REFS.iter().any(|known| name.starts_with(known)) && !has_dot_name(name)
}

/// Whether git makes a folder at this path from a git directory.
pub fn is_git_folder(relative: &Path) -> bool {
    let is_known = FOLDERS.iter().chain(OPERATION_FOLDERS).any(|name| relative == Path::new(name))
        || FOLDER_TREES.iter().any(|tree| relative.starts_with(tree))
        || relative.starts_with("modules")
        || relative.as_os_str().is_empty();
    is_known && !has_dot_name(relative) && !relative.ends_with("alternates")
}

/// Whether a git directory has an entry of this name at its top.
pub(crate) fn is_top_name(name: &Path) -> bool {
    GitFile::of(name) != GitFile::Other || is_git_folder(name)
}

fn is_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl GitFile {
    /// `relative` starts from the git directory.
    pub fn of(relative: &Path) -> Self {
        let text = relative.to_string_lossy();
        let text = text.as_ref();
        if let Some(inside) = text.strip_prefix("objects/") {
            return Self::among_objects(inside, text);
        }
        let is_in_operation =
            |folder: &&str| relative.parent().is_some_and(|dir| dir == Path::new(folder));
        let is_large_object = text.starts_with("lfs/objects/")
            && text.rsplit('/').next().is_some_and(is_id)
            && relative.iter().count() == 5;
        match text {
            RENAMED_LOG => Self::Record,
            _ if has_dot_name(relative) => Self::Other,
            _ if text.ends_with(".lock") => Self::Temporary,
            _ if TEMPORARY_STARTS.iter().any(|start| text.starts_with(start)) => Self::Temporary,
            "index" => Self::Index,
            "HEAD" => Self::Ref,
            "packed-refs" => Self::PackedRefs,
            "reftable/tables.list" => Self::RefTableList,
            "shallow" => Self::Shallow,
            "config" | "config.worktree" => Self::Config,
            "info/exclude" => Self::Exclude,
            "info/refs" => Self::Derived,
            "commondir" => Self::CommonDir,
            _ if is_large_object => Self::LargeObject,
            _ if text.starts_with("reftable/") && text.ends_with(".ref") => Self::RefTable,
            _ if text.starts_with("reftable/") => Self::Temporary,
            _ if text.starts_with("refs/") => Self::Ref,
            _ if RECORDS.contains(&text) || text.starts_with("logs/refs/") => Self::Record,
            _ if OPERATION_FILES.contains(&text)
                || OPERATION_FOLDERS.iter().any(is_in_operation) =>
            {
                Self::Operation
            }
            _ if text.starts_with("BISECT_") && !text.contains('/') => Self::Operation,
            _ if PLAIN_FILES.contains(&text) => Self::Plain,
            _ if text.starts_with("hooks/") && text.ends_with(".sample") => Self::Plain,
            _ => Self::Other,
        }
    }

    /// `inside` starts from `objects`, and `whole` from the git directory.
    fn among_objects(inside: &str, whole: &str) -> Self {
        let is_temporary = |name: &str| name.starts_with("tmp_") || name.starts_with(".tmp-");
        let pack = inside.strip_prefix("pack/pack-").and_then(|name| name.split_once('.'));
        // git reads a pack under any name, so those of a repack are checked like the final ones.
        let repacked = inside.strip_prefix("pack/.tmp-").and_then(|name| name.split_once("-pack-"));
        let repacked = repacked
            .filter(|(process, _)| process.bytes().all(|byte| byte.is_ascii_digit()))
            .and_then(|(_, name)| name.split_once('.'))
            .filter(|(id, _)| is_id(id));
        if let Some((_, extension @ ("pack" | "idx"))) = repacked {
            if extension == "pack" { Self::Pack } else { Self::PackIndex }
        } else if inside.ends_with(".idx")
            && pack.is_none_or(|(id, extension)| !is_id(id) || extension != "idx")
        {
            Self::Other
        } else if inside.split('/').any(is_temporary)
            || inside.ends_with(".lock")
            || inside.ends_with(".temp")
            || TEMPORARY_STARTS.iter().any(|start| whole.starts_with(start))
        {
            Self::Temporary
        } else if DERIVED_STARTS.iter().any(|start| whole.starts_with(start)) {
            Self::Derived
        } else if let Some((_, extension)) = pack.filter(|(id, _)| is_id(id)) {
            match extension {
                "pack" => Self::Pack,
                "idx" => Self::PackIndex,
                "keep" | "mtimes" | "promisor" => Self::PackMark,
                "bitmap" | "rev" => Self::Derived,
                _ => Self::Other,
            }
        } else if inside.find('/') == Some(2) && is_id(&inside.replacen('/', "", 1)) {
            Self::Object
        } else {
            Self::Other
        }
    }

    /// Whether it holds objects, which no call takes away and no `undo` either.
    pub fn holds_objects(self) -> bool {
        matches!(
            self,
            Self::Object | Self::Pack | Self::PackIndex | Self::PackMark | Self::LargeObject
        )
    }

    /// Whether it says where refs point.
    pub fn holds_refs(self) -> bool {
        matches!(self, Self::Ref | Self::PackedRefs | Self::RefTable | Self::RefTableList)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_has_its_kind() {
        let id = "0123456789".repeat(4);
        let expected = [
            (GitFile::Object, format!("objects/01/{}", &id[2..])),
            (GitFile::Pack, format!("objects/pack/pack-{id}.pack")),
            (GitFile::PackMark, format!("objects/pack/pack-{id}.promisor")),
            (GitFile::Derived, format!("objects/pack/pack-{id}.rev objects/info/commit-graph")),
            (GitFile::Temporary, "index.lock objects/01/tmp_obj_a objects/pack/.tmp-1-a".into()),
            (GitFile::Ref, "HEAD refs/heads/objects refs/replace/a".into()),
            (GitFile::Record, "ORIG_HEAD logs/refs/stash".into()),
            (GitFile::Operation, "MERGE_HEAD BISECT_LOG rebase-merge/onto".into()),
            (
                GitFile::Other,
                "hooks/pre-commit info/grafts objects/info/alternates objects/pack/tmp_a.idx logs/x/.git/config".into(),
            ),
        ];
        for (kind, paths) in expected {
            for path in paths.split(' ') {
                assert_eq!(GitFile::of(Path::new(path)), kind, "{path}");
            }
        }
    }
}
