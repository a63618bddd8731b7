//! Brings what is to be reviewed into a folder: a skill, a plugin, an archive or a git URL.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Component, Path, PathBuf};
use std::process::{Command, Stdio};

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use skillcage_engine::skill::{Bundle, Candidate, InputError, resolve};
use skillcage_engine::{Places, bundle_name, mask};
use tempfile::TempDir;

use crate::checks::files::check_link;
use crate::finding::Finding;
use crate::staged::output;
use crate::targets::PLUGIN_MANIFEST;

const MAX_ENTRIES: usize = 20_000;
const MAX_BYTES: u64 = 256 << 20;
const TOO_LARGE: &str = "it is larger than the limit of 256 MiB";
const URL_STARTS: &[&str] = &["https://", "http://", "ssh://", "git://", "file://", "git@"];
const MODE_LINK: &str = "120000";

/// What is being reviewed.
#[derive(Debug)]
pub struct Subject {
    /// Of the skill, plugin or folder.
    pub name: String,
    /// As it was given, or its path.
    pub source: String,
    /// The folder or file that holds all of it.
    pub root: PathBuf,
    /// If one skill of a plugin was named: its file, from `root`.
    pub skill: PathBuf,
    /// Whether it is one skill or one plugin, and so can be approved.
    pub is_bundle: bool,
    /// What a git repository refers to and does not hold.
    pub(crate) submodules: Vec<String>,
    /// One for each link of a git repository that was dropped, since it leads to this machine's files.
    pub(crate) dropped_links: Vec<Finding>,
    unpacked: Option<TempDir>,
}

impl Subject {
    /// `argument` is a name, a path, a `.zip` or `.skill` archive, or `URL[#REF]`.
    pub fn open(argument: &str, places: &Places) -> Result<Self, InputError> {
        let path = places.cwd.join(argument);
        let is_archive = path.is_file()
            && path.extension().is_some_and(|extension| {
                extension.eq_ignore_ascii_case("zip") || extension.eq_ignore_ascii_case("skill")
            });
        if is_archive || URL_STARTS.iter().any(|start| argument.starts_with(start)) {
            let source = if is_archive { path.display().to_string() } else { mask(argument) };
            return Self::unpack(argument, is_archive.then_some(&path))
                .map(|subject| Self { source: source.clone(), ..subject })
                .map_err(|error| InputError::in_file(&source, error));
        }
        if path.is_dir() && (Candidate::at(&path).is_err() || path.join(PLUGIN_MANIFEST).exists()) {
            return Ok(Self::folder(
                path.canonicalize().map_err(|error| InputError::in_file(argument, error))?,
            ));
        }
        let skill = resolve(argument, places)?;
        let root = skill.bundle_root().to_owned();
        let within = skill
            .plugin
            .as_ref()
            .and_then(|_| skill.source.path().strip_prefix(&root).ok())
            .unwrap_or(Path::new(""))
            .to_owned();
        Ok(Self {
            name: bundle_name(&skill).to_owned(),
            skill: within,
            is_bundle: true,
            ..Self::folder(root)
        })
    }

    /// Whether it has no place on this machine.
    pub fn is_remote(&self) -> bool {
        self.unpacked.is_some()
    }

    fn folder(root: PathBuf) -> Self {
        let plugin = skillcage_engine::skill::Plugin::at(&root).ok().flatten();
        Self {
            is_bundle: plugin.is_some() || Candidate::at(&root).is_ok(),
            name: plugin.map_or_else(
                || root.file_name().unwrap_or_default().to_string_lossy().into_owned(),
                |plugin| plugin.name,
            ),
            source: root.display().to_string(),
            root,
            skill: PathBuf::new(),
            submodules: Vec::new(),
            dropped_links: Vec::new(),
            unpacked: None,
        }
    }

