//! Collects a command's output for a model, in bounded memory, and saves the whole of a long one.
//!
//! Writes to `output` in the state directory, and removes files there that are too old or exceed the bound on size.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use skillcage_base::{Places, make_private_dir, random_id};
use tempfile::NamedTempFile;
use tokio::io::AsyncWrite;

const START_CHARACTERS: usize = 20_000;
const END_CHARACTERS: usize = 10_000;
const MAX_CHARACTERS: usize = START_CHARACTERS + END_CHARACTERS;
/// Enough for that many characters of any width.
const KEPT_BYTES: usize = 4 * MAX_CHARACTERS;
const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const MAX_SAVED_BYTES: u64 = 128 << 20;

/// Collects one output stream: its start and its end in memory, and the whole in a file if it is long.
pub struct Capture {
    start: Vec<u8>,
    /// The last of what came after `start`.
    end: VecDeque<u8>,
    dir: PathBuf,
    whole: Option<io::Result<NamedTempFile>>,
}

/// Where long outputs are saved.
pub fn output_dir(places: &Places) -> PathBuf {
    places.state_dir().join("output")
}

impl Capture {
    /// Saves nothing unless the output is long.
    pub fn new(places: &Places) -> Self {
        Self { start: Vec::new(), end: VecDeque::new(), dir: output_dir(places), whole: None }
    }

    /// Gives the collected text. A long one keeps its start and its end, and says where the whole is.
    pub fn finish(mut self) -> String {
        let bytes = [self.start.as_slice(), self.end.make_contiguous()].concat();
        let text = String::from_utf8_lossy(&bytes).into_owned();
        let starts: Vec<_> = text.char_indices().map(|(at, _)| at).collect();
        if text.trim_end().chars().count() <= MAX_CHARACTERS && self.end.is_empty() {
            return text;
        }
        let keep = |file: NamedTempFile| Ok(file.keep()?.1);
        let place = match self.whole.take().unwrap_or_else(|| self.begin_saving()).and_then(keep) {
            Ok(path) => format!("the whole of it is in {}", path.display()),
            Err(error) => format!("it could not be saved: {error}"),
        };
        let (start, end) =
            (&text[..starts[START_CHARACTERS]], &text[starts[starts.len() - END_CHARACTERS]..]);
        format!(
            "{start}\n[skillcage: output cut at {MAX_CHARACTERS} characters, here in the middle; {place}]\n{end}"
        )
    }

    /// Starts the file for the whole output. It is removed unless `finish` keeps it, so a full disk leaves no half of one.
    fn begin_saving(&self) -> io::Result<NamedTempFile> {
        make_private_dir(&self.dir)?;
        remove_old_files(&self.dir);
        let mut file = tempfile::Builder::new()
            .prefix(&random_id())
            .rand_bytes(0)
            .suffix(".txt")
            .tempfile_in(&self.dir)?;
        file.write_all(&self.start).map(|()| file)
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.start.len() < KEPT_BYTES {
            return self.start.write_all(bytes);
        }
        let whole = self.whole.take().unwrap_or_else(|| self.begin_saving());
        self.whole = Some(whole.and_then(|mut file| file.write_all(bytes).map(|()| file)));
        self.end.extend(bytes);
        self.end.drain(..self.end.len().saturating_sub(KEPT_BYTES));
        Ok(())
    }
}

/// A part of the output that a [`Capture`] has saved as `file`, and where the next part starts.
pub fn read_saved_output(
    places: &Places,
    file: &Path,
    offset: u64,
) -> io::Result<(String, Option<u64>)> {
    let file = File::open(output_dir(places).join(file.file_name().unwrap_or_default()))?;
    let mut bytes = vec![0; MAX_CHARACTERS];
    let length = file.read_at(&mut bytes, offset)?;
    bytes.truncate(length);
    let has_more = offset + (length as u64) < file.metadata()?.len();
    let cut_character =
        bytes.utf8_chunks().last().filter(|_| has_more).map_or(0, |chunk| chunk.invalid().len());
    bytes.truncate(length - cut_character);
    Ok((
        String::from_utf8_lossy(&bytes).into_owned(),
        has_more.then_some(offset + bytes.len() as u64),
    ))
}

fn remove_old_files(dir: &Path) {
    let described = |entry: std::fs::DirEntry| {
        let metadata = entry.metadata().ok()?;
        Some((
            metadata.modified().ok()?.elapsed().unwrap_or_default(),
            metadata.len(),
            entry.path(),
        ))
    };
    let mut files: Vec<_> =
        dir.read_dir().into_iter().flatten().flatten().filter_map(described).collect();
    files.sort();
    let mut total = 0;
    for (age, size, path) in files {
        total += size;
        if age > KEPT_FOR || total > MAX_SAVED_BYTES {
            let _ = std::fs::remove_file(path);
        }
    }
}

impl AsyncWrite for Capture {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Poll::Ready(self.get_mut().append(bytes).map(|()| bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
