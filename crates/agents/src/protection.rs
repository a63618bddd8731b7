//! What `doctor` finds out about one agent.

use skillcage_engine::sandbox::Capability;

/// The protection of an agent in which skillcage is installed.
pub struct Protection {
    /// Whether the administrator has installed it.
    pub is_managed: bool,
    /// The checks that were made. Each fault has a remedy.
    pub checks: Vec<Capability>,
}
