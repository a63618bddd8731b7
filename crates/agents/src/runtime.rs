//! Runs the engine's futures.

use std::io;

/// On a runtime of its own, with one thread.
pub fn block_on<T>(future: impl Future<Output = T>) -> io::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(future);
    // A name look-up that nobody waits for any more must not hold up the exit.
    runtime.shutdown_background();
    Ok(result)
}
