//! Finds out whether an owner is approved as it is now.

use std::path::Path;

use skillcage_base::{InputError, Location, Places, SourceFile, Versioned, sha256_hex};
use skillcage_policy::{
    Approval, ApprovalStatus, Approved, Block, Layer, Mode, Owner, Policy, PolicyApproval, Source,
    Switch,
};
use skillcage_skill::{Bundle, Contents};

use crate::lock::{Lock, Pin};
use crate::provenance::{Claim, claims};
use crate::trust::Trust;
use crate::trusted_sources::Verification;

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

/// The locks of all layers, the most trusted first.
#[derive(Clone, Debug, Default)]
pub(crate) struct Approvals {
    /// The approvals that count here.
    pins: Vec<(Source, Pin)>,
    /// The approvals that do not count, and only tell where a skill was added from.
    other_pins: Vec<Pin>,
}

impl Approvals {
    /// A project's count once it is trusted.
    pub(crate) fn read(places: &Places, policy: &Policy) -> Result<Self, InputError> {
        let mut approvals = Self::default();
        for layer in [Layer::Managed, Layer::User, Layer::Project] {
            let Some(file) = SourceFile::read_optional(&Lock::path(layer, places))? else {
                continue;
            };
            let source = Source { layer, location: Location::file(file.path()) };
            let may_grant =
                layer == Layer::Managed || policy.switched_off(Switch::UserGrants).is_none();
            let counts_whole = may_grant && (layer != Layer::Project || policy.trusts(&file));
            let trust = (may_grant && !counts_whole).then(|| Trust::read(places)).transpose()?;
            let pins = match Lock::from_file(&file) {
                Err(_) if !counts_whole => Vec::new(),
                lock => lock?.approvals,
            };
            for pin in pins {
                let is_trusted =
                    trust.as_ref().is_some_and(|trust| trust.covers_approval(file.path(), &pin));
                if (counts_whole || is_trusted) && !pin.has_expired() {
                    approvals.pins.push((source.clone(), pin));
                } else {
                    approvals.other_pins.push(pin);
                }
            }
        }
        Ok(approvals)
    }

    /// Where the bundle is said to come from. That is looked up only for a policy that names sources.
    fn claims_of(&self, owner: Owner<'_>, policy: &Policy, places: &Places) -> Vec<Claim> {
        let names_sources = policy.blocks.iter().any(|block| block.digest().is_none())
            || policy.approvals.iter().any(|entry| matches!(entry.approved, Approved::Source(_)));
        if !names_sources {
            return Vec::new();
        }
        let (root, name) = (owner.bundle_root(), bundle_name(owner));
        let all_pins = self.pins.iter().map(|(_, pin)| pin).chain(&self.other_pins);
        claims(owner, all_pins.filter(|pin| pin.is_about(root, &name, places)), places)
    }

