//! The brokered view's part in showing the caches of the user's tools, which there lie in the skill's own home.

use std::path::Path;

use skillcage_base::Last;

use super::super::tree::lock;
use super::request::BrokeredCall;

impl BrokeredCall<'_> {
    fn copies_caches(&self) -> bool {
        self.sandbox.private_view.is_none() && !self.sandbox.access.rules.caches.is_empty()
    }

    /// Call it before looking at a path.
    pub(super) fn bring_from_cache(&self, path: &Path, is_listing: bool) {
        if self.copies_caches() && path.starts_with(&self.sandbox.home) {
            lock(&self.sandbox.cache_copies).bring(
                path,
                is_listing,
                &self.sandbox.home,
                &self.sandbox.access,
            );
        }
    }

    /// Brings a path from a tool's cache when the broker has no other reason to resolve it.
    pub(super) fn bring_spelled_from_cache(&self, dir: i32, spelled: &Path) {
        if self.copies_caches()
            && (spelled.is_relative() || spelled.starts_with(&self.sandbox.home))
        {
            let _ = self.locate(dir, spelled, Last::Follow);
        }
    }
}
