//! What is known of one skill or other part once it has been read.

use crate::analysis::Code;
use crate::finding::Finding;
use skillcage_engine::Skill;
use skillcage_engine::policy::CommandVerdicts;
use std::collections::HashSet;
use std::path::PathBuf;

/// One skill, plugin or settings file.
#[derive(Default)]
pub(crate) struct Inspection {
    pub findings: Vec<Finding>,
    pub code: Vec<Code>,
    pub skill: Option<(Skill, CommandVerdicts)>,
    /// The plugin's folder, for what a marketplace declares on its behalf.
    pub plugin: Option<PathBuf>,
    /// Its files that no skill uses.
    pub unused: HashSet<PathBuf>,
}
