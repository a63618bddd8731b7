//! Finds what git's directories hold of closed files: loose copies, and tokens.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use skillcage_base::{FileStamp, InputError, real_path};
use skillcage_git::{Repository, hex};
use skillcage_grants::secrets::{has_local_secret_path, has_secret_path};
use skillcage_grants::{FileRules, GitFile, is_page};

use crate::git_knowledge::{GitKnowledge, Holdings};
use crate::reading::{holds_token, read_file};
use crate::secret_content::MAX_COMPARED_BYTES;
use crate::secret_content::repository_around;

/// A larger file in a git directory is some tool's database.
const MAX_SETTINGS_BYTES: u64 = 1 << 20;
/// No more of the files that deny rules name are hashed.
const MAX_HASHED_FILES: usize = 200;

/// What the project's git directories hold.
#[derive(Debug, Default)]
pub(crate) struct GitCopies {
    /// Each loose object that must be closed, with the file that it is a copy of.
    pub objects: BTreeMap<PathBuf, PathBuf>,
    /// The closed files of which a stash has a packed copy.
    pub packed: Vec<PathBuf>,
    /// The commits that are entries of a stash.
    pub stash_entries: BTreeSet<String>,
}

/// The git directories at `tops`, with those of their linked work trees and submodules at any depth.
pub(crate) fn repositories_in(
    tops: impl Iterator<Item = PathBuf>,
    rules: &FileRules,
) -> BTreeSet<Repository> {
    let (mut pending, mut found): (Vec<_>, _) = (tops.collect(), BTreeSet::new());
    while let Some(dir) = pending.pop() {
        if !dir.join("HEAD").is_file() {
            let entries = dir.read_dir().into_iter().flatten().flatten();
            let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            pending.extend(folders.map(|entry| entry.path()));
        } else if found.insert(Repository::of_git_dir(&dir, rules.project.as_deref())) {
            pending.extend(["modules", "worktrees"].map(|name| dir.join(name)));
        }
    }
    found
}

/// The files of a repository that hold a token, among its settings with what they include, the log of its `HEAD`, and
/// files that git does not know.
pub(crate) fn files_with_tokens(repository: &Repository, home: &Path) -> Vec<PathBuf> {
    let is_unknown = |entry: &std::fs::DirEntry| {
        GitFile::of(entry.file_name().as_ref()) == GitFile::Other
            && entry.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_SETTINGS_BYTES)
    };
    let unknown = repository.git_dir.read_dir().into_iter().flatten().flatten().filter(is_unknown);
    let mut files: Vec<_> = unknown.map(|entry| entry.path()).collect();
    files.push(repository.git_dir.join("logs/HEAD"));
    match repository.config(home) {
        Ok(config) => files.extend(config.files.iter().map(|file| real_path(&file.path))),
        Err(_) => {
            files.extend(["config", "config.worktree"].map(|name| repository.git_dir.join(name)))
        }
    }
    files.retain(|file| holds_token(file));
    files
}

/// Whether the file is closed, going by its name alone, since the file itself may be gone.
fn is_closed(rules: &FileRules, path: &Path, relative: &Path) -> bool {
    let is_certificate = || path.is_file() && !crate::secret_content::holds_secret(path);
    let is_secret = (has_secret_path(relative.as_os_str().as_bytes()) && !is_certificate())
        || (has_local_secret_path(relative) && !is_page(relative));
    is_secret || rules.check_read_denials(path).is_err()
}

/// `files` are those that a repository lists, each with its path and its id.
fn closed_among<'a, Id>(
    files: impl Iterator<Item = (&'a [u8], Id)>,
    repository: &Repository,
    rules: &FileRules,
) -> impl Iterator<Item = (PathBuf, Id)> {
    files.filter_map(move |(name, id)| {
        let relative = Path::new(OsStr::from_bytes(name));
        let path = repository.work_tree.join(relative);
        is_closed(rules, &path, relative).then_some((path, id))
    })
}

/// Stands for the rules that say which files are closed.
fn key_of_rules(rules: &FileRules) -> String {
    let denials =
        rules.deny_read.iter().filter(|deny| rules.git_path(deny.pattern.base()).is_none());
    denials.map(|deny| format!("{}\0", deny.pattern)).collect()
}

pub(crate) fn staged_closed_files(
    repository: &Repository,
    rules: &FileRules,
    knowledge: &mut GitKnowledge,
) -> Holdings {
    let find = || {
        let index = repository.index();
        let entries = index.iter().flat_map(|index| index.entries());
        let closed =
            closed_among(entries.map(|entry| (&entry.path[..], &entry.id)), repository, rules);
        let files = closed.map(|(path, id)| (path.as_path().into(), hex(id))).collect();
        Ok(Holdings { files, entries: Vec::new() })
    };
    knowledge
        .holdings(&repository.git_dir.join("index"), &key_of_rules(rules), find)
        .unwrap_or_default()
}

