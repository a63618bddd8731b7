//! Finds out whether an owner is approved as it is now.

use std::path::Path;

use skillcage_base::{InputError, Location, Places, SourceFile, Versioned, sha256_hex};
use skillcage_policy::{Approval, ApprovalStatus, Layer, Owner, Policy, Source, Switch};
use skillcage_skill::{Bundle, Contents};

use crate::lock::{Lock, Pin};

const MAX_PINNED_ENTRIES: usize = 100_000;
/// Without an approval the digest is only for the log, and must not slow each run down.
const QUICK_ENTRIES: usize = 2000;
const QUICK_BYTES: u64 = 16 << 20;

/// The name under which an owner's bundle is approved.
pub fn bundle_name(owner: Owner<'_>) -> String {
    owner.plugin().map_or_else(|| owner.name(), |plugin| plugin.name.clone())
}

/// All of a bundle, as an approval pins it.
pub fn pinned_contents(root: &Path, loaded: Option<&SourceFile>) -> Result<Contents, InputError> {
    Bundle::pinned(root, MAX_PINNED_ENTRIES)?.contents(loaded)
}

/// Every approval that counts here, the most trusted first.
#[derive(Clone, Debug, Default)]
pub(crate) struct Approvals {
    pins: Vec<(Source, Pin)>,
    is_strict: bool,
}

impl Approvals {
    /// A project's count once it is trusted.
    pub(crate) fn read(places: &Places, policy: &Policy) -> Result<Self, InputError> {
        let mut pins = Vec::new();
        for layer in [Layer::Managed, Layer::User, Layer::Project] {
            let Some(file) = SourceFile::read_optional(&Lock::path(layer, places))? else {
                continue;
            };
            let source = Source { layer, location: Location::file(file.path()) };
            let counting = if layer != Layer::Project || policy.trusts(&file) {
                Lock::from_file(&file)?.approvals
            } else {
                let (trust, mut approvals) = (
                    crate::trust::Trust::read(places)?,
                    Lock::from_file(&file).map(|lock| lock.approvals).unwrap_or_default(),
                );
                approvals.retain(|pin| trust.covers_approval(file.path(), pin));
                approvals
            };
            pins.extend(
                counting
                    .into_iter()
                    .filter(|pin| !pin.has_expired())
                    .map(|pin| (source.clone(), pin)),
            );
        }
        Ok(Self { pins, is_strict: policy.switched_off(Switch::UnapprovedSkills).is_some() })
    }

    /// Reads the owner's bundle once, and only if a lock knows it.
    pub(crate) fn of(&self, owner: Owner<'_>, places: &Places) -> Result<Approval, InputError> {
        let (root, name) = (owner.bundle_root(), bundle_name(owner));
        let applies = |pin: &Pin| {
            pin.is_about(root, &name, places)
                && (pin.skill.as_os_str().is_empty() || root.join(&pin.skill) == owner.path())
                && !owner.path().starts_with(root.join(".git"))
        };
        let pins: Vec<_> = self.pins.iter().filter(|(_, pin)| applies(pin)).collect();
        let Some((first_lock, first)) = pins.first() else {
            return Ok(Approval {
                status: ApprovalStatus::Unapproved,
                digest: None,
                unpinned: Vec::new(),
                runs_unconfined: false,
                requests: Vec::new(),
            });
        };
        let contents = pinned_contents(root, owner.skill().map(|skill| &skill.source))?;
        let holding = pins.iter().filter(|(_, pin)| contents.has_digest(&pin.digest));
        // Where only approved skills may run, only the administrator can lift the sandbox.
        let runs_unconfined = holding
            .clone()
            .any(|(lock, pin)| pin.unconfined && (lock.layer == Layer::Managed || !self.is_strict));
        let requests: Vec<_> =
            holding.map(|(lock, pin)| (lock.clone(), pin.grants.clone())).collect();
        let status = match requests.first() {
            Some((lock, _)) => ApprovalStatus::Approved { lock: lock.clone() },
            None => ApprovalStatus::Changed {
                lock: first_lock.clone(),
                files: contents.changed_since(&first.files),
            },
        };
        // A skill that is the project needs its git, and a lone file has nothing beside it.
        let has_own_folder = root.is_dir() && !places.project.starts_with(root);
        let mut unpinned = contents.unpinned;
        unpinned.retain(|path| {
            !requests.is_empty() && (has_own_folder || path.ends_with("__pycache__"))
        });
        Ok(Approval { status, digest: Some(contents.digest), unpinned, requests, runs_unconfined })
    }
}

/// For the log: the digest, and whether it covers the bundle or, for a large one, only the skill's file.
pub(crate) fn logged_digest(owner: Owner<'_>, approval: &Approval) -> (String, &'static str) {
    let source = owner.skill().map(|skill| &skill.source);
    let quick = || {
        let root = Some(owner.bundle_root()).filter(|_| owner.everyday().is_none())?;
        let bundle = Bundle::pinned(root, QUICK_ENTRIES).ok();
        let small = bundle.filter(|bundle| bundle.size() <= QUICK_BYTES && !bundle.has_links())?;
        small.contents(source).ok().map(|contents| contents.digest)
    };
    match approval.digest.clone().or_else(quick) {
        Some(digest) => (digest, "bundle"),
        None => (format!("sha256:{}", sha256_hex(source.map_or(&[], SourceFile::bytes))), "file"),
    }
}
