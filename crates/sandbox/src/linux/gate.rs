//! Passes on what a job sends out, for as long as no secret has appeared that it could have read.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::Builder;

use rustix::net::{Shutdown, shutdown};

use super::context::Sandbox;
use super::real_files::Caller;
use super::secret_check;
use crate::job::Stdio;

const CHUNK_BYTES: usize = 64 << 10;

/// The way out for one job. It is always open where the broker checks each read.
#[derive(Clone)]
pub(super) struct OutputGate {
    sandbox: Arc<Sandbox>,
    caller: Arc<Caller>,
    /// Set when the job has ended before any secret appeared.
    is_open_for_good: Arc<AtomicBool>,
}

impl OutputGate {
    pub(super) fn new(sandbox: &Arc<Sandbox>, caller: &Arc<Caller>) -> Self {
        let is_open_for_good = Arc::new(sandbox.secret_watch.is_none().into());
        Self { sandbox: Arc::clone(sandbox), caller: Arc::clone(caller), is_open_for_good }
    }

    /// Ask after reading what is to be passed on.
    pub(super) fn is_open(&self) -> bool {
        // The job may end well while this thread waits for its turn to look.
        let is_settled = || self.is_open_for_good.load(Ordering::Acquire);
        is_settled() || secret_check::is_clear(&self.sandbox, &self.caller) || is_settled()
    }

    /// Call it when no process of the job is left. Gives whether the gate is open.
    pub(super) fn settle(&self) -> bool {
        let is_open = self.is_open();
        self.is_open_for_good.store(is_open, Ordering::Release);
        is_open
    }

    /// What the job gets in the place of the caller's pipes.
    pub(super) fn guard(&self, stdio: Stdio) -> io::Result<Stdio> {
        if self.sandbox.secret_watch.is_none() {
            return Ok(stdio);
        }
        let inode = |stream: &OwnedFd| rustix::fs::fstat(stream).map(|status| status.st_ino);
        let is_merged = inode(&stdio.stdout)? == inode(&stdio.stderr)?;
        let guarded = |real: OwnedFd| -> io::Result<OwnedFd> {
            let ((reader, writer), gate) = (io::pipe()?, self.clone());
            Builder::new().spawn(move || gate.copy(reader, File::from(real)))?;
            Ok(writer.into())
        };
        let stdout = guarded(stdio.stdout)?;
        let stderr = if is_merged { stdout.try_clone()? } else { guarded(stdio.stderr)? };
        Ok(Stdio { stdin: stdio.stdin, stdout, stderr })
    }

    /// Copies between two connected sockets, in both directions, until each has ended.
    pub(super) fn join(&self, jobs: OwnedFd, other: OwnedFd) -> io::Result<()> {
        let (jobs, other, gate) = (File::from(jobs), File::from(other), self.clone());
        let (mut to_job, mut from_other) = (jobs.try_clone()?, other.try_clone()?);
        Builder::new().spawn(move || {
            let _ = gate.copy(&jobs, &other);
            shutdown(&other, Shutdown::Write)
        })?;
        let inward = move || {
            let _ = io::copy(
                &mut io::BufReader::with_capacity(CHUNK_BYTES, &mut from_other),
                &mut to_job,
            );
            shutdown(&to_job, Shutdown::Write)
        };
        Builder::new().spawn(inward).map(drop)
    }

    fn copy(&self, mut from: impl Read, mut to: impl Write) -> io::Result<()> {
        let mut chunk = vec![0; CHUNK_BYTES];
        loop {
            match from.read(&mut chunk)? {
                length @ 1.. if self.is_open() => to.write_all(chunk.split_at(length).0)?,
                _ => return Ok(()),
            }
        }
    }
}
