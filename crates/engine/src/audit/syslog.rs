//! Sends a copy of each record to the machine's own log.

use std::io;
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::time::Duration;

/// Facility authpriv, severity info.
const HEADER: &str = "<86>skillcage: ";
const MAX_BYTES: usize = 60_000;
const PATIENCE: Duration = Duration::from_secs(5);

/// Sends each line of `records` as one datagram.
pub(super) fn send(socket: &Path, records: &str) -> io::Result<()> {
    let sender = UnixDatagram::unbound()?;
    sender.set_write_timeout(Some(PATIENCE))?;
    records.lines().try_for_each(|record| {
        let message = format!("{HEADER}{}", &record[..record.floor_char_boundary(MAX_BYTES)]);
        sender.send_to(message.as_bytes(), socket).map(drop)
    })
}