    fn unpack(argument: &str, archive: Option<&PathBuf>) -> io::Result<Self> {
        let folder = tempfile::tempdir()?;
        let (url, reference) =
            argument.split_once('#').filter(|_| archive.is_none()).unwrap_or((argument, ""));
        let name = Path::new(url.trim_end_matches("/.git")).file_stem().unwrap_or("skill".as_ref());
        let mut root = folder.path().canonicalize()?.join("files").join(name);
        std::fs::create_dir_all(&root)?;
        let mut sink = Sink {
            dir: Dir::open_ambient_dir(&root, cap_std::ambient_authority())?,
            entries: 0,
            bytes: 0,
        };
        let submodules = match archive {
            Some(archive) => unzip(archive, &mut sink).map(|()| Vec::new())?,
            None => fetch(url, reference, &folder.path().join("git"), &mut sink)?,
        };
        // Archives usually wrap their content in one folder.
        let entries: Vec<_> =
            root.read_dir()?.flatten().filter(|entry| entry.file_name() != "__MACOSX").collect();
        if let ([only], Some(_)) = (entries.as_slice(), archive)
            && only.file_type()?.is_dir()
            && !only.file_name().as_encoded_bytes().starts_with(b".")
        {
            root = only.path();
        }
        let dropped_links = drop_escaping_links(&root)?;
        Ok(Self { submodules, dropped_links, unpacked: Some(folder), ..Self::folder(root) })
    }
}

fn drop_escaping_links(root: &Path) -> io::Result<Vec<Finding>> {
    let bundle = Bundle::open(root, |_| false).map_err(io::Error::other)?;
    let findings: Vec<_> =
        bundle.entries.iter().filter_map(|(path, _)| check_link(&root.join(path), root)).collect();
    findings.iter().try_for_each(|finding| std::fs::remove_file(finding.file.path()))?;
    Ok(findings)
}

/// Takes files of untrusted origin, within the limits and the folder.
struct Sink {
    dir: Dir,
    entries: usize,
    bytes: u64,
}

impl Sink {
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

fn unzip(path: &Path, sink: &mut Sink) -> io::Result<()> {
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

/// Reads the stored files as they are. With no checkout, no hook, filter or attribute has a say.
fn fetch(url: &str, reference: &str, git_dir: &Path, sink: &mut Sink) -> io::Result<Vec<String>> {
    let run = || {
        // What is fetched stays in one pack, which cannot outgrow the limit on a file's size.
        let mut command = Command::new("sh");
        command
            .args(["-c", &format!("ulimit -f {}; exec git \"$@\"", MAX_BYTES / 512), "git"])
            .args(["-c", "core.hooksPath=/dev/null", "-c", "protocol.ext.allow=never"])
            .args(["-c", "core.fsmonitor=false", "-c", "fetch.unpackLimit=1"])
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
    let listing =
        String::from_utf8(output(run().args(["ls-tree", "-r", "-z", "--long", "FETCH_HEAD"]))?)
            .map_err(|_| io::Error::other("a file's name is not UTF-8"))?;
    let (mut blobs, mut submodules) = (Vec::new(), Vec::new());
    for (facts, name) in listing.split('\0').filter_map(|line| line.split_once('\t')) {
        match facts.split_whitespace().collect::<Vec<_>>()[..] {
            [mode, "blob", id, size] => {
                blobs.push((mode, id, size.parse().map_err(io::Error::other)?, name))
            }
            _ => submodules.push(name.to_owned()),
        }
    }
    blobs.iter().try_for_each(|(_, _, size, name)| sink.announce(name, *size))?;
    // Links come last, so that nothing is written through one.
    blobs.sort_by_key(|(mode, ..)| *mode == MODE_LINK);

    let mut batch =
        run().args(["cat-file", "--batch"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut copy_all = || -> io::Result<()> {
        let (mut requests, replies) =
            batch.stdin.take().zip(batch.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let mut replies = BufReader::new(replies);
        for &(mode, id, size, name) in &blobs {
            writeln!(requests, "{id}")?;
            replies.skip_until(b'\n')?;
            let content = replies.by_ref().take(size);
            if mode == MODE_LINK {
                sink.dir.create_dir_all(Path::new(name).parent().unwrap_or(Path::new("")))?;
                sink.dir.symlink_contents(io::read_to_string(content)?, name)?;
            } else {
                sink.add(name, size, u32::from_str_radix(mode, 8).unwrap_or(0), content)?;
            }
            replies.skip_until(b'\n')?;
        }
        Ok(())
    };
    copy_all().and(batch.wait().map(|_| submodules))
}
