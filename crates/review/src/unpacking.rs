//! Writes out the files of an archive or a git repository, within limits and within one folder.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Component, Path};
use std::process::{Command, Stdio};

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};

use crate::source::Source;
use crate::staged::output;
use crate::targets::git;

const MAX_ENTRIES: usize = 20_000;
const MAX_BYTES: u64 = 256 << 20;
/// Well within the system's limit, past which a link can no longer be followed to see where it leads.
const MAX_PATH_BYTES: usize = 1024;
const TOO_LARGE: &str = "it is larger than the limit of 256 MiB";
const MODE_LINK: &str = "120000";

/// Takes files of untrusted origin, within the limits and the folder.
pub(crate) struct Sink {
    dir: Dir,
    entries: usize,
    bytes: u64,
}

impl Sink {
    pub(crate) fn new(root: &Path) -> io::Result<Self> {
        let dir = Dir::open_ambient_dir(root, cap_std::ambient_authority())?;
        Ok(Self { dir, entries: 0, bytes: 0 })
    }

    /// Called for every entry before any is written.
    fn announce(&mut self, name: &str, size: u64) -> io::Result<()> {
        self.entries += 1;
        self.bytes = self.bytes.saturating_add(size);
        let is_plain = |part: Component<'_>| {
            matches!(part, Component::Normal(name) if !name.eq_ignore_ascii_case(".git"))
                || part == Component::CurDir
        };
        let fault = match () {
            () if !Path::new(&name.replace('\\', "/")).components().all(is_plain) => {
                format!("the entry `{name}` leaves its folder, or lies in `.git`")
            }
            () if name.len() > MAX_PATH_BYTES => {
                format!("a path in it is longer than the limit of {MAX_PATH_BYTES} bytes")
            }
            () if self.entries > MAX_ENTRIES => {
                format!("it has more files than the limit of {MAX_ENTRIES}")
            }
            () if self.bytes > MAX_BYTES => "it unpacks to more than the limit of 256 MiB".into(),
            () => return Ok(()),
        };
        Err(io::Error::other(fault))
    }

    fn add(&self, name: &str, size: u64, mode: u32, content: impl Read) -> io::Result<()> {
        let write = || {
            self.dir.create_dir_all(Path::new(name).parent().unwrap_or(Path::new("")))?;
            let mut file = self.dir.open_with(
                name,
                OpenOptions::new().write(true).create_new(true).mode(0o600 | mode & 0o100),
            )?;
            match io::copy(&mut content.take(size + 1), &mut file)? {
                written if written == size => Ok(()),
                _ => Err(io::Error::other("its size is not the one that is declared")),
            }
        };
        write().map_err(|error: io::Error| io::Error::other(format!("the entry `{name}`: {error}")))
    }
}

pub(crate) fn unzip(path: &Path, sink: &mut Sink) -> io::Result<()> {
    let file = std::fs::File::open(path)?;
    sink.announce("", 0).and(if file.metadata()?.len() > MAX_BYTES {
        Err(io::Error::other(TOO_LARGE))
    } else {
        Ok(())
    })?;
    let mut archive = zip::ZipArchive::new(&file)?;
    // The reader keeps only the last entry of a name, and another unpacker may keep the first.
    let mut directory = Vec::new();
    io::Seek::seek(&mut &file, io::SeekFrom::Start(archive.central_directory_start()))?;
    (&file).read_to_end(&mut directory)?;
    if directory.windows(4).filter(|bytes| bytes == b"PK\x01\x02").count() > archive.len() {
        return Err(io::Error::other("it has two entries of one name"));
    }
    for index in 0..archive.len() {
        let entry = archive.by_index_raw(index)?;
        sink.announce(entry.name(), entry.size())?;
        let is_apple_double = Path::new(entry.name())
            .file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"._"));
        if Path::new(entry.name()).starts_with("__MACOSX") && !entry.is_dir() && !is_apple_double {
            return Err(io::Error::other(format!(
                "the entry `{}` hides among macOS metadata",
                entry.name()
            )));
        } else if entry.is_symlink() {
            return Err(io::Error::other(format!("the entry `{}` is a link", entry.name())));
        }
    }
    for index in 0..archive.len() {
        let entry = archive.by_index(index)?;
        if !entry.is_dir() {
            sink.add(
                &entry.name().replace('\\', "/"),
                entry.size(),
                entry.unix_mode().unwrap_or(0),
                entry,
            )?;
        }
    }
    Ok(())
}

pub(crate) fn untar(path: &Path, sink: &mut Sink) -> io::Result<()> {
    // Headers count too, since a long name is read whole.
    let unpacked =
        flate2::read::MultiGzDecoder::new(std::fs::File::open(path)?).take(2 * MAX_BYTES);
    for entry in tar::Archive::new(unpacked).entries()? {
        let entry = entry?;
        let name = String::from_utf8(entry.path_bytes().into_owned())
            .map_err(|_| io::Error::other("a file's name is not UTF-8"))?;
        sink.announce(&name, entry.size())?;
        match entry.header().entry_type() {
            tar::EntryType::Regular => {
                sink.add(&name, entry.size(), entry.header().mode()?, entry)?
            }
            tar::EntryType::Directory | tar::EntryType::XGlobalHeader => {}
            _ => {
                return Err(io::Error::other(format!(
                    "the entry `{name}` is a link, or no plain file"
                )));
            }
        }
    }
    Ok(())
}

