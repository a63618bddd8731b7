//! One commit of a git repository, of which only the files that are asked for are fetched.
//!
//! The stored files are read as they are. With no checkout, no hook, filter or attribute has a say.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::{Component, Path, PathBuf};
use std::process::{Command, Stdio};

use crate::source::RemoteSource;
use crate::staged::output;
use crate::targets::git;
use crate::unpacking::{MAX_BYTES, Sink, TOO_LARGE};

/// A few nested trees can spell millions of paths.
const MAX_PATHS: usize = 500_000;
const MAX_LINK_HOPS: usize = 8;
const MAX_SMALL_FILE_BYTES: u64 = 4 << 20;
const MODE_LINK: u32 = 0o120_000;
const MODE_SUBMODULE: u32 = 0o160_000;

#[derive(Clone)]
struct TreeEntry {
    mode: u32,
    id: String,
}

pub(crate) struct RemoteRepository {
    git_dir: PathBuf,
    pub commit: String,
    entries: BTreeMap<PathBuf, TreeEntry>,
    /// The ids of the files that are not here yet.
    missing: HashSet<String>,
}

/// `None` if it leaves the repository.
fn normalised(path: &Path) -> Option<PathBuf> {
    path.components().try_fold(PathBuf::new(), |mut done, part| match part {
        Component::Normal(name) => Some(done.join(name)),
        Component::CurDir => Some(done),
        Component::ParentDir => done.pop().then_some(done),
        _ => None,
    })
}

impl RemoteRepository {
    /// Fetches the commit that `source` names, and settles which part of a page's address is the branch.
    pub(crate) fn fetch(source: &mut RemoteSource, git_dir: PathBuf) -> io::Result<Self> {
        let mut repository = Self {
            git_dir,
            commit: String::new(),
            entries: BTreeMap::new(),
            missing: HashSet::new(),
        };
        repository.text(&["init", "--quiet", "--bare", "--template="])?;
        repository.text(&["config", "remote.origin.url", &source.location])?;
        if source.is_page {
            let refs = repository.text(&["ls-remote", "--heads", "--tags", "origin"])?;
            source.settle_reference(refs.lines().filter_map(|line| line.splitn(3, '/').nth(2)));
        }
        let reference = if source.reference.is_empty() { "HEAD" } else { &source.reference };
        repository.download(repository.git().args([
            "fetch",
            "--depth=1",
            "--filter=blob:none",
            "--no-tags",
            "--no-auto-gc",
            "--quiet",
            "--",
            "origin",
            reference,
        ]))?;
        repository.commit =
            repository.text(&["rev-parse", "FETCH_HEAD^{commit}"])?.trim().to_owned();
        repository.list()?;
        let objects = repository.text(&[
            "rev-list",
            "--objects",
            "--no-object-names",
            "--missing=print",
            &repository.commit,
        ])?;
        repository.missing =
            objects.lines().filter_map(|line| line.strip_prefix('?')).map(str::to_owned).collect();
        Ok(repository)
    }

    pub(crate) fn git(&self) -> Command {
        // What is fetched stays in one pack, which cannot outgrow the limit on a file's size.
        let (mut command, git) = (Command::new("sh"), git(Path::new("/")));
        command
            .args(["-c", &format!("ulimit -f {}; exec git \"$@\"", MAX_BYTES / 512), "git"])
            .args(git.get_args())
            .args([
                "-c",
                "core.hooksPath=/dev/null",
                "-c",
                "protocol.ext.allow=never",
                "-c",
                "fetch.unpackLimit=1",
            ])
            .current_dir("/")
            .env("GIT_DIR", &self.git_dir)
            .env_remove("GIT_WORK_TREE")
            .stdin(Stdio::null());
        command
    }

    fn text(&self, arguments: &[&str]) -> io::Result<String> {
        output(self.git().args(arguments)).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    }

    fn download(&self, fetch: &mut Command) -> io::Result<()> {
        output(fetch).map(drop).map_err(|error| {
            let mut packs =
                self.git_dir.join("objects/pack").read_dir().into_iter().flatten().flatten();
            let is_too_large =
                packs.any(|pack| pack.metadata().is_ok_and(|pack| pack.len() >= MAX_BYTES));
            if is_too_large { io::Error::other(TOO_LARGE) } else { error }
        })
    }

    fn list(&mut self) -> io::Result<()> {
        let mut lister = self
            .git()
            .args(["ls-tree", "-r", "-z", &self.commit])
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let lines = lister.stdout.take().into_iter().flat_map(|out| BufReader::new(out).split(0));
        let listed = lines.enumerate().try_for_each(|(count, line)| {
            let line = String::from_utf8(line?)
                .map_err(|_| io::Error::other("a file's name is not UTF-8"))?;
            let (facts, name) = line.split_once('\t').unwrap_or_default();
            let [mode, _, id] = facts.split(' ').collect::<Vec<_>>()[..] else { return Ok(()) };
            let entry = TreeEntry {
                mode: u32::from_str_radix(mode, 8).map_err(io::Error::other)?,
                id: id.to_owned(),
            };
            match self.entries.insert(name.into(), entry) {
                _ if count >= MAX_PATHS => Err(io::Error::other(format!(
                    "it has more files than the limit of {MAX_PATHS}"
                ))),
                Some(_) => {
                    Err(io::Error::other(format!("it has two entries of the name `{name}`")))
                }
                None => Ok(()),
            }
        });
        let status = lister.wait()?;
        listed.and(if status.success() {
            Ok(())
        } else {
            Err(io::Error::other("git cannot list its files"))
        })
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.entries.keys().map(PathBuf::as_path)
    }

