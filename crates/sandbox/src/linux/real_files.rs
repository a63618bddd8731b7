//! Carries a live job's operations from the supervisor to its caller, and the answers back.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard};

use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use skillcage_files::{FileRefusal, Operation, Performed, RealFiles};
use skillcage_grants::Denial;

use super::channel;
use super::tree::lock;

/// Two paths of the greatest length fit, and so does a list of objections.
const MAX_MESSAGE_BYTES: usize = 160 << 10;

#[derive(Serialize, Deserialize)]
enum OperationReply {
    Performed(Performed),
    Denied(Denial),
    Failed(i32),
}

/// The supervisor's end of the channel to its caller.
pub(super) struct Caller(Mutex<CallerChannel>);

struct CallerChannel {
    socket: OwnedFd,
    buffer: Vec<u8>,
    /// Whether the caller may still hold the file that it has sent last.
    has_sent_file: bool,
    written_bytes: u64,
}

impl Caller {
    pub(super) fn new(socket: OwnedFd) -> Self {
        Self(Mutex::new(CallerChannel {
            socket,
            buffer: Vec::new(),
            has_sent_file: false,
            written_bytes: 0,
        }))
    }

    pub(super) fn perform(&self, operation: &Operation) -> Result<Performed, FileRefusal> {
        exchange(&mut lock(&self.0), operation)
    }

    /// The kernel starts no program that any process has open for writing.
    pub(super) fn wait_until_files_are_closed(&self) {
        let mut connection = lock(&self.0);
        if connection.has_sent_file {
            let _ = exchange(&mut connection, &Operation::Measure);
        }
    }

    /// By how much the real files have grown. `None` while the caller is busy, as when it asks a person.
    pub(super) fn measure(&self) -> Option<u64> {
        let mut connection = self.0.try_lock().ok()?;
        let _ = exchange(&mut connection, &Operation::Measure);
        Some(connection.written_bytes)
    }
}

fn exchange(
    connection: &mut MutexGuard<'_, CallerChannel>,
    operation: &Operation,
) -> Result<Performed, FileRefusal> {
    let CallerChannel { socket, buffer, has_sent_file, written_bytes } = &mut **connection;
    if buffer.is_empty() {
        *buffer = vec![0; MAX_MESSAGE_BYTES];
    }
    // A caller that has gone leaves the files as if they could only be read.
    channel::send(&*socket, &serde_json::to_vec(operation).map_err(io::Error::from)?, &[])
        .map_err(|_| Errno::ROFS)?;
    let (length, mut descriptors) = channel::receive_soon(&*socket, buffer)?;
    *has_sent_file = !descriptors.is_empty();
    match serde_json::from_slice(buffer.split_at(length).0).map_err(|_| Errno::ROFS)? {
        OperationReply::Performed(performed) => {
            *written_bytes = performed.written_bytes;
            Ok(Performed { file: descriptors.pop().map(Into::into), ..performed })
        }
        OperationReply::Denied(denial) => Err(FileRefusal::Denied(denial)),
        OperationReply::Failed(errno) => Err(Errno::from_raw_os_error(errno).into()),
    }
}

/// Carries out the supervisor's operations, in the caller. Returns when the supervisor has closed its own.
pub(super) fn serve(socket: &OwnedFd, files: &Arc<dyn RealFiles>) -> io::Result<()> {
    let mut buffer = vec![0; MAX_MESSAGE_BYTES];
    while let (length @ 1.., _) = channel::receive_soon(socket, &mut buffer)? {
        let (reply, file) = match files.perform(&serde_json::from_slice(buffer.split_at(length).0)?)
        {
            Ok(mut performed) => {
                let file = performed.file.take();
                (OperationReply::Performed(performed), file)
            }
            Err(FileRefusal::Denied(denial)) => (OperationReply::Denied(denial), None),
            Err(FileRefusal::Os(errno)) => (OperationReply::Failed(errno.raw_os_error()), None),
        };
        let mut bytes = serde_json::to_vec(&reply)?;
        if bytes.len() > MAX_MESSAGE_BYTES {
            bytes = serde_json::to_vec(&OperationReply::Failed(Errno::ACCESS.raw_os_error()))?;
        }
        channel::send(socket, &bytes, file.as_ref().map(AsFd::as_fd).as_slice())?;
    }
    Ok(())
}
