//! Collects an injection's output in bounded memory.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::AsyncWrite;

use skillcage_base::make_private_dir;

const MAX_CHARACTERS: usize = 30_000;
/// Enough for that many characters of any width.
const MAX_BYTES_IN_MEMORY: usize = 5 * MAX_CHARACTERS;
const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const NO_OUTPUT: &str = "(Bash completed with no output)";

pub(crate) struct Capture {
    start: Vec<u8>,
    spill_dir: PathBuf,
    spill: Option<(File, PathBuf)>,
}

impl Capture {
    pub(crate) fn new(spill_dir: PathBuf) -> Self {
        Self { start: Vec::new(), spill_dir, spill: None }
    }

    /// The text as Claude Code would inject it. What is cut is replaced by the path of the whole.
    pub(crate) fn finish(mut self) -> io::Result<String> {
        let text = String::from_utf8_lossy(&self.start).replace('\0', " ");
        let first_line = text
            .find(|c: char| !c.is_whitespace())
            .map_or(0, |at| text[..at].rfind('\n').map_or(0, |at| at + 1));
        let text = text[first_line..].trim_end();
        let cut = text.char_indices().nth(MAX_CHARACTERS).map(|(at, _)| at);
        if cut.is_none() && self.spill.is_none() {
            return Ok(if text.is_empty() { NO_OUTPUT } else { text }.to_owned());
        }
        let path = self.spill()?.1.display();
        Ok(format!(
            "{}\n[skillcage: output cut at {MAX_CHARACTERS} characters; the whole of it is in {path}]",
            &text[..cut.unwrap_or(text.len())]
        ))
    }

    fn spill(&mut self) -> io::Result<&mut (File, PathBuf)> {
        let spill = match self.spill.take() {
            Some(spill) => spill,
            None => {
                make_private_dir(&self.spill_dir)?;
                remove_old_files(&self.spill_dir);
                let (mut file, path) = tempfile::Builder::new()
                    .prefix("")
                    .suffix(".txt")
                    .tempfile_in(&self.spill_dir)?
                    .keep()?;
                file.write_all(&self.start)?;
                (file, path)
            }
        };
        Ok(self.spill.insert(spill))
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.start.len() >= MAX_BYTES_IN_MEMORY {
            return self.spill()?.0.write_all(bytes);
        }
        self.start.extend_from_slice(bytes);
        Ok(())
    }
}

fn remove_old_files(dir: &Path) {
    for entry in dir.read_dir().into_iter().flatten().flatten() {
        if entry
            .metadata()
            .and_then(|file| file.modified())
            .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > KEPT_FOR))
        {
            let _ = std::fs::remove_file(entry.path());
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
