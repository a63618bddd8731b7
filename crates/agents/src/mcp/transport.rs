//! stdin and stdout, with the reply that JSON-RPC wants for a line that is not JSON. The SDK gives none.

use std::io;
use std::sync::Arc;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream, Stdout};
use tokio::sync::Mutex;
use tokio::task::JoinHandle;

const BUFFER_BYTES: usize = 64 << 10;
const PARSE_ERROR: &[u8] =
    br#"{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"Parse error"}}"#;

async fn send(stdout: &Mutex<Stdout>, line: &[u8]) -> io::Result<()> {
    let mut stdout = stdout.lock().await;
    stdout.write_all(&[line, b"\n"].concat()).await?;
    stdout.flush().await
}

/// The server's end, and the task that ends once all that the server wrote is out.
pub(super) fn open() -> (DuplexStream, JoinHandle<io::Result<()>>) {
    let (servers, own) = tokio::io::duplex(BUFFER_BYTES);
    let (from_server, mut to_server) = tokio::io::split(own);
    let stdout = Arc::new(Mutex::new(tokio::io::stdout()));
    let for_errors = Arc::clone(&stdout);
    tokio::spawn(async move {
        let mut lines = BufReader::new(tokio::io::stdin()).split(b'\n');
        while let Ok(Some(line)) = lines.next_segment().await {
            let line = line.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&line).trim_ascii();
            match line.is_empty() || serde_json::from_slice::<serde::de::IgnoredAny>(line).is_ok() {
                true => to_server.write_all(&[line, b"\n"].concat()).await?,
                false => send(&for_errors, PARSE_ERROR).await?,
            }
        }
        to_server.shutdown().await
    });
    let replies = tokio::spawn(async move {
        let mut lines = BufReader::new(from_server).split(b'\n');
        while let Some(line) = lines.next_segment().await? {
            send(&stdout, &line).await?;
        }
        Ok(())
    });
    (servers, replies)
}
