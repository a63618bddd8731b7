//! Checks a change to where a shallow clone's history ends.
//!
//! What lies behind such an end is not checked. That is harmless for the user's own commits, whose
//! ids vouch for their ancestors, but a skill could hide ancestors behind a commit of its own.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use skillcage_git::RefValue;

use super::gains::GitCheck;

/// The file in the git directory that lists the ends that calls have brought. No job can write a file of this name.
const BROUGHT_ENDS: &str = "skillcage-shallow";

pub(crate) struct ShallowVerdict {
    pub objections: Vec<String>,
    /// The new ends that no ref reaches.
    brought: Vec<String>,
}

fn ends_in(content: &[u8]) -> BTreeSet<String> {
    String::from_utf8_lossy(content).lines().map(str::to_owned).collect()
}

impl GitCheck<'_> {
    /// The objections to a new list of shallow commits. `self.git` must already take `new` for that list.
    pub(crate) fn objections_to_shallow(&self, old: &[u8], new: &[u8]) -> ShallowVerdict {
        let (old, new) = (ends_in(old), ends_in(new));
        let refuse = |objection: &str| ShallowVerdict {
            objections: vec![objection.to_owned()],
            brought: Vec::new(),
        };
        if new
            .iter()
            .any(|id| RefValue::parse(id.as_bytes()).is_none_or(|value| value.id().is_none()))
        {
            return refuse("it damages the list of shallow commits");
        } else if old.is_empty() && !new.is_empty() {
            return refuse("it makes the repository shallow");
        }
        let earlier = ends_in(
            &std::fs::read(self.repository.common_dir.join(BROUGHT_ENDS)).unwrap_or_default(),
        );
        if old.difference(&new).any(|id| earlier.contains(id)) {
            return refuse("it uncovers history that has not been checked");
        }
        let is_unreached = |id: &&String| {
            self.git
                .text(&["rev-list", "-1", id, "--not", "--all"], "")
                .map_or(true, |listed| !listed.is_empty())
        };
        ShallowVerdict {
            objections: Vec::new(),
            brought: new.difference(&old).filter(is_unreached).cloned().collect(),
        }
    }
}

impl ShallowVerdict {
    pub(crate) fn brings_an_end(&self) -> bool {
        !self.brought.is_empty()
    }

    /// Call it before the new list is published.
    pub(crate) fn remember(&self, common_dir: &Path) -> io::Result<()> {
        if self.brought.is_empty() {
            return Ok(());
        }
        let mut file = std::fs::File::options()
            .append(true)
            .create(true)
            .open(common_dir.join(BROUGHT_ENDS))?;
        io::Write::write_all(&mut file, (self.brought.join("\n") + "\n").as_bytes())
    }
}
