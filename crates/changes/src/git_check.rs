//! Checks that a change to git's data is `git-write`'s to apply.
//!
//! git's own plumbing reads the objects and refs, in a repository that is made for the purpose. It has
//! no hooks and no settings but its format, so nothing in the change can choose what runs.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{self, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use sha2::{Digest, Sha256};
use skillcage_files::State;
use skillcage_git::{Index, ObjectFormat, Repository};
use skillcage_grants::secrets::has_secret_name;
use skillcage_grants::{FileRules, GitFile, is_ordinary_ref};

use crate::change::{Change, PathEntry, Side};

const GITLINK: u32 = 0o160_000;
const LINK: u32 = 0o120_000;
const TREE: u32 = 0o040_000;
/// How many of the user's refs are asked whether they have a protected file already.
const MAX_TIPS: usize = 200;
/// A few small trees can name billions of paths.
const LIMITS: &str = r#"ulimit -t 60 && ulimit -d 1048576 && exec git "$@""#;
/// Never from `PATH`, which the project may have a part in.
const SEARCH_PATH: &str =
    "/usr/local/bin:/usr/bin:/bin:/run/current-system/sw/bin:/opt/homebrew/bin";

/// A path that a commit or the index would have.
struct Gained {
    path: Vec<u8>,
    mode: u32,
    id: String,
}

pub(crate) struct GitCheck<'a> {
    pub change: &'a Change,
    pub repository: &'a Repository,
    pub rules: &'a FileRules,
    /// An empty folder.
    pub scratch: &'a Path,
}

