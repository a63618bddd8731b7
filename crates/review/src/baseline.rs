//! The findings that a project has accepted as they stood, so that only new ones fail.

use std::collections::HashMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use skillcage_engine::skill::{InputError, SourceFile};
use skillcage_engine::{Severity, Versioned};

use crate::check::Checked;

/// A baseline file. It holds no text of any finding, since that may be a secret.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Baseline {
    version: u32,
    findings: Vec<Accepted>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Accepted {
    path: String,
    rule: String,
    fingerprint: String,
}

impl Versioned for Baseline {
    const VERSION: u32 = 1;
}

/// These look the same whatever has changed, so accepting one would accept all that follow.
fn can_be_accepted(finding: &crate::Finding) -> bool {
    ![crate::rules::LOCK_DRIFT.name, crate::rules::UNAPPROVED_SKILL.name]
        .contains(&finding.rule.as_str())
}

impl Baseline {
    /// Reads one, if there is one at `path`.
    pub fn read(path: &Path) -> Result<Option<Self>, InputError> {
        SourceFile::read_optional(path)?.as_ref().map(Self::from_file).transpose()
    }

    /// Accepts these findings. Of `earlier`, what is about files for which `was_checked` is false stays.
    pub fn of(
        checked: &Checked,
        root: &Path,
        earlier: Option<Self>,
        was_checked: impl Fn(&Path) -> bool,
    ) -> Self {
        let found = checked
            .findings
            .iter()
            .filter(|finding| finding.severity > Severity::Note && can_be_accepted(finding));
        let found = found.map(|finding| Accepted {
            path: finding.path(root),
            rule: finding.rule.clone(),
            fingerprint: finding.fingerprint(root),
        });
        let kept = earlier
            .into_iter()
            .flat_map(|baseline| baseline.findings)
            .filter(|accepted| !was_checked(&root.join(&accepted.path)));
        let mut findings: Vec<_> = found.chain(kept).collect();
        findings.sort();
        Self { version: Self::VERSION, findings }
    }

    /// Takes the accepted findings out. Each entry accepts one, so a copy is a new finding.
    pub fn apply(&self, checked: &mut Checked, root: &Path) {
        let mut left: HashMap<&str, usize> = HashMap::new();
        self.findings
            .iter()
            .for_each(|accepted| *left.entry(&accepted.fingerprint).or_default() += 1);
        let take = |finding: &mut crate::Finding| {
            left.get_mut(finding.fingerprint(root).as_str())
                .filter(|count| **count > 0 && can_be_accepted(finding))
                .map(|count| *count -= 1)
                .is_some()
        };
        checked.accepted += checked.findings.extract_if(.., take).count();
    }
}
