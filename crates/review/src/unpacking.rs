//! Writes out the files of an archive, and any others of untrusted origin, within limits and within one folder.

use std::io::{self, Read};
use std::path::{Component, Path};
use std::process::{Command, Stdio};

use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};

use crate::staged::output;

const MAX_ENTRIES: usize = 20_000;
pub(crate) const MAX_BYTES: u64 = 256 << 20;
/// Well within the system's limit, past which a link can no longer be followed to see where it leads.
const MAX_PATH_BYTES: usize = 1024;
pub(crate) const TOO_LARGE: &str = "it is larger than the limit of 256 MiB";

/// Takes files of untrusted origin, within the limits and the folder.
pub(crate) struct Sink {
    dir: Dir,
    entries: usize,
    bytes: u64,
}

impl Sink {
    pub(crate) fn new(root: &Path) -> io::Result<Self> {
        std::fs::create_dir_all(root)?;
        let dir = Dir::open_ambient_dir(root, cap_std::ambient_authority())?;
        Ok(Self { dir, entries: 0, bytes: 0 })
    }

    /// Called for every entry before any is written.
    pub(crate) fn announce(&mut self, name: &str) -> io::Result<()> {
        self.entries += 1;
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
            () => return Ok(()),
        };
        Err(io::Error::other(fault))
    }

    /// Called for every file before it is written.
    pub(crate) fn reserve(&mut self, size: u64) -> io::Result<()> {
        self.bytes = self.bytes.saturating_add(size);
        if self.bytes > MAX_BYTES {
            return Err(io::Error::other("it unpacks to more than the limit of 256 MiB"));
        }
        Ok(())
    }

    pub(crate) fn add_link(&self, name: &str, target: &str) -> io::Result<()> {
        self.dir.create_dir_all(Path::new(name).parent().unwrap_or(Path::new("")))?;
        self.dir.symlink_contents(target, name)
    }

    pub(crate) fn add(
        &self,
        name: &str,
        size: u64,
        mode: u32,
        content: impl Read,
    ) -> io::Result<()> {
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
    if file.metadata()?.len() > MAX_BYTES {
        return Err(io::Error::other(TOO_LARGE));
    }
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
        sink.announce(entry.name()).and(sink.reserve(entry.size()))?;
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
        sink.announce(&name).and(sink.reserve(entry.size()))?;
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

/// Downloads `url` to `file` with curl, which knows the user's proxy and certificates.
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
