//! What happens to a command's output on its way to a model, a log or a terminal.

mod capture;
mod mask;
mod pump;

pub use capture::{Capture, output_dir, read_saved_output};
pub use mask::{Masker, mask};
pub use pump::Reader;
pub(crate) use pump::{Interruption, Pump};
