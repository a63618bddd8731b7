//! What happens to a command's output on its way to a model, a log or a terminal.

mod capture;
mod mask;
mod pump;

pub(crate) use capture::Capture;
pub use mask::{Masker, mask};
pub(crate) use pump::{Interruption, pump};