    /// Reads the owner's bundle once, and only if a lock or the policy may know it.
    pub(crate) fn of(
        &self,
        owner: Owner<'_>,
        policy: &Policy,
        places: &Places,
    ) -> Result<Approval, InputError> {
        let (root, name) = (owner.bundle_root(), bundle_name(owner));
        let is_pinned = !owner.path().starts_with(root.join(".git"));
        let applies = |pin: &Pin| {
            pin.is_about(root, &name, places)
                && (pin.skill.as_os_str().is_empty() || root.join(&pin.skill) == owner.path())
                && is_pinned
        };
        let pins: Vec<_> = self.pins.iter().filter(|(_, pin)| applies(pin)).collect();
        let claims = self.claims_of(owner, policy, places);
        let may_approve = |entry: &&PolicyApproval| match &entry.approved {
            Approved::Version { name: approved, .. } => *approved == name,
            Approved::Source(source) => {
                claims.iter().any(|claim| source.repositories.matches(&claim.address))
            }
        };
        let entries: Vec<_> =
            policy.approvals.iter().rev().filter(may_approve).filter(|_| is_pinned).collect();
        let needs_digest = !pins.is_empty()
            || !entries.is_empty()
            || policy.blocks.iter().any(|block| block.digest().is_some());
        // A folder that is not there stands for an owner that is not known.
        let bundle = (needs_digest && (root.exists() || !pins.is_empty()))
            .then(|| Bundle::pinned(root, MAX_PINNED_ENTRIES))
            .transpose()?;
        let loaded = owner.skill().map(|skill| &skill.source);
        let contents = bundle.as_ref().map(|bundle| bundle.contents(loaded)).transpose()?;
        if let Some(block) = block_of(policy, contents.as_ref(), &claims) {
            let status = ApprovalStatus::Blocked {
                setting: block.setting.clone(),
                why: block.reason.clone(),
            };
            return Ok(Approval {
                status,
                digest: contents.map(|contents| contents.digest),
                ..Approval::none()
            });
        }
        let Some((bundle, contents)) = bundle.zip(contents) else { return Ok(Approval::none()) };

        let mut approval = approval_by_pins(&pins, &contents, policy);
        let mut unverified = None;
        for entry in entries {
            let holds = match &entry.approved {
                Approved::Version { digest, .. } => contents.has_digest(digest),
                Approved::Source(source) => claims
                    .iter()
                    .filter(|claim| source.repositories.matches(&claim.address))
                    .any(|claim| {
                        let (bundle, digest) = (&bundle, &contents.digest);
                        let verification = Verification { source, claim, bundle, digest, places };
                        verification.run().map_err(|cause| unverified = Some(cause)).is_ok()
                    }),
            };
            if holds {
                approval.requests.push((entry.setting.clone(), entry.grants.clone()));
            }
        }
        let Some((lock, _)) = approval.requests.first() else {
            return Ok(Approval { unverified, ..approval });
        };
        let status = ApprovalStatus::Approved { lock: lock.clone() };
        // A skill that is the project needs its git, and a lone file has nothing beside it.
        let has_own_folder = root.is_dir() && !places.project.starts_with(root);
        let mut unpinned = contents.unpinned;
        unpinned.retain(|path| has_own_folder || path.ends_with("__pycache__"));
        Ok(Approval { status, unpinned, ..approval })
    }
}

/// The grants of the pins that match the bundle, with the status that it has if nothing approves it.
fn approval_by_pins(pins: &[&(Source, Pin)], contents: &Contents, policy: &Policy) -> Approval {
    let holding = pins.iter().filter(|(_, pin)| contents.has_digest(&pin.digest));
    // Where there are no exceptions, only the administrator can lift the sandbox.
    let has_exceptions = policy.forbidding_exceptions().is_none();
    let runs_unconfined = holding
        .clone()
        .any(|(lock, pin)| pin.unconfined && (lock.layer == Layer::Managed || has_exceptions));
    let status = pins.first().map_or(ApprovalStatus::Unapproved, |(lock, pin)| {
        ApprovalStatus::Changed { lock: lock.clone(), files: contents.changed_since(&pin.files) }
    });
    Approval {
        status,
        digest: Some(contents.digest.clone()),
        requests: holding.map(|(lock, pin)| (lock.clone(), pin.grants.clone())).collect(),
        runs_unconfined,
        ..Approval::none()
    }
}

/// A claim needs no check here, since nobody gains by a false one.
fn block_of<'a>(
    policy: &'a Policy,
    contents: Option<&Contents>,
    claims: &[Claim],
) -> Option<&'a Block> {
    policy.blocks.iter().find(|block| {
        block.digest().zip(contents).is_some_and(|(digest, contents)| contents.has_digest(digest))
            || claims.iter().any(|claim| block.names_repository(&claim.address))
    })
}

/// For the log: the digest, and whether it covers the bundle or, for a large one, only the skill's file.
pub(crate) fn logged_digest(
    owner: Owner<'_>,
    approval: &Approval,
    mode: Mode,
) -> (String, &'static str) {
    let source = owner.skill().map(|skill| &skill.source);
    let quick = || {
        let root = Some(owner.bundle_root()).filter(|_| owner.everyday().is_none())?;
        // A policy is made from these records, and approves by the whole digest.
        if mode == Mode::Report {
            return pinned_contents(root, source).ok().map(|contents| contents.digest);
        }
        let bundle = Bundle::pinned(root, QUICK_ENTRIES).ok();
        let small = bundle.filter(|bundle| bundle.size() <= QUICK_BYTES && !bundle.has_links())?;
        small.contents(source).ok().map(|contents| contents.digest)
    };
    match approval.digest.clone().or_else(quick) {
        Some(digest) => (digest, "bundle"),
        None => (format!("sha256:{}", sha256_hex(source.map_or(&[], SourceFile::bytes))), "file"),
    }
}
