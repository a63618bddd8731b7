//! Where an installed skill or plugin is said to come from. Nothing here is believed unchecked.

use skillcage_base::Places;
use skillcage_git::{Repository, without_users};
use skillcage_policy::Owner;

use crate::lock::Pin;

/// A repository that a bundle may have come from.
pub(crate) struct Claim {
    /// The repository's address, as git takes it.
    pub address: String,
    /// The commit that it was taken from, if that is known.
    pub commit: Option<String>,
}

impl Claim {
    /// `added_from` is what `skillcage add` was given.
    pub(crate) fn of_added(added_from: &str, commit: Option<String>) -> Self {
        Self { address: added_from.split('#').next().unwrap_or_default().to_owned(), commit }
    }

    /// The address without its user, since messages must show no token.
    pub(crate) fn shown(&self) -> String {
        String::from_utf8_lossy(&without_users(self.address.as_bytes())).into_owned()
    }
}

/// The repositories that an owner is said to come from: by the agent's own records, by what `skillcage add` has noted
/// in `pins`, and by a clone around it.
pub(crate) fn claims<'a>(
    owner: Owner<'_>,
    pins: impl Iterator<Item = &'a Pin>,
    places: &Places,
) -> Vec<Claim> {
    let published = owner.plugin().into_iter().flat_map(|plugin| plugin.repositories(places));
    let added =
        pins.filter_map(|pin| Some(Claim::of_added(pin.added_from.as_ref()?, pin.commit.clone())));
    let published = published.map(|(address, commit)| Claim { address, commit });
    published.chain(added).chain(clone_around(owner, places)).collect()
}

fn clone_around(owner: Owner<'_>, places: &Places) -> Option<Claim> {
    let repository = owner.bundle_root().ancestors().find_map(Repository::at)?;
    let config = repository.config(&places.home).ok()?;
    let origin =
        config.all("remote", "url").find(|one| one.subsection.as_deref() == Some(b"origin"))?;
    // Only a commit that the remote has can count, so this is the last one that both have had.
    let shared = repository.git().text(&["merge-base", "HEAD", "refs/remotes/origin/HEAD"], "");
    Some(Claim {
        address: String::from_utf8(origin.value.to_vec()).ok()?,
        commit: shared.ok().map(|commit| commit.trim().to_owned()),
    })
}
