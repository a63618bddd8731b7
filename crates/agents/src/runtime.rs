//! Runs the engine's futures.

use skillcage_engine::Engine;
use std::io;
use tokio::signal::unix::{SignalKind, signal};

/// On a runtime of its own, with one thread.
pub fn block_on<T>(future: impl Future<Output = T>) -> io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(future);
    // A name look-up that nobody waits for any more must not hold up the exit.
    runtime.shutdown_background();
    Ok(result)
}

/// Runs `work`. A request to stop gives its commands a moment to clean up, and gives the status for that signal.
pub async fn until_signalled<T>(engine: &Engine, work: impl Future<Output = T>) -> (T, Option<u8>) {
    let wait_for = async |kind: SignalKind| match signal(kind) {
        Ok(mut signals) => signals.recv().await,
        Err(_) => std::future::pending().await,
    };
    let mut status = None;
    let stop = async {
        status = Some(tokio::select! {
            _ = wait_for(SignalKind::hangup()) => 129,
            _ = wait_for(SignalKind::interrupt()) => 130,
            _ = wait_for(SignalKind::terminate()) => 143,
        });
    };
    let result = engine.until(stop, work).await;
    (result, status)
}
