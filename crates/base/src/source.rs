//! Text files of untrusted origin, places in them, and errors that name those places.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use memchr::memchr_iter;
use serde::{Deserialize, Serialize};

/// A range of bytes in a [`SourceFile`].
pub type Span = std::ops::Range<usize>;

/// The name of a lock, in the project's root, the user's configuration directory and the administrator's.
pub const LOCK_FILE: &str = "skillcage.lock";

const MAX_BYTES_BETWEEN_ITEMS: usize = 2048;

/// A lock lists the parts of every skill that it approves.
fn max_bytes(path: &Path) -> usize {
    if path.ends_with(LOCK_FILE) { 64 << 20 } else { 4 << 20 }
}

/// A file, and a line in it when one is known.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    /// The file, or a label such as `<command line>`.
    pub file: String,
    /// The line, counted from 1.
    pub line: Option<usize>,
}

impl Location {
    /// A whole file.
    pub fn file(path: impl AsRef<Path>) -> Self {
        Self { file: path.as_ref().display().to_string(), line: None }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

/// A skill, policy or settings file that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("{location}: {message}")]
pub struct InputError {
    /// Where the fault is.
    pub location: Location,
    /// What is wrong there.
    pub message: String,
}

impl InputError {
    /// A fault of the file as a whole.
    pub fn in_file(path: impl AsRef<Path>, message: impl ToString) -> Self {
        Self { location: Location::file(path), message: message.to_string() }
    }
}

/// Text of bounded size, without its byte-order mark.
#[derive(Clone, Debug)]
pub struct SourceFile {
    path: PathBuf,
    text: String,
    line_starts: Vec<usize>,
    /// What the byte-order mark said, if there was one.
    marked: Option<&'static Encoding>,
    /// The file's bytes, where they are not the text's.
    bytes: Option<Vec<u8>>,
}

impl SourceFile {
    /// Wraps text that is already in memory.
    pub fn new(path: impl Into<PathBuf>, text: &str) -> Self {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text).to_owned();
        let line_starts =
            [0].into_iter().chain(memchr_iter(b'\n', text.as_bytes()).map(|at| at + 1)).collect();
        Self { path: path.into(), text, line_starts, marked: None, bytes: None }
    }

    /// Reads a regular file.
    pub fn read(path: &Path) -> Result<Self, InputError> {
        Self::read_optional(path)?.ok_or_else(|| InputError::in_file(path, "no such file"))
    }

    /// Reads a regular file, or gives `None` if there is nothing at `path`.
    pub fn read_optional(path: &Path) -> Result<Option<Self>, InputError> {
        let unreadable = |error| InputError::in_file(path, format!("cannot be read: {error}"));
        let size = match path.metadata() {
            Ok(metadata) if metadata.is_file() => metadata.len().min(max_bytes(path) as u64),
            Ok(_) => return Err(InputError::in_file(path, "is not a regular file")),
            // A dangling link is a policy that went missing, not one that never existed.
            Err(_) if path.is_symlink() => {
                return Err(InputError::in_file(path, "is a broken link"));
            }
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
                ) =>
            {
                return Ok(None);
            }
            Err(error) => return Err(unreadable(error)),
        };
        let mut bytes = Vec::with_capacity(size as usize + 1);
        File::open(path)
            .and_then(|file| file.take(max_bytes(path) as u64 + 1).read_to_end(&mut bytes))
            .map_err(unreadable)?;
        Self::from_bytes(path, &bytes).map(Some)
    }

    /// Checks that `bytes` are text within the size limit.
    pub fn from_bytes(path: &Path, bytes: &[u8]) -> Result<Self, InputError> {
        if bytes.len() > max_bytes(path) {
            let message = format!("is larger than the limit of {} MiB", max_bytes(path) >> 20);
            return Err(InputError::in_file(path, message));
        }
        let (file, is_damaged) = Self::decode(path, bytes);
        if file.text.starts_with("---\r") && !file.text.contains('\n') {
            return Err(file.error(0, "ends its lines with CR alone; save it with LF or CRLF"));
        }
        if let Some(at) = file.text.find('\0') {
            return Err(file.error(at, "has a NUL character; remove it, or save the file as UTF-8"));
        }
        match is_damaged.then(|| file.text.find(char::REPLACEMENT_CHARACTER)).flatten() {
            Some(at) => Err(file.error(at, "is not UTF-8 text; save it as UTF-8")),
            None => Ok(file),
        }
    }

    /// Reads a regular file by a path that must not leave `folder`, even through a link.
    pub fn read_within(folder: &Path, path: &Path) -> Result<Self, InputError> {
        Self::from_bytes(path, &Self::bytes_within(folder, path)?)
    }

