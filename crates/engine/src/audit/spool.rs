//! Reads the records that a collector has yet to take.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::path::PathBuf;

use serde::Deserialize;
use skillcage_base::{InputError, replace_private_file};

use super::log::{ARCHIVE_PREFIX, AuditLog};
use super::mark::MARK_FILE;
use super::mark::Mark;
use super::mark::VERSION;

#[derive(Deserialize)]
struct Numbered {
    seq: u64,
}

fn seq_of(line: &[u8]) -> Option<u64> {
    serde_json::from_slice(line).ok().map(|Numbered { seq }| seq)
}

impl AuditLog {
    /// How many records a collector has yet to take.
    pub fn unsent_count(&self) -> u64 {
        self.last_seq().saturating_sub(Mark::of(&self.dir).seq)
    }

    /// The logs that `audit reset` has set aside.
    pub(super) fn set_aside(&self) -> Vec<Self> {
        let entries = self.dir.read_dir().into_iter().flatten().flatten();
        let archives =
            entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(ARCHIVE_PREFIX));
        let mut dirs: Vec<PathBuf> = archives.map(|entry| entry.path()).collect();
        dirs.sort();
        dirs.into_iter().map(Self::new).collect()
    }

    /// Hands the unsent records to `post` in batches, and moves the mark after each. Gives their number.
    pub(super) fn send_unsent(
        &self,
        batch_bytes: usize,
        post: &dyn Fn(&[String]) -> Result<(), InputError>,
    ) -> Result<usize, InputError> {
        let mut count = 0;
        loop {
            let (lines, mark) = self
                .next_batch(batch_bytes)
                .map_err(|error| InputError::in_file(&self.dir, error))?;
            if lines.is_empty() {
                return Ok(count);
            }
            post(&lines)?;
            count += lines.len();
            replace_private_file(
                &self.dir.join(MARK_FILE),
                serde_json::json!(mark).to_string().as_bytes(),
            )?;
        }
    }

    fn next_batch(&self, batch_bytes: usize) -> io::Result<(Vec<String>, Mark)> {
        // A mark beyond the end is from a log that has been deleted.
        let mark = Some(Mark::of(&self.dir))
            .filter(|mark| mark.seq <= self.last_seq())
            .unwrap_or_default();
        for file in self.open_after(mark.seq)? {
            let batch = batch_in(file, mark, batch_bytes)?;
            if !batch.0.is_empty() {
                return Ok(batch);
            }
        }
        Ok((Vec::new(), mark))
    }
}

fn batch_in(file: File, mut mark: Mark, batch_bytes: usize) -> io::Result<(Vec<String>, Mark)> {
    let (mut reader, mut line) = (BufReader::new(file), Vec::new());
    reader.seek(SeekFrom::Start(mark.offset))?;
    reader.read_until(b'\n', &mut line)?;
    let mut offset = if seq_of(&line) == Some(mark.seq + 1) { mark.offset } else { 0 };
    reader.seek(SeekFrom::Start(offset))?;
    let (mut lines, mut bytes) = (Vec::new(), 0);
    while bytes < batch_bytes {
        line.clear();
        offset += reader.read_until(b'\n', &mut line)? as u64;
        let Some(whole) = line.strip_suffix(b"\n") else { break };
        if let Some(seq) = seq_of(whole).filter(|seq| *seq > mark.seq) {
            lines.push(String::from_utf8_lossy(whole).into_owned());
            (bytes, mark) = (bytes + whole.len(), Mark { version: VERSION, seq, offset });
        }
    }
    Ok((lines, mark))
}