    /// Each entry at or below `path`, with its name from there.
    fn below<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = (&'a Path, &'a TreeEntry)> {
        self.entries
            .range(path.to_owned()..)
            .map_while(move |(name, entry)| Some((name.strip_prefix(path).ok()?, entry)))
    }

    /// Fetches all files below these paths in one request.
    pub(crate) fn load(&mut self, paths: &[PathBuf]) -> io::Result<()> {
        let ids = paths.iter().flat_map(|path| self.below(path)).map(|(_, entry)| &entry.id);
        let ids: HashSet<_> = ids.filter(|id| self.missing.contains(*id)).cloned().collect();
        if ids.is_empty() {
            return Ok(());
        }
        let mut wanted = tempfile::tempfile()?;
        wanted.write_all(ids.iter().map(|id| format!("{id}\n")).collect::<String>().as_bytes())?;
        wanted.rewind()?;
        let flags = [
            "--filter=blob:none",
            "--no-tags",
            "--no-auto-gc",
            "--no-write-fetch-head",
            "--quiet",
            "--stdin",
        ];
        self.download(
            self.git()
                .args(["-c", "fetch.negotiationAlgorithm=noop", "fetch", "origin"])
                .args(flags)
                .stdin(wanted),
        )?;
        self.missing.retain(|id| !ids.contains(id));
        Ok(())
    }

    /// Calls `take` with the size and the content of each.
    fn read_all(
        &self,
        ids: &[&str],
        mut take: impl FnMut(usize, u64, &mut dyn Read) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut batch = self
            .git()
            .args(["cat-file", "--batch"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut read = || -> io::Result<()> {
            let (mut requests, replies) =
                batch.stdin.take().zip(batch.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
            let (mut replies, mut head) = (BufReader::new(replies), String::new());
            for (index, id) in ids.iter().enumerate() {
                writeln!(requests, "{id}")?;
                head.clear();
                replies.read_line(&mut head)?;
                let size = head.trim().rsplit(' ').next().and_then(|size| size.parse().ok());
                let size = size.ok_or_else(|| {
                    io::Error::other(format!("the server has not sent the file {id}"))
                })?;
                take(index, size, &mut replies.by_ref().take(size))?;
                replies.skip_until(b'\n')?;
            }
            Ok(())
        };
        read().and(batch.wait().map(drop))
    }

    /// The text of one small file. It is empty if there is none.
    pub(crate) fn read(&mut self, path: &Path) -> io::Result<String> {
        let (Some(entry), mut text) = (self.entries.get(path).cloned(), String::new()) else {
            return Ok(String::new());
        };
        self.load(&[path.to_owned()])?;
        self.read_all(&[&entry.id], |_, _, content| {
            content.take(MAX_SMALL_FILE_BYTES).read_to_string(&mut text).map(drop)
        })?;
        Ok(text)
    }

    /// Writes out the folder at `path`, and gives its submodules. A link to elsewhere in the repository becomes a copy.
    pub(crate) fn export(&mut self, path: &Path, sink: &mut Sink) -> io::Result<Vec<String>> {
        if self.below(path).all(|(name, _)| name.as_os_str().is_empty()) {
            return Err(io::Error::other(format!("it has no folder {}", path.display())));
        }
        let (mut files, mut links, mut submodules) = (Vec::new(), Vec::new(), Vec::new());
        let mut pending = vec![(path.to_owned(), PathBuf::new(), 0)];
        while let Some((from, to, hops)) = pending.pop() {
            self.load(std::slice::from_ref(&from))?;
            let found: Vec<_> =
                self.below(&from).map(|(name, entry)| (name.to_owned(), entry.clone())).collect();
            for (within, entry) in found {
                let joined = |base: &Path| base.iter().chain(&within).collect::<PathBuf>();
                let name = joined(&to).display().to_string();
                sink.announce(&name)?;
                match entry.mode {
                    MODE_SUBMODULE => submodules.push(name),
                    MODE_LINK => {
                        let target = self.read(&joined(&from))?;
                        let end = normalised(&joined(&from).with_file_name(&target));
                        let is_shared = |end: &PathBuf| {
                            (hops > 0 || !end.starts_with(path))
                                && !path.starts_with(end)
                                && self.below(end).next().is_some()
                        };
                        match end.filter(|end| hops < MAX_LINK_HOPS && is_shared(end)) {
                            Some(end) => pending.push((end, name.into(), hops + 1)),
                            None => links.push((name, target)),
                        }
                    }
                    _ => files.push((name, entry)),
                }
            }
        }
        let ids: Vec<_> = files.iter().map(|(_, entry)| entry.id.as_str()).collect();
        self.read_all(&ids, |index, size, content| {
            sink.reserve(size)?;
            sink.add(&files[index].0, size, files[index].1.mode, content)
        })?;
        // Links come last, so that nothing is written through one.
        links.iter().try_for_each(|(name, target)| sink.add_link(name, target))?;
        Ok(submodules)
    }
}
