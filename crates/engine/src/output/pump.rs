//! Copies a command's output to its sink: counted, masked and filtered.

use std::io::{self, PipeReader};
use std::sync::atomic::{AtomicU64, Ordering};

use skillcage_sandbox::SandboxError;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::unix::pipe::Receiver;

use super::mask::Masker;
use crate::error::Error;
use crate::validators::Validators;

const CHUNK_BYTES: usize = 64 << 10;
/// A longer line reaches the validators in pieces.
const MAX_LINE_BYTES: usize = 1 << 20;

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

/// `budget` is how many bytes the command may still print, on all of its streams.
pub(crate) async fn pump(
    pipe: PipeReader,
    sink: &mut (dyn AsyncWrite + Unpin + Send),
    budget: &AtomicU64,
    validators: &Validators,
) -> Result<(), Interruption> {
    let mut pipe = Receiver::from_owned_fd(pipe.into())?;
    let (mut masker, mut chunk, mut pending) =
        (Masker::default(), Vec::with_capacity(CHUNK_BYTES), Vec::new());
    let filters = validators.filter_output();
    loop {
        let is_end = pipe.read_buf(&mut chunk).await? == 0;
        let spend = |left: u64| Some(left.saturating_sub(chunk.len() as u64));
        let left = budget.fetch_update(Ordering::Relaxed, Ordering::Relaxed, spend).unwrap_or(0);
        let fits = chunk.len() as u64 <= left;
        pending.extend(if is_end {
            masker.finish()
        } else {
            masker.push(&chunk[..chunk.len().min(left as usize)])
        });
        chunk.clear();

        let whole_lines = || pending.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        let ready = if filters && !is_end && pending.len() < MAX_LINE_BYTES {
            whole_lines()
        } else {
            pending.len()
        };
        let rest = pending.split_off(ready);
        let ready = std::mem::replace(&mut pending, rest);
        let ready = if filters && !ready.is_empty() {
            validators.filter(ready).map_err(|error| Interruption::Broken(Box::new(error)))?
        } else {
            ready
        };
        sink.write_all(&ready).await?;
        sink.flush().await?;
        // At the limit, what is held back may be half of a secret, so it is dropped.
        if is_end || !fits {
            return if fits { Ok(()) } else { Err(Interruption::TooMuchOutput) };
        }
    }
}