/// With curl, which knows the user's proxy and certificates.
pub(crate) fn download(url: &str, file: &Path) -> io::Result<()> {
    let mut curl = Command::new("curl");
    curl.args([
        "--fail",
        "--silent",
        "--show-error",
        "--location",
        "--globoff",
        "--proto-redir",
        "=https",
        "--max-filesize",
        &MAX_BYTES.to_string(),
    ]);
    output(curl.arg("--output").arg(file).args(["--url", url]).stdin(Stdio::null())).map(drop)
}

/// Reads the stored files as they are. With no checkout, no hook, filter or attribute has a say.
/// Gives the commit, and the submodules.
pub(crate) fn fetch(
    source: &Source,
    git_dir: &Path,
    sink: &mut Sink,
) -> io::Result<(String, Vec<String>)> {
    let Source { location: url, reference, path, .. } = source;
    let run = || {
        // What is fetched stays in one pack, which cannot outgrow the limit on a file's size.
        let (mut command, git) = (Command::new("sh"), git(Path::new("/")));
        command
            .args(["-c", &format!("ulimit -f {}; exec git \"$@\"", MAX_BYTES / 512), "git"])
            .args(git.get_args())
            .args(["-c", "core.hooksPath=/dev/null", "-c", "protocol.ext.allow=never"])
            .args(["-c", "fetch.unpackLimit=1"])
            .current_dir("/")
            .env("GIT_DIR", git_dir)
            .env_remove("GIT_WORK_TREE")
            .stdin(Stdio::null());
        command
    };
    output(run().args(["init", "--quiet", "--bare", "--template="]))?;
    output(run().args([
        "fetch",
        "--quiet",
        "--depth=1",
        "--no-tags",
        "--no-auto-gc",
        "--",
        url,
        if reference.is_empty() { "HEAD" } else { reference },
    ]))
    .map_err(|error| {
        let mut packs = git_dir.join("objects/pack").read_dir().into_iter().flatten().flatten();
        match packs.any(|pack| pack.metadata().is_ok_and(|pack| pack.len() >= MAX_BYTES)) {
            true => io::Error::other(TOO_LARGE),
            false => error,
        }
    })?;
    let commit =
        String::from_utf8_lossy(&output(run().args(["rev-parse", "FETCH_HEAD^{commit}"]))?)
            .trim()
            .to_owned();
    let (mut blobs, mut submodules) = (Vec::new(), Vec::new());
    // A few nested trees can spell millions of paths, so each is counted as it comes.
    let mut list = run();
    list.args(["ls-tree", "-r", "-z", "--long", &format!("{commit}:{path}")]).stderr(Stdio::null());
    let mut lister = list.stdout(Stdio::piped()).spawn()?;
    let mut lines = lister.stdout.take().into_iter().flat_map(|out| BufReader::new(out).split(0));
    let listed = lines.try_for_each(|line| {
        let line =
            String::from_utf8(line?).map_err(|_| io::Error::other("a file's name is not UTF-8"))?;
        let (facts, name) = line.split_once('\t').unwrap_or_default();
        let mut size = 0;
        if let [mode, "blob", id, bytes] = facts.split_whitespace().collect::<Vec<_>>()[..] {
            size = bytes.parse().map_err(io::Error::other)?;
            blobs.push((mode.to_owned(), id.to_owned(), size, name.to_owned()));
        } else {
            submodules.push(name.to_owned());
        }
        sink.announce(name, size)
    });
    drop(lines);
    let status = lister.wait()?;
    listed?;
    if !status.success() {
        return Err(io::Error::other(format!("it has no folder {path}")));
    }
    // Links come last, so that nothing is written through one.
    blobs.sort_by_key(|(mode, ..)| *mode == MODE_LINK);

    let mut batch =
        run().args(["cat-file", "--batch"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut copy_all = || -> io::Result<()> {
        let (mut requests, replies) =
            batch.stdin.take().zip(batch.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let mut replies = BufReader::new(replies);
        for (mode, id, size, name) in &blobs {
            writeln!(requests, "{id}")?;
            replies.skip_until(b'\n')?;
            let content = replies.by_ref().take(*size);
            if mode == MODE_LINK {
                sink.dir.create_dir_all(Path::new(name).parent().unwrap_or(Path::new("")))?;
                sink.dir.symlink_contents(io::read_to_string(content)?, name)?;
            } else {
                sink.add(name, *size, u32::from_str_radix(mode, 8).unwrap_or(0), content)?;
            }
            replies.skip_until(b'\n')?;
        }
        Ok(())
    };
    copy_all().and(batch.wait().map(|_| (commit, submodules)))
}