    /// Reads a file's bytes, up to one past the limit on size.
    pub fn bytes_within(folder: &Path, path: &Path) -> Result<Vec<u8>, InputError> {
        let read = || -> io::Result<Vec<u8>> {
            let dir = Dir::open_ambient_dir(folder, ambient_authority())?;
            let relative = path.strip_prefix(folder).map_err(io::Error::other)?;
            if !dir.metadata(relative)?.is_file() {
                return Err(io::Error::other("it is not a regular file"));
            }
            let mut bytes = Vec::new();
            dir.open(relative)?.take(max_bytes(path) as u64 + 1).read_to_end(&mut bytes)?;
            Ok(bytes)
        };
        read().map_err(|error| InputError::in_file(path, format!("cannot be read: {error}")))
    }

    /// The same text under another name.
    #[must_use]
    pub fn at(self, path: &Path) -> Self {
        Self { path: path.to_owned(), ..self }
    }

    /// Takes `bytes` as text, with a replacement character for each byte that is not text, as an agent would read it.
    pub fn lossy(path: &Path, bytes: &[u8]) -> Self {
        Self::decode(path, bytes).0
    }

    fn decode(path: &Path, bytes: &[u8]) -> (Self, bool) {
        let (text, _, is_damaged) = UTF_8.decode(bytes);
        let marked = Encoding::for_bom(bytes).map(|(encoding, _)| encoding);
        let bytes = (marked.is_some() || is_damaged).then(|| bytes.to_vec());
        (Self { marked, bytes, ..Self::new(path, &text) }, is_damaged)
    }

    /// What was read, byte for byte.
    pub fn bytes(&self) -> &[u8] {
        self.bytes.as_deref().unwrap_or(self.text.as_bytes())
    }

    /// `text` in this file's encoding.
    pub fn encode(&self, text: &str) -> Vec<u8> {
        let units = || [0xfeff].into_iter().chain(text.encode_utf16());
        match self.marked {
            None => text.into(),
            Some(encoding) if encoding == UTF_16LE => units().flat_map(u16::to_le_bytes).collect(),
            Some(encoding) if encoding == UTF_16BE => units().flat_map(u16::to_be_bytes).collect(),
            Some(_) => format!("\u{feff}{text}").into(),
        }
    }

    /// Where the text came from.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The whole text.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The line that holds `offset`, counted from 1.
    pub fn line_of(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|&start| start <= offset)
    }

    /// The bytes of a line, without its line feed.
    pub fn line_span(&self, line: usize) -> Span {
        let start =
            self.line_starts.get(line.saturating_sub(1)).copied().unwrap_or(self.text.len());
        start..self.line_starts.get(line).map_or(self.text.len(), |next| next - 1)
    }

    /// The file and line of `offset`.
    pub fn location(&self, offset: usize) -> Location {
        self.location_of_line(self.line_of(offset))
    }

    /// The file and that line.
    pub fn location_of_line(&self, line: usize) -> Location {
        Location { line: Some(line), ..Location::file(&self.path) }
    }

    /// An error on the line of `offset`.
    pub fn error(&self, offset: usize, message: impl ToString) -> InputError {
        InputError { location: self.location(offset), message: message.to_string() }
    }

    /// How far after `from` the next item of a list is spelled. The search is short, so that a
    /// list of items that escapes have changed does not take quadratic time.
    pub fn find_near(&self, from: usize, item: &str) -> Option<usize> {
        self.text[from..self.text.floor_char_boundary(from + item.len() + MAX_BYTES_BETWEEN_ITEMS)]
            .find(item)
    }

    /// Parses the file as JSON.
    pub fn json<T: serde::de::DeserializeOwned>(&self) -> Result<T, InputError> {
        serde_json::from_str(&self.text).map_err(|error| {
            let line = error.line().max(1);
            let rest = self.text[self.line_span(line)]
                .get(error.column().saturating_sub(1)..)
                .unwrap_or_default();
            let message =
                match error.is_syntax() && (rest.starts_with("//") || rest.starts_with("/*")) {
                    true => "has a comment, which JSON does not allow; remove it".to_owned(),
                    false if self.text.trim().is_empty() => "is empty".to_owned(),
                    false => without_position(&error.to_string()),
                };
            InputError { location: self.location_of_line(line), message }
        })
    }
}

/// Drops the "at line 3 column 7" that parsers append, since [`Location`] carries it.
pub fn without_position(message: &str) -> String {
    let mut parts = message.split(" at line ");
    let first = parts.next().unwrap_or_default();
    let rest = parts.map(|part| part.trim_start_matches(|c: char| c.is_ascii_digit()));
    let rest = rest.map(|part| {
        part.trim_start_matches(" column ").trim_start_matches(|c: char| c.is_ascii_digit())
    });
    [first].into_iter().chain(rest).collect()
}
