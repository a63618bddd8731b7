//! Findings about the project's lock.

use std::path::PathBuf;
use std::sync::Arc;

use skillcage_engine::policy::Layer;
use skillcage_engine::skill::{Bundle, InputError, SourceFile};
use skillcage_engine::{Lock, Pin, Places, Versioned, pinned_contents};

use crate::finding::Finding;
use crate::rules;

pub(crate) fn check(places: &Places) -> Result<Vec<Finding>, InputError> {
    let Some(file) = SourceFile::read_optional(&Lock::path(Layer::Project, places))?.map(Arc::new)
    else {
        return Ok(Vec::new());
    };
    let drift = |pin: &Pin| {
        let root = places
            .project
            .join(&pin.source)
            .canonicalize()
            .ok()
            .filter(|root| root.starts_with(&places.project));
        let differs_by_crlf = |root: &PathBuf| {
            let contents =
                Bundle::pinned(root, usize::MAX).and_then(|bundle| bundle.contents_with_lf());
            contents.is_ok_and(|contents| contents.has_digest(&pin.digest))
        };
        let message = match root.as_ref().map(|root| pinned_contents(root, None)) {
            Some(Ok(contents))
                if contents.has_digest(&pin.digest) || root.iter().any(differs_by_crlf) =>
            {
                return None;
            }
            Some(Ok(contents)) => format!(
                "`{}` has changed since it was approved: {}",
                pin.name,
                contents.changed_since(&pin.files).join(", ")
            ),
            _ => format!("`{}` is approved, and is not at {}", pin.name, pin.source),
        };
        let span = file.text().find(&pin.digest).map_or(0..0, |at| at..at + pin.digest.len());
        Some(Finding::new(
            rules::LOCK_DRIFT,
            &file,
            span,
            message,
            format!("run `skillcage approve --project {}`, or add `--revoke`", pin.source),
        ))
    };
    Ok(Lock::from_file(&file)?
        .approvals
        .iter()
        .filter(|pin| !pin.anywhere)
        .filter_map(drift)
        .collect())
}
