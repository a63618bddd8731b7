//! What a repository's commits have held, and what new ones would add.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;

use crate::plumbing::Git;

/// The modes of a tree's entries.
#[expect(missing_docs, reason = "the names say it all")]
pub mod mode {
    pub const FILE: u32 = 0o100_644;
    pub const PROGRAM: u32 = 0o100_755;
    pub const LINK: u32 = 0o120_000;
    pub const SUBMODULE: u32 = 0o160_000;
    pub const FOLDER: u32 = 0o040_000;
}

const RAW: &[&str] =
    &["-r", "--root", "--raw", "-z", "--no-abbrev", "--no-renames", "--ignore-submodules=none"];

/// One content of one path.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Version {
    /// The path from the work tree's root.
    pub path: Vec<u8>,
    /// One of [`mode`].
    pub mode: u32,
    /// The object's id, in hexadecimal.
    pub id: String,
}

impl Git {
    /// Whether any commit that a ref reaches has had this version.
    pub fn has_had(&self, version: &Version) -> bool {
        let wanted = format!("--find-object={}", version.id);
        let search = ["log", "--all", "--full-history", "-m", "-1", "--format=", &wanted];
        let mut arguments: Vec<_> =
            search.iter().chain(RAW).chain(&["--"]).map(OsStr::new).collect();
        arguments.push(OsStr::from_bytes(&version.path));
        // Content that git has never stored must not cost a walk of all the history.
        let is_stored = version.mode == mode::SUBMODULE
            || self.text(&["cat-file", "-e", &version.id], "").is_ok();
        let listed = || self.with("GIT_LITERAL_PATHSPECS", "1").run(&arguments, b"");
        is_stored
            && listed()
                .is_ok_and(|listed| versions_in(&listed).any(|sides| sides.contains(version)))
    }

    /// What the commits that `ids` reach, and no ref but the stash does, add or change. It is an error if an object is missing.
    pub fn gained_by(&self, ids: &[&str], is_partial: bool) -> io::Result<Vec<Version>> {
        let revisions: String = ids.iter().map(|id| format!("{id}\n")).collect();
        let missing = if is_partial { "--missing=allow-promisor" } else { "--missing=error" };
        // `--not` would also turn the input round, if it came first.
        let walk =
            ["rev-list", "--stdin", "--objects", missing, "--not", "--exclude=refs/stash", "--all"];
        let reached = self.text(&walk, &revisions)?;
        // Every other object has a path or a name after its id.
        let commits: String = reached
            .lines()
            .filter(|line| !line.contains(' '))
            .map(|id| format!("{id}\n"))
            .collect();
        self.new_versions_in(&commits)
    }

    /// What these commits add or change. Each is on a line, with any commit to take for its parent.
    pub(crate) fn new_versions_in(&self, commits: &str) -> io::Result<Vec<Version>> {
        if commits.is_empty() {
            return Ok(Vec::new());
        }
        // Of a merge, this shows what differs from every parent.
        let arguments = [&["diff-tree", "--stdin", "--no-commit-id", "-c"], RAW].concat();
        let listed = self.run(&arguments, commits.as_bytes())?;
        let mut seen = HashSet::new();
        let gained = versions_in(&listed).filter_map(|mut sides| sides.pop());
        Ok(gained.filter(|version| version.mode != 0 && seen.insert(version.clone())).collect())
    }

    /// The ids of all the files that `HEAD` holds.
    pub fn ids_in_head(&self) -> io::Result<HashSet<String>> {
        let listed = self.text(&["ls-tree", "-r", "--full-tree", "HEAD"], "")?;
        let id = |line: &str| Some(line.split([' ', '\t']).nth(2)?.to_owned());
        Ok(listed.lines().filter_map(id).collect())
    }

    /// The id and type of what each revision names, once tags are followed. `None` for one that names nothing.
    pub fn resolve(&self, revisions: &[&str]) -> io::Result<Vec<Option<(String, String)>>> {
        let input: String = revisions.iter().map(|revision| format!("{revision}^{{}}\n")).collect();
        let listed =
            self.text(&["cat-file", "--batch-check=%(objectname) %(objecttype)"], &input)?;
        let parse = |line: &str| {
            let (id, kind) = line.rsplit_once(' ')?;
            ["blob", "commit", "tree"].contains(&kind).then(|| (id.to_owned(), kind.to_owned()))
        };
        Ok(listed.lines().map(parse).collect())
    }

    /// Whether it is a commit that a ref or `HEAD` leads to.
    pub fn is_reached_by_a_ref(&self, id: &str) -> bool {
        let commit = format!("{id}^{{commit}}");
        self.text(&["rev-list", "-1", &commit, "--not", "--all"], "")
            .is_ok_and(|new| new.is_empty())
    }

    /// Whether moving a ref from one to the other drops no commit.
    pub fn is_ancestor(&self, old: &str, new: &str) -> bool {
        self.text(&["merge-base", "--is-ancestor", old, new], "").is_ok()
    }
}

/// From `--raw -z`: a colon and a mode for each parent, the new mode, the ids likewise, then the path.
/// Gives the versions of each line, the new one last.
fn versions_in(listing: &[u8]) -> impl Iterator<Item = Vec<Version>> {
    let mut fields = listing.split(|&byte| byte == 0);
    std::iter::from_fn(move || {
        let header = fields.find(|field| field.trim_ascii_start().starts_with(b":"))?;
        let (header, path) = (String::from_utf8_lossy(header), fields.next()?);
        let header = header.trim_start();
        let sides = 1 + header.bytes().take_while(|&byte| byte == b':').count();
        let words: Vec<_> = header.trim_start_matches(':').split(' ').collect();
        let version = |(mode, id): (&&str, &&str)| Version {
            path: path.to_vec(),
            mode: u32::from_str_radix(mode, 8).unwrap_or(mode::SUBMODULE),
            id: (*id).to_owned(),
        };
        Some(words.iter().take(sides).zip(words.iter().skip(sides)).map(version).collect())
    })
}