impl GitCheck<'_> {
    /// The error says what is held against it.
    pub(crate) fn run(&self) -> io::Result<()> {
        let [before, after, alone] =
            ["before", "after", "alone"].map(|name| self.scratch.join(name));
        let (real_objects, new_objects) = (
            self.repository.common_dir.join("objects"),
            self.change.in_tree(&self.repository.common_dir.join("objects")),
        );
        self.make_repository(&before, Some(Side::Old), &[&real_objects])?;
        self.make_repository(&after, Some(Side::New), &[&real_objects, &new_objects])?;
        self.verify_large_objects()?;
        self.check_pairs(&self.repository.common_dir.join("objects/pack"))?;
        let mut revisions = BTreeSet::new();
        if State::quickly_at(&new_objects)?.is_dir() {
            self.make_repository(&alone, None, &[&new_objects])?;
            // What the new trees name may be among the user's objects.
            let lenient =
                ["-c", "fsck.gitmodulesMissing=ignore", "-c", "fsck.gitattributesMissing=ignore"];
            git(&alone, &[&lenient[..], &["fsck", "--no-dangling", "--no-reflogs"]].concat(), "")?;
            let listed = git(
                &alone,
                &["cat-file", "--batch-all-objects", "--batch-check=%(objecttype) %(objectname)"],
                "",
            )?;
            revisions.extend(
                String::from_utf8_lossy(&listed)
                    .lines()
                    .filter_map(|line| line.strip_prefix("commit "))
                    .map(str::to_owned),
            );
        }
        let (old_refs, new_refs) = (refs(&before)?, refs(&after)?);
        if let Some((name, _)) = old_refs
            .symmetric_difference(&new_refs)
            .find(|(name, _)| name != "HEAD" && !is_ordinary_ref(Path::new(name)))
        {
            return Err(io::Error::other(format!("it moves {name}")));
        }
        revisions.extend(new_refs.difference(&old_refs).map(|(_, id)| id.clone()));
        let tips: BTreeSet<_> = old_refs.iter().map(|(_, id)| id.as_str()).collect();
        let mut gained = self.gained_by_index()?;
        if !revisions.is_empty() {
            let range: String = revisions
                .iter()
                .map(|id| format!("{id}\n"))
                .chain(tips.iter().map(|id| format!("^{id}\n")))
                .collect();
            git(&after, &["rev-list", "--objects", "--quiet", "--stdin"], &range)?;
            let flags = [
                "log",
                "--stdin",
                "--format=",
                "--raw",
                "-z",
                "-c",
                "--root",
                "--no-abbrev",
                "--no-renames",
                "--ignore-submodules=none",
            ];
            gained.extend(gained_by_commits(&git(&after, &flags, &range)?));
        }
        let head = old_refs.iter().filter(|(name, _)| name == "HEAD").map(|(_, id)| id.as_str());
        let tips: Vec<_> = head.chain(tips.into_iter().take(MAX_TIPS)).collect();
        let index = self.repository.index();
        gained.iter().try_for_each(|one| self.check_gained(one, index.as_ref(), &tips, &before))
    }

    /// With the refs of one side of the change, if one is given.
    fn make_repository(&self, dir: &Path, side: Option<Side>, objects: &[&Path]) -> io::Result<()> {
        let Repository { git_dir, common_dir, .. } = self.repository;
        ["objects/info", "refs"]
            .iter()
            .try_for_each(|folder| std::fs::create_dir_all(dir.join(folder)))?;
        let format = if self.repository.object_format() == ObjectFormat::Sha256 {
            "objectformat = sha256\n"
        } else {
            ""
        };
        let tables = if side.is_some() && common_dir.join("reftable").is_dir() {
            "refstorage = reftable\n"
        } else {
            ""
        };
        std::fs::write(
            dir.join("config"),
            format!(
                "[core]\nrepositoryformatversion = 1\nbare = true\n[extensions]\n{format}{tables}"
            ),
        )?;
        std::fs::write(dir.join("HEAD"), "ref: refs/heads/none\n")?;
        let alternates: Vec<_> = objects
            .iter()
            .filter(|dir| dir.is_dir())
            .map(|dir| dir.as_os_str().as_bytes())
            .collect();
        std::fs::write(dir.join("objects/info/alternates"), alternates.join(&b'\n'))?;
        let Some(side) = side else { return Ok(()) };
        let mut pending: Vec<_> = ["packed-refs", "refs", "reftable", "shallow"]
            .iter()
            .map(|name| (common_dir, PathBuf::from(name)))
            .collect();
        pending.push((git_dir, "HEAD".into()));
        while let Some((base, relative)) = pending.pop() {
            let real = base.join(&relative);
            let entry = self.change.entries.get(&real).filter(|_| side == Side::New);
            match entry.map_or_else(|| State::quickly_at(&real), |entry| Ok(entry.after.clone()))? {
                State::File { .. } => std::fs::write(
                    dir.join(&relative),
                    std::fs::read(entry.map_or(real, |entry| self.change.file(entry, side)))?,
                )?,
                State::Dir { .. } => {
                    std::fs::create_dir_all(dir.join(&relative))?;
                    let new = crate::change::below(&self.change.entries, &real)
                        .map(|(path, _)| path.clone())
                        .filter(|path| path.parent() == Some(&real));
                    let paths: BTreeSet<_> = real
                        .read_dir()
                        .into_iter()
                        .flatten()
                        .flatten()
                        .map(|found| found.path())
                        .chain(new)
                        .collect();
                    pending.extend(
                        paths.iter().filter_map(|path| {
                            Some((base, path.strip_prefix(base).ok()?.to_owned()))
                        }),
                    );
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// git checks only whole pairs, and a later call could bring the other half.
    fn check_pairs(&self, packs: &Path) -> io::Result<()> {
        let is_new = |path: PathBuf| {
            self.change
                .entries
                .get(&path)
                .is_some_and(|entry| matches!(entry.after, State::File { .. }))
        };
        let is_paired =
            |path: &PathBuf| ["idx", "pack"].iter().all(|end| is_new(path.with_extension(end)));
        match crate::change::below(&self.change.entries, packs).all(|(path, _)| is_paired(path)) {
            true => Ok(()),
            false => Err(io::Error::other("it has a pack or a pack's index without the other")),
        }
    }

    fn verify_large_objects(&self) -> io::Result<()> {
        let is_large = |entry: &&PathEntry| {
            let relative = entry.path().strip_prefix(&self.repository.common_dir);
            matches!(entry.after, State::File { .. })
                && relative.is_ok_and(|relative| GitFile::of(relative) == GitFile::LargeObject)
        };
        for entry in self.change.entries().filter(is_large) {
            let mut hasher = Sha256::new();
            io::copy(&mut std::fs::File::open(self.change.file(entry, Side::New))?, &mut hasher)?;
            if !entry.path().ends_with(format!("{:x}", hasher.finalize())) {
                return Err(io::Error::other("an LFS object is not what its name says"));
            }
        }
        Ok(())
    }

    fn gained_by_index(&self) -> io::Result<Vec<Gained>> {
        let Some(entry) = self.change.entries.get(&self.repository.git_dir.join("index")) else {
            return Ok(Vec::new());
        };
        let new =
            Index::read(&self.change.file(entry, Side::New), self.repository.object_format(), &[]);
        let (new, old) = (
            new.ok_or_else(|| io::Error::other("it removes git's index"))?,
            self.repository.index(),
        );
        let mut gained = Vec::new();
        for one in new.entries() {
            let earlier = || old.iter().flat_map(|old| old.get(&one.path));
            if earlier().any(|old| old.meaning() == one.meaning()) {
                continue;
            } else if earlier().any(|old| old.is_overlooked() != one.is_overlooked())
                || (one.is_overlooked()
                    && !self.repository.git_dir.join("info/sparse-checkout").exists()
                    && earlier().next().is_none())
            {
                return Err(io::Error::other(format!(
                    "it changes whether git looks at {}",
                    String::from_utf8_lossy(&one.path)
                )));
            }
            gained.push(Gained {
                path: one.path.strip_suffix(b"/").unwrap_or(&one.path).to_vec(),
                mode: one.mode(),
                id: hex(&one.id),
            });
        }
        Ok(gained)
    }

    /// What the user has already, in a file, the index or a ref, is no gain.
    fn check_gained(
        &self,
        gained: &Gained,
        index: Option<&Index>,
        tips: &[&str],
        before: &Path,
    ) -> io::Result<()> {
        let relative = Path::new(OsStr::from_bytes(&gained.path));
        let path = self.repository.work_tree.join(relative);
        let is_closed = has_secret_name(path.file_name().unwrap_or_default().as_bytes())
            || self.rules.check_read_denials(&path).is_err();
        let is_odd =
            relative.components().any(|part| !matches!(part, std::path::Component::Normal(_)));
        let runs_later = self.rules.is_protected(&path)
            || self.rules.check_write_denials(&path).is_err()
            || self.rules.is_above_protected(&path);
        let (what, needs_same_content) = match gained.mode {
            _ if is_odd => return Err(io::Error::other("it adds a path outside the work tree")),
            GITLINK => ("the submodule", false),
            TREE => ("the folder", true),
            _ if is_closed => ("the secret", runs_later),
            _ if runs_later => ("the protected path", true),
            LINK => ("the link", true),
            _ => return Ok(()),
        };
        let staged = || index.into_iter().flat_map(|index| index.get(&gained.path));
        let is_like = |id: &str, is_gitlink| {
            if needs_same_content {
                id == gained.id
            } else {
                is_gitlink == (gained.mode == GITLINK)
            }
        };
        let is_staged = staged().any(|old| is_like(&hex(&old.id), old.mode() == GITLINK));
        let is_users_file = || {
            let may_be_added = needs_same_content && (!is_closed || staged().next().is_some());
            let content = match gained.mode {
                LINK => {
                    path.read_link().ok().map(|target| target.into_os_string().into_encoded_bytes())
                }
                _ => path.is_file().then(|| std::fs::read(&path).ok()).flatten(),
            };
            may_be_added
                && content.is_some_and(|content| {
                    hex(&self.repository.object_format().blob_id(&content)) == gained.id
                })
        };
        let is_committed = |tip: &&str| {
            let listed = Command::output(
                git_command(before)
                    .args(["ls-tree", "--format=%(objectmode) %(objectname)", tip, "--"])
                    .arg(relative),
            );
            listed.is_ok_and(|listed| {
                String::from_utf8_lossy(&listed.stdout)
                    .trim()
                    .split_once(' ')
                    .is_some_and(|(mode, id)| is_like(id, mode == "160000"))
            })
        };
        match is_staged || is_users_file() || tips.iter().any(is_committed) {
            true => Ok(()),
            false => Err(io::Error::other(format!("it adds {what} {}", relative.display()))),
        }
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// From `git log --raw -z`: a colon and a mode for each parent, the new mode, the ids likewise, then the path.
fn gained_by_commits(listing: &[u8]) -> Vec<Gained> {
    let mut fields = listing.split(|&byte| byte == 0);
    let mut gained = Vec::new();
    while let Some(field) = fields.next() {
        let text = String::from_utf8_lossy(field);
        let Some(rest) = text.trim_start().strip_prefix(':') else { continue };
        let parents = 1 + rest.bytes().take_while(|&byte| byte == b':').count();
        let words: Vec<_> = rest.trim_start_matches(':').split(' ').collect();
        let mode = words
            .get(parents)
            .and_then(|mode| u32::from_str_radix(mode, 8).ok())
            .unwrap_or(GITLINK);
        let (id, path) = (
            words.get(2 * parents + 1).copied().unwrap_or_default().to_owned(),
            fields.next().unwrap_or_default().to_vec(),
        );
        gained.extend((mode != 0).then_some(Gained { path, mode, id }));
    }
    gained
}

/// Each name with its id, `HEAD` too.
fn refs(dir: &Path) -> io::Result<BTreeSet<(String, String)>> {
    // With no ref at all it fails, and says nothing.
    let output = git_command(dir).args(["show-ref", "--head"]).output()?;
    if !output.stderr.is_empty() {
        return Err(complaint(&output.stderr));
    }
    let text = String::from_utf8_lossy(&output.stdout);
    Ok(text
        .lines()
        .filter_map(|line| line.split_once(' '))
        .map(|(id, name)| (name.to_owned(), id.to_owned()))
        .collect())
}

fn git_command(dir: &Path) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", LIMITS, "git"]);
    let settings = [
        ("GIT_CONFIG_NOSYSTEM", "1"),
        ("GIT_LITERAL_PATHSPECS", "1"),
        ("GIT_NO_REPLACE_OBJECTS", "1"),
        ("PATH", SEARCH_PATH),
    ];
    command.env_clear().envs(settings).env("GIT_DIR", dir).current_dir(dir);
    command
}

fn git(dir: &Path, arguments: &[&str], input: &str) -> io::Result<Vec<u8>> {
    let mut stdin = tempfile::tempfile_in(dir)?;
    stdin.write_all(input.as_bytes()).and_then(|()| stdin.rewind())?;
    let output = git_command(dir).args(arguments).stdin(stdin).output()?;
    if output.status.success() { Ok(output.stdout) } else { Err(complaint(&output.stderr)) }
}

fn complaint(stderr: &[u8]) -> io::Error {
    let text = String::from_utf8_lossy(stderr);
    io::Error::other(format!(
        "git finds it damaged: {}",
        text.lines().find(|line| !line.starts_with("notice")).unwrap_or_default()
    ))
}
