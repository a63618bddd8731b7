//! A lock file: each approval pins a skill's source and content, together with its grants.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use skillcage_base::{InputError, LOCK_FILE, Places, SourceFile, Versioned, real_path};
use skillcage_policy::{Layer, Request};

/// A lock file.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lock {
    version: u32,
    /// The approvals, in order of their sources.
    pub approvals: Vec<Pin>,
}

/// One approval.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    /// The name of the skill or plugin.
    pub name: String,
    /// Where it was reviewed: a path, relative in a project's lock, or an archive or URL.
    pub source: String,
    /// Whether it holds for the same bytes in any place.
    pub anywhere: bool,
    /// The one skill of a plugin that it is for, by path. Empty for all.
    pub skill: PathBuf,
    /// The digest of the whole bundle.
    pub digest: String,
    /// When the approval was given.
    pub approved_at: String,
    /// Who gave it, by their own word.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approved_by: Option<String>,
    /// Why the approval was given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The time from which it no longer holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<String>,
    /// The URL or archive from which `skillcage add` installed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub added_from: Option<String>,
    /// The commit that was reviewed, if it came from a git URL.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// What it gets while the digest holds.
    pub grants: Request,
    /// Whether what cannot be confined may run as it is.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unconfined: bool,
    /// What it could do then, by kind, for the next review's diff.
    pub capabilities: BTreeMap<String, BTreeSet<String>>,
    /// The digests of the bundle's parts, with which a later review names what has changed.
    pub files: BTreeMap<String, String>,
}

impl Versioned for Lock {
    const VERSION: u32 = 1;
}

impl Lock {
    /// The newest approval of a bundle in any lock, and whether that lock counts.
    pub fn latest_approval(
        root: &Path,
        name: &str,
        places: &Places,
        trusts: impl Fn(&SourceFile) -> bool,
    ) -> Result<Option<(bool, Pin)>, InputError> {
        let mut pins = Vec::new();
        for layer in [Layer::Managed, Layer::User, Layer::Project] {
            let Some(file) = SourceFile::read_optional(&Self::path(layer, places))? else {
                continue;
            };
            let counts = layer != Layer::Project || trusts(&file);
            let about = Self::from_file(&file)?
                .approvals
                .into_iter()
                .filter(|pin| pin.is_about(root, name, places));
            pins.extend(about.map(|pin| (counts, pin)));
        }
        Ok(pins.into_iter().max_by_key(|(counts, pin)| (*counts, pin.approved_at.clone())))
    }

    /// Where a layer keeps its approvals.
    pub fn path(layer: Layer, places: &Places) -> PathBuf {
        match layer {
            Layer::Managed => places.managed_dir(),
            Layer::Project => places.project.clone(),
            _ => places.config_dir(),
        }
        .join(LOCK_FILE)
    }

    /// An empty one, if there is no such file.
    pub fn read(path: &Path) -> Result<Self, InputError> {
        SourceFile::read_optional(path)?
            .as_ref()
            .map_or(Ok(Self { version: Self::VERSION, approvals: Vec::new() }), Self::from_file)
    }
}

impl Pin {
    /// A time that cannot be read counts as passed.
    pub fn has_expired(&self) -> bool {
        self.expires_at.as_ref().is_some_and(|time| {
            !humantime::parse_rfc3339_weak(time)
                .is_ok_and(|time| time > std::time::SystemTime::now())
        })
    }

    /// Changes with any of its fields.
    pub(crate) fn fingerprint(&self) -> String {
        skillcage_base::sha256_hex(&serde_json::to_vec(self).unwrap_or_default())
    }

    /// Whether the two approve the same skill or plugin, in whichever version.
    pub fn is_for_same(&self, other: &Self, places: &Places) -> bool {
        self.skill == other.skill
            && self.anywhere == other.anywhere
            && self.is_about(&places.project.join(&other.source), &other.name, places)
    }

    /// Whether it is about the bundle at `root`, whatever that holds now.
    pub fn is_about(&self, root: &Path, name: &str, places: &Places) -> bool {
        let source = places.project.join(&self.source);
        // Claude Code copies each version of a plugin to `MARKETPLACE/PLUGIN/VERSION` in there.
        let is_other_copy = || {
            let copies = real_path(&places.claude_dir().join("plugins/cache"));
            root.strip_prefix(copies).is_ok_and(|copy| copy.iter().count() == 3)
        };
        if self.anywhere {
            self.name == name
        } else {
            source == root || (source.parent() == root.parent() && is_other_copy())
        }
    }
}