/// git notes a URL there when it fetches from one, and then writes `FETCH_HEAD` too.
pub(crate) fn ref_logs_with_tokens(
    repository: &Repository,
    knowledge: &mut GitKnowledge,
) -> Vec<PathBuf> {
    let logs = repository.git_dir.join("logs/refs");
    let find = || {
        let (mut pending, mut found) = (vec![logs.clone()], Holdings::default());
        while let Some(dir) = pending.pop() {
            for entry in dir.read_dir().into_iter().flatten().flatten() {
                if entry.file_type()?.is_dir() {
                    pending.push(entry.path());
                } else if holds_token(&entry.path()) {
                    found.files.push((entry.path().as_path().into(), String::new()));
                }
            }
        }
        Ok(found)
    };
    let stamps =
        ["FETCH_HEAD", "logs/refs/heads"].map(|name| FileStamp::at(&repository.git_dir.join(name)));
    let found = knowledge.holdings(&logs, &format!("{stamps:?}"), find).unwrap_or_default();
    found.files.into_iter().map(|(path, _)| path.0).filter(|path| path.exists()).collect()
}

fn in_stash(repository: &Repository, rules: &FileRules) -> io::Result<Holdings> {
    let (entries, versions) = repository.git().stash()?;
    let closed =
        closed_among(versions.iter().map(|one| (&one.path[..], &one.id)), repository, rules);
    Ok(Holdings {
        files: closed.map(|(path, id)| (path.as_path().into(), id.clone())).collect(),
        entries,
    })
}

impl GitCopies {
    /// `closed_files` are the secrets and denied paths that are on the disk now.
    pub(crate) fn find<'a>(
        repositories: &BTreeSet<Repository>,
        closed_files: impl Iterator<Item = &'a PathBuf>,
        rules: &FileRules,
        knowledge: &mut GitKnowledge,
    ) -> Result<Self, InputError> {
        let (denials, mut found) = (key_of_rules(rules), Self::default());
        let mut candidates: Vec<(Repository, PathBuf, String)> = Vec::new();
        for repository in repositories {
            let staged = staged_closed_files(repository, rules, knowledge);
            let stashed = match repository.stash_list() {
                Some(list) => knowledge
                    .holdings(&list, &denials, || in_stash(repository, rules))
                    .map_err(|cause| {
                    InputError::in_file(
                        list,
                        format!("the stash cannot be searched for secrets: {cause}"),
                    )
                })?,
                None => Holdings::default(),
            };
            let packed =
                stashed.files.iter().filter(|(_, id)| !repository.object_path(id).exists());
            found.packed.extend(packed.map(|(path, _)| path.0.clone()));
            found.stash_entries.extend(stashed.entries);
            let files = staged.files.into_iter().chain(stashed.files);
            candidates.extend(files.map(|(path, id)| (repository.clone(), path.0, id)));
        }
        for path in closed_files.filter(|path| path.is_file()).take(MAX_HASHED_FILES) {
            if let Some(repository) = repository_around(rules, path)
                && let Ok(content) = read_file(path, MAX_COMPARED_BYTES)
            {
                let id = hex(&repository.object_format().blob_id(&content));
                candidates.push((repository, path.clone(), id));
            }
        }
        for (object, path) in std::mem::take(knowledge.copies()) {
            let id = object
                .to_string_lossy()
                .rsplit("objects/")
                .next()
                .unwrap_or_default()
                .replace('/', "");
            let holder =
                repositories.iter().find(|repository| repository.object_path(&id) == object.0);
            candidates.extend(holder.map(|repository| (repository.clone(), path.0, id)));
        }
        for (repository, path, id) in candidates {
            let object = repository.object_path(&id);
            if !knowledge.committed().contains(&id)
                && object.exists()
                && !found.objects.contains_key(&object)
                && !knowledge.is_committed(&repository, &id)
                && !is_staged_as_open_file(&repository, &id, rules)
            {
                knowledge.copies().push((object.as_path().into(), path.as_path().into()));
                found.objects.insert(object, path);
            }
        }
        found.objects.retain(|_, path| {
            let relative =
                rules.project.as_ref().and_then(|project| path.strip_prefix(project).ok());
            rules.check_read_denials(path).is_err()
                || (!rules.is_named_by_read_grant(path)
                    && is_closed(rules, path, relative.unwrap_or(path)))
        });
        Ok(found)
    }
}

/// Whether the index also has this content under a name that is not closed, as when `.env` is still a plain copy of a
/// new `.env.example`. An empty file is no secret either.
fn is_staged_as_open_file(repository: &Repository, id: &str, rules: &FileRules) -> bool {
    let is_open = |name: &[u8]| {
        let relative = Path::new(OsStr::from_bytes(name));
        !is_closed(rules, &repository.work_tree.join(relative), relative)
    };
    let raw: Vec<u8> = (0..id.len())
        .step_by(2)
        .filter_map(|at| u8::from_str_radix(id.get(at..at + 2)?, 16).ok())
        .collect();
    raw == repository.object_format().blob_id(b"")
        || repository.index().is_some_and(|index| {
            index.entries().iter().any(|entry| entry.id == raw && is_open(&entry.path))
        })
}
