//! All that a decision knows of the machine that it is made on.

use skillcage_base::{Disk, Places};

/// The directories of a run, and the answers about files.
#[derive(Clone, Copy)]
pub struct Machine<'a> {
    /// The directories of the run.
    pub places: &'a Places,
    /// Follows links, and tells scripts from other files.
    pub disk: &'a dyn Disk,
}
