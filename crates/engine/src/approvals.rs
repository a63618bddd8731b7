//! Approvals: a skill's source and content, pinned together with its grants.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use skillcage_policy::{Layer, PinnedGrants, Source};
use skillcage_skill::{Bundle, Contents, InputError, Location, Places, Skill, SourceFile};

use crate::stored::Versioned;
use crate::{Engine, Error};

/// In the project's root, the user's configuration directory and the administrator's.
pub const LOCK_FILE: &str = "skillcage.lock";
const MAX_PINNED_ENTRIES: usize = 100_000;
/// Without an approval the digest is only for the log, and must not slow each run down.
const QUICK_ENTRIES: usize = 2000;
const QUICK_BYTES: u64 = 16 << 20;

/// A lock file.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lock {
    version: u32,
    /// By source.
    pub approvals: Vec<Pin>,
}

/// One approval.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pin {
    /// Of the skill or plugin.
    pub name: String,
    /// Where it was reviewed: a path, relative in a project's lock, or an archive or URL.
    pub source: String,
    /// Whether it holds for the same bytes in any place.
    pub anywhere: bool,
    /// The one skill of a plugin that it is for, by path. Empty for all.
    pub skill: PathBuf,
    /// Of the whole bundle.
    pub digest: String,
    /// When.
    pub approved_at: String,
    /// What it gets while the digest holds.
    pub grants: PinnedGrants,
    /// What it could do then, by kind, for the next review's diff.
    pub capabilities: BTreeMap<String, BTreeSet<String>>,
    /// To name what has changed.
    pub files: BTreeMap<String, String>,
}

/// How a skill stands with the approvals.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "state", rename_all = "kebab-case")]
#[expect(missing_docs, reason = "the fields' names say it all")]
pub enum Standing {
    /// No lock knows it.
    Unapproved,
    /// Its grants hold.
    Approved { lock: Source },
    /// It differs from what was approved, so its grants are suspended.
    Changed { lock: Source, files: Vec<String> },
}

impl Versioned for Lock {
    const VERSION: u32 = 1;
}

impl Lock {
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
    /// Whether it is about the bundle at `root`, whatever that holds now.
    pub fn is_about(&self, root: &Path, name: &str, places: &Places) -> bool {
        if self.anywhere { self.name == name } else { places.project.join(&self.source) == root }
    }
}

/// The name under which a skill's bundle is approved.
pub fn bundle_name(skill: &Skill) -> &str {
    skill.plugin.as_ref().map_or(&skill.name, |plugin| &plugin.name)
}

/// All of a bundle, as an approval pins it.
pub fn pinned_contents(root: &Path, loaded: Option<&SourceFile>) -> Result<Contents, InputError> {
    Bundle::pinned(root, MAX_PINNED_ENTRIES)?.contents(loaded)
}

/// Each with the lock that holds it.
type HeldGrants<'a> = Vec<(&'a Source, &'a PinnedGrants)>;

impl Engine {
    /// Every approval that counts here, the most trusted first. A project's count once it is trusted.
    pub fn pins(&self) -> Result<&[(Source, Pin)], Error> {
        let read = || {
            let mut pins = Vec::new();
            for layer in [Layer::Managed, Layer::User, Layer::Project] {
                let Some(file) = SourceFile::read_optional(&Lock::path(layer, &self.places))?
                else {
                    continue;
                };
                let source = Source { layer, location: Location::file(file.path()) };
                if layer != Layer::Project || self.policy.trusts(&file) {
                    pins.extend(
                        Lock::from_file(&file)?
                            .approvals
                            .into_iter()
                            .map(|pin| (source.clone(), pin)),
                    );
                }
            }
            Ok(pins)
        };
        self.pins.get_or_init(read).as_deref().map_err(|error: &InputError| error.clone().into())
    }

    /// Whether the skill is approved as it is.
    pub fn standing_of(&self, skill: &Skill) -> Result<Standing, Error> {
        self.standing(skill).map(|(standing, _)| standing)
    }

    /// The skill's standing, and the grants of each approval that holds for it.
    pub(crate) fn standing(&self, skill: &Skill) -> Result<(Standing, HeldGrants<'_>), Error> {
        let root = skill.bundle_root();
        let applies = |pin: &Pin| {
            pin.is_about(root, bundle_name(skill), &self.places)
                && (Path::new(&pin.skill).as_os_str().is_empty()
                    || root.join(&pin.skill) == skill.source.path())
                && !skill.source.path().starts_with(root.join(".git"))
        };
        let pins: Vec<_> = self.pins()?.iter().filter(|(_, pin)| applies(pin)).collect();
        let Some((first_lock, first)) = pins.first() else {
            return Ok((Standing::Unapproved, Vec::new()));
        };
        let contents = pinned_contents(root, Some(&skill.source))?;
        let holding: Vec<_> = pins
            .iter()
            .filter(|(_, pin)| pin.digest == contents.digest)
            .map(|(lock, pin)| (lock, &pin.grants))
            .collect();
        Ok(match holding.first() {
            Some((lock, _)) => (Standing::Approved { lock: Source::clone(lock) }, holding),
            None => (
                Standing::Changed {
                    lock: first_lock.clone(),
                    files: contents.changed_since(&first.files),
                },
                holding,
            ),
        })
    }
}

/// For the log: the digest, and whether it covers the bundle or, for a large one, only the skill's file.
pub(crate) fn logged_digest(skill: &Skill, standing: &Standing) -> (String, &'static str) {
    let is_pinned = *standing != Standing::Unapproved;
    let bundle = Bundle::pinned(
        skill.bundle_root(),
        if is_pinned { MAX_PINNED_ENTRIES } else { QUICK_ENTRIES },
    )
    .ok();
    let bundle =
        bundle.filter(|bundle| is_pinned || bundle.size() <= QUICK_BYTES && !bundle.has_links());
    match bundle.and_then(|bundle| bundle.contents(Some(&skill.source)).ok()) {
        Some(contents) => (contents.digest, "bundle"),
        None => (
            format!(
                "sha256:{}",
                skillcage_wasm::sha256_hex(&skill.source.encode(skill.source.text()))
            ),
            "file",
        ),
    }
}
