//! Copies a command's output to its sink: counts it, masks its secrets, and passes it through the validators.

use std::collections::BTreeSet;
use std::io::{self, PipeReader};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

use skillcage_sandbox::SandboxError;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::unix::pipe::Receiver;

use super::mask::Masker;
use crate::error::Error;
use crate::validators::Validators;

const CHUNK_BYTES: usize = 64 << 10;
/// A longer line reaches the validators in pieces.
const MAX_LINE_BYTES: usize = 1 << 20;
const KEPT_END_BYTES: usize = 16 << 10;
/// Archives, pictures and programs give themselves away within this many bytes.
const SNIFFED_BYTES: usize = 512;

/// Why a command must be killed.
pub(crate) enum Interruption {
    TooMuchOutput,
    Broken(Box<Error>),
    /// Closing the pipe tells the command, as it would without a sandbox.
    ReaderGone,
}

impl From<io::Error> for Interruption {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::ReaderGone,
            _ => Self::Broken(Box::new(SandboxError::at("pass on the output")(error).into())),
        }
    }
}

/// Who gets a command's output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    /// A model or a person, to whom all of it is text.
    Text,
    /// A file or a program, which gets binary output untouched.
    Bytes,
}

/// What the streams of one command share.
pub(crate) struct Pump<'a> {
    /// How many bytes the command may still print.
    pub budget: AtomicU64,
    pub validators: &'a Validators,
    pub reader: Reader,
    /// The kinds of secret that were masked.
    pub masked: Mutex<BTreeSet<&'static str>>,
    /// The last of each stream that has ended, where errors mostly stand.
    pub ends: Mutex<String>,
}

/// Single NULs separate names and variables, which are text.
fn is_binary(start: &[u8]) -> bool {
    start.starts_with(b"%PDF-")
        || start.windows(2).any(|pair| pair == [0, 0])
        || start.iter().any(|byte| (1..=6).contains(byte))
}

impl Pump<'_> {
    pub(crate) async fn copy(
        &self,
        pipe: PipeReader,
        sink: &mut (dyn AsyncWrite + Unpin + Send),
    ) -> Result<(), Interruption> {
        let mut pipe = Receiver::from_owned_fd(pipe.into())?;
        let (mut masker, mut chunk) = (Masker::default(), Vec::with_capacity(CHUNK_BYTES));
        let (mut start, mut pending, mut is_text) = (Vec::new(), Vec::new(), true);
        let mut end = Vec::new();
        loop {
            chunk.clear();
            let is_end = pipe.read_buf(&mut chunk).await? == 0;
            let spend = |left: u64| Some(left.saturating_sub(chunk.len() as u64));
            let left =
                self.budget.fetch_update(Ordering::Relaxed, Ordering::Relaxed, spend).unwrap_or(0);
            let fits = chunk.len() as u64 <= left;
            chunk.truncate(left.try_into().unwrap_or(usize::MAX));
            if self.reader == Reader::Bytes && start.len() < SNIFFED_BYTES {
                start.extend(chunk.iter().take(SNIFFED_BYTES - start.len()));
                is_text = !is_binary(&start);
            }
            pending.extend(if is_text && !is_end { masker.push(&chunk) } else { masker.finish() });
            pending.extend(if is_text { &[] } else { chunk.as_slice() });
            self.masked.lock().unwrap_or_else(PoisonError::into_inner).extend(masker.masked());

            let filters = self.validators.filter_output();
            let ready = match filters && !is_end && pending.len() < MAX_LINE_BYTES {
                true => pending.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1),
                false => pending.len(),
            };
            let rest = pending.split_off(ready);
            let mut ready = std::mem::replace(&mut pending, rest);
            if filters && !ready.is_empty() {
                ready = self
                    .validators
                    .filter(ready)
                    .map_err(|error| Interruption::Broken(Box::new(error)))?;
            }
            end.extend_from_slice(&ready[ready.len().saturating_sub(KEPT_END_BYTES)..]);
            end.drain(..end.len().saturating_sub(KEPT_END_BYTES));
            sink.write_all(&ready).await?;
            sink.flush().await?;
            // At the limit, what is held back may be half of a secret, so it is dropped.
            if is_end || !fits {
                *self.ends.lock().unwrap_or_else(PoisonError::into_inner) +=
                    &(String::from_utf8_lossy(&end) + "\n");
                return if fits { Ok(()) } else { Err(Interruption::TooMuchOutput) };
            }
        }
    }
}
